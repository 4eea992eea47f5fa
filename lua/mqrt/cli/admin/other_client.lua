-- Reads the running info of a member that is not an mqrt process.

local names = require "mqrt.config.names"

local other_client = {}

-- Stack frames in these packages are skipped, to show the user's own code that called them.
local PLATFORM = { "java.", "javax.", "jdk.", "sun.", "org.apache.rocketmq.", "io.netty." }

---@param connection { language: string }
---@param info mqrt.RunningInfo?
---@return string
function other_client.client(connection, info)
  local language = tostring(connection.language):lower():gsub("^%l", string.upper)
  language = language == "Other" and "unknown" or language
  local version = info and info.client_version
  return version and language .. " " .. version:gsub("^V", ""):gsub("_", ".") or language
end

---@param held mqrt.HeldQueue
---@param is_orderly boolean
---@return table
local function claim_on(held, is_orderly)
  local queue = held.queue
  local claim =
    { topic = queue.topic, broker = queue.broker, id = queue.id, state = "running", popped = held.popped }
  if not held.popped then
    claim.buffered, claim.offset = held.buffered, held.offset >= 0 and held.offset or nil
    claim.state = held.is_dropped and "handing over"
      or is_orderly and not held.is_locked and "fenced"
      or "running"
  end
  return claim
end

---Converts running info to the shape of an mqrt member's status. Some fields stay nil.
---@param info mqrt.RunningInfo
---@return table status
function other_client.status(info)
  local subscriptions, queues = {}, {}
  for _, filter in ipairs(info.filters) do
    if not names.is_retry(filter.topic) then
      table.insert(
        subscriptions,
        { topic = filter.topic, expression = filter.expression or "*", sql = filter.sql }
      )
    end
  end
  for index, held in ipairs(info.queues) do
    queues[index] = claim_on(held, info.is_orderly)
  end
  return {
    mode = info.tells_mode and (info.is_broadcasting and "broadcasting" or "clustering") or nil,
    order = info.tells_order and (info.is_orderly and "queue" or "none") or nil,
    workers = info.workers >= 0 and info.workers or nil,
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
function other_client.busy_at(jstack, group)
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

return other_client
