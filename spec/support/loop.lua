-- The one event loop of a run. Children, clients and proxies make progress only while a spec waits here,
-- so a spec must not block in any other way while they run.

local uv = require "luv"

local loop = {}

--- Seconds that a wait takes before it fails, unless it says otherwise. Generous: machines are shared.
loop.DEADLINE = 30

local TICK_MS = 10

local ticker = uv.new_timer()
local fault

-- Writing to a child or a peer that has gone must not end the run.
local broken_pipe = uv.new_signal()
broken_pipe:start("sigpipe", function() end)
broken_pipe:unref()

-- Lua turns the first Ctrl-C into an error of one spec. Closing a watcher restores the default action.
local interrupt = uv.new_signal()
interrupt:start("sigint", function() end)
interrupt:close()

--- Seconds on a steady clock.
function loop.now()
  return uv.hrtime() / 1e9
end

function loop.epoch_ms()
  local seconds, microseconds = uv.gettimeofday()
  return seconds * 1000 + microseconds // 1000
end

--- Wraps a callback, so that its error fails the waiting spec. luv would end the process.
function loop.guard(callback)
  return function(...)
    local ok, err = xpcall(callback, debug.traceback, ...)
    fault = fault or not ok and err or nil
  end
end

function loop.close(handle)
  if not handle:is_closing() then
    handle:close()
  end
end

local function turn()
  uv.update_time()
  -- Repeating, since libuv would block if the only timer were due before it polls.
  ticker:start(TICK_MS, TICK_MS, function() end)
  uv.run "once"
  ticker:stop()
  if fault then
    local err = fault
    fault = nil
    error(err, 0)
  end
end

--- Runs the loop until `condition` gives a true value, which it returns, or nil after `seconds`.
function loop.run_until(condition, seconds)
  local deadline = loop.now() + (seconds or loop.DEADLINE)
  local value = condition()
  while not value and loop.now() < deadline do
    turn()
    value = condition()
  end
  return value or nil
end

--- Lets time pass. Only for pacing, or for showing that something does not happen.
function loop.sleep(seconds)
  loop.run_until(function() end, seconds)
end

--- Calls `callback` once after `seconds`. Returns the timer.
function loop.after(seconds, callback)
  local timer = uv.new_timer()
  uv.update_time()
  timer:start(math.ceil(seconds * 1000), 0, function()
    timer:close()
    loop.guard(callback)()
  end)
  return timer
end

--- Closes every handle: luv cannot collect one that is still closing when Lua ends.
function loop.finish()
  uv.walk(loop.close)
  uv.run()
end

return loop
