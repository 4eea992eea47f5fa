local dkjson = require "dkjson"
local json = require "mqrt.native.json"
local values = require "spec.support.values"

local refuses = values.refuses

describe("mqrt.json", function()
  before_each(function()
    math.randomseed(1)
  end)

  it("gives back what it encoded", function()
    for _ = 1, 500 do
      local value = values.any(4, values.text)
      local text = json.encode(value)
      assert(values.identical(value, json.decode(text)), text)
    end
  end)

  it("agrees with another implementation, both ways", function()
    local value = { list = { 1, 2.5, true, { deep = 'é\n"\\/\1😀' } }, [""] = -7 }
    assert.same(value, (dkjson.decode(json.encode(value))))
    assert.same(value, json.decode(dkjson.encode(value, { indent = true })))
    assert.equal("é😀\0", json.decode [["\u00e9\ud83d\ude00\u0000"]])
  end)

  it("keeps integers exact, and apart from floats", function()
    local text = "[9007199254740993,9223372036854775807,-9223372036854775808,1.0,0.1,-0.0,1e300]"
    local numbers = { 9007199254740993, math.maxinteger, math.mininteger, 1.0, 0.1, -0.0, 1e300 }
    assert(values.identical(json.array(numbers), json.decode(text)))
    assert.equal(text, json.encode(numbers))
  end)

  it("gives an integer past 64 bits as its digits", function()
    local digits = { "9223372036854775808", "-123456789012345678901234567890" }
    assert.same(digits, json.decode("[" .. table.concat(digits, ",") .. "]"))
  end)

  it("round-trips floats", function()
    for _ = 1, 20000 do
      local float = values.float()
      assert(values.identical(float, json.decode(json.encode(float))), ("%a"):format(float))
    end
    assert.equal(5e-324, json.decode(json.encode(5e-324)))
  end)

  it("writes a float in the shortest digits that read back", function()
    local text = "[118.309469,0.000001,1e-7,1.5e-7,100000000000000000000.0,1e21,-1.25e300,5e-324,0.0,120.0]"
    local floats = { 118.309469, 1e-6, 1e-7, 1.5e-7, 1e20, 1e21, -1.25e300, 5e-324, 0.0, 120.0 }
    assert.equal(text, json.encode(floats))
    for _ = 1, 5000 do
      local decimal = ("%d.%d%d"):format(
        math.random(0, 1 << math.random(0, 33)),
        math.random(0, 9999),
        math.random(9)
      )
      assert.equal(decimal, json.encode(tonumber(decimal)))
    end
  end)

  it("reads every decimal as Lua does", function()
    for _ = 1, 5000 do
      local whole, fraction = math.random(0) >> math.random(1, 63), math.random(0) >> math.random(1, 63)
      local text = ("%s%d.%d"):format(whole % 2 == 0 and "-" or "", whole, fraction)
      assert(values.identical(tonumber(text), json.decode(text)), text)
    end
    assert(values.identical(json.array { 0.0, 0.0, 100.0, 0 }, json.decode "[0e999,1e-999,1E+2,-0]"))
  end)

  it("reads half of a surrogate pair as U+FFFD", function()
    assert.equal("\u{FFFD}", json.decode [["\ud83d"]])
    assert.equal("\u{FFFD}", json.decode [["\udc00"]])
    assert.equal("\u{FFFD}A\u{FFFD}😀\u{FFFD}\n", json.decode [["\ud83d\u0041\ud83d\ud83d\uDE00\ud83d\n"]])
  end)

  it("passes bytes that are not UTF-8 through", function()
    assert.same({ ["\xC0"] = { "\xFF\n", 1 } }, json.decode ' {"\xC0" : ["\xFF\\n" , 1]} ')
  end)

  it("is not disturbed by a finalizer that decodes", function()
    local function decode_when_collected()
      setmetatable({}, {
        __gc = function()
          json.encode(json.decode '{"other": [1, 2, 3]}')
        end,
      })
    end
    local text = json.encode(values.nest(100))
    for _ = 1, 2000 do
      decode_when_collected()
      assert(json.encode(json.view(text)) == text)
    end
  end)

  it("keeps null, and empty arrays and objects", function()
    local text = '{"a":[],"b":{},"c":null,"d":[null,1]}'
    assert.equal(json.null, json.decode(text).c)
    assert.equal(text, json.encode(json.decode(text)))
    assert.equal("[{},[],[]]", json.encode { {}, json.array(), json.array {} })
    assert.equal("null", json.encode(nil))
  end)

  it("sorts keys, and writes a list with gaps or names as an object", function()
    assert.equal('{"B":1,"a":2,"ab":3,"b":4}', json.encode { b = 4, ab = 3, a = 2, B = 1 })
    assert.equal('{"1":1,"3":3}', json.encode { 1, nil, 3 })
    assert.equal('{"1":1,"2":2,"10":10,"n":2}', json.encode { 1, 2, [10] = 10, n = 2 })
  end)

  it("decodes tables of every size, and takes the last of repeated keys", function()
    for _, size in ipairs { 63, 64, 65, 127, 128, 129, 5000 } do
      local list, map = {}, {}
      for i = 1, size do
        list[i], map["k" .. i] = { i }, { i }
      end
      assert.same({ list, map }, json.decode(json.encode { list, map }))
    end
    assert.same({ a = 2 }, json.decode '{"a":1,"a":2}')
  end)

  it("accepts a BOM and CRLF", function()
    assert.same({ a = 1 }, json.decode '\xEF\xBB\xBF{\r\n"a": 1}\r\n')
  end)

  it("writes valid JSON whatever bytes a string holds", function()
    assert.equal("a\u{FFFD}\0b", json.decode(json.encode "a\xFF\0b"))
    for _ = 1, 300 do
      local text = json.encode { [values.bytes(5)] = values.bytes(30) }
      assert(utf8.len(text) and not text:find "[\0-\31]")
      assert.is_table((dkjson.decode(text)))
    end
  end)

  it("says where and why text is not JSON", function()
    for text, why in pairs {
      [""] = "byte 1, its end: expected a value",
      ["{"] = "byte 2, its end: expected a key in double quotes",
      ["[1,]"] = "byte 4: expected a value",
      ["[[[[1}"] = "byte 6: expected ',' or ']'",
      ['{"a" 1}'] = "byte 6: expected ':' after a key",
      ['{"a":1 "b":2}'] = "byte 8: expected ',' or '}'",
      ["1 2"] = "byte 3: more text follows the value",
      ["\xEF\xBB\xBF[01]"] = "byte 6: unexpected character after a value",
      ['[true"a"]'] = "byte 6: unexpected character after a value",
      ["[1.]"] = "byte 4: expected a digit",
      ["-"] = "byte 2, its end: expected a digit",
      ["[1e+]"] = "byte 5: expected a digit",
      ["tru"] = "byte 1: expected a value",
      ["[1\f]"] = "byte 3: ",
      ["{}\0{}"] = "byte 3: a NUL byte",
      ['["a'] = "byte 4, its end: a string is not closed",
      ['"a\\'] = "byte 3: unknown escape",
      ['["a\nb"]'] = "byte 4: a control character in a string must be escaped",
      ['["\\n","\\x"]'] = "byte 8: unknown escape",
      ['"\\u12"'] = "byte 2: expected four hex digits",
      ["NaN"] = "byte 1: expected a value",
      ["1" .. ("0"):rep(309) .. ".0"] = "too big",
      ["1e999"] = "too big",
      ["9e308"] = "too big",
      ["\xFF\xFE{\0}\0"] = "UTF-16",
    } do
      refuses(why, json.decode, text)
      refuses(why, json.view, text)
    end
    refuses("string expected, got nil", json.decode, nil)
  end)

  it("either refuses damaged text or gives a value that it can encode", function()
    for _ = 1, 3000 do
      local text = json.encode(values.any(3, values.text))
      local at = math.random(#text)
      local ok, result = pcall(json.decode, text:sub(1, at - 1) .. values.bytes(1) .. text:sub(at + 1))
      assert(ok and json.encode(result) or result:find "^invalid JSON", result)
    end
  end)

  it("says what it cannot encode, and where that is", function()
    local cycle = { list = {} }
    cycle.list[1] = cycle
    refuses("a table that contains itself, at .list[1]", json.encode, cycle)
    refuses("a function, at .items[2].f", json.encode, { items = { 1, { f = print } } })
    refuses("a userdata", json.encode, io.stdout)
    refuses("NaN, at [1]", json.encode, { 0 / 0 })
    refuses("infinity", json.encode, -math.huge)
    refuses("a table as a key", json.encode, { [{}] = 1 })
    refuses("neither a string nor an integer, at [true]", json.encode, { [true] = 1 })
    refuses("both as an integer and as a string", json.encode, { 1, ["1"] = 2 })
  end)

  it("does not take a table that appears twice for a cycle", function()
    local twice = { 1 }
    assert.equal("[[1],[1]]", json.encode { twice, twice })
  end)

  it("nests 128 levels and no more", function()
    assert.same(values.nest(128), json.decode(json.encode(values.nest(128))))
    refuses("limit of 128 levels", json.encode, values.nest(129))
    refuses("limit of 128 levels", json.decode, ("["):rep(129) .. ("]"):rep(129))
    refuses("limit of 128 levels", json.decode, ('{"a":'):rep(100000))
  end)

  it("stops a small value that would encode to terabytes", function()
    local value = ("x"):rep(1 << 20)
    for _ = 1, 20 do
      value = { value, value }
    end
    refuses("limit of 128 MiB", json.encode, value)
  end)
end)
