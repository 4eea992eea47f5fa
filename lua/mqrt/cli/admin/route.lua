-- Where a topic's messages are, and why any of them cannot be read. It merges the replies of all
-- name servers.

local names = require "mqrt.config.names"

local routes = {}

---@class mqrt.Broker
---@field name string
---@field address string? Its master's; without one, a replica's.
---@field has_master boolean
---@field features? mqrt.Features Known once it has answered.

---@class mqrt.RoutedQueue: mqrt.Queue
---@field at mqrt.Broker

---@class mqrt.Gap A reason why some stored messages cannot be read.
---@field kind "broker_down"|"unreadable"|"unread_queues"
---@field broker? string
---@field topic? string
---@field text string

---@class mqrt.Route
---@field queues mqrt.RoutedQueue[] Those that can be read, sorted.
---@field gaps mqrt.Gap[]

---A name server that knows a broker's master wins over one that knows only a replica.
---@param replies { brokers: mqrt.BrokerData[] }[]
---@return table<string, mqrt.Broker> brokers By name.
function routes.merge_brokers(replies)
  local brokers = {}
  for _, reply in ipairs(replies) do
    for _, data in ipairs(reply.brokers) do
      local known, has_master = brokers[data.name], data.master ~= nil
      if not known or has_master and not known.has_master then
        brokers[data.name] =
          { name = data.name, address = data.master or data.replica, has_master = has_master }
      end
    end
  end
  return brokers
end

---@param label string The topic as it is shown.
---@param data mqrt.QueueData
---@param is_static boolean
---@return integer readable How many of its queues can be read.
---@return string? why_not_all
local function count_readable(label, data, is_static)
  local where, readable = ("the topic %s on %s"):format(label, data.broker), data.readable
  if is_static then
    return 0, where .. " is a static topic, which mqrt cannot read"
  elseif not data.allows_reading then
    local advice = "allow it with mqadmin updateTopicPerm -p 6, or in the broker's brokerPermission"
    return 0, ("%s has permission %d, which forbids reading; %s"):format(where, data.permission, advice)
  elseif readable == 0 or data.writable > readable then
    local why = "%s has %d write queues and %d read queues; raise readQueueNums with mqadmin updateTopic -r"
    return readable, why:format(where, data.write_queues, readable)
  end
  return readable
end

---@param topic string With the namespace.
---@param label string As it is shown.
---@param replies mqrt.RouteReply[] From each name server that has the topic.
---@return mqrt.Route
function routes.merge(topic, label, replies)
  local entries, is_static = {}, false
  for _, reply in ipairs(replies) do
    is_static = is_static or reply.is_static
    for _, data in ipairs(reply.queues) do
      entries[data.broker] = entries[data.broker] or data
    end
  end
  local brokers, queues, gaps = routes.merge_brokers(replies), {}, {}
  for name, data in pairs(entries) do
    local at = brokers[name] or { name = name, has_master = false }
    local readable, why = count_readable(label, data, is_static)
    for id = 0, readable - 1 do
      queues[#queues + 1] = { topic = topic, broker = name, id = id, at = at }
    end
    if why then
      local kind = readable == 0 and "unreadable" or "unread_queues"
      gaps[#gaps + 1] = { kind = kind, broker = name, topic = label, text = why }
    end
    if not at.has_master then
      gaps[#gaps + 1] = { kind = "broker_down", broker = name, text = name .. " has no master" }
    end
  end
  table.sort(queues, names.queue_less)
  table.sort(gaps, function(a, b)
    return names.less(a.text, b.text)
  end)
  return { queues = queues, gaps = gaps }
end

return routes
