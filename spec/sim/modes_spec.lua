local mqrt = require "mqrt"
local sim = require "spec.support.sim"
local testing = require "mqrt.testing"

local HOUR = 3600

local function orders(queues, options)
  options = options or {}
  options.topics, options.log = { orders = queues }, false
  return testing.cluster(options)
end

local function await_end(cluster, member, limit)
  cluster:run_until(function()
    return not member:is_running()
  end, limit)
  assert.equal(0, (member:exit_code()))
  return sim.bodies(member:handled())
end

describe("a broadcasting member", function()
  local function broadcasting(options)
    options = options or {}
    options.mode, options.from = "broadcasting", "last"
    return sim.consumer(options)
  end

  for _, ending in ipairs { "leave", "crash" } do
    it("goes on from its own offsets after a " .. ending, function()
      local cluster = orders(2)
      local first = cluster:join(broadcasting(), "A")
      cluster:send("orders", "before")
      cluster:advance(1)
      first[ending](first)
      cluster:advance(1)
      cluster:send("orders", "meanwhile")
      local again, stranger = cluster:join(broadcasting(), "A"), cluster:join(broadcasting(), "B")
      cluster:drain()
      assert.same({ { "meanwhile" }, {} }, { sim.bodies(again:handled()), stranger:handled() })
    end)
  end

  it("skips nothing after a crash at its very first message", function()
    local cluster = orders(1)
    local first = cluster:join(broadcasting(), "A")
    cluster:send("orders", "fatal")
    cluster:run_until(function()
      return #first.deliveries > 0
    end)
    first:crash()
    local again = cluster:join(broadcasting(), "A")
    cluster:drain()
    assert.same({ "fatal" }, sim.bodies(again:handled()))
  end)

  it("starts a queue that was added while it was down at its first message", function()
    local cluster = orders(1)
    local first = cluster:join(broadcasting(), "A")
    first:leave()
    await_end(cluster, first)
    cluster:topic("orders", 2)
    cluster:send("orders", "new", { queue = 1 })
    local again = cluster:join(broadcasting(), "A")
    cluster:drain()
    assert.same({ "new" }, sim.bodies(again:handled()))
  end)

  it("retries in place with a growing pause, and then gives up", function()
    local cluster = orders(1)
    local function fail()
      return false
    end
    local member = cluster:join(broadcasting { handler = fail, max_retries = 3 }, "A")
    local returned = cluster:record { "send_back", "send", "commit", "lock" }
    cluster:send("orders", "bad")
    cluster:drain()
    assert.equal(4, #member.deliveries)
    assert.near(7, member.deliveries[4].time - member.deliveries[1].time, 0.1)
    assert.matches("has failed for the last time, and is skipped", member.logs[#member.logs].text)
    assert.equal(0, #returned)
  end)

  it("keeps each queue's order, if asked to", function()
    local cluster, failed = orders(1), false
    local function handler(msg)
      local is_first = not failed and msg.body == "1"
      failed = true
      return not is_first
    end
    local member = cluster:join(broadcasting { handler = handler, orderly = true, workers = 3 }, "A")
    sim.fill(cluster, 3)
    cluster:drain()
    assert.same({ "1", "2", "3" }, sim.pluck(member:handled(), "body"))
  end)
end)

describe("a pull consumer", function()
  --- Calls `step(consumer, messages)` after every poll.
  local function polling(step, options)
    options = options or {}
    function options.run(consumer)
      local messages = consumer:poll(1)
      while messages do
        step(consumer, messages)
        messages = consumer:poll(1)
      end
    end
    return sim.consumer(options)
  end

  local function commit_slowly(consumer)
    mqrt.sleep(0.05)
    consumer:commit()
  end

  for _, ending in ipairs { "leave", "crash", "reload" } do
    it("gets again what it had not committed before a " .. ending, function()
      local cluster, seen = orders(1), {}
      sim.fill(cluster, 3)
      local function commit_first(consumer, messages)
        if messages[1] and messages[1].body == "1" then
          consumer:commit()
        end
      end
      local heir = polling(function(consumer, messages)
        table.move(messages, 1, #messages, #seen + 1, seen)
        consumer:commit()
      end)
      local member = cluster:join(polling(commit_first, { batch_size = 1 }), "A")
      cluster:advance(1)
      if ending == "reload" then
        assert(member:reload(heir))
      else
        member[ending](member)
        cluster:advance(1)
        cluster:join(heir, "A")
      end
      cluster:drain()
      assert.same({ "2", "3" }, sim.bodies(seen))
    end)
  end

  it("repeats nothing as members come and go, with several workers", function()
    for seed = 1, 10 do
      local cluster <close> = orders(4, { seed = seed })
      local consumer = polling(commit_slowly, { batch_size = 5, workers = 2 })
      sim.fill(cluster, 600)
      local a = cluster:join(consumer, "A")
      cluster:advance(math.random())
      local b = cluster:join(consumer, "B")
      cluster:advance(math.random())
      assert(b:reload())
      a:leave()
      cluster:drain()
      assert.same({ {}, {}, {} }, { cluster:lost(), cluster:pending(), cluster:repeated() })
    end
  end)

  it("can commit in on_revoke, before the queue goes", function()
    local cluster, held = orders(2), nil
    local function on_revoke()
      held:commit()
    end
    sim.fill(cluster, 10)
    local function remember(consumer)
      held = consumer
    end
    cluster:join(polling(remember, { on_revoke = on_revoke }), "A")
    cluster:advance(1)
    assert.equal(10, cluster:backlog("billing", "orders"))
    local b = cluster:join(polling(commit_slowly), "B")
    cluster:drain()
    assert.same({ {}, 1 }, { b:handled(), #b:queues() })
  end)

  it("seeks to an offset, an end or a time, and says when a queue is not its own", function()
    local cluster, firsts, refusal = orders(1), {}, nil
    for i = 1, 5 do
      cluster:send("orders", tostring(i), { time = cluster:now() - (6 - i) * HOUR })
    end
    local function run(consumer)
      local queue = consumer:poll()[1].queue
      for _, where in ipairs { 3, "first", "-150m", { time = mqrt.now() - 4 * HOUR - 60 }, "last" } do
        assert(consumer:seek(queue, where))
        firsts[#firsts + 1] = (consumer:poll(1)[1] or {}).body or "none"
      end
      refusal = select(2, consumer:pause { topic = "orders", broker = "broker-a", id = 9 })
    end
    await_end(cluster, cluster:join(sim.consumer { run = run }, "A"))
    assert.same({ "4", "1", "4", "2", "none" }, firsts)
    assert.equal("orders/broker-a/9 is not being consumed here", refusal)
    assert.equal(0, cluster:backlog("billing", "orders"))
  end)

  it("is told to return at `to`, and its last commit counts", function()
    local cluster = orders(2)
    sim.fill(cluster, 100)
    local function run(consumer)
      repeat
      until not consumer:poll(1)
      consumer:commit()
    end
    assert.equal(100, #await_end(cluster, cluster:join(sim.consumer { run = run, to = "last" }, "A")))
    assert.equal(0, cluster:backlog("billing", "orders"))
  end)
end)

for _, version in ipairs { 4, 5 } do
  describe("a bounded run on " .. version .. ".x", function()
    local cluster, nine, expected

    before_each(function()
      cluster = orders(3, { version = version, brokers = 2 })
      nine, expected = cluster:now() - 15 * HOUR, {}
      for _, second in ipairs { -HOUR, -0.001, 0, 1, 1800, HOUR - 0.001, HOUR, 2 * HOUR } do
        for index, queue in ipairs(cluster:queues "orders") do
          local body = ("%d at %s"):format(index, second)
          -- One queue is empty, and one has nothing in the hour or after it.
          if index > 2 or index == 2 and second < 0 then
            cluster:send("orders", body, { queue = queue, time = nine + second + 0.0001 })
            expected[#expected + 1] = second >= 0 and second < HOUR and body or nil
          end
        end
      end
      table.sort(expected)
    end)

    local function run(options, limit)
      return await_end(cluster, cluster:join(sim.consumer(options)), limit)
    end

    it("handles exactly one hour", function()
      assert.same(expected, run { from = nine, to = nine + HOUR })
    end)

    it("replays that hour for a group that is past it", function()
      run { to = "last" }
      local function resume()
        return { time = nine }
      end
      assert.same(expected, run { resume = resume, to = nine + HOUR })
    end)

    it("peeks at that hour with nothing but pulls", function()
      local traces = cluster:record { "heartbeat", "commit", "lock", "send_back" }
      assert.same(expected, run { mode = "peek", from = nine, to = nine + HOUR })
      assert.equal(0, #traces)
    end)

    it("passes a failed message when peeking", function()
      local function fail()
        return false
      end
      run { mode = "peek", from = nine, to = nine + HOUR, handler = fail }
      assert.equal(#expected, #cluster.deliveries)
    end)

    it("waits for an end that is still to come", function()
      cluster:every(7, function(count)
        cluster:send("orders", "tick " .. count)
      end)
      assert.same({ "tick 1", "tick 2", "tick 3", "tick 4" }, run { from = "last", to = cluster:now() + 30 })
    end)

    it('ends at "last" though messages keep coming', function()
      cluster:every(0.1, function()
        cluster:send("orders", "late")
      end)
      assert.equal(34, #run { to = "last", rate = 10 })
    end)
  end)
end
