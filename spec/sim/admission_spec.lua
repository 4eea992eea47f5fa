local billing = require "spec.support.billing"
local testing = require "mqrt.testing"

local consumer, send, logged = billing.consumer, billing.send, billing.logged

local function filtering(filter)
  return consumer { subscribe = { orders = filter } }
end

local function sql(expression)
  return filtering { sql = expression }
end

local function new_cluster(options)
  options = options or {}
  options.topics, options.log = { orders = 4, refunds = 2 }, false
  return testing.cluster(options)
end

--- Holds heartbeats back for a moment, so that members which start together see an empty group.
local function slow_heartbeats(cluster)
  cluster:intercept("heartbeat", function(request)
    request:delay(1.5)
  end)
end

describe("a new member that subscribes differently", function()
  for _, case in ipairs {
    {
      "more tags",
      filtering "paid",
      filtering "paid || refunded",
      '"paid" and this one by "paid || refunded"',
    },
    { "no filter", filtering "paid", consumer(), '"paid" and this one by "%*"' },
    { "another SQL92 filter", sql "a > 1", sql "a > 2", 'SQL92 "a > 1" and this one by SQL92 "a > 2"' },
    { "other spaces in an SQL92 string", sql "a = 'x y'", sql "a = 'xy'", "'x y'.*'xy'" },
    { "tags in place of SQL92", sql "TRUE", filtering "TRUE", 'SQL92 "TRUE" and this one by "TRUE"' },
  } do
    it(("exits 2 before it joins, with %s"):format(case[1]), function()
      local cluster = new_cluster { brokers = 2 }
      local a = cluster:join(case[2], "A")
      cluster:advance(1)
      local heartbeats = cluster:record "heartbeat"
      local b = cluster:join(case[3], "B")
      cluster:advance(5)
      assert.same({ 2, 0, 8 }, { b:exit_code(), #heartbeats, #a:queues "orders" })
      assert.truthy(logged(b, case[4] .. ".*stop every member.*%-%-allow%-resubscribe"))
    end)
  end

  for _, case in ipairs {
    { "a topic less, as in a rollback", consumer { subscribe = { "orders", "refunds" } }, consumer() },
    { "tags in another order", filtering "paid || refunded", filtering "refunded||paid" },
    { "other spaces in SQL92", sql "a > 1", sql "a>1" },
    { "a topic more", consumer(), consumer { subscribe = { "orders", "refunds" } } },
    { "allow_resubscribe", filtering "paid", filtering "refunded", { allow_resubscribe = true } },
  } do
    it("joins, with " .. case[1], function()
      local cluster = new_cluster()
      cluster:join(case[2], "A")
      local b = cluster:join(case[3], "B", case[4])
      cluster:advance(1)
      assert.equal(2, #b:queues "orders")
    end)
  end

  it("joins a broadcasting group, whose members share no offset", function()
    local cluster = new_cluster()
    cluster:join(consumer { mode = "broadcasting", subscribe = { orders = "paid" } }, "A")
    local b = cluster:join(consumer { mode = "broadcasting" }, "B")
    cluster:advance(1)
    assert.equal(4, #b:queues())
  end)

  it("joins if its account may not see the others' subscriptions", function()
    local cluster = new_cluster()
    cluster:intercept(203, function(request)
      request:answer { code = 16 }
    end)
    cluster:join(filtering "paid", "A")
    local b = cluster:join(filtering "refunded", "B")
    cluster:advance(1)
    assert.equal(2, #b:queues())
  end)

  it("is not held to the filter of a member that has left", function()
    local cluster = new_cluster()
    cluster:join(filtering "paid", "A")
    cluster:advance(1)
    local b = cluster:join(filtering "refunded", "B", { allow_resubscribe = true })
    cluster:advance(2)
    b:leave()
    cluster:advance(0.5)
    local c = cluster:join(filtering "paid", "C")
    cluster:advance(1)
    assert.equal(2, #c:queues())
  end)

  for brokers = 1, 2 do
    it(("never reads beside one that starts at the same moment, on %d brokers"):format(brokers), function()
      for seed = 1, 20 do
        local cluster <close> = new_cluster { seed = seed, brokers = brokers }
        slow_heartbeats(cluster)
        local readers = {}
        cluster:intercept("pull", function(request)
          readers[request.member.id] = true
        end)
        local a, b = cluster:join(filtering "paid", "A"), cluster:join(filtering "refunded", "B")
        cluster:advance(10)
        assert.is_true(a:exit_code() == 2 or b:exit_code() == 2, "seed " .. seed)
        assert.same({ A = a:is_running() or nil, B = b:is_running() or nil }, readers)
      end
    end)
  end
end)

describe("a reload that adds a topic", function()
  local function with_refunds(filter)
    return consumer { subscribe = { orders = "*", refunds = filter } }
  end

  it("needs no flag, and reads the topic", function()
    local cluster = new_cluster()
    local a = cluster:join(consumer(), "A")
    assert.is_true(a:reload(with_refunds "*"))
    cluster:send("refunds", "1")
    cluster:advance(1)
    assert.equal(1, #a:handled())
  end)

  it("ends the member, which reads none of it, if the others filter that topic differently", function()
    local cluster = new_cluster()
    local a, b = cluster:join(consumer(), "A"), cluster:join(with_refunds "full", "B")
    cluster:advance(1)
    a:reload(with_refunds "partial")
    for _ = 1, 4 do
      cluster:send("refunds", { body = "1", tag = "full" })
    end
    cluster:advance(5)
    assert.same({ 2, 4 }, { a:exit_code(), #b:handled() })
  end)
end)

describe("a process whose id is in use", function()
  local orderly = consumer { orderly = true }

  it("takes no queue until the other stops, even across a broker's restart", function()
    local cluster = new_cluster { brokers = 2 }
    local first = cluster:join(orderly, "A")
    cluster:advance(1)
    local second = cluster:join(orderly, "A")
    local stop_watching = cluster:every(0.05, function()
      assert.same({}, second:queues())
    end)
    send(cluster, 40)
    cluster:advance(10)
    for _, broker in ipairs(cluster.brokers) do
      broker:kill()
    end
    cluster:advance(10)
    for _, broker in ipairs(cluster.brokers) do
      broker:restart()
    end
    cluster:advance(60)
    assert.truthy(logged(second, "another running member has the id A"))
    assert.truthy(logged(first, "another process has the id A too"))
    assert.same({ "A", "A" }, { first:status().groups[1].repeated_id, second:status().groups[1].repeated_id })
    stop_watching()

    first:leave()
    send(cluster, 40, 41)
    cluster:run_until(function()
      return #second:queues() == 8
    end, 5)
    billing.assert_each_once(cluster)
  end)

  it("is one of two that start at the same moment", function()
    for seed = 1, 20 do
      local cluster <close> = new_cluster { seed = seed, brokers = 2 }
      slow_heartbeats(cluster)
      send(cluster, 16)
      local first, second = cluster:join(orderly, "A"), cluster:join(orderly, "A")
      cluster:advance(60)
      local counts = { #first:handled(), #second:handled() }
      table.sort(counts)
      assert.same({ 0, 16 }, counts, "seed " .. seed)
    end
  end)

  for _, case in ipairs { { "was killed", 0.1 }, { "died with its machine", 1.1, partition = true } } do
    it(("starts within %g s if the other %s"):format(case[2], case[1]), function()
      local cluster = new_cluster()
      local first = cluster:join(orderly, "A")
      cluster:advance(1)
      if case.partition then
        first:partition()
      end
      first:crash()
      local started = cluster:now()
      local second = cluster:join(orderly, "A")
      cluster:run_until(function()
        return #second:queues() == 4
      end)
      assert.is_true(cluster:now() - started < case[2])
    end)
  end
end)

describe("a group's name", function()
  it("may have 120 bytes, with its namespace", function()
    local cluster = testing.cluster { topics = { ["ns%orders"] = 1 }, log = false }
    local fits = cluster:join(consumer { group = ("g"):rep(117) }, "A", { namespace = "ns" })
    local long = cluster:join(consumer { group = ("g"):rep(118) }, "B", { namespace = "ns" })
    cluster:advance(1)
    assert.same({ true, 2 }, { fits:is_running(), (long:exit_code()) })
    assert.truthy(logged(long, "it has 121 bytes.*limit is 120"))
  end)
end)
