local consumers = require "spec.support.consumers"
local proxy = require "spec.support.proxy"
local rocketmq = require "spec.support.rocketmq"

for _, version in ipairs { "5.5.1", "5.3.3" } do
  describe("a group that is back at pulling with a strategy on " .. version, function()
    it("handles, retries and acknowledges what was popped and never finished", function()
      local cluster = rocketmq.shared(version)
      local client, broker = cluster.client, cluster.brokers[1].address
      local topic, group = cluster:topic(1, { brokers = 1 }), cluster:group()
      client:call(broker, "update_group", nil, { groupName = group })
      client:send(topic, { "good", "bad" })
      local pop = { consumerGroup = group, topic = topic, queueId = -1, maxMsgNums = 2, initMode = 0 }
      pop.invisibleTime, pop.pollTime, pop.bornTime = 1000, 5000, 0
      client:call(broker, "pop", pop)

      local net = proxy.start(cluster)
      local member = consumers.start(
        net,
        [[rebalance_interval = 0.5, handler = function(msg)
        print(msg.body, msg.retries, msg.topic)
        return msg.body == "good" or msg.retries > 1
      end]],
        { group = group, topic = topic }
      )
      -- The name server hears of the broker's new topic within 30 s.
      local lines = member:wait_lines(3, 90)
      assert.same({ "bad\t1\t" .. topic, "bad\t2\t" .. topic, "good\t1\t" .. topic }, consumers.sorted(lines))
      assert.equal(0, member:stop())
      assert.not_matches("cannot", member.stderr)

      local acks = {}
      for index, request in ipairs(net:requests { code = "ack" }) do
        acks[index] = { request.ext.topic, request.reply.code }
      end
      local granted = { ("%%RETRY%%%s_%s"):format(group, topic), 0 }
      assert.same({ granted, granted }, acks)
    end)
  end)
end
