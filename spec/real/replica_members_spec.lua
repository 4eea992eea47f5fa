local consumers = require "spec.support.consumers"
local ledger = require "spec.support.ledger"
local process = require "spec.support.process"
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
    local function join(id)
      local options =
        "rebalance_interval = 600, handler = function(msg) mqrt.sleep(0.02) print(tonumber(msg.body)) end"
      return book:follow(
        consumers.start(cluster, options, { group = "billing", topic = "orders", "--id", id })
      )
    end

    local a = join "A"
    a:wait_lines(20)
    cluster:kill "broker-a"
    a:wait_for "reconnected"
    local b = join "B"
    b:wait_lines(20)
    assert.equal(0, a:stop())
    cluster:restart "broker-a"
    join("C"):wait_for "taking %d queue"
    b:wait_for "broker%-a is now served by its master"
    book:wait(60)
    cluster:wait_committed("billing", "orders")
    assert.same({}, book:repeated())
  end)
end)
