local files = require "spec.support.files"
local mqrt = require "mqrt"
local scripted = require "spec.support.scripted"
local sim = require "spec.support.sim"
local testing = require "mqrt.testing"
local waits = require "spec.support.waits"

describe("in the simulator, a handler", function()
  for _, case in ipairs(waits.CASES) do
    it(case[1], function()
      local folder =
        files.folder { ["consumer.lua"] = scripted.source(waits.options(case[2]), waits.PRELUDE) }
      local cluster = testing.cluster { topics = { t = 1, other = 1 } }
      cluster:join(folder .. "/consumer.lua")
      cluster:send("t", "x")
      cluster:drain()
      assert.same({ "done" }, { cluster.deliveries[1].verdict, cluster.deliveries[1].detail })
    end)
  end

  it("is interrupted at its timeout while it sleeps in a coroutine", function()
    local cluster = testing.cluster { topics = { orders = 1 }, log = false }
    local function handler(msg)
      coroutine.wrap(function()
        mqrt.sleep(msg.retries == 0 and 1000 or 0)
      end)()
    end
    cluster:join(sim.consumer { handler = handler, timeout = 1 })
    cluster:send("orders", "x")
    cluster:drain(60)
    assert.is_true(cluster.deliveries[1].late)
    assert.matches("ran out of time", cluster.deliveries[1].detail)
    assert.equal("done", cluster.deliveries[2].verdict)
  end)

  it("keeps a waiting coroutine from being resumed or closed by other code", function()
    local cluster = testing.cluster { topics = { orders = 1 } }
    local thread = coroutine.create(function()
      mqrt.sleep(5)
      return "slept"
    end)
    local result
    local function handler()
      result = select(2, coroutine.resume(thread))
    end
    cluster:join(sim.consumer { handler = handler })
    cluster:send("orders", "x")
    cluster:advance(1)
    assert.equal("normal", coroutine.status(thread))
    assert.same({ false, "cannot resume non-suspended coroutine" }, { coroutine.resume(thread) })
    assert.is_false((pcall(coroutine.close, thread)))
    cluster:drain()
    assert.equal("slept", result)
  end)
end)

describe("a script version", function()
  it("cannot be changed", function()
    local cluster = testing.cluster { topics = { orders = 1 } }
    local version = cluster:join(sim.consumer())._supervisor.version
    assert.error_matches(function()
      version.hash = "other"
    end, "cannot be changed")
    assert.error_matches(function()
      version.consumers[1].timeout = 1
    end, "cannot be changed")
  end)
end)
