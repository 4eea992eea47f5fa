-- Where a topic's messages are, and what keeps any of them from being read. It follows the rules of
-- runtime/core/route.c, so that a command sees the queues and the replica that the members use.

local names = require "mqrt.config.names"

local routes = {}

local PERM_READ, PERM_WRITE = 4, 2

---@class mqrt.Broker
---@field name string
---@field address string? Its master's; without one, a replica's.
---@field has_master boolean
---@field is_5? boolean Whether it runs RocketMQ 5. Known once it has answered.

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

---Each broker at its lowest id, which is 0 for a master.
---@param lists table[] The descriptions of brokers, from each name server.
---@return table<string, mqrt.Broker> brokers By name.
function routes.read_brokers(lists)
  local brokers, lowest = {}, {}
  for _, list in ipairs(lists) do
    for _, data in pairs(list) do
      local name = data.brokerName
      for key, address in pairs(data.brokerAddrs or {}) do
        local id = tonumber(key) or math.huge
        if id < (lowest[name] or math.huge) then
          lowest[name], brokers[name] = id, { name = name, address = address, has_master = id == 0 }
        end
      end
    end
  end
  return brokers
end

---@param label string The topic as it is shown.
---@param data table One broker's entry in the route.
---@param is_static boolean
---@return integer readable How many of its queues can be read.
---@return string? why_not_all
local function count_readable(label, data, is_static)
  local where, readable = ("the topic %s on %s"):format(label, data.brokerName), data.readQueueNums
  if is_static then
    return 0, where .. " is a static topic, which mqrt cannot read"
  elseif data.perm & PERM_READ == 0 then
    local cure = "allow it with mqadmin updateTopicPerm -p 6, or in the broker's brokerPermission"
    return 0, ("%s has permission %d, which forbids reading; %s"):format(where, data.perm, cure)
  elseif readable == 0 or data.perm & PERM_WRITE ~= 0 and data.writeQueueNums > readable then
    local why = "%s has %d write queues and %d read queues; raise readQueueNums with mqadmin updateTopic -r"
    return readable, why:format(where, data.writeQueueNums, readable)
  end
  return readable
end

---@param topic string As the wire has it.
---@param label string As it is shown.
---@param answers table[] The route from each name server that has one.
---@return mqrt.Route
function routes.read(topic, label, answers)
  local lists, entries, is_static = {}, {}, false
  for index, answer in ipairs(answers) do
    lists[index], is_static =
      answer.brokerDatas or {}, is_static or next(answer.topicQueueMappingByBroker or {}) ~= nil
    for _, data in ipairs(answer.queueDatas or {}) do
      entries[data.brokerName] = entries[data.brokerName] or data
    end
  end
  local brokers, queues, gaps = routes.read_brokers(lists), {}, {}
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
