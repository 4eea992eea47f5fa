-- Reading a queue without consuming it. Bounds and times are found by pulls too: those need no
-- right but Sub, and 4.x's own search by time may land before the time.

local command = require "mqrt.cli.admin.command"
local groups = require "mqrt.cli.admin.group"
local resetter = require "mqrt.cli.admin.resetter"
local parallel = require "mqrt.cli.admin.parallel"

local queues = {}

local BATCH = 32
local HOLD_MS, HELD_TIMEOUT = 15000, 30

-- Seconds until a member pulls a queue again: one that was told of a reset, and one whose pull is held.
local MEMBER_PULL_SOON, MEMBER_PULL_LATEST = 1, 21

-- Every broker has this group. A pull under a real group could receive a reset that is meant for its members.
local DEFAULT_READER = "TOOLS_CONSUMER"

-- A filter that no message passes, for a reply that has the bounds and no body.
local NO_TAG = "mqrt-no-such-tag"

---@class mqrt.PullOptions
---@field count? integer
---@field tags? string The broker compares only their hashes.
---@field hold? boolean At the end of the queue, waits a while for a message.

---@class mqrt.Pulled
---@field records mqrt.StoredMessage[]
---@field next integer Where to pull next.
---@field min integer
---@field max integer The next offset to be written.

---5.x reports a reset only to the group's next pull of the queue. If that pull was ours, the reset must
---be repeated for the running members.
---@param cluster mqrt.Cluster
---@param queue mqrt.RoutedQueue
---@param offset integer
local function forward_reset(cluster, queue, offset)
  local group = groups.new(cluster, cluster.readers[queue.topic] or DEFAULT_READER)
  local move = { topic = queue.topic, broker = queue.broker, id = queue.id, to = offset }
  move.at = { name = queue.broker, address = queue.at.address, has_master = queue.at.has_master }
  local failure, told_at_once = command.try(function()
    return resetter.new(group, { move }):run()
  end)
  if failure then
    command.fail(
      "a reset of %s reached this command instead of the group's members; repeat it with "
        .. "mqrt reset %s %s --queue %s/%d --offset %d (%s)",
      group.label,
      group.label,
      cluster:unwrap(queue.topic),
      queue.broker,
      queue.id,
      offset,
      failure
    )
  end
  -- Our next pull must come after theirs.
  parallel.sleep(told_at_once and MEMBER_PULL_SOON or MEMBER_PULL_LATEST)
end

---Starts a pull.
---@param cluster mqrt.Cluster
---@param queue mqrt.RoutedQueue
---@param offset integer
---@param options mqrt.PullOptions
---@return fun(): mqrt.Pulled await
function queues.start_pull(cluster, queue, offset, options)
  local reader = cluster.readers[queue.topic] or DEFAULT_READER
  local request = {
    name = "pull",
    purpose = "read " .. cluster:label(queue),
    right = ("Sub on the topic %s and on the group %s"):format(queue.topic, reader),
    timeout = options.hold and HELD_TIMEOUT or nil,
    fields = {
      group = reader,
      filter = { topic = queue.topic, expression = options.tags or "*" },
      queue_id = queue.id,
      offset = offset,
      count = options.count or BATCH,
      hold_ms = options.hold and HOLD_MS or 0,
    },
  }
  local call = cluster:start(queue.at, request)

  return function()
    local reply, err = parallel.await(call)
    local is_refused = reply and (reply.status == "refused" or reply.status == "no_group")
    -- With ACL, 5.5 lets a retry topic be read only under the name of its own group.
    local fallback = queue.topic:match "^%%RETRY%%(.+)" or cluster.fallback_reader or reader
    if is_refused and reader ~= fallback then
      cluster.readers[queue.topic] = fallback
      return queues.pull(cluster, queue, offset, options)
    end
    local pulled = assert(cluster:check(queue.at, request, reply, err))
    if not pulled.records or pulled.min < 0 then
      command.fail("cannot %s at %d: the reply of %s is damaged", request.purpose, offset, queue.broker)
    elseif pulled.result == "reset" then
      forward_reset(cluster, queue, pulled.next)
      return queues.pull(cluster, queue, offset, options)
    end
    return pulled
  end
end

---@param cluster mqrt.Cluster
---@param queue mqrt.RoutedQueue
---@param offset integer
---@param options mqrt.PullOptions
---@return mqrt.Pulled
function queues.pull(cluster, queue, offset, options)
  return queues.start_pull(cluster, queue, offset, options)()
end

---@param cluster mqrt.Cluster
---@param queue mqrt.RoutedQueue
---@return integer min
---@return integer max
function queues.bounds(cluster, queue)
  local pulled = queues.pull(cluster, queue, 0, { count = 1, tags = NO_TAG })
  return pulled.min, pulled.max
end

---The offset of a place, from `min` to `max`. A time is the first message stored at or after it.
---@param cluster mqrt.Cluster
---@param queue mqrt.RoutedQueue
---@param place mqrt.Place
---@param min integer
---@param max integer
---@return integer
function queues.locate(cluster, queue, place, min, max)
  if type(place) ~= "table" then
    return place == "first" and min or max
  end
  local time_ms = math.floor(place.time * 1000 + 0.5)
  while min < max do
    local middle = (min + max) // 2
    local record = queues.pull(cluster, queue, middle, { count = 1 }).records[1]
    -- One that is not there has just expired.
    if not record or record.stored_ms < time_ms then
      min = middle + 1
    else
      max = middle
    end
  end
  return min
end

---Iterates over the records from offset `from` up to `to`, a list at a time and one pull ahead.
---@param cluster mqrt.Cluster
---@param queue mqrt.RoutedQueue
---@param from integer
---@param to integer
---@param tags? string
---@return fun(): mqrt.StoredMessage[]?, integer? iterator Gives a list, maybe empty, and the offset after it.
function queues.batches(cluster, queue, from, to, tags)
  local function start()
    return from < to and queues.start_pull(cluster, queue, from, { tags = tags })
  end
  local await = start()
  return function()
    if not await then
      return nil
    end
    local pulled = await()
    if pulled.next <= from then
      command.fail("cannot read %s up to %d: it now ends at %d", cluster:label(queue), to, pulled.max)
    end
    from = math.min(pulled.next, to)
    await = start()
    local records = pulled.records
    while #records > 0 and records[#records].offset >= to do
      records[#records] = nil
    end
    return records, from
  end
end

return queues
