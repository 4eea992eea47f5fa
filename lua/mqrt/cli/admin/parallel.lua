-- Many requests at once from straight-line code: each item gets a coroutine, which yields where it
-- would wait. Calls may nest.

local interrupt = require "mqrt.cli.admin.interrupt"
local tasks = require "mqrt.runtime.tasks"

local parallel = {}

local DEFAULT_WIDTH = 128

---When the task must wake even if no reply comes.
local alarm = nil ---@type number?

---Lets the others run. It may return for no reason, so call it in a loop.
local function wait()
  if coroutine.isyieldable() then
    return coroutine.yield()
  end
  interrupt.check()
  local deadline = alarm
  alarm = nil
  assert(tasks.current()).park(deadline)
end

---Waits for a request, and forgets it.
---@param call integer
---@return mqrt.Reply?
---@return string? err
function parallel.await(call)
  local task = assert(tasks.current())
  while true do
    local done, reply, err = task.outcome(call)
    if done then
      task.forget(call)
      ---@cast reply -string
      return reply, err
    end
    wait()
  end
end

---@param seconds number
function parallel.sleep(seconds)
  local clock = assert(tasks.current()).clock
  local deadline = clock() + seconds
  while clock() < deadline do
    alarm = math.min(alarm or deadline, deadline)
    wait()
  end
end

---@param thread thread
---@return boolean is_alive
local function resume(thread, ...)
  local ok, err = coroutine.resume(thread, ...)
  if not ok then
    error(type(err) == "string" and debug.traceback(thread, err) or err, 0)
  end
  return coroutine.status(thread) ~= "dead"
end

---Calls `fn` on every item. The first error abandons the rest, and is raised here.
---@generic T
---@param items T[]
---@param fn fun(item: T)
---@param width? integer How many at a time.
function parallel.each(items, fn, width)
  local waiting, started = {}, 0
  while true do
    local still = {}
    for _, thread in ipairs(waiting) do
      still[#still + 1] = resume(thread) and thread or nil
    end
    while started < #items and #still < (width or DEFAULT_WIDTH) do
      local thread = coroutine.create(fn)
      started = started + 1
      still[#still + 1] = resume(thread, items[started]) and thread or nil
    end
    if #still == 0 then
      return
    end
    waiting = still
    wait()
  end
end

---Calls all of these functions at once.
---@param ... function
function parallel.all(...)
  parallel.each({ ... }, function(fn)
    fn()
  end)
end

return parallel
