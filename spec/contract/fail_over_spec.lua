-- A fail-over to a replica that is behind, under a real controller and in `mqrt.testing`. Each cluster gives
-- the same few operations: `ask` the master or the replica, `stop_replication`, `fail_over` and `address`.

local json = require "mqrt.native.json"
local process = require "spec.support.process"
local rocketmq = require "spec.support.rocketmq"
local testing = require "mqrt.testing"
local wire = require "mqrt.native.wire"

local SENT, BODY = 200, ("x"):rep(128 << 10)

local function real()
  local cluster =
    rocketmq.controlled("5.5.1", { topics = { orders = 1 }, settings = { slaveReadEnable = true } })
  local _, replica = cluster:roles()
  return {
    ask = function(role, code, ext, body)
      local address = role == "replica" and cluster.addresses[replica] or cluster.brokers[1].address
      return cluster.client:request(address, code, ext, body)
    end,
    address = function()
      return cluster.brokers[1].address
    end,
    stop_replication = function()
      cluster:wait_in_sync()
      cluster:freeze(replica)
    end,
    fail_over = function()
      cluster:fail_over()
    end,
  }
end

local function sandbox()
  local cluster = testing.cluster { topics = { orders = 1 }, replicas = true, replica_reads = true }
  local master = cluster.brokers[1]
  return {
    ask = function(role, code, ext, body)
      return (role == "replica" and cluster.replicas[1] or master):request {
        code = code,
        ext = ext,
        body = body,
      }
    end,
    address = function()
      return master.address
    end,
    stop_replication = function()
      cluster.replicas[1]:lag()
    end,
    fail_over = function()
      master:fail_over { lose = SENT - 10 }
    end,
  }
end

for kind, start in pairs { real = real, sandbox = sandbox } do
  describe(("a fail-over, #%s:"):format(kind), function()
    it("the new master has a shorter log, older offsets and no locks, and reuses offsets", function()
      local cluster = start()
      local function ask(code, ext, role)
        ext.consumerGroup, ext.topic, ext.queueId = "billing", "orders", 0
        return cluster.ask(role, code, ext)
      end
      local function pull(offset, role)
        local ext = { queueOffset = offset, maxMsgNums = 1, sysFlag = 4, subscription = "*", subVersion = 0 }
        ext.commitOffset, ext.suspendTimeoutMillis, ext.expressionType = 0, 0, "TAG"
        return ask(11, ext, role)
      end
      local function send(body)
        local ext = { a = "producer", b = "orders", c = "TBW102", d = 1, e = 0, f = 0, g = 1, h = 0 }
        return cluster.ask("master", 310, ext, body)
      end
      local function read(offset)
        return process.poll("a message at " .. offset, function()
          return wire.decode_records(pull(offset).body)[1]
        end)
      end
      local function locks(id)
        local queue = { topic = "orders", brokerName = "broker-a", queueId = 0 }
        local body = json.encode { consumerGroup = "billing", clientId = id, mqSet = { queue } }
        return #wire.decode_json(cluster.ask("master", 41, {}, body).body).lockOKMQSet == 1
      end

      send "first"
      local first, old_address = read(0), cluster.address()
      local ahead = pull(5, "replica")
      assert.same({ 20, "5" }, { ahead.code, ahead.ext.nextBeginOffset })

      cluster.stop_replication()
      for _ = 2, SENT do
        assert.equal(0, send(BODY).code)
      end
      local last = read(SENT - 1)
      assert.equal(0, ask(15, { commitOffset = SENT }).code)
      assert.same({ true, false }, { locks "A", locks "B" })
      cluster.fail_over()

      assert.not_equal(old_address, cluster.address())
      local reused = process.poll("the new master to take a send", function()
        return tonumber(send("new").ext.queueOffset)
      end)
      assert.is_true(reused < SENT - 1)
      assert.same({ first, "new" }, { read(0), read(reused).body })
      local moved = pull(SENT)
      assert.same({ 21, reused + 1 }, { moved.code, tonumber(moved.ext.nextBeginOffset) })
      assert.equal(1, ask(33, { offset = last.log_offset }).code)
      assert.equal("0", ask(14, {}).ext.offset)
      assert.is_true(locks "B")
    end)
  end)
end
