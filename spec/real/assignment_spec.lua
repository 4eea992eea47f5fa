local consumers = require "spec.support.consumers"
local ledger = require "spec.support.ledger"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local rocketmq = require "spec.support.rocketmq"

local BY_BROKER = 'allocate = "broker", rebalance_interval = 0.2, '
local NUMBERS = BY_BROKER .. "handler = function(msg) mqrt.sleep(0.005) print(tonumber(msg.body)) end"

local function specify(version)
  local cluster, client, topic, group, net

  before_each(function()
    cluster = rocketmq.shared(version)
    client, topic, group, net = cluster.client, cluster:topic(2), cluster:group(), proxy.start(cluster)
  end)

  local function start(options)
    return consumers.start(net, options, { group = group, topic = topic })
  end

  local function set_mode(mode)
    for _, broker in ipairs(cluster.brokers) do
      local body = { topic = topic, consumerGroup = group, mode = mode, popShareQueueNum = 0 }
      client:call(broker.address, "update_group", nil, { groupName = group })
      client:call(broker.address, "set_mode", nil, body)
    end
  end

  --- How many such requests the brokers have granted.
  local function granted(code)
    local count = 0
    for _, request in ipairs(net:requests { code = code }) do
      count = count + (request.reply and request.reply.code == 0 and 1 or 0)
    end
    return count
  end

  it("pulls the queues that the broker gives it, and hands them over without a repeat", function()
    local book = ledger.new(client:send(topic, 600))
    local a = book:follow(start(NUMBERS))
    a:wait_lines(1)
    local b = book:follow(start(NUMBERS))
    b:wait_for "taking 2 queues"
    book:wait()
    cluster:wait_committed(group, topic)
    assert.same({}, book:repeated())
    assert.same({}, net:requests { code = "pop" })
  end)

  it("gets a new group's retries at every broker, though one is joined late", function()
    net:delay({ code = "heartbeat", broker = cluster.brokers[2].name, times = 1 }, 1)
    local book = ledger.new(client:send(topic, 8))
    book:follow(start(BY_BROKER .. [[handler = function(msg)
      if msg.retries == 0 then return false end
      print(tonumber(msg.body))
    end]]))
    book:wait()
  end)

  it("pops, and waits in long polls, when the member's clock is 15 s behind the broker's", function()
    set_mode "POP"
    -- The relay makes the broker's clock seem 15 s ahead.
    net:on({ code = "pop" }, function(exchange, request)
      request.ext.bornTime = tonumber(request.ext.bornTime) - 15000
      exchange:forward(function(reply)
        if reply.code ~= 0 and reply.ext.popTime then
          reply.ext.popTime = tonumber(reply.ext.popTime) + 15000
        end
        exchange:answer(reply)
      end, request)
    end)
    local member = start(NUMBERS)
    net:wait_requests({ code = "pop", ext = { pollTime = 10000 } }, 2)
    local first = net:requests({ code = "pop", ext = { pollTime = 10000 } })[1]
    local book = ledger.new(client:send(topic, 100))
    book:follow(member)
    book:wait()
    assert.equal(0, first.reply.code)
  end)

  it("pops and acknowledges each message once, among more members than queues", function()
    topic = cluster:topic(1, { brokers = 1 })
    client:call(cluster.brokers[1].address, "update_group", nil, { groupName = group })
    local mode = { topic = topic, consumerGroup = group, mode = "POP", popShareQueueNum = 0 }
    client:call(cluster.brokers[1].address, "set_mode", nil, mode)
    local book = ledger.new(600)
    local members = { book:follow(start(NUMBERS)), book:follow(start(NUMBERS)) }
    for _, member in ipairs(members) do
      member:wait_for "taking 1 queue"
    end
    client:send(topic, 600)
    book:wait()
    for _, member in ipairs(members) do
      assert.equal(0, member:stop())
      assert.is_true(#member.lines > 0)
    end
    assert.same({}, book:repeated())
    assert.equal(600, granted "ack")
  end)

  it('pops no history for a new group at "last"', function()
    set_mode "POP"
    client:send(topic, { "old", "older", "oldest", "ancient" })
    local member = start(BY_BROKER .. 'from = "last"')
    net:wait_requests({ code = "pop" }, 4)
    client:send(topic, { "new" })
    assert.same({ "new" }, member:wait_lines(1))
    assert.equal(0, member:stop())
    assert.same({ "new" }, member.lines)
  end)

  it("retries and dead-letters a popped message", function()
    set_mode "POP"
    client:send(topic, { "bad" })
    local member = start(BY_BROKER .. [[max_retries = 2,
      handler = function(msg) print(msg.retries, msg.topic) return false end]])
    local letters = process.poll("a dead letter", function()
      local letters = client:read("%DLQ%" .. group)
      return #letters > 0 and letters
    end)
    assert.same({ "0\t" .. topic, "1\t" .. topic, "2\t" .. topic }, member.lines)
    assert.same({ 1, "bad", topic }, { #letters, letters[1].body, letters[1].properties.RETRY_TOPIC })
    assert.same({ 0, 1 }, { member:stop(), granted "ack" })
  end)

  -- It takes 40 s, so one version does it.
  if version == "5.5.1" then
    it("keeps a slow handler's message hidden, and gets a crashed member's back", function()
      set_mode "POP"
      client:send(topic, { "slow" })
      local doomed = start(BY_BROKER .. "handler = function(msg) mqrt.log.info('begun') mqrt.sleep(50) end")
      doomed:wait_for "begun"
      doomed:stop "kill"

      local heir = start(BY_BROKER .. [[workers = 2, handler = function(msg)
      if msg.body == "slower" then mqrt.sleep(40) end
      print(msg.body, msg.topic)
      return msg.body == "slower" or mqrt.shared.incr("tries") > 1
    end]])
      client:send(topic, { "slower" })
      local again = "slow\t" .. topic
      assert.same({ again, again, "slower\t" .. topic }, consumers.sorted(heir:wait_lines(3, 90)))
      assert.equal(0, heir:stop())
      assert.equal(3, #heir.lines)
      assert.is_true(granted "change_invisible" >= 2)
      assert.equal(2, granted "ack")
    end)
  end

  it("switches to POP and back while running, with no loss and no repeat", function()
    local book = ledger.new(client:send(topic, 1500))
    local member = book:follow(start(NUMBERS))
    member:wait_lines(50)
    set_mode "POP"
    net:wait_requests({ code = "ack" }, 100)
    set_mode "PULL"
    book:wait(60)
    assert.is_true(granted "ack" < 1400)

    book:expect(client:send(topic, 20, { first = 1500 }), 1500):wait()
    cluster:wait_committed(group, topic)
    assert.equal(0, member:stop())
    assert.same({}, book:repeated())
  end)
end

for _, version in ipairs { "5.5.1", "5.3.3" } do
  describe('allocate = "broker" on ' .. version, function()
    specify(version)
  end)
end

describe('allocate = "broker" on 4.9.7', function()
  it("is refused, with the reason", function()
    local cluster = rocketmq.shared "4.9.7"
    local member = consumers.start(cluster, BY_BROKER, { group = cluster:group(), topic = cluster:topic(1) })
    assert.equal(2, member:wait())
    assert.matches('allocate = "broker" needs RocketMQ 5', member.stderr)
  end)
end)
