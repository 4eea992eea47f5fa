-- An offset is trusted only with the log that it came from.

local billing = require "spec.support.billing"
local mqrt = require "mqrt"
local testing = require "mqrt.testing"

local consumer, send, numbers = billing.consumer, billing.send, billing.numbers

local QUEUE = { topic = "orders", broker = "broker-a", id = 0 }

local function one_queue(options)
  options = options or {}
  options.topics, options.log = { orders = 1 }, false
  return testing.cluster(options)
end

local function quick(options)
  options = options or {}
  options.handler = options.handler or function() end
  return consumer(options)
end

--- Asserts that the members together handled exactly these ranges of numbers, each once.
local function assert_handled(members, ...)
  local expected, handled = {}, {}
  for _, range in ipairs { ... } do
    for number = range[1], range[2] do
      expected[#expected + 1] = number
    end
  end
  for _, member in ipairs(members) do
    table.move(numbers(member:handled()), 1, #member:handled(), #handled + 1, handled)
  end
  table.sort(handled)
  assert.same(expected, handled)
end

describe("after a fail-over to a shorter log", function()
  for name, options in pairs {
    concurrent = {},
    orderly = { orderly = true },
    broadcasting = { mode = "broadcasting" },
    peeking = { mode = "peek" },
  } do
    for _, added in ipairs { 20, 300 } do
      it(("a %s member handles the %d new messages, and repeats none"):format(name, added), function()
        local cluster = one_queue()
        local member = cluster:join(quick(options), "A")
        send(cluster, 300)
        cluster:advance(2)
        cluster.brokers[1]:fail_over { lose = 200 }
        send(cluster, added, 1001)
        cluster:advance(30)
        assert_handled({ member }, { 1, 300 }, { 1001, 1000 + added })
        assert.truthy(billing.logged(member, "orders/broker%-a/0.*going back 200, to offset 100"))
      end)
    end
  end

  it("it is exact through several in a row", function()
    local cluster = one_queue()
    local member = cluster:join(quick(), "A")
    local ranges = {}
    for round, lose in ipairs { 10, 50, 3, 1, 0 } do
      send(cluster, 50, round * 100)
      ranges[round] = { round * 100, round * 100 + 49 }
      cluster:advance(10)
      cluster.brokers[1]:fail_over { lose = lose }
    end
    cluster:advance(10)
    assert_handled({ member }, table.unpack(ranges))
  end)

  it("a member that has read nothing yet notices it too", function()
    local cluster = one_queue()
    send(cluster, 50)
    cluster:set_offset("billing", QUEUE, 50)
    local member = cluster:join(quick(), "A")
    cluster:advance(2)
    cluster.brokers[1]:fail_over { lose = 10 }
    send(cluster, 30, 101)
    cluster:advance(10)
    assert_handled({ member }, { 101, 130 })
  end)

  it("offsets that the filter had passed over are read again", function()
    local cluster = one_queue()
    local member = cluster:join(quick { subscribe = { orders = "paid" } }, "A")
    for number = 1, 50 do
      cluster:send("orders", { body = tostring(number), tag = number <= 5 and "paid" or "other" })
    end
    cluster:advance(10)
    cluster.brokers[1]:fail_over { lose = 20 }
    for number = 101, 140 do
      cluster:send("orders", { body = tostring(number), tag = "paid" })
    end
    cluster:advance(10)
    assert_handled({ member }, { 1, 5 }, { 101, 140 })
  end)

  it("messages that only the member still has are handled first", function()
    local cluster = one_queue()
    local member = cluster:join(consumer(), "A")
    send(cluster, 30)
    cluster:advance(0.2)
    cluster.brokers[1]:fail_over { lose = 25 }
    send(cluster, 40, 101)
    cluster:advance(20)
    assert_handled({ member }, { 1, 30 }, { 101, 140 })
  end)

  it("a stuck message of the lost log does not hold the queue up for ever", function()
    local cluster = one_queue()
    local member = cluster:join(
      quick {
        orderly = true,
        handler = function(msg)
          return msg.body ~= "8" or mqrt.wait(1)
        end,
      },
      "A"
    )
    send(cluster, 8)
    cluster:advance(2)
    cluster.brokers[1]:fail_over { lose = 1 }
    send(cluster, 5, 101)
    cluster:advance(30)
    assert_handled({ member }, { 1, 7 }, { 101, 105 })
  end)

  it("a member that stops meanwhile commits no offset of the lost log", function()
    local cluster = one_queue()
    local a = cluster:join(consumer(), "A")
    send(cluster, 20)
    cluster:advance(0.98)
    cluster.brokers[1]:fail_over { lose = 15 }
    send(cluster, 30, 101)
    a:leave()
    cluster:advance(10)
    cluster:join(quick(), "B")
    cluster:drain()
    assert.same({}, numbers(cluster:lost()))
  end)

  it("a broadcasting member that was stopped meanwhile goes back as far as it must", function()
    local cluster = one_queue()
    local first = cluster:join(quick { mode = "broadcasting" }, "A")
    send(cluster, 50)
    cluster:advance(2)
    first:leave()
    cluster:advance(2)
    cluster.brokers[1]:fail_over { lose = 10 }
    send(cluster, 30, 101)
    local second = cluster:join(quick { mode = "broadcasting" }, "A")
    cluster:advance(2)
    assert_handled({ first, second }, { 1, 50 }, { 101, 130 })
  end)
end)

describe("a topic that is made again", function()
  for _, version in ipairs { 4, 5 } do
    for _, added in ipairs { 10, 50, 80 } do
      it(("is read whole by a running member (%d.x, %d messages)"):format(version, added), function()
        local cluster = one_queue { version = version }
        local member = cluster:join(quick(), "A")
        send(cluster, 50)
        cluster:advance(2)
        cluster:delete_topic "orders"
        cluster:topic("orders", 1)
        send(cluster, added, 101)
        cluster:advance(30)
        assert_handled({ member }, { 1, 50 }, { 101, 100 + added })
      end)
    end
  end

  it("is read whole by a broadcasting member that saw it deleted before it had read a message", function()
    local cluster = testing.cluster { topics = { orders = 1 }, brokers = 2, log = false }
    local queue = { topic = "orders", broker = "broker-b", id = 0 }
    local member = cluster:join(quick { mode = "broadcasting", subscribe = { orders = "paid" } }, "A")
    local stop = cluster:intercept("pull", function(request)
      if request.ext.subscription == "*" and request.server.name == "broker-b" then
        cluster:delete_topic("orders", "broker-b")
      end
    end)
    cluster:send("orders", { body = "1", tag = "other" }, { queue = queue })
    cluster:advance(30)
    assert.equal(1, #member:queues())
    stop()
    cluster:topic("orders", 1, "broker-b")
    for number = 2, 4 do
      cluster:send("orders", { body = tostring(number), tag = "paid" }, { queue = queue })
    end
    cluster:advance(60)
    assert_handled({ member }, { 2, 4 })
  end)

  for _, from in ipairs { "first", "last" } do
    it(("is read whole by a member that finds its offset past the end (from %s)"):format(from), function()
      local cluster = one_queue { version = 4 }
      send(cluster, 10)
      cluster:set_offset("billing", QUEUE, 50)
      local member = cluster:join(quick { from = from }, "A")
      cluster:advance(2)
      assert_handled({ member }, { 1, 10 })
    end)
  end
end)

describe("with the same log", function()
  it("a replica that is behind replays nothing", function()
    local cluster = one_queue { replicas = true, replica_reads = true }
    local member = cluster:join(quick(), "A")
    send(cluster, 50)
    cluster:advance(2)
    cluster.replicas[1]:lag(20)
    cluster.brokers[1]:kill()
    cluster:advance(60)
    cluster.brokers[1]:restart()
    send(cluster, 5, 51)
    cluster:advance(30)
    assert_handled({ member }, { 1, 55 })
  end)

  it("a last message that has expired replays nothing", function()
    local cluster = one_queue()
    local member = cluster:join(quick(), "A")
    send(cluster, 50)
    cluster:advance(2)
    cluster:trim(QUEUE, 50)
    cluster.brokers[1]:restart { move = true }
    send(cluster, 5, 51)
    cluster:advance(30)
    assert_handled({ member }, { 1, 55 })
    assert.is_nil(billing.logged(member, "going back"))
  end)

  it("draining sends no pull to check it", function()
    local cluster = one_queue()
    send(cluster, 3200)
    local pulls = cluster:record "pull"
    cluster:join(quick(), "A")
    cluster:drain()
    for _, pull in ipairs(pulls) do
      assert.is_false(pull.ext.maxMsgNums == "1" and pull.ext.subscription == "*")
    end
    assert.is_true(#pulls >= 100)
  end)
end)
