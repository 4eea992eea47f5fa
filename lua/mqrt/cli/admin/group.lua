-- A consumer group, as its brokers and its members report it.

local command = require "mqrt.cli.admin.command"
local json = require "mqrt.native.json"
local names = require "mqrt.config.names"
local parallel = require "mqrt.cli.admin.parallel"

local groups = {}

-- A member that is alive answers within milliseconds, whatever its handlers are doing.
local MEMBER_TIMEOUT = 3

---@class mqrt.Group
---@field cluster mqrt.Cluster
---@field name string With the namespace.
---@field label string As it is shown.
---@field retry_topic string
---@field dead_topic string
local Group = {}
Group.__index = Group

---@param cluster mqrt.Cluster
---@param typed string
---@return mqrt.Group
function groups.new(cluster, typed)
  local name = cluster:wrap(typed)
  return setmetatable({
    cluster = cluster,
    name = name,
    label = cluster:unwrap(name),
    retry_topic = "%RETRY%" .. name,
    dead_topic = "%DLQ%" .. name,
  }, Group)
end

---@param action string
---@return string
function Group:right(action)
  return ("%s on the group %s"):format(action, self.name)
end

---@param broker mqrt.Broker
---@return mqrt.ConnectionsReply? connections Nil if no member is connected to it.
function Group:connections(broker)
  return self.cluster:ask(broker, {
    name = "connections",
    purpose = "list the members of " .. self.label,
    right = self:right "Get",
    fields = { group = self.name },
    accept = { not_found = true },
  })
end

---Gives less than `connections`, but needs only the right to consume.
---@param broker mqrt.Broker
---@return string[] ids
function Group:member_ids(broker)
  local reply = self.cluster:ask(broker, {
    name = "members",
    purpose = "list the members of " .. self.label,
    right = self:right "Sub",
    fields = { group = self.name },
    accept = { server_error = true },
  })
  return reply and reply.ids or {}
end

---@param broker mqrt.Broker
---@param topic? string By default, every topic in which the group has an offset.
---@return mqrt.QueueStats[]
function Group:progress(broker, topic)
  return self.cluster:ask(broker, {
    name = "consume_stats",
    purpose = "read the offsets of " .. self.label,
    right = self:right "Get",
    fields = { group = self.name, topic = topic },
  }).queues
end

---@class mqrt.RunningInfo: mqrt.RunningInfoReply
---@field mqrt_status? table The decoded `status`, which only an mqrt member has.

---@param broker mqrt.Broker Passes the request on.
---@param id string
---@param options? { wants_stack?: boolean, resets?: table[] }
---@return mqrt.RunningInfo
function Group:ask_member(broker, id, options)
  options = options or {}
  local info = self.cluster:ask(broker, {
    name = "running_info",
    purpose = "ask the member " .. id,
    right = self:right "Get",
    fields = {
      group = self.name,
      client_id = id,
      wants_status = true,
      wants_stack = options.wants_stack,
      resets = options.resets,
    },
    timeout = MEMBER_TIMEOUT,
  })
  info.mqrt_status = info.status and json.decode(info.status)
  return info
end

---@param queue mqrt.RoutedQueue
---@return integer? offset Nil if none is stored. RocketMQ 4 may then give 0 instead.
function Group:offset(queue)
  local reply = self.cluster:ask(queue.at, {
    name = "query_offset",
    purpose = ("read the offset of %s in %s"):format(self.label, self.cluster:label(queue)),
    right = self:right "Sub" .. " and the topic " .. queue.topic,
    fields = { group = self.name, topic = queue.topic, queue_id = queue.id },
    accept = { not_found = true },
  })
  return reply and reply.offset
end

---Send the first commit for a topic to a broker alone: commits in parallel with it can be lost.
---@param queue mqrt.RoutedQueue
---@param offset integer
function Group:commit(queue, offset)
  self.cluster:ask(queue.at, {
    name = "commit",
    purpose = ("store the offset of %s in %s"):format(self.label, self.cluster:label(queue)),
    right = self:right "Sub" .. " and the topic " .. queue.topic,
    fields = { group = self.name, topic = queue.topic, queue_id = queue.id, offset = offset },
  })
end

---@param broker mqrt.Broker
---@return { forbids_consuming: boolean, forbids_broadcasting: boolean }
function Group:settings(broker)
  return self.cluster:ask(broker, {
    name = "group_settings",
    purpose = "read the settings of " .. self.label,
    right = self:right "Get",
    fields = { group = self.name },
  })
end

---@param broker mqrt.Broker
---@param topic string
---@return boolean
function Group:is_banned(broker, topic)
  return self.cluster:ask(broker, {
    name = "group_ban",
    purpose = "read the bans of " .. self.label,
    right = self:right "Update",
    fields = { group = self.name, topic = topic },
  }).is_banned
end

---The group's settings that keep it from reading these queues, as far as the account may see them.
---@param queues mqrt.RoutedQueue[] Sorted.
---@param broadcasts? boolean
---@return mqrt.Gap[]
function Group:obstacles(queues, broadcasts)
  local gaps, checks, seen = {}, {}, {}
  local function add(broker, topic, why)
    local sentence = ("the group %s cannot read from %s: %s"):format(self.label, broker.name, why)
    gaps[#gaps + 1] = { kind = "unreadable", broker = broker.name, topic = topic, text = sentence }
  end
  local function check_settings(queue)
    local settings = self:settings(queue.at)
    if settings.forbids_consuming then
      add(queue.at, nil, "it has consumeEnable=false; allow it with mqadmin updateSubGroup -s true")
    elseif broadcasts and settings.forbids_broadcasting then
      add(queue.at, nil, "it has consumeBroadcastEnable=false; allow it with mqadmin updateSubGroup -d true")
    end
  end
  local function check_ban(queue)
    local topic = self.cluster:unwrap(queue.topic)
    local features = queue.at.features
    if features and features.has_bans and self:is_banned(queue.at, queue.topic) then
      add(queue.at, topic, "an operator has forbidden it to read the topic " .. topic)
    end
  end
  for _, queue in ipairs(queues) do
    for key, check in pairs {
      [queue.broker] = check_settings,
      [queue.topic .. "/" .. queue.broker] = check_ban,
    } do
      checks[#checks + 1], seen[key] = not seen[key] and { check, queue } or nil, true
    end
  end
  parallel.each(checks, function(check)
    command.try(table.unpack(check))
  end)
  table.sort(gaps, function(a, b)
    return names.less(a.text, b.text)
  end)
  return gaps
end

---Fails unless a member has ever joined, which makes the retry topic, or an offset is stored.
function Group:must_exist()
  local exists = self.cluster:find_queues(self.retry_topic) ~= nil
  parallel.each(exists and {} or self.cluster:brokers(), function(broker)
    local _, offsets = command.try(self.progress, self, broker)
    exists = exists or next(offsets or {}) ~= nil
  end)
  if not exists then
    self.cluster:fail_unknown("group", self.name)
  end
end

return groups
