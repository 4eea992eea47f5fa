-- The supervisor's dealings with the tasks that run scripts: what they tell it, what becomes of one
-- that is stuck, and how they all end.

local Version = require "mqrt.runtime.supervisor.version"

local children = {}

---@param supervisor mqrt.Supervisor
---@return integer
function children.count_stuck(supervisor)
  local count = 0
  for _ in pairs(supervisor.stuck) do
    count = count + 1
  end
  return count
end

---@param task mqrt.Task
---@return string
local function guess_blocker(task)
  if not task.simulated and require("mqrt.native.system").blocked_write() then
    return "a call that cannot be interrupted (probably a write to standard output, which nobody is reading)"
  end
  return "a call that cannot be interrupted (a C function, or Lua that hooks cannot reach: "
    .. "a __gc handler, or a __close handler when an interrupted coroutine is closed)"
end

---@param supervisor mqrt.Supervisor
---@param child mqrt.Child
local function abandon(supervisor, child)
  local task = supervisor.task
  task.retire(child.id)
  task.post(child.id, "quit")
  child.state, child.abandoned, supervisor.stuck[child] = "gone", true, true
  local count, limit = children.count_stuck(supervisor), #supervisor.version.places - 1
  local what = ("%s is stuck in %s"):format(child.name, guess_blocker(task))
  if supervisor.stopping then
    task.log("warn", what)
  elseif count > limit then
    supervisor:fail(1, ("%s; that makes %d, which is more than the script's workers"):format(what, count))
  else
    task.log("error", what .. ", and is being replaced")
  end
end

---@type table<string, fun(supervisor: mqrt.Supervisor, child: mqrt.Child, value: any)>
local LETTERS = {}

function LETTERS.file(supervisor, child, file)
  child.version:note_file(file.path, file.bytes)
  supervisor:emit("files", child.version, file.path)
end

function LETTERS.started(_, child, outlines)
  child.state, child.outlines = child.state == "starting" and "started" or child.state, outlines
end

function LETTERS.failed(_, child, why)
  child.state, child.failure = "gone", child.failure or why
  child.version:see_out { child }
end

function LETTERS.tried(_, child, err)
  child.trial = { err = err }
end

function LETTERS.spoiled(_, child)
  child.state = "gone"
  child.version:see_out { child }
end

function LETTERS.stop(supervisor)
  supervisor:stop "the script asked to"
end

function LETTERS.exit(supervisor, child, exit)
  child.failure = exit.why
  if child.version == supervisor.version then
    supervisor:stop(exit.why, exit.code)
  end
end

function LETTERS.unwritable(supervisor, _, why)
  local name = require("mqrt.native.system").failed_output()
  supervisor:fail(1, ("cannot write to %s: %s; nothing is committed past that"):format(name, why))
end

function LETTERS.ended(supervisor, child, crash)
  if crash then
    child.failure = ("%s crashed: %s"):format(child.name, crash)
    supervisor.task.log("error", child.failure)
  end
  child.state, child.ended = "gone", true
  supervisor.children[child.id], supervisor.stuck[child] = nil, nil
end

---A task that has not left its call a moment after the interrupt is inside C, where nothing can
---reach it. Another takes its place.
function LETTERS.late(supervisor, child)
  local since = supervisor.task.late_since(child.id)
  supervisor:go(function()
    supervisor:wait(nil, Version.GRACE_SECONDS)
    if since and not child.abandoned and supervisor.task.late_since(child.id) == since then
      abandon(supervisor, child)
    end
  end)
end

---@param supervisor mqrt.Supervisor
---@param kind string
---@param from integer
---@param value any
---@return boolean heard False if the letter is not from such a task.
function children.hear(supervisor, kind, from, value)
  local child = LETTERS[kind] and supervisor.children[from]
  if child then
    LETTERS[kind](supervisor, child, value)
  end
  return child ~= nil
end

---Ends every task, or gives up on it. Handlers that still run have lost their queues by now.
---@param supervisor mqrt.Supervisor
function children.send_home(supervisor)
  local ids, starting = {}, {}
  for id in pairs(supervisor.children) do
    ids[#ids + 1] = id
  end
  table.sort(ids) -- One seed gives one trace.
  for _, id in ipairs(ids) do
    local child = supervisor.children[id]
    if child.state == "starting" then
      starting[#starting + 1] = child
    elseif child.group and supervisor.task.interrupt(id) then
      LETTERS.late(supervisor, child)
    end
  end
  for _, version in ipairs { supervisor.attempt, supervisor.version } do
    version:dismiss()
  end
  supervisor.attempt:cancel(starting, function(child)
    return child.state ~= "starting"
  end)
  supervisor:wait(function()
    for _, child in pairs(supervisor.children) do
      if not child.abandoned then
        return false
      end
    end
    return not supervisor.reloads.busy
  end)
end

return children
