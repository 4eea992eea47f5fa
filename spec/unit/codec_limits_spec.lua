local wire = require "mqrt.native.wire"

describe("a sound body that cannot be decompressed", function()
  local _, ZSTD = wire.compress("zstd", "")
  local _, ZLIB = wire.compress("zlib", "")

  --- A Zstandard frame of unknown size, with one raw block, as `zstd --long=N` writes from a pipe.
  local function with_window(log)
    return "\x28\xB5\x2F\xFD\0" .. string.char((log - 10) << 3) .. "\x09\0\0x"
  end

  it("names the limit on the Zstandard window", function()
    assert.equal("x", wire.decompress(with_window(27), ZSTD))
    assert.matches(
      "window of more than the limit of 128 MiB",
      select(2, wire.decompress(with_window(28), ZSTD))
    )
  end)

  it("names a missing dictionary", function()
    assert.matches("dictionary", select(2, wire.decompress("\x28\xB5\x2F\xFD\1\0\7\x09\0\0x", ZSTD)))
    assert.matches("dictionary", select(2, wire.decompress("\x78\xBB\0\0\0\1\3\0", ZLIB)))
  end)
end)
