local files = require "spec.support.files"
local json = require "mqrt.native.json"
local operations = require "spec.support.operations"
local process = require "spec.support.process"
local rocketmq = require "spec.support.rocketmq"

local function run(source, stdin, ...)
  local script = files.script(([[
    local mqrt = require "mqrt"
    return mqrt.consumer { group = "g", subscribe = "t", handler = function(msg) %s end }
  ]]):format(source))
  local child = process.run_mqrt { "--sandbox", script, stdin = stdin, ... }
  child:succeed()
  return child
end

describe("line ends", function()
  it("may be CR alone, in the input of mqrt send", function()
    local cluster = rocketmq.sandbox()
    for stdin, expected in pairs {
      ["one\rtwo\r\rthree\r"] = { "one", "two", "three" },
      ["one\r\nt\rwo\n"] = { "one", "t\rwo" },
    } do
      local s, bodies = operations.scene(cluster, 1), {}
      s:run({ "send", s.topic, "--sharding-key", "k", stdin = stdin }):succeed()
      for index, record in ipairs(cluster.client:read(s.topic)) do
        bodies[index] = record.body
      end
      assert.same(expected, bodies)
    end
  end)
end)

describe("mqrt.read", function()
  local function read(bytes, arguments)
    local path = files.write(files.folder() .. "/data", bytes)
    local source = "print(mqrt.json.encode { select(2, pcall(mqrt.read, %q%s)):byte(1, -1) })"
    return string.char(table.unpack(json.decode(run(source:format(path, arguments), "x\n").lines[1])))
  end

  it("gives lines for a file whose lines end in CR alone", function()
    assert.equal("a\nb\n", read("a\rb\r", ""))
  end)

  it("gives the exact bytes in binary mode", function()
    for _, bytes in ipairs { "\xEF\xBB\xBF\n\r\n\r\0", "\xFF\xFEa\0" } do
      assert.equal(bytes, read(bytes, ", 'binary'"))
    end
  end)

  it("refuses another mode", function()
    assert.matches('is "text" or "binary", not "rb"', read("", ", 'rb'"), 1, true)
  end)
end)

describe("characters that a terminal obeys", function()
  local TEXT = "é\u{9b}\u{202e}\u{2066}\x7f"
  local ESCAPED = '"é\\u009b\\u202e\\u2066\\u007f"'

  it("are escaped by json.printable", function()
    assert.equal(ESCAPED, json.printable(TEXT))
    assert.equal(TEXT, json.decode(ESCAPED))
  end)

  it("are escaped in every part of the JSON log", function()
    local source = "mqrt.log.warn(msg.body, { [msg.body] = msg.body, list = { msg.body } })"
    local log = run(source, TEXT .. "\n", "--log-format", "json").stderr
    assert.matches(('"message":S,"list":[S],S:S}'):gsub("S", ESCAPED), log, 1, true)
  end)
end)
