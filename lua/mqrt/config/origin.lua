-- Where a queue starts: the ways to write a position in a queue, and the `from` and `resume` policies. When
-- the built-in policies cannot be sure, they repeat messages. They never skip any.

local suggest = require "mqrt.config.suggest"

---Epoch seconds, `"-2h"`, ISO 8601 or `yyyyMMddHHmmss`; local time when it has no zone.
---@alias mqrt.Time number|string

---@alias mqrt.Place "first"|"last"|{ time: mqrt.Time }
---@alias mqrt.Position integer|mqrt.Place An offset, or a place.

---@class mqrt.At
---@field min integer The offset of the queue's oldest message.
---@field max integer The offset that its next message will have.
---@field reason "new_group"|"new_queue"|"out_of_range"|"resume"
---@field stored integer? The group's offset, for "out_of_range" and "resume".

---@alias mqrt.Policy fun(queue: mqrt.Queue, at: mqrt.At): mqrt.Position?

local origin = {}

local WORDS = {
  first = "first",
  last = "last",
  consume_from_first_offset = "first",
  consume_from_last_offset = "last",
  consume_from_timestamp = "-30m",
  consume_from_max_offset = "last",
}

-- These names say "first", but Java treats them as "last".
local AMBIGUOUS = {
  consume_from_min_offset = true,
  consume_from_last_offset_and_from_min_when_boot_first = true,
}

-- Other systems' names for the start and the end of a queue.
local FOREIGN = { beginning = "first", earliest = "first", oldest = "first", start = "first" }
FOREIGN.latest, FOREIGN.newest, FOREIGN["end"] = "last", "last", "last"

---Reads "first", "last", one of Java's constants, a time, or `{ time = … }`.
---@param value any
---@param now number?
---@return "first"|"last"|{ time: number }|nil place
---@return string? err
function origin.place(value, now)
  local word = type(value) == "string" and value:lower():match("^%s*([%a_]+)%s*$")
  value = WORDS[word] or value
  if value == "first" or value == "last" then
    return value
  elseif AMBIGUOUS[word] then
    local text = '%s is ambiguous, since Java starts at the end despite that name; write "first" or "last"'
    return nil, text:format(suggest.show(value))
  elseif type(value) == "table" then
    local unknown = suggest.unknown_key(value, { "time" })
    if unknown ~= nil or value.time == nil then
      return nil, unknown and suggest.unknown("field", unknown, { "time" }) or "the table has no time"
    end
    value = value.time
  end
  local seconds, err = require("mqrt.config.time").parse(value, now)
  local meant = word and not seconds and (FOREIGN[word] or suggest.nearest(word, WORDS))
  if meant then
    meant = meant:find("_") and meant:upper() or meant
    return nil, ('unknown value %s; did you mean "%s"?'):format(suggest.show(value), meant)
  elseif not seconds then
    return nil, word and ('expected "first", "last" or a time, not %s'):format(suggest.show(value)) or err
  end
  return { time = seconds }
end

---Reads a position that a policy returns, or that is given to `seek`. Here a bare number is an offset.
---@param value any
---@param now number?
---@return mqrt.Position? position
---@return string? err
function origin.position(value, now)
  if type(value) == "number" and math.tointeger(value) then
    return math.tointeger(value)
  elseif type(value) == "string" and #value < 14 and tonumber(value) then
    return nil,
      ("%s is text; give an offset as a number, or a time as { time = ... }"):format(suggest.show(value))
  elseif type(value) == "string" or type(value) == "table" then
    return origin.place(value, now)
  end
  return nil, 'expected an offset, "first", "last" or { time = ... }, not ' .. suggest.show(value)
end

---@param offset integer
---@param at mqrt.At
---@return integer
local function clamp(offset, at)
  return math.max(at.min or 0, math.min(offset, at.max or offset))
end

---@param place mqrt.Place
---@param at mqrt.At
---@return mqrt.Position
local function built_in(place, at)
  if at.reason == "out_of_range" then
    return at.min -- An offset past the end belongs to another log, so this whole log may be unread.
  elseif at.reason == "new_queue" and place == "last" then
    return "first" -- The queue is newer than the group, so all of its messages are new to the group.
  end
  return place
end

---Runs a `from` or `resume` policy. Raises if the policy raises, or returns an invalid position.
---@param policy mqrt.Policy|mqrt.Place|mqrt.Time
---@param queue mqrt.Queue
---@param at mqrt.At
---@param now number?
---@return mqrt.Position? position Nil keeps the stored offset.
function origin.decide(policy, queue, at, now)
  local resuming = at.reason == "resume"
  if not require("mqrt.config.expect").is_callable(policy) then
    local place, err = origin.place(policy, now)
    return built_in(place or error("from: " .. err, 0), at)
  end
  local answer, failure = policy(queue, at)
  if answer == nil and failure == nil and resuming then
    return nil
  end
  local position, err = origin.position(answer, now)
  if not position then
    local why = answer == nil and failure or err
    error(("the %s policy gave no position: %s"):format(resuming and "resume" or "from", why), 0)
  end
  return type(position) == "number" and clamp(position, at) or position
end

return origin
