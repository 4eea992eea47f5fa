local model = require "spec.support.json_model"
local mqrt = require "mqrt"
local testing = require "mqrt.testing"
local values = require "spec.support.values"

local json, refuses = mqrt.json, values.refuses

--- JSON with white space in any place, repeated and escaped keys, and some large containers.
local function random_text(depth)
  local function spaced(text)
    local spaces = { "", "", " ", "\r\n\t" }
    return spaces[math.random(4)] .. text .. spaces[math.random(4)]
  end
  local kind = math.random(depth > 0 and 5 or 2)
  if kind == 1 then
    return spaced(json.encode(values.any(0, values.text)))
  elseif kind == 2 then
    local odd =
      { "18000000000000000123", "1.10", "1234567890.123456789012", '"\\ud83d"', '"\xFF"', "-0", "null" }
    return spaced(odd[math.random(#odd)])
  end
  local is_large, members = math.random(8) == 1, {}
  for i = 1, math.random(0, is_large and 80 or 5) do
    local key = ('"%s%d"'):format(math.random(4) == 1 and "\\u006b" or "k", math.random(is_large and 99 or 6))
    members[i] = (kind == 3 and "" or spaced(key) .. ":") .. random_text(is_large and 0 or depth - 1)
  end
  return spaced((kind == 3 and "[%s]" or "{%s}"):format(spaced(table.concat(members, ","))))
end

describe("a JSON view", function()
  it("stays like the decoded table through reads and edits", function()
    for seed = 1, 1500 do
      math.randomseed(seed)
      local ok, result = pcall(model.check, random_text(3), math.random(0, 30))
      assert(ok and result, ("seed %d: %s"):format(seed, result))
    end
  end)

  it("judges damaged text as decode does", function()
    local refused = 0
    for seed = 1, 1500 do
      math.randomseed(seed)
      local text = random_text(2)
      local at, marks = math.random(#text), '{}[],:"\\0e.- \0'
      local mark = math.random(#marks + 1)
      local is_json = model.check(text:sub(1, at - 1) .. marks:sub(mark, mark) .. text:sub(at + 1), 2)
      refused = refused + (is_json and 0 or 1)
    end
    assert.is_true(refused > 500)
  end)

  it("reads null as nil, and tells it from a missing key", function()
    local event = json.view '{"after":null,"before":{"id":1},"list":[null,2,null]}'
    assert.equal(1, (event.after or event.before).id)
    assert.same({ true, false }, { json.is_null(event, "after"), json.is_null(event, "other") })
    assert.equal(3, #event.list)
    assert.is_nil(json.view "null")
    assert.is_true(json.is_null(json.decode "[null]", 1))
  end)

  it("encodes what was not changed byte for byte", function()
    local view = json.view '{ "z": 1.10, "gone": 1, "a": [ 1E2, "\\u00e9", 3 ], "m": { "x" : 1 } }'
    view.gone, view.a[3], view.a[4], view.m.x, view.new = nil, false, json.null, { 1 }, "é"
    assert.equal(
      '{ "z": 1.10, "a": [ 1E2, "\\u00e9", false,null ], "m": { "x" : [1] },"new":"é" }',
      tostring(view)
    )
    assert.equal('{"part":{ "x" : [1] }}', json.encode { part = view.m })
  end)

  it("works with ipairs and the table library", function()
    local list, sum = json.view "[3,1,2]", 0
    for _, number in ipairs(list) do
      sum = sum + number
    end
    table.sort(list)
    table.insert(list, 1, sum)
    assert.equal(1, table.remove(list, 2))
    assert.same({ "6,2,3", "[6,2,3]" }, { table.concat(list, ","), json.encode(list) })
  end)

  it("keeps a part alive after the whole is dropped", function()
    local part = json.view(('{"a":{"b":["%s"]}}'):format(("x"):rep(100))).a.b
    collectgarbage()
    part[2] = 1
    assert.same({ ("x"):rep(100), 1 }, json.plain(part))
  end)

  it("keeps an edit that a finalizer makes while a member is read", function()
    for _ = 1, 5000 do
      local view, is_edited = json.view '{"a":{"b":{}}}', false
      setmetatable({}, {
        __gc = function()
          view.a.b.c, is_edited = 1, true
        end,
      })
      local b = view.a.b
      assert(rawequal(b, view.a.b) and (not is_edited or b.c == 1))
    end
  end)

  it("refuses what JSON cannot hold, and says where", function()
    local view = json.view '{"list":[1],"7":0}'
    refuses("cannot set '3' in a JSON array of 1 elements", function()
      view.list[3] = true
    end)
    view.list[1] = print
    refuses("a function, at .list[1]", json.encode, view)
    view.list[1] = view
    refuses("contains itself, at .list[1]", json.encode, view)
    refuses("contains itself, at .list[1]", mqrt.msgpack.encode, view)
    refuses("contains itself", json.plain, view)
    view.list, view[7] = nil, 1
    refuses("both as an integer and as a string", json.encode, view)
  end)

  it("nests 128 levels and no more", function()
    local deep = json.view(json.encode(values.nest(128)))
    assert.equal(json.encode(deep), json.encode { deep[1] })
    refuses("limit of 128 levels", json.encode, { deep })
    refuses("limit of 128 levels", json.view, ("["):rep(129) .. ("]"):rep(129))
  end)

  it("goes where a table can", function()
    local world = testing.world {}
    local view = json.view '{"body":"b","keys":["k",7],"properties":{"p":1},"tag":null}'
    mqrt.shared.set("key", { view.keys })
    assert.same({ { "k", 7 } }, mqrt.shared.get "key")
    assert(mqrt.send("orders", view))
    assert.same({ { "k", 7 }, 1 }, { world.sent[1].keys, world.sent[1].properties.p })
    mqrt.log.info("text", view.properties)
    assert.equal(1, world.logs[1].fields.p)
  end)

  it("is compared by its contents in specs", function()
    local view = json.view '{"a":[1,null]}'
    assert.same({ a = { 1, json.null } }, view)
    assert.same({ part = { 1, json.null } }, { part = view.a })
    assert.same(json.view '{ "a": [1, null] }', view)
    assert.are_not.same({}, view)
  end)
end)

describe("msg.json", function()
  it("is one view of the body, and not one of the fields", function()
    local msg = testing.message { body = '{"a":1}' }
    msg.json.b = 2
    assert.same({ '{"a":1,"b":2}', '{"a":1}' }, { json.encode(msg.json), msg.body })
    for name in pairs(msg) do
      assert.are_not.equal("json", name)
    end
    assert.is_nil(json.decode(json.encode(msg)).json)
  end)

  it("raises for a body that is not JSON, and is suggested for a slip", function()
    local function read(name)
      return testing.message({ body = "{x" })[name]
    end
    refuses("invalid JSON at byte 2", read, "json")
    refuses('mean "json"', read, "jsn")
  end)
end)
