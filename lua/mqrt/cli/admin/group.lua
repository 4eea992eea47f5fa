-- A consumer group, as its brokers and its members tell of it.

local clusters = require "mqrt.cli.admin.cluster"
local command = require "mqrt.cli.admin.command"
local json = require "mqrt.native.json"
local names = require "mqrt.config.names"
local parallel = require "mqrt.cli.admin.parallel"

local groups = {}

local REPLIES = clusters.REPLIES

-- A member that is alive answers within milliseconds, whatever its handlers are doing.
local MEMBER_TIMEOUT = 3

---@class mqrt.Group
---@field cluster mqrt.Cluster
---@field name string As the wire has it.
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

---The broker's `connectionSet`, `subscriptionTable`, `consumeType` and `messageModel`.
---@param broker mqrt.Broker
---@return table? connections Nil if no member is connected to it.
function Group:connections(broker)
  return (
    self.cluster:ask_json(broker, {
      request = "connections",
      to = "list the members of " .. self.label,
      right = self:right "Get",
      fields = { consumerGroup = self.name },
      accept = { [REPLIES.offline] = true },
    })
  )
end

---Less than `connections` tells, for a lesser right.
---@param broker mqrt.Broker
---@return string[] ids
function Group:member_ids(broker)
  local body = self.cluster:ask_json(broker, {
    request = "members",
    to = "list the members of " .. self.label,
    right = self:right "Sub",
    fields = { consumerGroup = self.name },
    accept = { [REPLIES.error] = true },
  })
  return body and body.consumerIdList or {}
end

---@param broker mqrt.Broker
---@param topic? string By default, every topic in which the group has an offset.
---@return table<table, { brokerOffset: integer, consumerOffset: integer }> offsets By queue.
function Group:progress(broker, topic)
  return assert(self.cluster:ask_json(broker, {
    request = "progress",
    to = "read the offsets of " .. self.label,
    right = self:right "Get",
    fields = { consumerGroup = self.name, topic = topic },
  })).offsetTable or {}
end

---A member's running info. An mqrt member's has its `status` (see runtime/core/status.h).
---@param broker mqrt.Broker Passes the request on.
---@param id string
---@param fields? table More for the member to read.
---@param body? string
---@return table
function Group:ask_member(broker, id, fields, body)
  local all = { consumerGroup = self.name, clientId = id, jstackEnable = false, mqrtStatus = true }
  for name, value in pairs(fields or {}) do
    all[name] = value
  end
  local info = assert(self.cluster:ask_json(broker, {
    request = "running_info",
    to = "ask the member " .. id,
    right = self:right "Get",
    fields = all,
    body = body,
    timeout = MEMBER_TIMEOUT,
  }))
  info.properties = info.properties or {}
  info.status = info.properties.mqrtStatus and json.decode(info.properties.mqrtStatus)
  return info
end

---@param queue mqrt.RoutedQueue
---@return integer? offset Nil if none is stored; 4.x may say 0 for that.
function Group:offset(queue)
  local reply = self.cluster:ask(queue.at, {
    request = "query_offset",
    to = ("read the offset of %s in %s"):format(self.label, self.cluster:label(queue)),
    right = self:right "Sub" .. " and the topic " .. queue.topic,
    fields = {
      consumerGroup = self.name,
      topic = queue.topic,
      queueId = queue.id,
      setZeroIfNotFound = false,
    },
    accept = { [REPLIES.no_offset] = true },
  })
  return reply.code == REPLIES.success and math.tointeger(reply.fields.offset) or nil
end

---Make the first commit for a topic on a broker alone: others beside it can be lost.
---@param queue mqrt.RoutedQueue
---@param offset integer
function Group:commit(queue, offset)
  self.cluster:ask(queue.at, {
    request = "commit",
    to = ("store the offset of %s in %s"):format(self.label, self.cluster:label(queue)),
    right = self:right "Sub" .. " and the topic " .. queue.topic,
    fields = { consumerGroup = self.name, topic = queue.topic, queueId = queue.id, commitOffset = offset },
  })
end

---@param broker mqrt.Broker One that has answered before.
---@return table settings
function Group:settings(broker)
  local body = assert(self.cluster:ask_json(broker, {
    request = broker.is_5 and "group" or "all_groups",
    to = "read the settings of " .. self.label,
    right = self:right "Get",
    fields = { group = self.name },
  }))
  return broker.is_5 and body or (body.subscriptionGroupTable or {})[self.name] or {}
end

---@param broker mqrt.Broker
---@param topic string
---@return boolean
function Group:is_banned(broker, topic)
  -- Without the field `readable`, this request changes nothing.
  local body = self.cluster:ask_json(broker, {
    request = "group_ban",
    to = "read the bans of " .. self.label,
    right = self:right "Update",
    fields = { group = self.name, topic = topic },
  })
  return assert(body).readable == false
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
    if settings.consumeEnable == false then
      add(queue.at, nil, "it has consumeEnable=false; allow it with mqadmin updateSubGroup -s true")
    elseif broadcasts and settings.consumeBroadcastEnable == false then
      add(queue.at, nil, "it has consumeBroadcastEnable=false; allow it with mqadmin updateSubGroup -d true")
    end
  end
  local function check_ban(queue)
    local topic = self.cluster:unwrap(queue.topic)
    if queue.at.is_5 and self:is_banned(queue.at, queue.topic) then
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
