local consumers = require "spec.support.consumers"
local files = require "spec.support.files"
local json = require "mqrt.native.json"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local rocketmq = require "spec.support.rocketmq"

local UPDATE_GROUP, RESET, GROUP_READABLE, NO_TOPIC = 200, 222, 353, 17
local OFTEN = "rebalance_interval = 0.2"

for _, version in ipairs(rocketmq.VERSIONS) do
  describe("on " .. version, function()
    local cluster, topic, group, address

    before_each(function()
      cluster = rocketmq.shared(version)
      topic, group, address = cluster:topic(1, { brokers = 1 }), cluster:group(), cluster.brokers[1].address
    end)

    local function start(options, flags, network)
      flags = flags or {}
      flags.topic, flags.group = topic, group
      return consumers.start(network or cluster, options, flags)
    end

    --- Runs a member, and has `allow(false)` stop it and `allow(true)` let it go on.
    local function obeys(options, words, allow)
      local network = proxy.start(cluster)
      local member = start(options, { "--state-dir", files.folder() }, network)
      cluster.client:send(topic, { "before" })
      member:wait_lines(1)
      allow(false)
      member:wait_for("does not let the group read .*" .. words)
      cluster.client:send(topic, { "after" })
      local pulls = { code = "pull", ext = { topic = topic } }
      network:wait_requests(pulls, #network:requests(pulls) + 3)
      assert.same({ "before" }, member.lines)
      assert.not_matches("ACL", member.stderr)
      allow(true)
      assert.same({ "before", "after" }, member:wait_lines(2))
    end

    for setting, mode in pairs { consumeEnable = "clustering", consumeBroadcastEnable = "broadcasting" } do
      it(("a member obeys %s=false, and names it"):format(setting), function()
        obeys(("%s, mode = %q"):format(OFTEN, mode), setting .. "=false", function(allowed)
          cluster.client:call(
            address,
            UPDATE_GROUP,
            {},
            json.encode { groupName = group, [setting] = allowed }
          )
        end)
      end)
    end

    it("a topic that can only be written is named, and fails a run that should read it all", function()
      cluster.client:send(topic, 1)
      cluster:topic(1, { name = topic, brokers = 1, perm = 2 })
      process.poll("the permission in the route", function()
        return cluster.client:route(topic).queueDatas[1].perm == 2
      end)
      local member = start 'to = "last"'
      assert.equal(1, member:wait())
      assert.matches(topic .. " has permission 2 on broker-a", member.stderr, 1, true)
    end)

    if version ~= "4.9.7" then
      it("a member obeys a ban", function()
        obeys(OFTEN, "banned the group", function(allowed)
          cluster.client:call(address, GROUP_READABLE, { group = group, topic = topic, readable = allowed })
        end)
      end)

      it("the check for a ban uses up no reset", function()
        local network = proxy.start(cluster)
        local member = start(OFTEN, {}, network)
        cluster.client:send(topic, { "one" })
        cluster:wait_committed(group, topic)
        network:drop { code = "pull", ext = { topic = topic, subscription = "*" } }
        network:cut "broker-a"
        member:wait_for "reconnected"
        cluster.client:call(address, RESET, { group = group, topic = topic, timestamp = 0, isForce = true })
        local checks = { code = "pull", ext = { topic = topic, sysFlag = "0" } }
        network:wait_requests(checks, #network:requests(checks) + 2)
        local reply = cluster.client:request(address, "pull", {
          consumerGroup = group,
          topic = topic,
          queueId = 0,
          queueOffset = 1,
          maxMsgNums = 1,
          sysFlag = 4,
          commitOffset = 0,
          suspendTimeoutMillis = 0,
          subscription = "*",
          subVersion = 0,
        })
        assert.equal("OFFSET_RESET", reply.remark)
      end)
    end

    if version == "5.3.3" then
      it("a static topic is named", function()
        local name = cluster:name "static"
        cluster:mqadmin { "updateStaticTopic", "-c", "DefaultCluster", "-t", name, "-qn", "4" }
        consumers.start(cluster, "", { topic = name, group = group }):wait_for(name .. " is a static topic")
      end)

      it("a retry comes without a rebalance, though its topic's route is late", function()
        local network = proxy.start(cluster)
        local late = network:answer(
          { code = "route", ext = { topic = "%RETRY%" .. group } },
          { code = NO_TOPIC }
        )
        local handler = "handler = function(msg) print(msg.retries) return msg.retries > 0 end"
        local member = start("rebalance_interval = 600, " .. handler, {}, network)
        cluster.client:send(topic, 1)
        member:wait_lines(1)
        process.wait("look-ups well past the first seconds", function()
          return late.hits >= 14
        end)
        late:remove()
        assert.same({ "0", "1" }, member:wait_lines(2))
      end)

      it("a run names the broker that it cannot reach, and exits 1", function()
        topic = cluster:topic(1)
        cluster.client:send(topic, 10)
        local network = proxy.start(cluster)
        network:block "broker-b"
        for _, member in ipairs {
          consumers.start(network, 'to = "last"', { topic = topic, group = group }),
          consumers.start(network, "", { topic = topic, group = cluster:group(), "--exit-when-idle=0.1" }),
        } do
          assert.same({ 1, 5 }, { member:wait(60), #member.lines })
          assert.matches("covered broker%-a\n", member.stderr)
          assert.matches("broker-b has queues of " .. topic, member.stderr, 1, true)
        end
      end)
    end
  end)
end
