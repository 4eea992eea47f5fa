local contract = require "spec.contract.contract"
local loop = require "spec.support.loop"
local wire = require "mqrt.native.wire"

contract.describe("sends and retries", function(it, major)
  it("a message is stored with all that was sent", function(s)
    local reply = s:send("body", { TAGS = "paid", city = "杭州", UNIQ_KEY = "ID" }, { h = 7, j = 2 })
    local record = s:last_of(s.topic, 1)
    assert.same({ "0", "0", record.offset_id }, { reply.ext.queueId, reply.ext.queueOffset, reply.ext.msgId })
    assert.same(
      { "body", 7, 2, 1234, s.address },
      { record.body, record.user_flag, record.retries, record.born_ms, record.store_host }
    )
    assert.same({
      TAGS = "paid",
      city = "杭州",
      UNIQ_KEY = "ID",
      CLUSTER = "DefaultCluster",
      MSG_REGION = major == 5 and "DefaultRegion" or nil,
      TRACE_ON = major == 5 and "true" or nil,
    }, record.properties)
    assert.same(record, wire.decode_records(s:call(33, { offset = record.log_offset }).body)[1])
  end)

  it("request 10 has long names, and only 5.x adds an id", function(s)
    s:call(10, {
      producerGroup = "p",
      defaultTopic = "TBW102",
      defaultTopicQueueNums = 4,
      sysFlag = 0,
      bornTimestamp = 1,
      flag = 0,
      properties = "a\1b",
    }, "long")
    local properties = s:last_of(s.topic, 1).properties
    assert.same({ "b", major == 5 }, { properties.a, properties.UNIQ_KEY ~= nil })
  end)

  it("a send past a limit is refused", function(s)
    local bad_parameter = major == 4 and 1 or 29
    assert.equal(bad_parameter, s:send("x", nil, { e = 2 }).code)
    assert.equal(bad_parameter, s:send("x", nil, { b = ("t"):rep(128) }).code)
    assert.equal(13, s:send(("x"):rep((4 << 20) + 1)).code)
    assert.equal(13, s:send("x", { big = ("x"):rep(32768) }).code)
    assert.equal(major == 4 and 0 or 1, s:send("").code)
    assert.matches("^[01]$", s:send("x", nil, { e = -1 }).ext.queueId)
  end)

  it("a batch is stored as separate messages", function(s)
    local batch = wire.encode_batch_record { body = "a", user_flag = 1, properties = { own = "1" } }
      .. wire.encode_batch_record { body = "b" }
    local reply = s:send(batch, { common = "yes" }, { m = true })
    s:await(2)
    local a, b = table.unpack(s:pull(0).records)
    assert.same({ a.offset_id .. "," .. b.offset_id, "0" }, { reply.ext.msgId, reply.ext.queueOffset })
    assert.same({ "a", 1, "1", "b" }, { a.body, a.user_flag, a.properties.own, b.body })
    -- 5.5 no longer adds the batch's own properties to each message.
    assert.equal(s.cluster.version ~= "5.5.1" and "yes" or nil, b.properties.common)
    assert.is_nil(b.properties.UNIQ_KEY)
    assert.equal(13, s:send(batch, { DELAY = "1" }, { m = true }).code)
  end)

  it("a delay level holds a message back", function(s)
    local sent_ms = loop.epoch_ms()
    s:send("late", { DELAY = "1" })
    local record = s:last_of(s.topic, 1)
    assert.is_true(record.stored_ms >= sent_ms + 990)
    assert.same(
      { "1", s.topic, "0" },
      { record.properties.DELAY, record.properties.REAL_TOPIC, record.properties.REAL_QID }
    )
  end)

  it("a timer works in 5.x, up to 3 days, and is ignored in 4.x", function(s)
    s:send("timed", { TIMER_DELAY_SEC = "2" })
    s:send "plain"
    s:await(2)
    assert.same(major == 4 and { "timed", "plain" } or { "plain", "timed" }, s:pull(0).bodies)
    assert.equal(major == 4 and 0 or 13, s:send("x", { TIMER_DELAY_SEC = "260000" }).code)
  end)

  it("in 5.x a timer that is no number is refused, unless a delay level removes it", function(s)
    assert.equal(0, s:send("level", { DELAY = "1", TIMER_DELAY_SEC = "none" }).code)
    assert.equal(major == 4 and "none" or nil, s:last_of(s.topic, 1).properties.TIMER_DELAY_SEC)
    local reply = s:send("timer", { TIMER_DELAY_SEC = "none" })
    assert.same(major == 4 and { 0 } or { 13, "timer" }, { reply.code, (reply.remark or ""):match "timer" })
  end)

  local function send_back(s, record, level, max)
    return s:ask(
      "send_back",
      { offset = record.log_offset, delayLevel = level, maxReconsumeTimes = max, originTopic = s.topic }
    )
  end

  it("a message that is sent back comes again, and at the maximum is dead", function(s)
    s:send("bad", { TAGS = "paid", UNIQ_KEY = "ID" })
    local original = s:last_of(s.topic, 1)
    assert.equal(0, send_back(s, original, 1, 1).code)
    local retry = s:last_of("%RETRY%" .. s.group, 1)
    assert.equal(0, send_back(s, retry, 1, 1).code)
    local dead = s:last_of("%DLQ%" .. s.group, 1)
    for retries, copy in ipairs { retry, dead } do
      assert.same({ "bad", "ID", retries, 1234 }, { copy.body, copy.id, copy.retries, copy.born_ms })
      local properties = copy.properties
      assert.same(
        { "paid", s.topic, original.offset_id },
        { properties.TAGS, properties.RETRY_TOPIC, properties.ORIGIN_MESSAGE_ID }
      )
    end
    assert.same({ "1", "0" }, { retry.properties.DELAY, dead.properties.DELAY })
  end)

  it("a negative level, or a maximum of 0 or -1, is dead at once", function(s)
    s:fill(1)
    local record = s:last_of(s.topic, 1)
    send_back(s, record, -1, 16)
    send_back(s, record, 0, 0)
    send_back(s, record, 0, -1)
    assert.equal(1, s:last_of("%DLQ%" .. s.group, 3).retries)
  end)

  it("5.x makes no dead letter without the original topic", function(s)
    s:fill(1)
    local reply = s:ask("send_back", { offset = s:last_of(s.topic, 1).log_offset, delayLevel = -1 })
    assert.equal(major == 4 and 0 or 1, reply.code)
  end)

  it("a send back needs a stored message, unless the group has no retry queue", function(s)
    assert.equal(1, send_back(s, { log_offset = 1 << 50 }, 1, 16).code)
    s:configure_group { retryQueueNums = 0 }
    assert.equal(0, send_back(s, { log_offset = 1 << 50 }, 1, 16).code)
  end)

  it("a send to the retry topic is dead at the maximum in 4.x, and past it in 5.x", function(s)
    local retry, dead = "%RETRY%" .. s.group, "%DLQ%" .. s.group
    s:heartbeat "A"
    for retries = 1, 3 do
      assert.equal(0, s:send(tostring(retries), nil, { b = retry, j = retries, l = 2 }).code)
    end
    assert.equal("3", s:last_of(dead, major == 4 and 2 or 1).body)
    assert.equal(major == 4 and "1" or "2", s:last_of(retry, major == 4 and 1 or 2).body)
  end)

  it("in 5.x such a send is dead while the group holds a lock, but not under a fence's name", function(s)
    local retry = "%RETRY%" .. s.group
    s:heartbeat "A"
    for _, name in ipairs { retry, s.group } do
      s:call("lock", nil, { consumerGroup = name, clientId = "A", mqSet = { s:queue(0) } })
      s:send(name, nil, { b = retry, j = 0, l = 16 })
    end
    if major == 5 then
      assert.same({ retry, s.group }, { s:last_of(retry, 1).body, s:last_of("%DLQ%" .. s.group, 1).body })
    else
      assert.equal(s.group, s:last_of(retry, 2).body)
    end
  end)
end)
