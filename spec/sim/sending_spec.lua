local mqrt = require "mqrt"
local sim = require "spec.support.sim"
local testing = require "mqrt.testing"

local function new_cluster(options)
  options = options or {}
  options.topics, options.brokers, options.log = { orders = 1, out = 2 }, 2, false
  return testing.cluster(options)
end

--- Runs `body` once in a member, to its end.
local function run(cluster, body)
  local ended, ok, err = false, nil, nil
  local function once()
    ok, err = pcall(body)
    ended = true
  end
  cluster:join(sim.consumer { run = once })
  cluster:run_until(function()
    return ended
  end, 3600)
  assert(ok, err)
end

local function send_many(count, pause)
  return function()
    for i = 1, count do
      assert(mqrt.send("out", tostring(i)))
      mqrt.sleep(pause or 0)
    end
  end
end

local function counts(cluster)
  local by_queue = {}
  for index, queue in ipairs(cluster:queues "out") do
    by_queue[index] = select(2, cluster:range(queue))
  end
  return by_queue
end

local function slow_down(cluster, seconds_by_broker)
  return cluster:intercept("send", function(request)
    request:delay(seconds_by_broker[request.server.name] or 0)
  end)
end

describe("mqrt.send", function()
  it("takes turns among the queues", function()
    local cluster = new_cluster()
    run(cluster, send_many(40))
    assert.same({ 10, 10, 10, 10 }, counts(cluster))
  end)

  it("keeps a sharding key to its queue, even when that broker is slow", function()
    local cluster = new_cluster()
    slow_down(cluster, { ["broker-a"] = 1 })
    run(cluster, function()
      for _ = 1, 5 do
        assert(mqrt.send("out", { body = "x", sharding_key = "a" })) -- Its Java hash is 97.
      end
    end)
    assert.same({ 0, 5, 0, 0 }, counts(cluster))
  end)

  for name, delays in pairs {
    ["a slow broker"] = { ["broker-a"] = 0.5 },
    ["the slower of two slow brokers"] = { ["broker-a"] = 3, ["broker-b"] = 0.15 },
  } do
    it("avoids " .. name .. ", and comes back to it", function()
      local cluster = new_cluster()
      local heal = slow_down(cluster, delays)
      run(cluster, function()
        send_many(200)()
        local before = counts(cluster)
        assert.is_true(before[3] + before[4] > 180)
        heal()
        mqrt.sleep(60)
        send_many(40)()
        assert.equal(before[1] + 10, counts(cluster)[1])
      end)
    end)
  end

  it("uses every queue when all brokers are slow alike", function()
    local cluster = new_cluster { latency = 0.1 }
    run(cluster, send_many(200))
    assert.same({ 50, 50, 50, 50 }, counts(cluster))
  end)

  for _, fault in ipairs { "kill", "partition" } do
    it("fails no send through a broker's " .. fault, function()
      local cluster = new_cluster()
      cluster:after(1, function()
        cluster.brokers[1][fault](cluster.brokers[1])
      end)
      run(cluster, send_many(300, 0.1))
      assert.equal(300, #cluster:messages "out")
    end)
  end

  it("gives the reason when no broker takes the message, or there is no topic", function()
    local cluster = new_cluster { auto_topics = false }
    cluster:intercept("send", function(request)
      request:answer { code = 14, remark = "disk full" }
    end)
    run(cluster, function()
      assert.matches("cannot send to out: .*disk full", select(2, mqrt.send("out", "x")))
      assert.matches("no such topic", select(2, mqrt.send("nowhere", "x")))
    end)
  end)

  it("gives up on silent brokers within 13 s", function()
    local cluster = new_cluster()
    cluster:intercept("send", function(request)
      request:drop()
    end)
    run(cluster, function()
      local began = mqrt.now()
      assert.is_nil((mqrt.send("out", "x")))
      assert.is_true(mqrt.now() - began <= 13)
    end)
  end)

  for version, expected in pairs { [4] = { 1, 5, 30, 7200 }, [5] = { 0.2, 5, 11, 7000 } } do
    it("delays a message, never too little, on " .. version .. ".x", function()
      local cluster = new_cluster { version = version }
      local reader = cluster:join(sim.consumer { group = "reader", subscribe = "out" })
      local delays = { 0.2, 5, 11, 7000 }
      run(cluster, function()
        for _, delay in ipairs(delays) do
          assert(mqrt.send("out", { body = tostring(mqrt.now()), delay = delay }))
        end
      end)
      cluster:advance(7300)
      assert.equal(#delays, #reader.deliveries)
      for index, delivery in ipairs(reader.deliveries) do
        local took = delivery.time - tonumber(delivery.message.body)
        assert.is_true(took >= delays[index])
        assert.near(expected[index], took, 1.1)
      end
    end)
  end

  it("takes the shortest level that is long enough from a 4.x broker's own table", function()
    local cluster = new_cluster { version = 4 }
    cluster:intercept(26, function(request)
      request:answer { code = 0, body = "brokerId=0\nmessageDelayLevel=1d 1s 2m 20s\nlistenPort=1\n" }
    end)
    local sends, levels = cluster:record "send", {}
    run(cluster, function()
      for _, delay in ipairs { 1, 2, 21, 3 * 3600 } do
        assert(mqrt.send("out", { body = "x", delay = delay }))
      end
    end)
    for index, request in ipairs(sends) do
      levels[index] = request.ext.i:match "DELAY\1(%d+)"
    end
    assert.same({ "2", "4", "3", "1" }, levels)
  end)

  it("forwards every message in the end, though sends fail for a while", function()
    local cluster = new_cluster()
    local heal = cluster:intercept("send", function(request)
      request:answer { code = 14 }
    end)
    local function forward(msg)
      return mqrt.send("out", msg)
    end
    cluster:join(sim.consumer { handler = forward }, "A")
    sim.fill(cluster, 3)
    cluster:advance(5)
    assert.same({}, cluster:messages "out")
    heal()
    cluster:drain()
    assert.same({ "1", "2", "3" }, sim.bodies(cluster:messages "out"))
  end)
end)
