-- More precise measurements than a child's `usage`, which counts CPU time in ticks of 10 ms.

local files = require "spec.support.files"
local loop = require "spec.support.loop"

local clocks = {}

local function nanoseconds_by_thread(child)
  local threads, folder = {}, ("/proc/%d/task"):format(child.pid)
  for _, id in ipairs(files.list(folder)) do
    threads[id] = tonumber((files.read(("%s/%s/schedstat"):format(folder, id)) or ""):match "^%d+")
  end
  return threads
end

--- Returns a function that gives the CPU milliseconds which a running child has used since now.
--- Threads that have ended by then are not counted.
function clocks.cpu(child)
  local before = nanoseconds_by_thread(child)
  return function()
    local total = 0
    for id, nanoseconds in pairs(nanoseconds_by_thread(child)) do
      total = total + nanoseconds - (before[id] or 0)
    end
    return total / 1e6
  end
end

--- The wall milliseconds that a call takes, and its result.
function clocks.time(action, ...)
  local started = loop.now()
  local result = action(...)
  return (loop.now() - started) * 1000, result
end

return clocks
