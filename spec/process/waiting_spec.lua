local files = require "spec.support.files"
local process = require "spec.support.process"
local rocketmq = require "spec.support.rocketmq"
local scripted = require "spec.support.scripted"
local waits = require "spec.support.waits"

local function passes(code)
  local cluster = rocketmq.sandbox { "--topic", "t:1", "--topic", "other:1" }
  cluster.client:send("t", 1)
  local child = scripted.start(
    waits.options(code),
    { "--exit-when-idle", "0", cluster = cluster, prelude = waits.PRELUDE }
  )
  child:succeed()
  assert.matches("INFO  passed", child.stderr)
end

describe("in a real process, a handler", function()
  for _, case in ipairs(waits.CASES) do
    it(case[1], function()
      passes(case[2])
    end)
  end

  it("waits where Lua cannot yield", function()
    passes 'assert(("ab"):gsub(".", function() wait() return "x" end) == "xx")'
  end)

  it("waits in a coroutine that a callback from C has resumed, and again outside it", function()
    passes 'string.gsub("a", ".", function() coroutine.wrap(wait)() end) coroutine.wrap(wait)()'
  end)
end)

describe("a handler is interrupted at its timeout while it sleeps", function()
  for name, code in pairs {
    ["in a coroutine"] = "coroutine.wrap(function() mqrt.sleep(1000) end)()",
    ["where Lua cannot yield"] = "string.gsub('a', '.', function() mqrt.sleep(1000) end)",
  } do
    it(name, function()
      local options =
        "timeout = 0.2, handler = function(msg) if msg.retries == 0 then %s end print 'done' end"
      local child = scripted.run(options:format(code), "x\n")
      assert.equal("done\n", child:succeed())
      assert.matches("interrupted: [^\n]*consumer.lua:2", child.stderr)
      assert.matches("ran out of time", child.stderr)
    end)
  end
end)

describe("mqrt check", function()
  it("ends a strategy that loops inside a wrapped coroutine", function()
    local source = "return function() coroutine.wrap(function() while true do end end)() end"
    local child = process.run_mqrt { "check", files.folder { ["endless.lua"] = source } .. "/endless.lua" }
    assert.equal(1, child.code)
    assert.matches("the strategy does not end", child.stdout .. child.stderr)
  end)
end)
