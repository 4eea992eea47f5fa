-- Many requests at once from straight-line code: each item runs in a fiber of the task. Calls may nest.

local interrupt = require "mqrt.cli.admin.interrupt"
local tasks = require "mqrt.runtime.tasks"

local parallel = {}

local DEFAULT_WIDTH = 128
local FIRST_FIBER = 1

---For each fiber, the fibers that it has started and that have not ended.
---@type table<integer, table<integer, true>>
local children = {}

---@param task mqrt.Task
---@param parent integer
local function kill_children(task, parent)
  for child in pairs(children[parent] or {}) do
    kill_children(task, child)
    task.kill(child)
  end
  children[parent] = nil
end

---Waits until a child ends. It may return earlier. Only the command's first fiber watches for signals.
---@param task mqrt.Task
local function wait_for_child(task)
  if task.fiber() == FIRST_FIBER then
    interrupt.check()
    task.park()
  else
    task.suspend()
  end
end

---Calls `fn` on every item. The first error abandons the rest, and is raised here.
---@generic T
---@param items T[]
---@param fn fun(item: T)
---@param width? integer How many at a time.
function parallel.each(items, fn, width)
  local task = assert(tasks.current())
  local parent, started, running, failure = task.fiber(), 0, 0, nil
  children[parent] = {}
  local _ <close> = setmetatable({}, {
    __close = function()
      kill_children(task, parent)
    end,
  })

  local function start(item)
    local child = task.go(function()
      if not failure then
        local ok, err = xpcall(fn, debug.traceback, item)
        failure = failure or not ok and { err } or nil
      end
      running, children[parent][task.fiber()] = running - 1, nil
      task.resume(parent)
    end)
    running, children[parent][child] = running + 1, true
  end

  while not failure and (running > 0 or started < #items) do
    while started < #items and running < (width or DEFAULT_WIDTH) do
      started = started + 1
      start(items[started])
    end
    wait_for_child(task)
  end
  if failure then
    error(failure[1], 0)
  end
end

---Calls all of these functions at once.
---@param ... function
function parallel.all(...)
  parallel.each({ ... }, function(fn)
    fn()
  end)
end

---Calls a function of the task that waits, so that a signal can end the wait.
---@param name "await"|"sleep"
---@param argument number
local function wait(name, argument)
  local task = assert(tasks.current())
  if task.fiber() ~= FIRST_FIBER then
    return task[name](argument)
  end
  local results = {}
  parallel.all(function()
    results = table.pack(task[name](argument))
  end)
  return table.unpack(results, 1, results.n)
end

---Waits for a request or a send, and frees it.
---@param call integer
---@return any result
---@return string? err
function parallel.await(call)
  return wait("await", call)
end

---@param seconds number
function parallel.sleep(seconds)
  wait("sleep", seconds)
end

return parallel
