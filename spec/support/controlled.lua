-- A broker with two servers, "node-1" and "node-2", of which a controller elects one as the master.
--
--   local cluster = rocketmq.controlled("5.5.1", { topics = { orders = 2 } })
--   local old, new = cluster:roles()
--   cluster:freeze(new)
--   cluster.client:send("orders", 200, { size = cluster.LARGE }) -- The replica misses most of these.
--   cluster:fail_over() -- Kills `old`, thaws `new`, awaits the election.
--   cluster:rejoin(old) -- It is now the replica, and in sync.
--
-- `cluster.addresses` has the address of each server, and `cluster.brokers[1]` follows the master. The master
-- does not wait for its replica, as by default. A replica gets new topics and groups' offsets every 3 s, so
-- call `wait_in_sync` after `cluster:topic`.

local Real = require "spec.support.real"
local ports = require "spec.support.ports"
local process = require "spec.support.process"

local Controlled = setmetatable({}, Real)
Controlled.__index = Controlled

--- A frozen replica later reads what its socket took meanwhile: at most a few dozen messages of this size.
Controlled.LARGE = 128 << 10

local BROKER, NODES = "broker-a", { "node-1", "node-2" }
local MARKER_TOPIC = "sync_marker"
local ALL_TOPICS, REPLICA_INFO = 21, 1004
local SECONDS, NEVER_MS = 120, 600 * 1000

local NODE_SETTINGS = {
  brokerName = BROKER,
  brokerId = -1,
  brokerRole = "SLAVE",
  enableControllerMode = true,
  syncBrokerMetadataPeriod = 500,
  checkSyncStateSetPeriod = 500,
  haSendHeartbeatInterval = 500,
  registerNameServerPeriod = 10000, -- The least that a broker accepts.
  -- The master never splits a message. A replica that is elected while it reads a part of one may wait for
  -- the rest for ever. The cost: a replica that is more than 4 MiB behind (its read buffer) cannot catch up.
  haTransferBatchSize = 64 << 20,
  -- A frozen or slow server can still be elected. The controller learns of a kill from the closed connection.
  haMaxTimeSlaveNotCatchup = NEVER_MS,
  haHousekeepingInterval = NEVER_MS,
  controllerHeartBeatTimeoutMills = NEVER_MS,
  brokerNotActiveTimeoutMillis = NEVER_MS,
}

-- The controller runs inside the name server, which saves a JVM.
function Controlled:start()
  self.controller, self.addresses = ports.address(), {}
  self:start_namesrv {
    enableControllerInNamesrv = true,
    controllerDLegerGroup = "controllers",
    controllerDLegerPeers = "n0-" .. self.controller,
    controllerDLegerSelfId = "n0",
    controllerStorePath = self.home .. "/controller",
    mappedFileSize = 16 << 20,
    scanInactiveMasterInterval = 500,
    -- Even if the master has dropped its frozen replica from the in-sync set.
    enableElectUncleanMaster = true,
  }
  for _, name in ipairs(NODES) do
    self.addresses[name] = self:configure(name, NODE_SETTINGS, { controllerAddr = self.controller })
    self:launch(name)
  end
  self:wait_booted()
  self:attach(1):topic(1, { name = MARKER_TOPIC })
  for name, queues in pairs(self.options.topics or {}) do
    self:topic(queues, { name = name })
  end
  self:wait_in_sync()
  return self
end

--- The names of the master and of the replica, as the controller has them. Nothing during an election.
function Controlled:roles()
  local reply = self.client:request(self.controller, REPLICA_INFO, { brokerName = BROKER })
  for index, name in ipairs(NODES) do
    if reply.code == 0 and reply.ext.masterAddress == self.addresses[name] then
      return name, NODES[#NODES + 1 - index]
    end
  end
end

--- Waits until the name server gives this server as the master.
function Controlled:wait_elected(name)
  self.brokers = process.poll("the election of " .. name, function()
    local masters = self.client:masters()
    return masters[1] and masters[1].address == self.addresses[name] and masters,
      "the controller has " .. (self:roles() or "no master")
  end, SECONDS)
end

--- Kills the master, thaws the replica, and waits for its election. Returns the old master and the new one.
function Controlled:fail_over()
  local old, new = self:roles()
  self:kill(old)
  self:thaw(new)
  self:wait_elected(new)
  return old, new
end

function Controlled:log_end(name)
  return tonumber(self.client:json(self.addresses[name], "broker_stats").table.commitLogMaxOffset)
end

function Controlled:topics(name)
  return self.client:json(self.addresses[name], ALL_TOPICS).topicConfigTable
end

--- Waits until the replica can be elected, and has the topics and messages that the master has now.
function Controlled:wait_in_sync()
  -- If a replica is elected with no message from its master's term, that master can never join it again.
  self.client:send(MARKER_TOPIC, 1)
  process.poll("two servers in sync", function()
    return #self.client:json(self.controller, REPLICA_INFO, { brokerName = BROKER }).syncStateSet == #NODES
  end, SECONDS)
  local master, replica = self:roles()
  local log_end, topics = self:log_end(master), self:topics(master)
  process.poll(replica .. " to copy its master", function()
    local copied = self:topics(replica)
    for name in pairs(topics) do
      if not copied[name] then
        return false, "it lacks the topic " .. name
      end
    end
    return self:log_end(replica) >= log_end
  end, SECONDS)
end

--- Starts a killed server again, and waits until it is a replica in sync.
function Controlled:rejoin(name)
  self:restart(name)
  self:wait_in_sync()
end

return Controlled
