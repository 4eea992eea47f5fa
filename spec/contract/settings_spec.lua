local contract = require "spec.contract.contract"
local process = require "spec.support.process"
local wire = require "mqrt.native.wire"

local DELETE_GROUP, DELETE_TOPIC, DELETE_ROUTE = 207, 215, 216
local ALL_GROUPS, TOPIC_CONFIG, GROUP_CONFIG, GROUP_READABLE = 201, 351, 352, 353
local GROUPS_FILTER = { sysFlag = 0 }

contract.describe("deleting", function(it, major)
  it("a topic that is made again starts at 0, and only 4.x keeps the group's offset", function(s)
    s:fill(5)
    local old = s:last_of(s.topic, 5)
    s:heartbeat "A"
    s:call("commit", { commitOffset = 5 })
    s:call(DELETE_TOPIC)
    assert.equal(0, s.client:request(s.cluster.namesrv, DELETE_ROUTE, { topic = s.topic }).code)
    assert.equal(17, s:pull(0).code)
    assert.equal(major == 4 and 0 or 17, s:ask("commit", { commitOffset = 5 }).code)

    s.cluster:topic(2, { name = s.topic, brokers = 1 })
    assert.equal(0, s:offset "max_offset")
    assert.equal(major == 4 and 5 or "code 22", s:offset "query_offset")
    assert.equal("0", s:send("new").ext.queueOffset)
    assert.equal("new", s:last_of(s.topic, 1).body)
    assert.equal(21, s:pull(5).code)
    assert.same(old, wire.decode_records(s:call(33, { offset = old.log_offset }).body)[1])
  end)

  it("a held pull waits until a topic that is made again has grown past its offset", function(s)
    s:fill(2)
    local held = s:begin_pull(2, { sysFlag = 7, commitOffset = 2, suspendTimeoutMillis = 30000 })
    process.poll("the pull's commit, which shows that it is held", function()
      return s:offset "query_offset" == 2
    end)
    s:call(DELETE_TOPIC)
    s.cluster:topic(2, { name = s.topic, brokers = 1 })
    for count, body in ipairs { "a", "b", "c" } do
      s:send(body)
      s:await(count)
    end
    assert.same({ "c" }, held().bodies)
  end)

  it("an offset can be stored for any queue id, and goes with the topic in 5.x", function(s)
    local stray = { queueId = 1000000007 }
    s:heartbeat "A"
    assert.equal(major == 4 and 0 or "code 22", s:offset("query_offset", stray))
    s:call("commit", { queueId = stray.queueId, commitOffset = 1 << 50 })
    assert.equal(1 << 50, s:offset("query_offset", stray))
    s:call(DELETE_TOPIC)
    assert.equal(major == 4 and 1 << 50 or "code 22", s:offset("query_offset", stray))
  end)

  it("a group loses its settings, and its offsets only on request", function(s)
    s:fill(2)
    s:configure_group { consumeEnable = false }
    s:call("commit", { commitOffset = 1 })
    s:call(DELETE_GROUP, { groupName = s.group })
    assert.same({ 1, 0 }, { s:offset "query_offset", s:pull(0).code })
    s:call(DELETE_GROUP, { groupName = s.group, cleanOffset = true, removeOffset = true })
    assert.equal(0, s:offset "query_offset")
  end)
end)

contract.describe("settings", function(it, major)
  local function refusal(reply)
    return { reply.code, tonumber(reply.ext.forbiddenType) }
  end

  local function forbidden(kind)
    return { 16, major == 5 and kind or nil }
  end

  it("a group's settings can be read, one group's only in 5.x", function(s)
    s:configure_group { retryQueueNums = 3, retryMaxTimes = 5, consumeBroadcastEnable = false }
    local function check(group)
      assert.same(
        { 3, 5, true, false },
        { group.retryQueueNums, group.retryMaxTimes, group.consumeEnable, group.consumeBroadcastEnable }
      )
    end
    if major == 4 then
      assert.equal(3, s:ask(GROUP_CONFIG).code)
    else
      check(s:json(GROUP_CONFIG))
    end
    check(s:json(ALL_GROUPS).subscriptionGroupTable[s.group])
  end)

  it("consumeEnable=false refuses every pull, but no heartbeat or commit", function(s)
    s:configure_group { consumeEnable = false }
    s:heartbeat "A"
    s:call("commit", { commitOffset = 0 })
    assert.same(forbidden(2), refusal(s:pull(0)))
    assert.same(forbidden(2), refusal(s:pull(0, GROUPS_FILTER)))
  end)

  it("consumeBroadcastEnable=false refuses only a pull that has no filter", function(s)
    s:configure_group { consumeBroadcastEnable = false }
    assert.equal(19, s:heartbeat("A"):pull(0, GROUPS_FILTER).code)
    s:heartbeat("A", nil, "BROADCASTING")
    assert.same(forbidden(4), refusal(s:pull(0, GROUPS_FILTER)))
    assert.equal(19, s:pull(0).code)
  end)

  it("in 5.x a ban on a topic refuses only a pull that has no filter, and no pop", function(s)
    s:fill(1)
    s:heartbeat "A"
    if major == 4 then
      return assert.equal(3, s:ask(GROUP_READABLE, { readable = false }).code)
    end
    assert.is_true(s:json(GROUP_READABLE).readable)
    s:call(GROUP_READABLE, { readable = false })
    assert.is_false(s:json(GROUP_READABLE).readable)
    assert.same(forbidden(5), refusal(s:pull(0, GROUPS_FILTER)))
    assert.same({ 0, 0 }, { s:pull(0).code, s:pop().code })
    s:call(GROUP_READABLE, { readable = true })
    assert.equal(0, s:pull(0, GROUPS_FILTER).code)
  end)

  it("a topic's permission refuses pulls, but no send", function(s)
    s.cluster:topic(2, { name = s.topic, brokers = 1, perm = 2 })
    assert.same(forbidden(3), refusal(s:pull(0)))
    local config = s:ask(TOPIC_CONFIG, { lo = false })
    assert.equal(major == 5 and 2, config.code == 0 and wire.decode_json(config.body).perm)
    s.cluster:topic(2, { name = s.topic, brokers = 1, perm = 4 })
    assert.equal(0, s:send("x").code)
  end)

  it("a group's name has any length in 4.x, 255 bytes at most in 5.3, and 120 in 5.5", function(s)
    local limit = s.cluster.version == "5.5.1" and 120 or 255
    local function pull_as(bytes)
      return s:pull(0, { consumerGroup = s.group .. ("g"):rep(bytes - #s.group) }).code
    end
    assert.same({ 19, major == 4 and 19 or 26 }, { pull_as(limit), pull_as(limit + 1) })
  end)
end)

contract.describe("retry topics", function(it, major)
  local function queues_of(s, topic)
    return process.poll("the route of " .. topic, function()
      local route = s.client:route(topic)
      return route and route.queueDatas[1].readQueueNums
    end)
  end

  it(
    "a heartbeat makes one with the group's retry queues, and a later setting does not resize it",
    function(s)
      local retry = "%RETRY%" .. s.group
      s:configure_group { retryQueueNums = 3 }
      s:heartbeat "A"
      s:configure_group { retryQueueNums = 5 }
      s:heartbeat "A"
      assert.equal(3, queues_of(s, retry))
      assert.equal(0, s:send("x", nil, { b = retry, e = 2 }).code)
      assert.equal(major == 4 and 1 or 29, s:send("x", nil, { b = retry, e = 3 }).code)
    end
  )

  it("with no retry queues it has none, and refuses every send until it is resized", function(s)
    local retry = "%RETRY%" .. s.group
    s:configure_group { retryQueueNums = 0 }
    s:heartbeat "A"
    assert.equal(0, queues_of(s, retry))
    assert.equal(major == 4 and 1 or 29, s:send("x", nil, { b = retry }).code)
    assert.equal(1, s:send("x", nil, { b = retry, e = -1 }).code)
    s.cluster:topic(1, { name = retry, brokers = 1 })
    s:send("kept", nil, { b = retry })
    assert.equal("kept", s:last_of(retry, 1).body)
  end)

  it("a send makes a missing one, with one queue unless it names the template", function(s)
    local plain, templated = "%RETRY%" .. s.group, "%RETRY%" .. s.cluster:group()
    s:configure_group { retryQueueNums = 0 }
    assert.equal(0, s:send("x", nil, { b = plain, c = "none" }).code)
    assert.equal(0, s:send("x", nil, { b = templated, d = 3 }).code)
    assert.same({ 1, 3 }, { queues_of(s, plain), queues_of(s, templated) })
  end)

  it("a send without a maximum is judged by the group's", function(s)
    local retry = "%RETRY%" .. s.group
    s:configure_group { retryMaxTimes = 1 }
    s:heartbeat "A"
    s:send("dead", nil, { b = retry, j = 2 })
    s:send("alive", nil, { b = retry, j = 2, l = 16 })
    assert.same({ "dead", "alive" }, { s:last_of("%DLQ%" .. s.group, 1).body, s:last_of(retry, 1).body })
  end)

  if major == 5 then
    it("a delayed copy that has TRAN_MSG is no new transaction", function(s)
      local retry = "%RETRY%" .. s.group
      s:heartbeat "A"
      s:send("copy", { TRAN_MSG = "true", DELAY = "1" }, { b = retry, j = 1, l = 16 })
      assert.equal("copy", s:last_of(retry, 1).body)
    end)
  end

  it("a copy keeps its count and its properties, and of two with one name the last", function(s)
    local retry = "%RETRY%" .. s.group
    s:heartbeat "A"
    local properties = "UNIQ_KEY\1first\2UNIQ_KEY\1last\2RETRY_TOPIC\1orders\2DELAY\0011\2"
    assert.equal(0, s:send("copy", nil, { b = retry, i = properties, j = 3, l = 16 }).code)
    local copy = s:last_of(retry, 1)
    assert.same(
      { 3, "last", "orders", retry },
      { copy.retries, copy.id, copy.properties.RETRY_TOPIC, copy.properties.REAL_TOPIC }
    )
  end)
end)
