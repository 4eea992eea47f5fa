local consumers = require "spec.support.consumers"
local ledger = require "spec.support.ledger"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local rocketmq = require "spec.support.rocketmq"

for _, version in ipairs(rocketmq.VERSIONS) do
  describe("on " .. version, function()
    local cluster, topic, group

    before_each(function()
      cluster = rocketmq.shared(version)
      topic, group = cluster:topic(2), cluster:group()
    end)

    local function start(filter, flags, network)
      flags = flags or {}
      flags.topic, flags.group = topic, group
      return consumers.start(network or cluster, ("subscribe = { [$topic] = %s }"):format(filter), flags)
    end

    it("a member with another filter exits 2, unless that is allowed", function()
      local a = start '"paid"'
      a:wait_for "taking 4 queues"
      for filter, shown in pairs {
        ['"paid || refunded"'] = '"paid || refunded"',
        ['{ sql = "price > 1" }'] = 'SQL92 "price > 1"',
      } do
        local b = start(filter)
        assert.equal(2, b:wait())
        assert.matches('by "paid" and this one by ' .. shown, b.stderr, 1, true)
      end
      assert.not_matches("one of 2 members", a.stderr)

      start('"paid || refunded"', { "--allow-resubscribe" }):wait_for "one of 2 members"
    end)

    it("of two differing members that both find the group empty, the second exits 2", function()
      local network, held = proxy.start(cluster), {}
      local hold = network:on({ code = "heartbeat" }, function(exchange)
        table.insert(held, exchange)
      end)
      -- The second has the later start time, which a broker would otherwise prefer.
      local first = start('"paid"', { "--id", "A" }, network)
      process.wait("the first member's heartbeats", function()
        return #held >= 2
      end)
      local second = start('"refunded"', { "--id", "B" }, network)
      process.wait("the second member's heartbeats", function()
        return #held >= 4
      end)
      hold:remove()
      for index, exchange in ipairs(held) do
        exchange:forward()
        if index == 2 then
          first:wait_for "taking 4 queues"
        end
      end
      assert.equal(2, second:wait())
      assert.not_matches("taking", second.stderr)
    end)

    it("a process whose id is in use takes no queue until the other ends", function()
      local book = ledger.new()
      local function join()
        local options = "orderly = true, handler = function(msg) print(tonumber(msg.body)) end"
        return book:follow(consumers.start(cluster, options, { topic = topic, group = group, "--id", "A" }))
      end
      local first = join()
      first:wait_for "taking 4 queues"
      local second = join()
      second:wait_for "another running member has the id A"
      book:expect(cluster.client:send(topic, 40)):wait()
      cluster:wait_committed(group, topic)
      assert.same({}, second.lines)

      first:stop "sigkill"
      book:expect(cluster.client:send(topic, 40, { first = 40 }), 40):wait()
      assert.same({}, book:repeated())
    end)

    it("a group's name may have 120 bytes, and a longer one is refused", function()
      group = group .. ("g"):rep(120 - #group)
      local long = consumers.start(cluster, "", { topic = topic, group = group .. "g" })
      assert.equal(2, long:wait())
      assert.matches("RocketMQ's limit is 120", long.stderr, 1, true)

      cluster.client:send(topic, 1)
      local options = "max_retries = 1, handler = function(msg) print(msg.retries) return false end"
      consumers.start(cluster, options, { topic = topic, group = group }):wait_lines(2)
      process.poll("the dead letter", function()
        return cluster.client:route("%DLQ%" .. group) and #cluster.client:read("%DLQ%" .. group) == 1
      end)
    end)
  end)
end
