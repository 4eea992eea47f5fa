-- What workers and policy tasks share: loading the script under guard, and talking to the supervisor.
--
-- Each tells the supervisor "started" or "failed", and is told "hired", "wind_down" and "quit".

local interrupts = require "mqrt.runtime.tasks.interrupts"
local loader = require "mqrt.runtime.loader"
local secrets = require "mqrt.config.secrets"
local tasks = require "mqrt.runtime.tasks"

local SUPERVISOR = 1

---What the supervisor gives a task that runs a script.
---@class mqrt.Assignment
---@field script string|integer A path, or the number of a table that was lent.
---@field sources table<string, string>
---@field namespace? string
---@field memory_mb number
---@field group? integer Whose worker it is.
---@field timeout? number That consumer's.

---@class mqrt.Runner
---@field task mqrt.Task
---@field assignment mqrt.Assignment
---@field consumers mqrt.Consumer[]
---@field started boolean
---@field hired boolean
---@field winding_down boolean A pull consumer should return.
---@field quitting boolean
---@field exit_code? integer The script has called os.exit.
local Runner = {}
Runner.__index = Runner

local runner = {}

---An error without the traceback that the guard added.
---@param err any
---@return string
function runner.brief(err)
  return (tostring(err):gsub("; stack traceback: .*", ""))
end

---@param kind string
---@param value any
function Runner:tell(kind, value)
  self.task.post(SUPERVISOR, kind, value)
end

---Unwinds the script, however it catches errors, and has the supervisor stop the process.
---@param status? boolean|integer
function Runner:exit(status)
  self.exit_code = (status == nil or status == true) and 0 or math.tointeger(status) or 1
  self.quitting = true
  local frame = debug.getinfo(2, "Sl")
  local why = ("%s:%d: the script called os.exit"):format(frame.short_src, frame.currentline)
  self:tell("exit", { code = self.exit_code, why = why })
  self.task.cancel(self.task.id)
  error(why, 0)
end

---@return mqrt.Consumer[]
function Runner:run_script()
  local task, source = self.task, self.assignment.script
  if type(source) ~= "string" then
    return require("mqrt.config.consumer").list(loader.borrow(source))
  end
  local script = loader.open(source, self.assignment.sources, function(path, bytes)
    self:tell("file", { path = path, bytes = bytes })
  end)
  task.world.read = function(name)
    return script:read(name, self.started)
  end
  local function exit(status)
    return self:exit(status)
  end

  local value
  if task.simulated then
    value = script:run_apart {
      os = setmetatable({ exit = exit }, { __index = os }),
      xpcall = interrupts.xpcall(task),
    }
  else
    rawset(os, "exit", exit)
    interrupts.install(task)
    value = script:run()
  end
  local listed, consumers = pcall(require("mqrt.config.consumer").list, value)
  if not listed then
    error(tostring(consumers):find "^[^\n]-:%d+: " and consumers or ("%s: %s"):format(source, consumers), 0)
  end
  return consumers
end

local WAITING = { sleep = "sleep", send = "send", stop = "stop", http = "http.request" }

---Makes the calls that wait, or that change the world, raise instead.
---@param where string Completes "mqrt.send cannot be used …".
---@return function allow Undoes it.
function Runner:forbid_effects(where)
  local world, saved = self.task.world, {}
  for field, name in pairs(WAITING) do
    saved[field] = world[field]
    world[field] = function()
      error(("mqrt.%s cannot be used %s"):format(name, where), field == "http" and 2 or 3)
    end
  end
  return function()
    for field, original in pairs(saved) do
      world[field] = original
    end
  end
end

---Takes on settings of the process. The first task to load a script is told them afterwards, since
---the script may hold them.
---@param settings { namespace: string?, memory_mb: number }
function Runner:adopt(settings)
  self.assignment.memory_mb = settings.memory_mb
  tasks.use_namespace(self.task, settings.namespace)
  if not self.task.simulated then
    require("mqrt.native.system").limit_memory(settings.memory_mb * 2 ^ 20)
  end
end

---Loads the script. If that fails, tells the supervisor and returns nil.
---@param task mqrt.Task
---@param assignment mqrt.Assignment
---@return mqrt.Runner?
function runner.load(task, assignment)
  local self = setmetatable({ task = task, assignment = assignment }, Runner)
  tasks.begin(task).stop = function()
    self.winding_down = true
    self:tell "stop"
    task.stop() -- Here and now, so that this worker starts no further message.
  end
  self:adopt(assignment)

  local allow = self:forbid_effects "at the top level of a script, which every worker runs; use on_start"
  local loaded, result = task.guard(self.run_script, self)
  allow()
  task.flush()
  if not loaded then
    self:tell("failed", self:explain(secrets.hide_variable(runner.brief(result), assignment.sources)))
    return nil
  end
  self.consumers = result
  return self
end

---@param err string
---@return boolean
function runner.is_out_of_memory(err)
  return err == "not enough memory"
end

---A script's error as the log shows it: without secrets, and with the name of the memory limit.
---@param err any
---@return string
function Runner:explain(err)
  if runner.is_out_of_memory(err) then
    return ("not enough memory: the limit, memory_mb, is %g MiB"):format(self.assignment.memory_mb)
  end
  return secrets.hide(tostring(err))
end

---@param value any For the supervisor.
function Runner:report_started(value)
  self.started = true
  self:tell("started", value)
end

---@param other? fun(kind: string, value: any) For letters besides those that all understand.
function Runner:read_mail(other)
  for kind, _, value in self.task.receive do
    if kind == "quit" or kind == "wind_down" then
      self.winding_down, self.quitting = true, self.quitting or kind == "quit"
    elseif kind == "hired" then
      self.hired = true
    elseif other then
      other(kind, value)
    end
  end
end

---A queue as scripts see it, without the namespace.
---@param queue mqrt.Queue
---@return mqrt.Queue
function Runner:unwrap(queue)
  if self.task.namespace then
    queue.topic = require("mqrt.config.names").unwrap(self.task.namespace, queue.topic)
  end
  return queue
end

return runner
