-- The commands name whatever keeps stored messages from being read.

local operations = require "spec.support.operations"
local process = require "spec.support.process"
local rocketmq = require "spec.support.rocketmq"

local WRITE_ONLY, BAN = 2, 353

for _, version in ipairs { "5.5.1", "4.9.7" } do
  describe(("the commands on %s name"):format(version), function()
    local cluster, s

    before_each(function()
      cluster = rocketmq.shared(version)
      s = operations.scene(cluster, 1)
    end)

    local function assert_names(code, words, command)
      local child = s:run(command)
      assert.equal(code, child.code, tostring(child))
      assert.matches(words, child.stderr, 1, true)
      assert.is_nil(child.stderr:find "MQRT_ACCESS_KEY", child.stderr)
      return child
    end

    local function forbid_reading(topic, brokers)
      cluster:topic(1, { name = topic, perm = WRITE_ONLY, brokers = brokers })
      process.poll("the permission in the route", function()
        local count = 0
        for _, data in ipairs(cluster.client:route(topic).queueDatas) do
          count = count + (data.perm == WRITE_ONLY and 1 or 0)
        end
        return count == brokers
      end)
    end

    local function commit_start()
      for _, queue in ipairs(cluster.client:queues(s.topic)) do
        cluster.client:commit(s.group, queue, 0)
      end
    end

    it("a topic that cannot be read on one broker, or on any", function()
      s:fill { "on a", "on b" }
      commit_start()
      forbid_reading(s.topic, 1)
      local words = s.topic .. " on broker-a has permission 2"
      assert.equal("on b\n", assert_names(1, words, { "tail", s.topic, "--to", "last", "--bodies" }).stdout)
      assert_names(1, words, { "reset", s.group, s.topic, "--to", "last" })
      assert.same({ 0, 0 }, s:offsets())
      assert_names(0, words, { "send", s.topic, stdin = "x\n" })
      local _, picture = s:finding("unreadable", "on broker%-a has permission 2")
      assert.same({ "unreadable", "unowned" }, { picture.queues[1].state, picture.queues[2].state })
      forbid_reading(s.topic, 2)
      assert_names(1, words, { "tail", s.topic })
    end)

    it("a dead-letter or retry topic that cannot be read", function()
      s = operations.scene(cluster, 1, { brokers = 1 })
      s:kill { "x" }
      forbid_reading("%RETRY%" .. s.group, 1)
      assert_names(1, "%RETRY%" .. s.group .. " on broker-a has permission 2", { "redrive", s.group })
      forbid_reading("%DLQ%" .. s.group, 1)
      assert_names(1, "%DLQ%" .. s.group .. " on broker-a has permission 2", { "redrive", s.group })
      s:finding("unreadable", "DLQ.* has permission 2")
    end)

    it("queues that are written and not read", function()
      commit_start()
      -- stylua: ignore
      cluster.client:call(cluster.brokers[1].address, "update_topic", {
        topic = s.topic, defaultTopic = "TBW102", readQueueNums = 1, writeQueueNums = 3, perm = 6,
        topicFilterType = "SINGLE_TAG", order = false,
      })
      s:finding("unread_queues", "has 3 write queues and 1 read queues")
      assert_names(1, "raise readQueueNums", { "tail", s.topic, "--to", "last" })
      assert_names(0, "raise readQueueNums", { "reset", s.group, s.topic, "--to", "last" })
    end)

    it("a group that may not consume", function()
      s:kill { "x" }
      local settings = { groupName = s.group, consumeEnable = false }
      cluster.client:call(cluster.brokers[1].address, "update_group", nil, settings)
      s:finding("unreadable", "cannot read from broker%-a: it has consumeEnable=false")
      assert_names(0, "consumeEnable=false", { "reset", s.group, s.topic, "--to", "first" })
      assert_names(0, "consumeEnable=false", { "redrive", s.group })
    end)

    if version:find "^5" then
      it("a group that an operator has banned from a topic", function()
        commit_start()
        cluster.client:call(
          cluster.brokers[2].address,
          BAN,
          { group = s.group, topic = s.topic, readable = false }
        )
        s:finding("unreadable", "broker%-b: an operator has forbidden it to read")
      end)

      it("a static topic", function()
        local topic = cluster:name "static"
        cluster:mqadmin { "updateStaticTopic", "-c", "DefaultCluster", "-t", topic, "-qn", 2 }
        process.poll("its route", function()
          return next((cluster.client:route(topic) or {}).topicQueueMappingByBroker or {})
        end)
        assert_names(1, "is a static topic", { "tail", topic, "--to", "last" })
        assert_names(1, "is a static topic", { "reset", s.group, topic, "--to", "last" })
      end)
    end
  end)
end
