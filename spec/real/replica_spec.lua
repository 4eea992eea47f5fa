local consumers = require "spec.support.consumers"
local ledger = require "spec.support.ledger"
local process = require "spec.support.process"
local rocketmq = require "spec.support.rocketmq"

local COUNT = 600
local SLOWLY = "handler = function(msg) mqrt.sleep(0.01) print(tonumber(msg.body)) end"

for _, version in ipairs { "5.5.1", "4.9.7" } do
  describe("a master and its replica on " .. version, function()
    it("go on from the replica when the master dies, and from our offsets when it returns", function()
      local cluster = rocketmq.private(version, { replica = true, topics = { orders = 2 } })
      local client, queues = cluster.client, cluster.client:queues "orders"
      local book = ledger.new(client:send("orders", COUNT))
      process.poll("the replica to have every message", function()
        for _, queue in ipairs(queues) do
          local _, max = client:range { topic = "orders", id = queue.id, address = cluster.replica.address }
          if max < COUNT / #queues then
            return false
          end
        end
        return true
      end)

      local member = book:follow(consumers.start(cluster, SLOWLY, { group = "billing", topic = "orders" }))
      member:wait_lines(20)
      cluster:kill "broker-a"
      member:wait_for "broker%-a is now served by a replica"
      book:wait()

      cluster:restart "broker-a"
      member:wait_for "broker%-a is now served by its master"
      cluster:wait_committed("billing", "orders")
      book:expect(client:send("orders", 10, { first = COUNT }), COUNT):wait()
      cluster:wait_committed("billing", "orders")
      assert.equal(0, member:stop())
      assert.same({}, book:repeated())
    end)
  end)
end
