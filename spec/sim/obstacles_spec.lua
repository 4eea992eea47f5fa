local billing = require "spec.support.billing"
local sim = require "spec.support.sim"
local testing = require "mqrt.testing"

local consumer, send, logged = billing.consumer, billing.send, billing.logged

local function obstacles(member)
  return sim.pluck(member:status().groups[1].obstacles, "kind")
end

describe("a member that may not read", function()
  for _, case in ipairs {
    {
      "banned the group",
      function(cluster, allowed)
        cluster:set_readable("billing", "orders", allowed)
      end,
    },
    {
      "consumeEnable=false",
      function(cluster, allowed)
        cluster:group("billing", { consume = allowed })
      end,
    },
    {
      "consumeBroadcastEnable=false",
      function(cluster, allowed)
        cluster:group("billing", { broadcast = allowed })
      end,
      mode = "broadcasting",
    },
  } do
    local words, allow = case[1], case[2]

    it(("stops within a rebalance, says %q, and goes on when it may"):format(words), function()
      local cluster = testing.cluster { topics = { orders = 2 }, log = false }
      local a = cluster:join(consumer { mode = case.mode }, "A")
      allow(cluster, false)
      cluster:advance(21)
      send(cluster, 10)
      cluster:advance(60)
      assert.equal(0, #a:handled())
      assert.truthy(logged(a, "broker%-a does not let the group read orders: .*" .. words))
      assert.is_nil(logged(a, "ACL"))
      assert.equal("forbidden", obstacles(a)[1])
      local queues = a:status().groups[1].queues
      assert.equal("forbidden", queues[#queues].state)

      allow(cluster, true)
      cluster:advance(21)
      assert.same({ 10, {} }, { #a:handled(), obstacles(a) })
    end)

    it(("from the start (%s) reads nothing, and is not idle"):format(words), function()
      local cluster = testing.cluster { topics = { orders = 2 }, log = false }
      cluster:group("billing", {})
      allow(cluster, false)
      send(cluster, 10)
      local a = cluster:join(consumer { mode = case.mode }, "A", { exit_when_idle = 1 })
      cluster:advance(60)
      assert.same({ 0, true }, { #a:handled(), a:is_running() })
    end)
  end

  it("is found with one request for each topic, broker and rebalance", function()
    local cluster = testing.cluster { topics = { orders = 8 }, brokers = 2, log = false }
    cluster:join(consumer(), "A")
    cluster:advance(10)
    local checks = 0
    cluster:intercept("pull", function(request)
      checks = checks + (request.ext.topic == "orders" and not request.ext.subscription and 1 or 0)
    end)
    cluster:advance(200)
    assert.equal(2 * 10, checks)
  end)

  it("is found without extra heartbeats, even while members take different topics", function()
    local cluster = testing.cluster { topics = { orders = 2, refunds = 2 }, log = false }
    local heartbeats = cluster:record "heartbeat"
    cluster:join(consumer(), "A")
    cluster:join(consumer { subscribe = { "orders", "refunds" } }, "B")
    cluster:advance(100)
    assert.equal(2 * 4, #heartbeats)
  end)

  it("names a topic's permission, and does not take that for the end of its work", function()
    local cluster = testing.cluster { topics = { orders = 2 }, log = false }
    send(cluster, 4)
    cluster:set_perm("orders", 2)
    local a = cluster:join(consumer(), "A", { exit_when_idle = 5 })
    cluster:advance(1)
    assert.same({ "permission" }, obstacles(a))
    assert.truthy(logged(a, "topic orders has permission 2 on broker%-a"))
    cluster:advance(10)
    assert.equal(1, (a:exit_code()))
  end)
end)

describe("a run that ends by itself", function()
  for name, how in pairs { to = { { to = "last" } }, exit_when_idle = { {}, { exit_when_idle = 1 } } } do
    local function start(cluster, mode)
      return cluster:join(consumer { to = how[1].to, mode = mode }, "A", how[2])
    end

    local function new_cluster(replicas)
      local cluster =
        testing.cluster { topics = { orders = 1 }, brokers = 2, replicas = replicas, log = false }
      send(cluster, 100)
      return cluster
    end

    it(("with %s says which brokers it covered"):format(name), function()
      local cluster = new_cluster()
      local a = start(cluster)
      cluster:advance(30)
      assert.equal(0, (a:exit_code()))
      assert.truthy(logged(a, "billing: covered broker%-a, broker%-b$"))
    end)

    for _, fault in ipairs { "kill", "partition" } do
      it(("with %s names a broker that is lost by %s, and exits 1"):format(name, fault), function()
        local cluster = new_cluster()
        local broker = cluster:server "broker-b"
        cluster:intercept("pull", function(request)
          if request.server == broker then
            request:drop()
          end
        end)
        local a = start(cluster)
        cluster:advance(0.5)
        broker[fault](broker)
        cluster:advance(90)
        assert.equal(1, (a:exit_code()))
        assert.truthy(logged(a, "covered broker%-a$"))
        assert.truthy(logged(a, "not every message was read: broker%-b has queues of orders"))
      end)
    end

    it(("with %s waits for a broker that soon returns"):format(name), function()
      local cluster = new_cluster()
      local a, broker = start(cluster), cluster:server "broker-b"
      cluster:advance(0.5)
      broker:kill()
      cluster:advance(6)
      broker:restart()
      cluster:advance(30)
      assert.same({ 0, 100 }, { a:exit_code(), #a:handled() })
    end)

    it(("with %s names a broker that has only a replica, and exits 1"):format(name), function()
      local cluster = new_cluster(true)
      cluster:server("broker-b"):kill()
      local a = start(cluster)
      cluster:advance(60)
      assert.equal(1, (a:exit_code()))
      assert.truthy(logged(a, "the master of broker%-b is down"))
    end)

    it(("with %s names a broker that only its saved offsets show, and exits 1"):format(name), function()
      local cluster = new_cluster()
      start(cluster, "broadcasting")
      cluster:advance(30)
      cluster:server("broker-b"):kill()
      local a = start(cluster, "broadcasting")
      cluster:advance(30)
      assert.equal(1, (a:exit_code()))
      assert.truthy(logged(a, "broker%-b is in the saved offsets of orders"))
    end)
  end
end)
