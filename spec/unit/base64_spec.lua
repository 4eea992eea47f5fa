local base64 = require("mqrt").base64
local mime = require "mime"
local values = require "spec.support.values"

describe("mqrt.base64", function()
  it("agrees with another implementation, and gives back what it encoded", function()
    math.randomseed(1)
    for size = 1, 200 do
      local bytes = values.bytes(size)
      assert.equal(mime.b64(bytes), base64.encode(bytes))
      assert.equal(bytes, base64.decode(base64.encode(bytes)))
    end
    assert.same({ "", "" }, { base64.encode "", base64.decode "" })
  end)

  it("reads the alphabet for URLs, text without padding, and lines", function()
    for _, text in ipairs { "+//+QQ==", "-__-QQ", "+//+\r\nQQ==\n" } do
      assert.equal("\xFB\xFF\xFEA", base64.decode(text))
    end
  end)

  it("says where text is not base64", function()
    values.refuses("byte 3: unexpected character", base64.decode, "QQ!=")
    values.refuses("byte 5: unexpected character", base64.decode, "QUJD=")
    values.refuses("byte 5: more text follows the padding", base64.decode, "QQ==QQ==")
    values.refuses("cut short", base64.decode, "QUJDR")
    values.refuses("string expected, got nil", base64.encode, nil)
  end)
end)
