local json = require "mqrt.native.json"
local msgpack = require "mqrt.native.msgpack"

describe("a number that Lua cannot hold exactly", function()
  local TEXT =
    '{"f":1234567890.123456789012,"list":[1,-18000000000000000123,1e-999],"n":18000000000000000123}'
  local UINT64 = "\xCF" .. string.pack(">I8", 0xF9CCD8A1C508007B)

  it("is decoded as a string or a rounded float, in a table with no other sign of it", function()
    local decoded = json.decode(TEXT)
    local list = { 1, "-18000000000000000123", 0.0 }
    assert.same({ f = 1234567890.123456789012, list = list, n = "18000000000000000123" }, decoded)
    assert.is_nil(getmetatable(decoded))
  end)

  for name, read in pairs {
    decode = json.decode,
    view = json.view,
    ["plain of an edited view"] = function(text)
      local view = json.view(text)
      view.missing = nil
      return json.plain(view)
    end,
    ["plain of a table"] = function(text)
      return json.plain(json.decode(text))
    end,
  } do
    it("is written as it was read, after " .. name, function()
      local value = read(TEXT)
      value.z, value.n = true, value.n
      collectgarbage()
      assert.equal(TEXT:gsub("}$", ',"z":true}'), json.encode(value))
      assert.equal("\x81\xA1n" .. UINT64, msgpack.encode(read '{"n":18000000000000000123}'))
    end)

    it("is written as the script set it, after " .. name, function()
      local value = read(TEXT)
      value.f, value.n, value.list = 0.5, "18000000000000000124", nil
      assert.equal('{"f":0.5,"n":"18000000000000000124"}', json.encode(value))
    end)
  end

  it("is written as msgpack had it", function()
    local timestamps = "\xD6\xFF\0\0\0\1"
      .. "\xD7\xFF\0\0\0\4\x70\0\0\1"
      .. "\xC7\x0C\xFF\0\0\0\1\0\0\0\9\0\0\0\1"
    local bytes = "\x82\xA1a\x94" .. UINT64 .. timestamps .. "\xA1n" .. UINT64
    assert.equal(bytes, msgpack.encode(msgpack.decode(bytes)))
    assert.equal("[18000000000000000123]", json.encode(msgpack.decode("\x91" .. UINT64)))
  end)

  it("does not keep its table alive", function()
    local weak = setmetatable({ json.decode(TEXT) }, { __mode = "v" })
    collectgarbage()
    assert.is_nil(weak[1])
  end)
end)
