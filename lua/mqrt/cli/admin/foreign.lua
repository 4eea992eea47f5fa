-- What can be learnt of a member that is not mqrt's, from its running info.

local names = require "mqrt.config.names"

local foreign = {}

-- A listener that waits is in one of these, called from the frame that is worth showing.
local PLATFORM = { "java.", "javax.", "jdk.", "sun.", "org.apache.rocketmq.", "io.netty." }

---@param connection { language: string }
---@param info table?
---@return string
function foreign.client(connection, info)
  local language = tostring(connection.language):lower():gsub("^%l", string.upper)
  language = language == "Other" and "unknown" or language
  local version = info and info.properties.PROP_CLIENT_VERSION
  return version and language .. " " .. version:gsub("^V", ""):gsub("_", ".") or language
end

---@param queue table
---@param popped boolean
---@return table
local function claim_on(queue, popped)
  return {
    topic = queue.topic,
    broker = queue.brokerName,
    id = queue.queueId,
    state = "running",
    popped = popped,
  }
end

---The running info in the shape of runtime/core/status.h, as far as it goes.
---@param info table
---@return table status
function foreign.status(info)
  local properties, subscriptions, queues = info.properties, {}, {}
  local is_orderly = properties.PROP_CONSUMEORDERLY == "true"
  for _, given in ipairs(info.subscriptionSet or {}) do
    if not names.is_retry(given.topic) then
      local sql = given.expressionType == "SQL92"
      table.insert(subscriptions, { topic = given.topic, expression = given.subString or "*", sql = sql })
    end
  end
  for queue, held in pairs(info.mqTable or {}) do
    local claim = claim_on(queue, false)
    claim.buffered = held.cachedMsgCount or 0
    claim.offset = claim.buffered > 0 and held.cachedMsgMinOffset
      or (held.commitOffset or -1) >= 0 and held.commitOffset
      or nil
    claim.state = held.droped and "handing over" or is_orderly and not held.locked and "fenced" or "running"
    queues[#queues + 1] = claim
  end
  for queue in pairs(info.mqPopTable or {}) do
    queues[#queues + 1] = claim_on(queue, true)
  end
  return {
    mode = properties.messageModel and properties.messageModel:lower(),
    order = properties.PROP_CONSUMEORDERLY and (is_orderly and "queue" or "none"),
    workers = math.tointeger(properties.PROP_THREADPOOL_CORE_SIZE),
    subscriptions = subscriptions,
    queues = queues,
  }
end

---@param frame string
---@return boolean
local function is_users(frame)
  for _, prefix in ipairs(PLATFORM) do
    if frame:sub(1, #prefix) == prefix then
      return false
    end
  end
  return frame ~= ""
end

---Where the listeners of a Java member are in its own code, commonest first.
---@param jstack string Each line begins with its thread's name.
---@param group string
---@return string[] frames
function foreign.busy_at(jstack, group)
  local counts, frames, listener = {}, {}, nil
  for line in jstack:gmatch "[^\r\n]+" do
    local thread = line:match "^(.-) *TID: %d+ STATE: "
    if thread then
      local pool = thread:match "^ConsumeMessageThread_(.-)_?%d+$"
      listener = (pool == group or pool == "") and thread or nil
    elseif listener then
      local frame = line:sub(#listener + 1):gsub("^[^(]*[ /]", "") -- Padding, class loader and module.
      if is_users(frame) then
        frames[#frames + 1] = not counts[frame] and frame or nil
        counts[frame], listener = (counts[frame] or 0) + 1, nil
      end
    end
  end
  table.sort(frames, function(a, b)
    return counts[a] > counts[b] or counts[a] == counts[b] and a < b
  end)
  return frames
end

return foreign
