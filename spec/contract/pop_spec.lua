local contract = require "spec.contract.contract"
local process = require "spec.support.process"

local function handle(s, reply, offset)
  local ext = reply.ext
  return table.concat({ 0, ext.popTime, ext.invisibleTime, ext.reviveQid, 0, s.broker, 0, offset }, " ")
end

--- What that client is given, as "MODE id", or nil for no answer.
local function assignment(s, id, strategy)
  local body = { topic = s.topic, consumerGroup = s.group, clientId = id, messageModel = "CLUSTERING" }
  body.strategyName = strategy or "AVG"
  local given, list = s:json("assignment", nil, body).messageQueueAssignments, {}
  for index, entry in ipairs(given or {}) do
    list[index] = entry.mode .. " " .. entry.messageQueue.queueId
  end
  table.sort(list)
  return given and list
end

local function set_mode(s, mode, share, topic)
  local body = { topic = topic or s.topic, consumerGroup = s.group, mode = mode, popShareQueueNum = share }
  return s:ask("set_mode", nil, body).code
end

contract.describe("assignment and POP", function(it, major)
  if major == 4 then
    it("are unsupported", function(s)
      assert.same({ 3, 3 }, { set_mode(s, "POP", 0), s:pop().code })
    end)
    return
  end

  it("the broker shares queues among its members, by two strategies", function(s)
    s.cluster:topic(5, { name = s.topic, brokers = 1 })
    assert.is_nil(assignment(s, "A"))
    s:heartbeat "B"
    s:connect():heartbeat "A"
    assert.same({ "PULL 0", "PULL 1", "PULL 2" }, assignment(s, "A"))
    assert.same({ "PULL 1", "PULL 3" }, assignment(s, "B", "AVG_BY_CIRCLE"))
    assert.same({}, assignment(s, "stranger"))
    assert.is_nil(assignment(s, "A", "CONSISTENT_HASH"))
  end)

  it("in POP mode everyone has every queue, or those of the next members too", function(s)
    s.cluster:topic(3, { name = s.topic, brokers = 1 })
    for _, id in ipairs { "A", "B", "C" } do
      s:connect():heartbeat(id)
    end
    assert.equal(0, set_mode(s, "POP", 0))
    assert.same({ "POP -1" }, assignment(s, "A"))
    set_mode(s, "POP", 1)
    assert.same({ "POP 0", "POP 2" }, assignment(s, "C"))
    assert.same(
      { 16, 17 },
      { set_mode(s, "POP", 0, "%RETRY%" .. s.group), set_mode(s, "POP", 0, s.topic .. "_not") }
    )
  end)

  it("a pop gives each message once, and moves the stored offset", function(s)
    s:fill { { TAGS = "a" }, { TAGS = "b" }, { TAGS = "a" }, { TAGS = "a" } }
    local reply = s:pop { maxMsgNums = 2, exp = "a", expType = "TAG", initMode = 1 }
    assert.same({ "0", "2" }, reply.bodies)
    assert.same(
      { "0 0 0", "0 0 0,2", "1" },
      { reply.ext.startOffsetInfo, reply.ext.msgOffsetInfo, reply.ext.restNum }
    )
    assert.same({ "3" }, s:pop({ pollTime = 5000 }).bodies)
    assert.equal(210, s:pop().code)
    process.poll("the stored offset", function()
      return s:offset "query_offset" == 4
    end)
  end)

  it("a pop that is too large or too old is refused", function(s)
    s:fill(1)
    assert.equal(29, s:pop({ maxMsgNums = 33 }).code)
    local stale = s:pop { bornTime = 1 }
    assert.equal(210, stale.code)
    assert.matches("timeout too much", stale.remark)
    assert.equal(23, s:pop({ exp = "n >", expType = "SQL92" }).code)
  end)

  it("a pop with bornTime 0 is timed by the broker's clock", function(s)
    local empty = s:pop { bornTime = 0, pollTime = 700 }
    assert.equal(210, empty.code)
    assert.not_matches("timeout too much", empty.remark or "")
    s:fill(1)
    assert.same({ "0" }, s:pop({ bornTime = 0, pollTime = 5000 }).bodies)
  end)

  it("a pop from the far future is served, and even an empty reply has the broker's time", function(s)
    local reply = s:pop { bornTime = math.maxinteger // 2 }
    assert.equal(210, reply.code)
    assert.near(os.time(), reply.ext.popTime / 1000, 60)
  end)

  it("a pop from an offset past the end goes on at the end", function(s)
    s:fill(3)
    s:configure_group()
    s:call("commit", { commitOffset = 50 })
    assert.same({}, s:pop().bodies)
    s:fill(1)
    assert.same({ "3" }, s:pop({ pollTime = 5000 }).bodies)
  end)

  it("a pull from -1 ends at the oldest message, and by default no pull moves a pop", function(s)
    s:fill(3)
    local reply = s:pull(-1)
    assert.same({ 21, 0 }, { reply.code, reply.next })
    s:pull(0)
    assert.same({ "0", "1", "2" }, s:pop().bodies)
  end)

  it("what is neither acknowledged nor hidden for longer comes again, from a retry topic", function(s)
    s:fill(3)
    local reply = s:pop { invisibleTime = 2000 }
    assert.equal(208, s:ask("ack", { offset = 9, extraInfo = handle(s, reply, 9) }).code)
    s:call("ack", { offset = 0, extraInfo = handle(s, reply, 0) })
    local longer =
      s:call("change_invisible", { offset = 1, extraInfo = handle(s, reply, 1), invisibleTime = 600000 })
    assert.equal("600000", longer.ext.invisibleTime)

    local again = s:pop { pollTime = 20000 }
    local record = again.records[1]
    assert.same({ { "2" }, "1 0 0" }, { again.bodies, again.ext.startOffsetInfo })
    assert.same(
      { s.topic, 0, 1, reply.ext.popTime },
      { record.topic, record.offset, record.retries, record.properties["1ST_POP_TIME"] }
    )
    local ext = again.ext
    assert.equal(
      ("0 %s 60000 %s 1 %s 0 0"):format(ext.popTime, ext.reviveQid, s.broker),
      record.properties.POP_CK
    )
    s:call("ack", {
      topic = ("%%RETRY%%%s_%s"):format(s.group, s.topic),
      offset = 0,
      extraInfo = record.properties.POP_CK,
    })
  end)

  it("that retry topic can be popped by its name, and then gives no handle", function(s)
    s:fill(1)
    s:pop { invisibleTime = 1000 }
    local retry_topic = ("%%RETRY%%%s_%s"):format(s.group, s.topic)
    process.poll("the broker to store an offset there", function()
      return s:offset("query_offset", { topic = retry_topic, setZeroIfNotFound = false }) == 0
    end)
    local again = process.poll("the message to come again", function()
      local reply = s:pop { topic = retry_topic, queueId = 0 }
      return reply.code == 0 and reply
    end)
    local record = again.records[1]
    assert.same({ { "0" }, "1 0 0" }, { again.bodies, again.ext.startOffsetInfo })
    assert.same({ retry_topic, 1 }, { record.topic, record.retries })
    assert.is_string(record.properties["1ST_POP_TIME"])
    assert.is_nil(record.properties.POP_CK)
  end)
end)
