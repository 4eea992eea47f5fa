local mqrt = require "mqrt"
local sim = require "spec.support.sim"
local testing = require "mqrt.testing"

local function by_broker(options)
  options = options or {}
  options.allocate, options.rebalance_interval = "broker", 1
  return sim.consumer(options)
end

local function popping(options)
  options = options or {}
  options.topics, options.log = options.topics or { orders = 2 }, false
  local cluster = testing.cluster(options)
  cluster:set_mode("billing", "orders", "pop")
  return cluster
end

local function taking(seconds)
  return function()
    mqrt.sleep(seconds)
  end
end

local function assert_exactly_once(cluster)
  assert.same({ {}, {}, {} }, { cluster:lost(), cluster:pending(), cluster:repeated() })
end

describe('allocate = "broker"', function()
  it("pulls the broker's assignment", function()
    local cluster = testing.cluster { topics = { orders = 4 } }
    local a, b = cluster:join(by_broker(), "A"), cluster:join(by_broker(), "B")
    cluster:advance(1)
    assert.same({ { 0, 1 }, { 2, 3 } }, { sim.pluck(a:queues(), "id"), sim.pluck(b:queues(), "id") })
  end)

  it("is refused on 4.x", function()
    local cluster = testing.cluster { topics = { orders = 1 }, version = 4, log = false }
    local member = cluster:join(by_broker(), "A")
    cluster:advance(1)
    assert.equal(2, (member:exit_code()))
    assert.matches("needs RocketMQ 5", table.concat(sim.pluck(member.logs, "text")))
  end)

  it("shares one queue among members under POP, and repeats nothing as they leave", function()
    local cluster, consumer = popping { topics = { orders = 1 } }, by_broker { handler = taking(0.01) }
    local a, b = cluster:join(consumer, "A"), cluster:join(consumer, "B")
    cluster:advance(1)
    sim.fill(cluster, 500)
    cluster:advance(1)
    a:leave()
    cluster:drain(30)
    assert_exactly_once(cluster)
    assert.is_true(#a:handled() > 0 and #b:handled() > 0)
  end)

  it("keeps a message hidden for as long as its handler runs", function()
    local cluster = popping()
    cluster:join(by_broker { handler = taking(200), timeout = 300, workers = 2 }, "A")
    sim.fill(cluster, 1)
    cluster:drain()
    assert.equal(1, #cluster.deliveries)
    assert_exactly_once(cluster)
  end)

  it("retries on RocketMQ's schedule, and then dead-letters", function()
    local cluster = popping()
    local function fail()
      return false
    end
    cluster:join(by_broker { handler = fail, max_retries = 2 }, "A")
    sim.fill(cluster, 1)
    cluster:drain()
    local times = sim.pluck(cluster.deliveries, "time")
    assert.equal(3, #times)
    assert.near(10, times[2] - times[1], 0.5)
    assert.near(30, times[3] - times[2], 0.5)
    assert.same({ "1" }, sim.bodies(cluster:dead_letters()))
  end)

  it("gives a crashed member's messages to another", function()
    local cluster = popping()
    local doomed = cluster:join(by_broker { handler = taking(10) }, "A")
    sim.fill(cluster, 5)
    cluster:advance(1)
    doomed:crash()
    local heir = cluster:join(by_broker(), "B")
    cluster:drain(60)
    assert.same({ "1", "2", "3", "4", "5" }, sim.bodies(heir:handled()))
    assert.equal("orders", heir:handled()[1].topic)
  end)

  for _, seconds in ipairs { -15, 3600 } do
    it(("pops with a clock that is off by %d s"):format(seconds), function()
      local cluster = popping()
      cluster:join(by_broker(), "A"):shift_clock(seconds)
      local pops = cluster:record "pop"
      cluster:advance(25)
      assert.is_true(#pops < 10)
      sim.fill(cluster, 5)
      cluster:drain(1)
      assert_exactly_once(cluster)
    end)
  end

  it("is not idle while the broker finds its pops too old", function()
    local cluster = popping()
    cluster:intercept("pop", function(request)
      request:answer { code = 210, remark = "the broker[x] pop message is timeout too much" }
    end)
    local member = cluster:join(by_broker(), "A")
    cluster:advance(5)
    assert.matches("cannot pull orders.*timeout too much", table.concat(sim.pluck(member.logs, "text")))
  end)

  it("shares the retry queues without asking the broker about them", function()
    local cluster = testing.cluster { topics = { orders = 2 }, brokers = 3, log = false }
    local questions = cluster:record "assignment"
    local function fail_once(msg)
      return msg.retries > 0
    end
    cluster:join(by_broker { handler = fail_once }, "A")
    cluster:join(by_broker { handler = fail_once }, "B")
    sim.fill(cluster, 30)
    cluster:drain(60)
    assert_exactly_once(cluster)
    assert.is_true(#questions > 0)
    assert.not_matches("RETRY", table.concat(sim.pluck(questions, "body")))
  end)

  describe("back at pulling", function()
    --- A cluster in which a member has died with five popped messages.
    local function with_leftovers()
      local cluster = popping()
      local doomed = cluster:join(by_broker { handler = taking(10) }, "A")
      sim.fill(cluster, 5)
      cluster:advance(1)
      doomed:crash()
      cluster:set_mode("billing", "orders", "pull")
      return cluster
    end

    it("handles what a crashed member had popped, once among its heirs", function()
      local cluster = with_leftovers()
      local b, c = cluster:join(by_broker(), "B"), cluster:join(by_broker(), "C")
      cluster:drain(60)
      cluster:advance(120)
      local handled = table.move(c:handled(), 1, #c:handled(), #b:handled() + 1, b:handled())
      assert.same({ "1", "2", "3", "4", "5" }, sim.bodies(handled))
      assert.same({ "orders", 1 }, { handled[1].topic, handled[1].retries })
      assert.same({ { 0 }, { 1 } }, { sim.pluck(b:queues(), "id"), sim.pluck(c:queues(), "id") })
    end)

    it("retries and dead-letters those under their own topic", function()
      local cluster = with_leftovers()
      local function fail()
        return false
      end
      cluster:join(by_broker { handler = fail, max_retries = 2 }, "B")
      cluster:drain(300)
      local letters = cluster:dead_letters()
      assert.same({ "1", "2", "3", "4", "5" }, sim.bodies(letters))
      assert.equal("orders", letters[1].properties.RETRY_TOPIC)
    end)

    for _, orderly in ipairs { false, true } do
      it("handles them in a member that starts with a strategy, orderly = " .. tostring(orderly), function()
        local cluster = with_leftovers()
        local heir = cluster:join(sim.consumer { orderly = orderly }, "B")
        cluster:drain(120)
        assert.same({ "1", "2", "3", "4", "5" }, sim.bodies(heir:handled()))
      end)
    end

    it("asks no broker about them in a group that never popped", function()
      local cluster = testing.cluster { topics = { orders = 16 }, brokers = 2 }
      local requests = cluster:record "*"
      cluster:join(sim.consumer {}, "A")
      cluster:advance(200)
      local count = 0
      for _, request in ipairs(requests) do
        if (request.ext.topic or ""):find "billing.orders" then
          assert.equal("route", request.name)
          count = count + 1
        end
      end
      assert.is_true(count > 0 and count <= 30, count .. " requests")
    end)

    it("handles them after a reload to a strategy too", function()
      local cluster = with_leftovers()
      local heir = cluster:join(by_broker(), "B")
      cluster:advance(1)
      heir:reload(sim.consumer {})
      cluster:advance(60)
      assert.same({ "1", "2", "3", "4", "5" }, sim.bodies(heir:handled()))
    end)

    it("does not pop the retry topic of a group named GROUP_TOPIC, if its own group never popped", function()
      local cluster = testing.cluster { topics = { orders = 1, refunds = 1 } }
      local pops = cluster:record "pop"
      cluster:join(sim.consumer { group = "billing_orders", subscribe = "refunds" }, "B")
      cluster:join(sim.consumer {}, "A")
      cluster:advance(120)
      assert.same({}, pops)
    end)

    it("leaves alone the retries of a group named GROUP_TOPIC", function()
      local cluster = testing.cluster { topics = { orders = 1, refunds = 1 }, log = false }
      local function fail_once(msg)
        return msg.retries > 0
      end
      local namesake =
        sim.consumer { group = "billing_orders", subscribe = { refunds = "*" }, handler = fail_once }
      local member, other = cluster:join(by_broker(), "A"), cluster:join(namesake, "B")
      cluster:send("refunds", "refund")
      cluster:advance(120)
      assert.same({ {}, { "refund" } }, { member:handled(), sim.bodies(other:handled()) })
      assert.equal(2, #cluster.deliveries)
    end)
  end)

  for _, count in ipairs { 1, 3 } do
    it(("loses nothing as %d switch to POP and back under load"):format(count), function()
      for seed = 1, 15 do
        local cluster <close> = testing.cluster { topics = { orders = 2 }, brokers = 2, seed = seed }
        cluster:configure { latency = { 0.001, 0.02 } }
        for index = 1, count do
          cluster:join(by_broker { handler = taking(0.005) }, "member-" .. index)
        end
        local stop_sending = cluster:every(seed % 3 == 0 and 0.7 or 0.01, function()
          sim.fill(cluster, 1)
        end)
        for _, mode in ipairs { "pop", "pull", "pop", "pull" } do
          cluster:advance(1.5 + math.random())
          cluster:set_mode("billing", "orders", mode)
        end
        cluster:advance(3)
        stop_sending()
        cluster:drain(120)
        assert.same({ {}, {} }, { cluster:lost(), cluster:pending() })
        if count == 1 then -- Several hear of a switch at different times.
          assert.same({}, cluster:repeated())
        end
      end
    end)
  end
end)
