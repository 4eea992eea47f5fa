-- A failed message is passed only once a copy of that very message can be read.

local consumers = require "spec.support.consumers"
local peers = require "spec.support.peers"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local rocketmq = require "spec.support.rocketmq"
local wire = require "mqrt.native.wire"

local FAIL_ONCE = [[handler = function(msg)
  print(("%s %d %s"):format(msg.body, msg.retries, msg.topic))
  return msg.retries > 0 or mqrt.retry(1)
end]]

local function on(versions, name, spec)
  for _, version in ipairs(versions) do
    it(("%s, on %s"):format(name, version), function()
      local cluster = rocketmq.shared(version)
      spec(cluster, cluster:topic(1, { brokers = 1 }), cluster:group(), cluster.brokers[1].address)
    end)
  end
end

local ALL, FIVE = rocketmq.VERSIONS, { "5.5.1", "5.3.3" }

local function await_letters(cluster, group, count)
  return process.poll(count .. " dead letters", function()
    local letters = cluster.client:read("%DLQ%" .. group)
    return #letters >= count and letters
  end)
end

local function topic_with(cluster, attributes)
  local topic = cluster:name "topic"
  cluster.client:call(cluster.brokers[1].address, "update_topic", {
    topic = topic,
    defaultTopic = "TBW102",
    readQueueNums = 1,
    writeQueueNums = 1,
    perm = 6,
    topicFilterType = "SINGLE_TAG",
    order = false,
    attributes = attributes,
  })
  return topic, process.poll("the route", function()
    return cluster.client:queues(topic)[1]
  end)
end

--- Sends a batch as Java does: each message has an id, and the batch has one too.
local function send_java_batch(cluster, queue, count)
  local records = {}
  for i = 1, count do
    records[i] = wire.encode_batch_record { body = "m" .. i, properties = { UNIQ_KEY = "ID" .. i } }
  end
  -- stylua: ignore
  cluster.client:call(queue.address, "send_batch", {
    a = "spec", b = queue.topic, c = "TBW102", d = 1, e = 0, f = 0, g = 1, h = 0, m = true,
    i = wire.encode_properties { UNIQ_KEY = "BATCH" },
  }, table.concat(records))
end

describe("a message that fails", function()
  on(ALL, "comes again in a group with retryQueueNums = 0", function(cluster, topic, group, broker)
    cluster.client:call(broker, "update_group", nil, { groupName = group, retryQueueNums = 0 })
    cluster.client:send(topic, { "a" })
    local member = consumers.start(cluster, FAIL_ONCE, { group = group, topic = topic })
    assert.same({ "a 0 " .. topic, "a 1 " .. topic }, member:wait_lines(2))
    member:wait_for "retryQueueNums"
    cluster:wait_committed(group, topic)
  end)

  for name, queues in pairs { ["no retry queues"] = 0, ["more retry queues than its topic"] = 64 } do
    on({ "5.3.3" }, "comes again in a group with " .. name, function(cluster, topic, group, broker)
      cluster:topic(1, { name = "%RETRY%" .. group, brokers = 1 })
      cluster.client:call(broker, "update_group", nil, { groupName = group, retryQueueNums = queues })
      cluster.client:send(topic, 4)
      consumers.start(cluster, FAIL_ONCE, { group = group, topic = topic }):wait_lines(8)
      assert.equal(4, #cluster.client:read("%RETRY%" .. group))
    end)
  end

  on({ "5.3.3" }, "stays uncommitted while the retry topic is write-only", function(cluster, topic, group)
    cluster:topic(1, { name = "%RETRY%" .. group, brokers = 1, perm = 2 })
    cluster.client:send(topic, { "a" })
    local options = "handler = function(msg) print(msg.retries) return mqrt.retry(1) end"
    local member = consumers.start(cluster, options, { group = group, topic = topic })
    member:wait_for "no readable queue"
    member:wait_lines(2)
    assert.equal(1, cluster.client:lag(group, topic))
    cluster:topic(1, { name = "%RETRY%" .. group, brokers = 1 })
    cluster:wait_committed(group, topic)
  end)

  on(FIVE, "is no dead letter because another holds a lock", function(cluster, topic, group, broker)
    local lock = {
      consumerGroup = group,
      clientId = "orderly",
      mqSet = { { topic = "other", brokerName = "broker-a", queueId = 0 } },
    }
    cluster.client:call(broker, "lock", nil, lock)
    cluster.client:send(topic, { "a" })
    local member = consumers.start(cluster, FAIL_ONCE, { group = group, topic = topic })
    assert.same({ "a 0 " .. topic, "a 1 " .. topic }, member:wait_lines(2))
    member:wait_for "holds a queue lock"
    assert.same({}, cluster.client:read("%DLQ%" .. group))

    cluster.client:call(broker, "unlock", nil, lock)
    cluster.client:send(topic, { "b" })
    member:wait_lines(4)
    local retries = cluster.client:read("%RETRY%" .. group)
    assert.same({ 1, "b" }, { #retries, retries[1].body })
    assert.is_nil(retries[1].properties.TIMER_DELAY_SEC)
  end)

  on(FIVE, "comes again from a compacted topic", function(cluster, _, group)
    local topic, queue = topic_with(cluster, "+cleanup.policy=COMPACTION")
    cluster.client:put(queue, { body = "a", keys = { "k" } })
    local member = consumers.start(cluster, FAIL_ONCE, { group = group, topic = topic })
    assert.same({ "a 0 " .. topic, "a 1 " .. topic }, member:wait_lines(2))
  end)

  on(ALL, "keeps its own id if it was sent in a batch", function(cluster, topic, group)
    send_java_batch(cluster, cluster.client:queues(topic)[1], 2)
    local options = [[max_retries = 1, handler = function(msg)
      print(("%s %s %s"):format(msg.body, msg.id, msg.properties.UNIQ_KEY))
      return false
    end]]
    local member = consumers.start(cluster, options, { group = group, topic = topic })
    local lines = consumers.sorted(member:wait_lines(4))
    assert.same({ "m1 ID1 ID1", "m1 ID1 ID1", "m2 ID2 ID2", "m2 ID2 ID2" }, lines)
    for _, letter in ipairs(await_letters(cluster, group, 2)) do
      assert.equal("ID" .. letter.body:sub(2), letter.id)
    end
  end)

  on(ALL, "is a dead letter with all that it had", function(cluster, topic, group)
    local queue = cluster.client:queues(topic)[1]
    cluster.client:put(queue, { body = "a", tag = "t", keys = { "k1", "k2" }, properties = { n = 7 } })
    local original = cluster.client:read(topic)[1]
    local options = "max_retries = 1, handler = function(msg) print(msg.born_host) return false end"
    local member = consumers.start(cluster, options, { group = group, topic = topic })
    local letter = await_letters(cluster, group, 1)[1]
    local has = letter.properties
    assert.same({ original.id, original.born_ms, 2, topic, original.offset_id, "t", "k1 k2", "7" }, {
      letter.id,
      letter.born_ms,
      letter.retries,
      has.RETRY_TOPIC,
      has.ORIGIN_MESSAGE_ID,
      has.TAGS,
      has.KEYS,
      has.n,
    })
    assert.same({ original.born_host, original.born_host }, member:wait_lines(2))
  end)

  on(ALL, "is copied with an empty body, or at the limits", function(cluster, topic, group)
    local queue = cluster.client:queues(topic)[1]
    cluster.client:send(topic, { "" })
    cluster.client:put(queue, { body = ("x"):rep((4 << 20) - 1024) })
    cluster.client:put(queue, { body = "p", properties = { long = ("x"):rep(32450) } })
    local options = "max_retries = 1, handler = function(msg) print(#msg.body) return false end"
    local member = consumers.start(cluster, options, { group = group, topic = topic })
    await_letters(cluster, group, 3)
    assert.same({ "0", "0", "1", "1", "4193280", "4193280" }, consumers.sorted(member:wait_lines(6)))
  end)

  on({ "5.3.3" }, "keeps its topic if it has an earlier RETRY_TOPIC", function(cluster, topic, group)
    cluster.client:send(topic, { { body = "a", properties = { RETRY_TOPIC = "earlier" } } })
    local member = consumers.start(cluster, FAIL_ONCE, { group = group, topic = topic })
    assert.same({ "a 0 " .. topic, "a 1 " .. topic }, member:wait_lines(2))
  end)

  on(ALL, "has its copies found again after a reconnection", function(cluster, topic, group)
    local net = proxy.start(cluster)
    cluster.client:send(topic, { "a" })
    local options = "max_retries = 1, handler = function(msg) print(msg.body) return msg.body == 'b' end"
    local member = consumers.start(net, options, { group = group, topic = topic })
    await_letters(cluster, group, 1)
    cluster:wait_committed(group, "%RETRY%" .. group)
    local codes = {}
    net:edit_reply({ code = 33 }, function(reply)
      codes[#codes + 1] = reply.code
    end)
    net:cut "broker-a"
    process.wait("two look-ups", function()
      return #codes == 2
    end)
    cluster.client:send(topic, { "b" })
    assert.same({ { 0, 0 }, { "a", "a", "b" } }, { codes, member:wait_lines(3) })
  end)

  on({ "5.3.3" }, "reaches a Java member of its group", function(cluster, topic, group)
    cluster.client:send(topic, 1)
    local options = "max_retries = -1, handler = function() return false end"
    local member = consumers.start(cluster, options, { group = group, topic = topic })
    member:wait_for "attempt 2"
    assert.equal(0, member:stop())
    assert.equal(0, cluster.client:lag(group, topic))
    local java = peers.java(cluster, { group = group, topic = topic, id = "java" })
    java:wait_for "%d+ broker%-a 0 %d+ 0\n"
  end)
end)

describe("a retry of a topic that only a newer member subscribes to", function()
  on({ "5.5.1", "4.9.7" }, "waits for that member", function(cluster, topic, group, broker)
    local added = cluster:topic(1, { brokers = 1 })
    cluster.client:send(added, { "a" })
    local old = consumers.start(cluster, FAIL_ONCE, { group = group, topic = topic })
    cluster.client:call(broker, "send_back", { -- As a Java member fails it.
      group = group,
      offset = cluster.client:read(added)[1].log_offset,
      delayLevel = 1,
    })
    process.poll("the retry to be passed on twice", function()
      return #cluster.client:read("%RETRY%" .. group) >= 3
    end)
    assert.equal(0, old:stop())
    assert.same({}, old.lines)

    cluster.client:commit(group, cluster.client:queues(added)[1], 1)
    local values = { group = group, topic = topic, added = added }
    local new = consumers.start(cluster, "subscribe = { $topic, $added }, " .. FAIL_ONCE, values)
    assert.same({ "a 1 " .. added }, new:wait_lines(1))
  end)
end)

describe("a batch in a batch-queue topic", function()
  on(FIVE, "is handled message by message", function(cluster, _, group)
    local topic, queue = topic_with(cluster, "+queue.type=BatchCQ")
    send_java_batch(cluster, queue, 4)
    cluster.client:commit(group, queue, 1)
    local options = [[handler = function(msg)
      print(("%s %s %d"):format(msg.body, msg.id, msg.retries))
      return msg.body ~= "m3" or msg.retries > 0
    end]]
    local member = consumers.start(cluster, options, { group = group, topic = topic })
    assert.same({ "m2 ID2 0", "m3 ID3 0", "m4 ID4 0", "m3 ID3 1" }, member:wait_lines(4))
    cluster:wait_offset(group, queue, 4)
  end)

  on({ "5.3.3" }, "is a dead letter for each message under POP", function(cluster, _, group, broker)
    local topic, queue = topic_with(cluster, "+queue.type=BatchCQ")
    cluster.client:call(broker, "update_group", nil, { groupName = group })
    local mode = { topic = topic, consumerGroup = group, mode = "POP", popShareQueueNum = 0 }
    cluster.client:call(broker, "set_mode", nil, mode)
    send_java_batch(cluster, queue, 2)
    consumers.start(cluster, 'allocate = "broker"', { group = group, topic = topic })
    local first, second = table.unpack(await_letters(cluster, group, 2))
    assert.same({ "m1", "ID1", "m2", "ID2" }, { first.body, first.id, second.body, second.id })
  end)
end)
