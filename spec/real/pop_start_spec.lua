local consumers = require "spec.support.consumers"
local ledger = require "spec.support.ledger"
local loop = require "spec.support.loop"
local proxy = require "spec.support.proxy"
local rocketmq = require "spec.support.rocketmq"

local DELETE_TOPIC = 215
local KV_SERVICE = { popConsumerKVServiceEnable = true, popConsumerKVServiceInit = true }
local NUMBERS = [[allocate = "broker", rebalance_interval = 0.2,
  handler = function(msg) mqrt.sleep($pause) print(tonumber(msg.body)) end, ]]

local cluster, client, topic, group, net

local function set_mode(mode)
  local address = cluster.brokers[1].address
  client:call(address, "update_group", nil, { groupName = group })
  client:call(
    address,
    "set_mode",
    nil,
    { topic = topic, consumerGroup = group, mode = mode, popShareQueueNum = 0 }
  )
end

local function prepare(queues)
  client, group, net = cluster.client, cluster:group(), proxy.start(cluster)
  topic = cluster:topic(queues, { brokers = 1 })
  set_mode "POP"
end

local function start(options, values)
  values = values or {}
  values.group, values.topic, values.pause = group, topic, values.pause or 0
  return consumers.start(net, NUMBERS .. options, values)
end

--- Asserts that the member handles each of `count` numbers from `first` once, and nothing else.
local function assert_handles(member, first, count)
  local book = ledger.new():expect(count, first)
  book:follow(member)
  book:wait()
  assert.equal(0, member:stop())
  assert.equal(count, #member.lines)
end

for _, version in ipairs { "5.5.1", "5.3.3" } do
  describe("popping from the KV service of " .. version, function()
    lazy_setup(function()
      cluster = rocketmq.private(version, { settings = KV_SERVICE })
    end)

    before_each(function()
      prepare(1)
    end)

    it(
      "starts where the last pull ended, and stores where it started, as the sandbox's pop_kv does",
      function()
        client:send(topic, 20)
        local address, queue = cluster.brokers[1].address, client:queues(topic)[1]
        local ext = { consumerGroup = group, topic = topic, queueId = 0, maxMsgNums = 3, queueOffset = 2 }
        ext.sysFlag, ext.subscription, ext.commitOffset, ext.suspendTimeoutMillis, ext.subVersion =
          4, "*", 0, 0, 0
        ext.invisibleTime, ext.pollTime, ext.bornTime, ext.initMode = 60000, 5000, 0, 0
        client:commit(group, queue, 1)
        client:call(address, "pull", ext)
        assert.equal("0 0 5", client:call(address, "pop", ext).ext.startOffsetInfo)
        assert.equal(5, client:offset(group, queue))
      end
    )

    it("starts where a policy says", function()
      client:send(topic, 1000)
      assert_handles(start 'from = function() return "first" end', 0, 1000)
    end)

    it("starts at a time", function()
      client:send(topic, 101)
      loop.sleep(0.01)
      client:send(topic, 99, { first = 101 })
      local first_ms = math.huge
      for _, record in ipairs(client:read(topic)) do
        first_ms = tonumber(record.body) >= 101 and math.min(first_ms, record.stored_ms) or first_ms
      end
      assert_handles(start("from = $at", { at = first_ms / 1000 }), 101, 99)
    end)

    it('starts at "last"', function()
      client:send(topic, 1000)
      local member = start 'from = "last"'
      net:wait_requests { code = "pop" }
      client:send(topic, 10, { first = 1000 })
      assert_handles(member, 1000, 10)
    end)

    it("goes on from the commit after a switch from pulling, not from the read-ahead", function()
      prepare(2)
      set_mode "PULL"
      client:send(topic, 600)
      local member = start("", { pause = 0.005 })
      member:wait_lines(20)
      set_mode "POP"
      assert_handles(member, 0, 600)
      assert.is_true(#net:requests { code = "ack" } > 0)
    end)

    it("loses no message to a long poll that is left from before the switch", function()
      set_mode "PULL"
      local member = start ""
      net:wait_requests({
        code = "pull",
        where = function(request)
          return request.ext.topic == topic and request.ext.suspendTimeoutMillis ~= "0"
        end,
      })
      set_mode "POP"
      member:wait_for "/%-1"
      client:send(topic, 10)
      assert_handles(member, 0, 10)
    end)
  end)

  describe("popping from a log that has changed on " .. version, function()
    before_each(function()
      cluster = rocketmq.shared(version)
      prepare(1)
    end)

    it("starts at the oldest message if the offset is past the end", function()
      client:send(topic, 10)
      client:commit(group, client:queues(topic)[1], 50)
      assert_handles(start "", 0, 10)
    end)

    it("goes back if the offset has outlived what the member popped", function()
      local book = ledger.new(client:send(topic, 20))
      local member = book:follow(start "")
      book:wait()
      cluster:wait_committed(group, topic)

      -- A new master has the old offset, and other messages below it.
      net:block(cluster.brokers[1].name)
      client:call(cluster.brokers[1].address, DELETE_TOPIC, { topic = topic })
      cluster:topic(1, { name = topic, brokers = 1 })
      client:commit(group, client:queues(topic)[1], 20)
      set_mode "POP"
      book:expect(client:send(topic, 30, { first = 20 }), 20)
      net:unblock(cluster.brokers[1].name)
      book:wait()
      assert.matches("popping goes back from offset %d+ to 0", member.stderr)
    end)
  end)
end
