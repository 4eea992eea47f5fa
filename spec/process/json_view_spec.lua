local files = require "spec.support.files"
local process = require "spec.support.process"

local function run(handler, stdin, ...)
  local script = files.script(([[
    local mqrt = require "mqrt"
    return mqrt.consumer { group = "g", subscribe = "t", memory_mb = 8, handler = function(msg) %s end }
  ]]):format(handler))
  local child = process.run_mqrt { "--sandbox", script, stdin = stdin, ... }
  child:succeed()
  return child
end

describe("JSON views in the command", function()
  it("load simdjson only when a script reads JSON", function()
    local handler = [[
      local function is_loaded() return io.open("/proc/self/maps"):read("a"):find "libsimdjson" ~= nil end
      print(is_loaded(), msg.json.id, is_loaded())
    ]]
    assert.same({ "false\t7\ttrue" }, run(handler, '{"id":7}\n').lines)
  end)

  it("count against memory_mb", function()
    local handler = [[
      local text, kept = "[" .. ("1,"):rep(50000) .. "1]", {}
      print(pcall(function() for i = 1, 100 do kept[i] = mqrt.json.view(text) end end))
    ]]
    assert.same({ "false\tnot enough memory" }, run(handler, "x\n").lines)
  end)

  it("stay on one line in the JSON log", function()
    local handler = [[mqrt.log.warn("text", { order = mqrt.json.view '{\r\n"a":\t"\xFF\u{202e}"}' })]]
    local log = run(handler, "x\n", "--log-format", "json").stderr
    assert.matches('"order":{"a":"\u{FFFD}\\u202e"}}\n', log, 1, true)
  end)
end)
