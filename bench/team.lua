-- One contender's members of one group, and the record of what they handled.

local contenders = require "bench.contenders"
local ledger = require "spec.support.ledger"
local peers = require "spec.support.peers"

local Team = {}
Team.__index = Team

Team.CONTENDERS = { "mqrt", "java-default", "go-default" }

local STARTERS = { mqrt = peers.mqrt, ["java-default"] = peers.java, ["go-default"] = peers.go }

-- Both peers run 20 handlers at a time by default.
local WORKERS = "workers = 20"

function Team.new(cluster, name, topic, work_ms)
  local self = { cluster = cluster, name = name, topic = topic, work_ms = work_ms, members = {} }
  self.group, self.book = cluster:group(), ledger.new()
  return setmetatable(self, Team)
end

--- `extra` is the text of further options for mqrt.
function Team:join(id, extra)
  local options = { group = self.group, topic = self.topic, id = id, work_ms = self.work_ms }
  options.extra = extra or WORKERS
  options.program = contenders.is_build(self.name) and self.name or nil
  local start = options.program and peers.mqrt or STARTERS[self.name]
  self.members[id] = self.book:follow(start(self.cluster, options))
end

--- The deliveries so far from each queue, by its id and in order of time: `{ by, ms, offset, number }`, and
--- `again` on a repeat.
function Team:history()
  local queues = setmetatable({}, {
    __index = function(known, id)
      known[id] = {}
      return known[id]
    end,
  })
  for _, delivery in ipairs(self.book:deliveries()) do
    table.insert(queues[tonumber(delivery.queue:match "%d+$")], delivery)
  end
  for _, deliveries in pairs(queues) do
    table.sort(deliveries, function(a, b)
      return a.ms < b.ms
    end)
    local seen = {}
    for _, delivery in ipairs(deliveries) do
      delivery.again, seen[delivery.offset] = seen[delivery.offset], true
    end
  end
  return queues
end

--- How many repeats came since that time.
function Team:repeats(since_ms)
  local count = 0
  for _, deliveries in pairs(self:history()) do
    for _, delivery in ipairs(deliveries) do
      count = count + (delivery.again and delivery.ms >= since_ms and 1 or 0)
    end
  end
  return count
end

--- How many messages below the group's stored offsets were never handled. Its members must have ended.
function Team:lost()
  local history, lost = self:history(), 0
  for index, stored in ipairs(self.cluster.client:offsets(self.group, self.topic)) do
    assert(stored > 0, self.name .. " committed nothing")
    lost = lost + stored
    for _, delivery in ipairs(history[index - 1]) do
      lost = lost - (delivery.offset < stored and not delivery.again and 1 or 0)
    end
  end
  return lost
end

--- The first of a queue's deliveries that passes `test`.
function Team.first(deliveries, test)
  for _, delivery in ipairs(deliveries) do
    if test(delivery) then
      return delivery
    end
  end
end

return Team
