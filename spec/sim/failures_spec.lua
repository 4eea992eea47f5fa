-- What follows a failure: of a handler, of a key function, or of the copy for a retry.

local mqrt = require "mqrt"
local sim = require "spec.support.sim"
local testing = require "mqrt.testing"

local HOUR = 3600

local function new_cluster(options)
  options = options or {}
  options.topics, options.log = options.topics or { orders = 1, refunds = 1 }, false
  return testing.cluster(options)
end

local function handled(member)
  return sim.pluck(member:handled(), "body")
end

local function fail_once(msg)
  return msg.retries > 0
end

describe("a retry", function()
  it("runs here, on its schedule, while an orderly member's lock would make it a dead letter", function()
    local cluster = new_cluster()
    local member = cluster:join(sim.consumer { handler = fail_once }, "A")
    local queue = '{"topic":"refunds","brokerName":"broker-a","queueId":0}'
    local body = ('{"consumerGroup":"billing","clientId":"java","mqSet":[%s]}'):format(queue)
    cluster:server("broker-a"):request { code = 41, body = body }
    cluster:send("orders", "a")
    cluster:drain()
    assert.same({ { "a" }, {} }, { handled(member), cluster:dead_letters() })
    assert.near(10, member.deliveries[2].time - member.deliveries[1].time, 0.1)
  end)

  it("is not committed past until the route of a new retry topic shows that it can be read", function()
    local cluster = new_cluster()
    local reveal = cluster:intercept("route", function(request)
      if request.ext.topic == "%RETRY%billing" then
        request:answer { code = 17 }
      end
    end)
    local member = cluster:join(sim.consumer { handler = fail_once }, "A")
    cluster:send("orders", "a")
    cluster:advance(5)
    assert.equal(0, cluster:offset("billing", cluster:queues("orders")[1]))
    reveal()
    cluster:drain()
    assert.same({ "a" }, handled(member))
  end)

  it("comes back under a namespace", function()
    local cluster = new_cluster { topics = { ["ns%orders"] = 1 } }
    local member = cluster:join(sim.consumer { handler = fail_once }, "A", { namespace = "ns" })
    cluster:send("ns%orders", "a")
    cluster:drain()
    assert.same({ 1 }, sim.pluck(member:handled(), "retries"))
  end)
end)

describe("after a fail-over", function()
  --- Each of `count` messages fails once, and then the broker loses its `lost` newest copies.
  local function run(verdict, count, lost, prepare)
    local cluster, is_broken = new_cluster(), true
    sim.fill(cluster, count)
    local function handler()
      mqrt.sleep(0.01)
      return not is_broken or verdict
    end
    local member = cluster:join(sim.consumer { handler = handler }, "A")
    cluster:advance(8)
    assert.equal(count, cluster:offset("billing", cluster:queues("orders")[1]))
    is_broken = false
    if prepare then
      prepare(cluster)
    end
    cluster:server("broker-a"):fail_over { lose = lost, lose_commits = false }
    cluster:advance(60)
    return sim.bodies(member:handled()), cluster
  end

  it("a message comes again if its retry is gone", function()
    assert.same({ "1", "2", "3" }, (run(false, 3, 2)))
  end)

  it("a message comes again if its dead letter is gone, and no other does", function()
    local bodies, cluster = run(mqrt.dead "x", 3, 1)
    assert.same({ { "3" }, { "1", "2" } }, { bodies, sim.bodies(cluster:dead_letters()) })
  end)

  it("none comes again if every copy is there", function()
    assert.same({}, (run(mqrt.dead "x", 200, 0)))
  end)

  it("the queue goes back not much further than it must, after many copies", function()
    local count = #run(mqrt.dead "x", 400, 40)
    assert.is_true(count >= 40 and count <= 100, count)
  end)

  it("recent failures come again if the account may not look their copies up", function()
    local bodies = run(mqrt.dead "x", 3, 1, function(cluster)
      cluster:intercept(33, function(request)
        request:answer { code = 16, remark = "no permission" }
      end)
    end)
    assert.same({ "1", "2", "3" }, bodies)
  end)
end)

describe("a retry that a member does not subscribe to", function()
  local BOTH = { "orders", "refunds" }

  --- A refund has failed on a newer member, which has then left.
  local function stage(options)
    local cluster = new_cluster()
    local new = cluster:join(sim.consumer { subscribe = BOTH, handler = fail_once }, "new")
    cluster:send("refunds", { body = "r", tag = "late" })
    cluster:advance(1)
    new:leave()
    cluster:advance(1)
    return cluster, cluster:join(sim.consumer(options), "old")
  end

  for name, options in pairs {
    ["by topic"] = {},
    ["by tag"] = { subscribe = { orders = "*", refunds = "early" } },
    ["when it is orderly"] = { orderly = true },
    ["when it orders by key"] = { orderly = "key", key = error },
    ["when it is a pull consumer"] = {
      run = function(consumer)
        while consumer:poll() do
          consumer:commit()
        end
      end,
    },
    ["when the broker assigns"] = { allocate = "broker" },
  } do
    it("waits for a member that does, and spends no retry: " .. name, function()
      local cluster, old = stage(options)
      cluster:advance(HOUR)
      old:leave()
      cluster:advance(20)
      local new = cluster:join(sim.consumer { subscribe = BOTH }, "new")
      cluster:drain()
      assert.same({ {}, {} }, { old.deliveries, cluster:dead_letters() })
      assert.same({ 1 }, sim.pluck(new:handled(), "retries"))
    end)
  end

  it("is handled once a reload subscribes to it", function()
    local cluster, old = stage()
    cluster:advance(60)
    assert(old:reload(sim.consumer { subscribe = BOTH }, { allow_resubscribe = true }))
    cluster:drain()
    assert.same({ "r" }, handled(old))
  end)

  it("becomes a dead letter after three hours, and few copies", function()
    local cluster, old = stage()
    local copies = cluster:record "send"
    cluster:advance(2.9 * HOUR)
    assert.same({}, cluster:dead_letters())
    cluster:advance(0.3 * HOUR)
    assert.same({ "r" }, sim.bodies(cluster:dead_letters()))
    assert.same({}, old.deliveries)
    assert.is_true(#copies < 100)
  end)
end)

describe("a broadcasting member", function()
  it("retries without limit, with a pause that grows to 30 s", function()
    local cluster, is_broken = new_cluster(), true
    local function handler()
      return not is_broken
    end
    local member = cluster:join(sim.consumer { mode = "broadcasting", handler = handler }, "A")
    cluster:send("orders", "a")
    cluster:advance(HOUR)
    local pauses = {}
    for i = 1, 7 do
      pauses[i] = math.floor(member.deliveries[i + 1].time - member.deliveries[i].time + 0.5)
    end
    assert.same({ 1, 2, 4, 8, 16, 30, 30 }, pauses)
    is_broken = false
    cluster:advance(31)
    assert.same({ "a" }, handled(member))
  end)

  it("skips a body that cannot be read only when an operator says so", function()
    local cluster = new_cluster()
    local member = cluster:join(sim.consumer { mode = "broadcasting" }, "A")
    local ext = { a = "p", b = "orders", e = 0, f = 0x301, g = 0, h = 0 }
    cluster:server("broker-a"):request { code = 310, ext = ext, body = "damaged" }
    cluster:send("orders", "good")
    cluster:advance(HOUR)
    assert.same({ "good" }, handled(member))
    assert.matches("will be retried: its body cannot be read", member.logs[#member.logs].text)
    assert.equal(0, assert(member:control("skip", {})).offset)
    cluster:advance(1)
    assert.matches("has failed for the last time, and is skipped", member.logs[#member.logs].text)
  end)
end)

describe('with orderly = "key"', function()
  --- A body is its key and a number. A1 waits once; `break_key` is called for the body `broken`.
  local function run(bodies, broken, break_key)
    local cluster, has_waited = new_cluster(), false
    for _, body in ipairs(bodies) do
      cluster:send("orders", body)
    end
    local member = cluster:join(
      sim.consumer {
        orderly = "key",
        workers = 3,
        timeout = 1,
        key = function(msg)
          return msg.body == broken and break_key() or msg.body:sub(1, 1)
        end,
        handler = function(msg)
          mqrt.sleep(msg.body == broken and 0.5 or 0)
          if msg.body == "A1" and not has_waited then
            has_waited = true
            return mqrt.wait(30)
          end
        end,
      },
      "A"
    )
    cluster:advance(0.1)
    cluster:send("orders", "A9")
    cluster:drain()
    return handled(member)
  end

  for name, break_key in pairs {
    raises = error,
    ["times out"] = function()
      mqrt.sleep(5)
    end,
  } do
    it("other keys keep their order when one message's key " .. name, function()
      assert.same({ "B1", "A1", "A2", "X1", "A9" }, run({ "A1", "B1", "A2", "X1" }, "X1", break_key))
    end)

    it("a message keeps its place in its own key when its key " .. name, function()
      assert.same({ "B1", "A1", "A2", "A3", "A9" }, run({ "A1", "B1", "A2", "A3" }, "A2", break_key))
    end)
  end
end)

describe("in an orderly batch", function()
  it("a message that is judged dead comes again after an earlier one that failed", function()
    local cluster, batches = new_cluster(), {}
    sim.fill(cluster, 3)
    local function batch_handler(msgs)
      batches[#batches + 1] = sim.pluck(msgs, "body")
      return #batches > 1 or { false, mqrt.dead "x", true }
    end
    cluster:join(sim.consumer { orderly = true, batch_handler = batch_handler }, "A")
    cluster:drain()
    assert.same({ { "1", "2", "3" }, { "1", "2", "3" } }, batches)
    assert.same({}, cluster:dead_letters())
  end)
end)

describe("a forwarded message", function()
  it("leaves behind the properties that RocketMQ 5.5 acts on", function()
    local cluster = new_cluster()
    local function forward(msg)
      return mqrt.send("refunds", msg)
    end
    cluster:join(sim.consumer { handler = forward }, "A")
    local properties = "__LITE_TOPIC\1x\2_SYS_MSG_PRIORITY_\0013\2ORIGIN_GROUP\1g\2own\1y\2"
    local ext = { a = "p", b = "orders", e = 0, f = 0, g = 0, h = 0, i = properties }
    cluster:server("broker-a"):request { code = 310, ext = ext, body = "a" }
    cluster:drain()
    local has = cluster:messages("refunds")[1].properties
    assert.same({ "y" }, { has.own, has.__LITE_TOPIC, has._SYS_MSG_PRIORITY_, has.ORIGIN_GROUP })
  end)
end)
