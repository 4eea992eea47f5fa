-- SIGINT and SIGTERM, for the commands that change something and must say how far they got.

local tasks = require "mqrt.runtime.tasks"

local interrupt = {}

local Interruption = { __name = "mqrt.interruption" }

local signals, tolerated = {}, math.huge

---From now on, the signals no longer end the process. SIGHUP is ignored, so the work survives its terminal.
function interrupt.catch()
  require("mqrt.native.services").catch_signals()
end

---@return string? name The first signal that has come.
function interrupt.signal()
  for kind, _, name in assert(tasks.current()).receive do
    signals[#signals + 1] = kind == "signal" and name ~= "SIGHUP" and name or nil
  end
  return signals[1]
end

---Ends the innermost `interrupt.run`, if enough signals have come. Every wait calls it.
function interrupt.check()
  if interrupt.signal() and #signals > tolerated then
    error(setmetatable({}, Interruption))
  end
end

---Calls `fn`, and abandons it once more than `count` signals have come.
---@param count integer 0 for work that changes nothing; 1 for work that should come to a clean end.
---@param fn function
---@return boolean has_finished
function interrupt.run(count, fn)
  local outer = tolerated
  tolerated = count
  local ok, err = xpcall(fn, debug.traceback)
  tolerated = outer
  if not ok and getmetatable(err) ~= Interruption then
    error(err, 0)
  end
  return ok
end

return interrupt
