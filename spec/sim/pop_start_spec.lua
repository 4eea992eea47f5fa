local mqrt = require "mqrt"
local sim = require "spec.support.sim"
local testing = require "mqrt.testing"

local function by_broker(options)
  options = options or {}
  options.allocate, options.rebalance_interval = "broker", 1
  return sim.consumer(options)
end

local function slowly()
  mqrt.sleep(0.005)
end

for _, pop_kv in ipairs { false, true } do
  describe(("where pops start, with pop_kv = %s:"):format(pop_kv), function()
    local function new_cluster(mode, seed)
      local cluster = testing.cluster { topics = { orders = 2 }, log = false, seed = seed }
      cluster:configure { pop_kv = pop_kv, latency = seed and { 0.001, 0.02 } }
      cluster:set_mode("billing", "orders", mode)
      return cluster
    end

    local function first()
      return "first"
    end

    it("where a policy says", function()
      local cluster = new_cluster "pop"
      sim.fill(cluster, 1000)
      local member = cluster:join(by_broker { from = first }, "A")
      cluster:drain(60)
      assert.equal(1000, #member:handled())
    end)

    it("there too, when one member of a new group still probes while another pops", function()
      local cluster = new_cluster "pop"
      sim.fill(cluster, 1000)
      local probes, is_holding = {}, true
      cluster:intercept("pull", function(request)
        if is_holding and request.ext.topic == "orders" and request.member == cluster.members[1] then
          probes[#probes + 1] = request
          request:drop()
        end
      end)
      local late = cluster:join(by_broker { from = first }, "A")
      cluster:run_until(function()
        return #probes > 0
      end)
      local early = cluster:join(by_broker { from = first, handler = slowly }, "B")
      cluster:run_until(function()
        return #early:handled() > 0
      end, 90) -- It must wait until the other's lock on the first offsets has expired.
      is_holding = false
      cluster:intercept("offset", function(request)
        request:delay(0.5)
      end)
      for _, probe in ipairs(probes) do
        probe:pass()
      end
      cluster:advance(10)
      cluster:drain(60)
      local seen = {}
      for _, member in ipairs { early, late } do
        for _, msg in ipairs(member:handled()) do
          seen[tonumber(msg.body)] = true
        end
      end
      for number = 1, 1000 do
        assert.is_true(seen[number], number .. " was skipped")
      end
    end)

    it('at "last"', function()
      local cluster = new_cluster "pop"
      sim.fill(cluster, 1000)
      cluster:advance(60)
      local member = cluster:join(by_broker { from = "last" }, "A")
      cluster:advance(1)
      cluster:send("orders", "new")
      cluster:drain(60)
      assert.same({ "new" }, sim.bodies(member:handled()))
    end)

    for _, count in ipairs { 1, 3 } do
      it(("at the commit, when %d switch from pulling"):format(count), function()
        for seed = 1, 15 do
          local cluster <close> = new_cluster("pull", seed)
          sim.fill(cluster, seed % 2 * 1000)
          for index = 1, count do
            cluster:join(by_broker { handler = slowly }, "member-" .. index)
          end
          local stop_sending = cluster:every(0.7, function()
            sim.fill(cluster, 1)
          end)
          cluster:advance(0.3)
          cluster:set_mode("billing", "orders", "pop")
          cluster:advance(5)
          stop_sending()
          cluster:drain(120)
          assert.same({ {}, {} }, { cluster:lost(), cluster:pending() })
          if count == 1 then
            assert.same({}, cluster:repeated())
          end
        end
      end)
    end

    it("at the oldest message, if the offset is past the end", function()
      local cluster = new_cluster "pop"
      sim.fill(cluster, 10)
      cluster:set_offset("billing", cluster:queues("orders")[1], 50)
      local member = cluster:join(by_broker(), "A")
      cluster:drain(60)
      assert.equal(10, #member:handled())
    end)

    for _, sent in ipairs { 10, 300 } do
      it(("at the new messages, when a fail-over loses 200 and %d follow"):format(sent), function()
        local cluster = new_cluster "pop"
        local member = cluster:join(by_broker(), "A")
        sim.fill(cluster, 100)
        cluster:advance(60)
        sim.fill(cluster, 200)
        cluster:advance(15)
        cluster.brokers[1]:fail_over { lose = 200, lose_commits = false }
        sim.fill(cluster, sent)
        cluster:advance(60)
        assert.equal(300 + sent, #member:handled())
        assert.same({ {}, {} }, { cluster:lost(), cluster:pending() })
      end)
    end

    it("where they were, after a reconnection", function()
      local cluster = new_cluster "pop"
      local member = cluster:join(by_broker(), "A")
      sim.fill(cluster, 100)
      cluster:advance(15)
      member:disconnect()
      cluster:advance(2)
      sim.fill(cluster, 10)
      cluster:drain(60)
      assert.same({ 110, {} }, { #member:handled(), cluster:repeated() })
    end)

    it("at the oldest message of a topic that is made again", function()
      local cluster = new_cluster "pop"
      local member = cluster:join(by_broker(), "A")
      sim.fill(cluster, 50)
      cluster:advance(15)
      cluster:delete_topic "orders"
      cluster:topic("orders", 2)
      sim.fill(cluster, 80)
      cluster:advance(60)
      assert.equal(130, #member:handled())
    end)
  end)
end
