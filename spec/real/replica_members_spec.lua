local consumers = require "spec.support.consumers"
local ledger = require "spec.support.ledger"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local rocketmq = require "spec.support.rocketmq"

describe("members that a replica serves", function()
  it("repeat nothing when one joins and one stops, and another joins as the master returns", function()
    local cluster = rocketmq.private("4.9.7", { replica = true, topics = { orders = 4 } })
    local client, queues = cluster.client, cluster.client:queues "orders"
    local book = ledger.new(client:send("orders", 1200))
    process.poll("the replica to have every message", function()
      for _, queue in ipairs(queues) do
        if
          select(2, client:range { topic = "orders", id = queue.id, address = cluster.replica.address }) < 300
        then
          return false
        end
      end
      return true
    end)
    local function join(id, via)
      local options =
        "rebalance_interval = 600, handler = function(msg) mqrt.sleep(0.02) print(tonumber(msg.body)) end"
      return book:follow(
        consumers.start(via or cluster, options, { group = "billing", topic = "orders", "--id", id })
      )
    end

    local a = join "A"
    a:wait_lines(20)
    cluster:kill "broker-a"
    a:wait_for "reconnected"
    local net = proxy.start(cluster)
    local b = join("B", net)
    b:wait_lines(20)
    assert.equal(0, a:stop())
    -- C joins when B has left the replica, and B's first lock has not yet reached the master.
    local first_lock = net:delay({ broker = "broker-a", code = "lock", times = 1 }, 2)
    cluster:restart "broker-a"
    b:wait_until("its lock request to the master", function()
      return first_lock.hits == 1
    end)
    join("C"):wait_for "taking %d queue"
    book:wait(60)
    cluster:wait_committed("billing", "orders")
    assert.same({}, book:repeated())
  end)
end)
