-- Where a group starts in a queue for which it has no offset.

local billing = require "spec.support.billing"
local mqrt = require "mqrt"
local testing = require "mqrt.testing"

local send, numbers = billing.send, billing.numbers

local function consumer(options)
  local all = { group = "billing", subscribe = "orders", handler = function() end }
  for name, value in pairs(options or {}) do
    all[name] = value
  end
  return mqrt.consumer(all)
end

local function handled(cluster)
  local all = {}
  for index, delivery in ipairs(cluster.deliveries) do
    all[index] = tonumber(delivery.message.body)
  end
  table.sort(all)
  return all
end

local function range(first, last)
  local all = {}
  for number = first, last do
    all[#all + 1] = number
  end
  return all
end

local MISSING = { missing_topics = true }

for _, version in ipairs { 4, 5 } do
  local function new_cluster(options)
    options.version, options.log = version, false
    return testing.cluster(options)
  end

  describe(("on %d.x,"):format(version), function()
    it("a new group reads the old messages by default, and says how many", function()
      local cluster = new_cluster { topics = { orders = 4 } }
      send(cluster, 100)
      local member = cluster:join(consumer(), "A")
      cluster:advance(2)
      assert.same(range(1, 100), handled(cluster))
      assert.truthy(billing.logged(member, "4 queues of orders; reading 100 old messages"))
    end)

    for name, options in pairs {
      ["by default"] = {},
      ['from "last"'] = { from = "last" },
      ["when broadcasting"] = { mode = "broadcasting" },
    } do
      it(
        ("a topic that is made while its waiting member is stopped is read whole (%s)"):format(name),
        function()
          local cluster = new_cluster {}
          local first = cluster:join(consumer(options), "A", MISSING)
          cluster:advance(2)
          first:leave()
          cluster:advance(2)
          cluster:topic("orders", 4)
          send(cluster, 100)
          cluster:advance(2)
          cluster:join(consumer(options), "A")
          cluster:advance(10)
          assert.same(range(1, 100), handled(cluster))
        end
      )
    end

    it("a group whose only broker is down reads the whole of another broker", function()
      local cluster = new_cluster { brokers = 2, topics = { orders = { ["broker-a"] = 2 } } }
      local first = cluster:join(consumer(), "A")
      cluster:advance(10)
      first:leave()
      cluster:advance(1)
      cluster.brokers[1]:kill()
      cluster:topic("orders", 2, "broker-b")
      for number = 1, 100 do
        cluster:send(
          "orders",
          tostring(number),
          { queue = { topic = "orders", broker = "broker-b", id = 0 } }
        )
      end
      cluster:join(consumer(), "B")
      cluster:advance(10)
      assert.same(range(1, 100), handled(cluster))
    end)

    it("a broker that forgets a group's first commits costs no message", function()
      local cluster = new_cluster { topics = { orders = 4 } }
      local first = cluster:join(consumer(), "A")
      cluster:advance(1)
      first:crash()
      cluster.brokers[1]:restart { lose_commits = true }
      send(cluster, 40)
      cluster:advance(1)
      cluster:join(consumer(), "B")
      cluster:advance(10)
      assert.same(range(1, 40), handled(cluster))
    end)

    describe('"last"', function()
      it("skips what was stored before the start, and says how much", function()
        local cluster = new_cluster { topics = { orders = 4 } }
        send(cluster, 100)
        local member = cluster:join(consumer { from = "last" }, "A")
        send(cluster, 8, 101)
        cluster:advance(2)
        assert.same(range(101, 108), handled(cluster))
        assert.truthy(billing.logged(member, "4 queues of orders.*skipping 100"))
      end)

      it("skips nothing that is stored while on_start runs", function()
        local cluster = new_cluster { topics = { orders = 4 } }
        send(cluster, 10)
        cluster:after(1, function()
          send(cluster, 8, 101)
        end)
        local function on_start()
          mqrt.sleep(3)
        end
        cluster:join(consumer { from = "last", on_start = on_start }, "A")
        cluster:advance(10)
        assert.same(range(101, 108), handled(cluster))
      end)

      it("counts from the first member's start, though a second one finds the topic first", function()
        local cluster = new_cluster { brokers = 2 }
        local first = cluster:join(consumer { from = "last" }, "A", MISSING)
        cluster:advance(5)
        first:freeze(3)
        cluster:topic("orders", 4, "broker-b")
        send(cluster, 100)
        cluster:advance(0.1)
        cluster:join(consumer { from = "last" }, "B")
        cluster:advance(30)
        assert.same(range(1, 100), handled(cluster))
      end)

      it("reads a late topic whole, even if the member's clock is ahead", function()
        local cluster = new_cluster {}
        cluster:join(consumer { subscribe = "audit", from = "last" }, "A", MISSING)
        local member = cluster.members[1]
        member:shift_clock(600)
        assert(member:reload(consumer { from = "last" }, { allow_resubscribe = true }))
        cluster:advance(2)
        cluster:topic("orders", 2)
        send(cluster, 10)
        cluster:advance(10)
        assert.same(range(1, 10), handled(cluster))
      end)

      it("gets from a broker that was down only what it stored later, on any member", function()
        local cluster = new_cluster { brokers = 2, topics = { orders = 2 } }
        send(cluster, 100)
        cluster.brokers[2]:kill()
        local first = cluster:join(consumer { from = "last" }, "A")
        cluster:advance(10)
        first:leave()
        cluster:advance(1)
        cluster.brokers[2]:restart()
        send(cluster, 20, 101)
        cluster:advance(1)
        cluster:join(consumer { from = "last" }, "B")
        cluster:join(consumer { from = "last" }, "C")
        cluster:advance(30)
        assert.same(range(101, 120), handled(cluster))
      end)

      it("reads a queue whole, with a warning, if nobody knows when the group started", function()
        local cluster = new_cluster { topics = { orders = 2 } }
        send(cluster, 20)
        cluster:set_offset("billing", cluster:queues("orders")[1], 10)
        local member = cluster:join(consumer { from = "last" }, "A")
        cluster:advance(10)
        assert.equal(10, #member:handled())
        assert.truthy(billing.logged(member, "cannot tell when the group started; reading 10 old messages"))
      end)

      it("is ready only once every queue has its start", function()
        local cluster = new_cluster { topics = { orders = 4 }, latency = 0.01 }
        local function to_the_end()
          return "last"
        end
        local has_sent = false
        cluster:always(function()
          local status = not has_sent and cluster.members[1] and cluster.members[1]:status()
          if status and status.state == "running" then
            has_sent = true
            send(cluster, 8)
          end
        end)
        local member = cluster:join(consumer { from = to_the_end }, "A")
        cluster:advance(2)
        assert.equal(8, #member:handled())
      end)
    end)
  end)
end

describe("the record of a group's start, version 1,", function()
  -- It is about "orders", and says that the group started at 2026-01-01T00:00:05Z.
  local RECORD = { topic = "%RETRY%billing", broker = "broker-a", id = 1082064972 }

  it("is read as it was written", function()
    local cluster = testing.cluster { topics = { orders = 2 }, log = false }
    local queues = cluster:queues "orders"
    for number = 1, 10 do
      cluster:advance(1.01)
      cluster:send("orders", tostring(number), { queue = queues[2] })
    end
    cluster:set_offset("billing", queues[1], 0)
    local ext = { consumerGroup = "billing", topic = RECORD.topic, queueId = RECORD.id }
    ext.commitOffset = 17672256050002
    cluster:topic(RECORD.topic, 1)
    assert.equal(0, cluster.brokers[1]:request({ code = 15, ext = ext }).code)
    local member = cluster:join(consumer { from = "last" }, "A")
    cluster:advance(10)
    assert.same(range(5, 10), numbers(member:handled()))
  end)
end)

describe("a reload", function()
  it("that removes `to` lets the queues go on", function()
    local cluster = testing.cluster { topics = { orders = 2 }, log = false }
    local queues = cluster:queues "orders"
    cluster:send("orders", "0", { queue = queues[1] })
    local function handler(msg)
      mqrt.sleep(msg.body == "0" and 5 or 0)
    end
    local member = cluster:join(consumer { to = "last", handler = handler, workers = 2 }, "A")
    cluster:advance(1)
    assert(member:reload(consumer { handler = handler, workers = 2 }, { wait = false }))
    send(cluster, 10)
    cluster:advance(30)
    assert.same(range(0, 10), handled(cluster))
  end)

  it("that drops a topic ends the search for its first offsets", function()
    local cluster = testing.cluster { topics = { orders = 2, audit = 1 }, log = false }
    local stop = cluster:intercept("commit", function(request)
      if request.ext.topic == "orders" then
        request:answer { code = 1 }
      end
    end)
    local member = cluster:join(consumer { subscribe = { "audit", "orders" }, from = "last" }, "A")
    cluster:advance(2)
    assert(member:reload(consumer { subscribe = "audit", from = "last" }, { allow_resubscribe = true }))
    cluster:advance(1)
    stop()
    cluster:advance(10)
    assert.is_nil(cluster:offset("billing", cluster:queues("orders")[1]))
  end)
end)

describe("resume", function()
  it("is asked again when a queue comes back to a member", function()
    local cluster, asked = testing.cluster { topics = { orders = 1 } }, {}
    local function asking(id)
      return consumer {
        from = "last",
        resume = function()
          asked[#asked + 1] = id
        end,
      }
    end
    cluster:join(asking "B", "B")
    local a = cluster:join(asking "A", "A")
    cluster:advance(2)
    a:leave()
    cluster:advance(2)
    assert.same({ "A", "B" }, asked)
  end)
end)

describe("a broker that says it does not know the member", function()
  for _, code in ipairs { 24, 25, 26 } do
    for _, what in ipairs { "offset", "pull", "commit", "lock" } do
      it(("gets a heartbeat at once (code %d to a request of %s)"):format(code, what), function()
        local cluster, heartbeats, refused_at =
          testing.cluster { topics = { orders = 1 }, log = false }, 0, nil
        cluster:intercept("heartbeat", function()
          heartbeats = heartbeats + (refused_at and 1 or 0)
        end)
        cluster:intercept(what, function(request)
          if heartbeats == 0 and request.ext.sysFlag ~= "0" then
            refused_at = refused_at or cluster:now()
            request:answer { code = code }
          end
        end)
        send(cluster, 3)
        cluster:join(consumer(), "A")
        cluster:drain()
        assert.same(range(1, 3), handled(cluster))
        assert.is_true(cluster:now() - refused_at < 2)
      end)
    end
  end
end)
