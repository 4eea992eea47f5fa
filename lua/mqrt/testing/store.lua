-- The methods of a cluster that read and write its brokers' storage, directly, without the protocol.
-- Topics and groups have the broker's names: under a namespace, "ns%orders".

local expect = require "mqrt.config.expect"
local message = require "mqrt.native.message"
local misuse = require "mqrt.testing.misuse"
local names = require "mqrt.config.names"
local suggest = require "mqrt.config.suggest"
local wire = require "mqrt.native.wire"

---@class mqrt.testing.Cluster
local Store = {}

---@param topic any
---@return string topic It exists, or is one that brokers make for a group when it is needed.
function Store:_topic(topic)
  local topics = misuse.call(self._sim.topics, self._sim)
  for _, known in ipairs(topics) do
    if known == topic then
      return topic
    end
  end
  for _, group in ipairs(self._ledger:groups()) do
    if topic == "%RETRY%" .. group or topic == "%DLQ%" .. group then
      return topic
    end
  end
  return misuse.raise("%s", suggest.unknown("topic", topic, topics))
end

---@param self mqrt.testing.Cluster
---@param queue any
---@return mqrt.Queue
local function check_queue(self, queue)
  if not names.is_queue(queue) then
    misuse.raise("expected a queue, as cluster:queues(topic) lists them, not %s", suggest.show(queue))
  end
  self:_topic(queue.topic)
  if not self._sim:range(queue) then
    misuse.raise("there is no queue %s", names.queue(queue))
  end
  return queue
end

local read_offset = expect.integer(0, math.maxinteger)

---Creates a topic, or changes how many queues it has on one broker or on each.
---@param topic string
---@param queues integer
---@param broker? mqrt.testing.Server|string
function Store:topic(topic, queues, broker)
  topic = misuse.value("topic", expect.text, topic)
  queues = misuse.value("the queues of " .. topic, expect.integer(0, 16384), queues)
  local err = self._sim:set_topic(topic, queues, broker and self:server(broker).name)
  if err then
    misuse.raise("topic %s: %s", suggest.show(topic), err)
  end
end

---@param self mqrt.testing.Cluster
---@param broker? mqrt.testing.Server|string
---@return mqrt.testing.Server[] masters That one, or all.
local function masters(self, broker)
  local server = broker and self:server(broker)
  if server and server._role ~= "master" then
    misuse.raise("expected a master, and %s is a %s", server.name, server._role)
  end
  return server and { server } or self.brokers
end

---Deletes a topic and its messages, on one broker or on each. Made again, its queues start at offset 0.
---5.x deletes the groups' offsets too, and 4.x keeps them.
---@param topic string
---@param broker? mqrt.testing.Server|string
function Store:delete_topic(topic, broker)
  for _, master in ipairs(masters(self, broker)) do
    self._sim:delete_topic(master.name, self:_topic(topic))
  end
  self._ledger:forget_removed()
end

---Sets a topic's permission, on one broker or on each.
---@param topic string
---@param perm integer The sum of 4 for reading and 2 for writing.
---@param broker? mqrt.testing.Server|string
function Store:set_perm(topic, perm, broker)
  perm = misuse.value("perm", expect.integer(0, 7), perm)
  for _, master in ipairs(masters(self, broker)) do
    self._sim:set_perm(master.name, self:_topic(topic), perm)
  end
end

---@class mqrt.testing.GroupSettings
---@field retry_queues? integer retryQueueNums
---@field max_retries? integer retryMaxTimes
---@field consume? boolean consumeEnable
---@field broadcast? boolean consumeBroadcastEnable
---@field notify? boolean notifyConsumerIdsChangedEnable

local GROUP = {
  retry_queues = expect.integer(0, 16384),
  max_retries = expect.integer(-1, 0x7FFFFFFF),
  consume = expect.boolean,
  broadcast = expect.boolean,
  notify = expect.boolean,
}

---Creates a group, or changes some of its settings, on one broker or on each.
---@param group string
---@param settings? mqrt.testing.GroupSettings
---@param broker? mqrt.testing.Server|string
function Store:group(group, settings, broker)
  group, settings = misuse.value("group", expect.text, group), misuse.options(settings, GROUP)
  for _, master in ipairs(masters(self, broker)) do
    if not self._sim:set_group(master.name, group, settings) then
      misuse.raise("group %s: a group's name is 1 to 255 letters, digits and _-%%|", suggest.show(group))
    end
  end
end

---Deletes a group's settings and offsets, on one broker or on each.
---@param group string
---@param broker? mqrt.testing.Server|string
function Store:delete_group(group, broker)
  for _, master in ipairs(masters(self, broker)) do
    self._sim:delete_group(master.name, misuse.value("group", expect.text, group))
  end
end

---Forbids a group to read a topic, or allows it again, on one broker or on each.
---@param group string
---@param topic string
---@param readable boolean
---@param broker? mqrt.testing.Server|string
function Store:set_readable(group, topic, readable, broker)
  group, readable =
    misuse.value("group", expect.text, group), misuse.value("readable", expect.boolean, readable)
  if self._version == 4 then
    misuse.raise "RocketMQ 4 cannot forbid a group to read one topic"
  end
  for _, master in ipairs(masters(self, broker)) do
    self._sim:set_readable(master.name, group, self:_topic(topic), readable)
  end
end

---@param topic string
---@return mqrt.Queue[] queues In Java's order.
function Store:queues(topic)
  return self._sim:queues(self:_topic(topic))
end

---@param topic string
---@return mqrt.Message[] messages All that the topic holds, queue by queue.
function Store:messages(topic)
  return self._ledger:messages(self:_topic(topic))
end

---@param queue mqrt.Queue
---@param offset integer
---@return mqrt.Message? message Nil if the queue has none at that offset.
function Store:message(queue, offset)
  return (self._sim:message(check_queue(self, queue), misuse.value("offset", read_offset, offset)))
end

local SEND = { queue = misuse.any, time = misuse.time, codec = expect.integer(0, 0x7FF) }

---@param self mqrt.testing.Cluster
---@param topic string
---@param wanted any An id or a queue.
---@param sharding_key? string
---@return mqrt.Queue? queue Nil if the queues are to take turns.
local function choose_queue(self, topic, wanted, sharding_key)
  if math.type(wanted) == "integer" then
    return check_queue(self, { topic = topic, broker = self.brokers[1].name, id = wanted })
  elseif wanted ~= nil then
    return check_queue(self, wanted)
  end
  local queues = sharding_key and self._sim:queues(topic) or {}
  return #queues > 0 and queues[
    math.abs(wire.tag_code(sharding_key --[[@as string]])) % #queues + 1
  ] or nil
end

---Stores a message now, as a producer would. Queues take turns, unless it has a `sharding_key`.
---`time` backdates it, and `codec` flags a body as compressed already.
---@param topic string
---@param given mqrt.Outgoing|mqrt.Message|string What `mqrt.send` takes.
---@param options? { queue: integer|mqrt.Queue?, time: mqrt.Time?, codec: integer? }
---@return string id
function Store:send(topic, given, options)
  topic, options = self:_topic(topic), misuse.options(options, SEND)
  local record = misuse.call(message.outgoing, given)
  local queue =
    choose_queue(self, topic, options.queue, wire.decode_properties(record.properties).__SHARDINGKEY)
  local properties = record.properties
  if record.delay_ms > 0 then
    properties = properties
      .. wire.encode_properties(
        self._version == 4 and { DELAY = tostring(wire.delay_level(record.delay_ms)) }
          or { TIMER_DELAY_MS = tostring(record.delay_ms) }
      )
  end
  local id, err = self._sim:append(topic, {
    body = record.body,
    properties = properties,
    codec = options.codec or record.codec,
    broker = queue and queue.broker,
    queue_id = queue and queue.id,
    stored_ms = options.time and math.floor(options.time * 1000),
  })
  return id or misuse.raise("cannot send to %s: %s", topic, err)
end

---@param queue mqrt.Queue
---@return integer min The offset of its oldest message.
---@return integer max The offset that its next will have.
function Store:range(queue)
  return self._sim:range(check_queue(self, queue))
end

---Deletes a queue's messages below `min`, as retention does.
---@param queue mqrt.Queue
---@param min integer
function Store:trim(queue, min)
  self._sim:trim(check_queue(self, queue), misuse.value("min", read_offset, min))
end

---@param group string
---@param queue mqrt.Queue
---@return integer? offset As the broker stores it.
function Store:offset(group, queue)
  return self._sim:offset(misuse.value("group", expect.text, group), check_queue(self, queue))
end

---@param group string
---@param queue mqrt.Queue
---@param offset? integer Nil removes it.
function Store:set_offset(group, queue, offset)
  offset = offset and misuse.value("offset", read_offset, offset)
  self._sim:set_offset(misuse.value("group", expect.text, group), check_queue(self, queue), offset)
end

---Who holds the queue for the group: by its orderly lock, or else by the hand-over lock.
---@param group string
---@param queue mqrt.Queue
---@return string? id
function Store:lock_holder(group, queue)
  group, queue = misuse.value("group", expect.text, group), check_queue(self, queue)
  return self._sim:lock_holder(group, queue) or self._sim:lock_holder("%RETRY%" .. group, queue)
end

---How many of the topic's messages the group has not committed, retries included.
---@param group string
---@param topic string
---@return integer
function Store:backlog(group, topic)
  return self._sim:backlog(misuse.value("group", expect.text, group), self:_topic(topic))
end

---Makes the brokers serve a group with `allocate = "broker"` by POP, or by pull.
---@param group string
---@param topic string
---@param mode "pop"|"pull"
function Store:set_mode(group, topic, mode)
  mode = misuse.value("mode", expect.word({ "pop", "pull" }, '"pop" or "pull"'), mode)
  self._sim:set_pop(misuse.value("group", expect.text, group), self:_topic(topic), mode == "pop")
end

return Store
