-- Which dead letters have been redriven.
--
-- The brokers remember it in two ways. Each copy names its dead letter. It is on the same broker and newer,
-- so the broker deletes it later. Also, the group's offset in the dead-letter queue, called the mark, is at
-- the first letter that has no copy. That saves later runs most of the search for copies.
--
-- A mark becomes invalid when the topic is recreated or a fail-over shortens the log. So the store
-- time of the letter before it is kept too, as the offset of a queue that does not exist.

local command = require "mqrt.cli.admin.command"
local progress = require "mqrt.cli.admin.progress"
local queues = require "mqrt.cli.admin.queue"

local dead_letters = {}

-- Counting reads no more messages than this from one queue.
local COUNT_READS_MAX = 5000

local TIME_QUEUE_IDS = 1 << 20

---@param queue mqrt.RoutedQueue
---@return mqrt.RoutedQueue
local function time_queue(queue)
  return { topic = queue.topic, broker = queue.broker, id = TIME_QUEUE_IDS + queue.id, at = queue.at }
end

---Moves the mark past a letter.
---@param group mqrt.Group
---@param queue mqrt.RoutedQueue
---@param letter mqrt.StoredMessage
function dead_letters.mark_past(group, queue, letter)
  group:commit(time_queue(queue), letter.stored_ms)
  group:commit(queue, letter.offset + 1)
end

---@param group mqrt.Group
---@param queue mqrt.RoutedQueue
---@param mark integer
---@return boolean
local function is_from_other_log(group, queue, mark)
  local stored_ms = group:offset(time_queue(queue)) or 0
  local letter = stored_ms > 0 and queues.pull(group.cluster, queue, mark - 1, { count = 1 }).records[1]
  return letter and letter.stored_ms ~= stored_ms or false
end

---@param group mqrt.Group
---@param queue mqrt.RoutedQueue
---@return integer min
---@return integer mark Every letter before this has been redriven.
---@return integer max
function dead_letters.bounds(group, queue)
  local min, max = queues.bounds(group.cluster, queue)
  local mark = group:offset(queue) or min
  local is_valid = mark > min and mark <= max and not is_from_other_log(group, queue, mark)
  return min, is_valid and mark or min, max
end

---@param group mqrt.Group
---@param broker string
---@param oldest mqrt.StoredMessage The oldest letter that matters.
---@param limit? integer The most messages to read from a queue.
---@return table<string, true>? copied The letters that have a copy, by offset id. Nil past the limit.
function dead_letters.find_copied(group, broker, oldest, limit)
  local cluster, copied = group.cluster, {}
  for _, queue in ipairs(cluster:find_queues(group.retry_topic) or {}) do
    if queue.broker == broker then
      local min, max = queues.bounds(cluster, queue)
      min = queues.locate(cluster, queue, { time = oldest.stored_ms / 1000 }, min, max)
      if max - min > (limit or math.huge) then
        return nil
      end
      for records, offset in queues.batches(cluster, queue, min, max) do
        for _, record in ipairs(records) do
          if record.dead_letter then
            copied[record.dead_letter] = true
          end
        end
        progress.show("retries searched for earlier copies", offset - min, max - min)
      end
    end
  end
  return copied
end

---@param group mqrt.Group
---@param queue mqrt.RoutedQueue
---@return integer count Of the letters that have not been redriven.
---@return boolean is_exact False if the copies are too many or may not be read, so that it may be too high.
function dead_letters.count(group, queue)
  local _, mark, max = dead_letters.bounds(group, queue)
  local oldest = mark < max and queues.pull(group.cluster, queue, mark, { count = 1 }).records[1]
  if not oldest then
    return max - mark, true
  end
  local count, _, copied =
    max - mark, command.try(dead_letters.find_copied, group, queue.broker, oldest, COUNT_READS_MAX)
  if not copied or next(copied) and count > COUNT_READS_MAX then
    return count, false
  end
  for records in queues.batches(group.cluster, queue, mark, next(copied) and max or mark) do
    for _, letter in ipairs(records) do
      count = count - (copied[letter.offset_id] and 1 or 0)
    end
  end
  return count, true
end

return dead_letters
