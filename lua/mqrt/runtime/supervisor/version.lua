-- One version of a script: its files, read once, and the tasks that run it.
--
-- A version gets no job until it is hired, so one that fails on the way has touched no message.
-- Methods that wait must be called in a fiber.

local loader = require "mqrt.runtime.loader"

local LOAD_SECONDS = 10
local TRY_SECONDS, TRY_SECONDS_PER_MEMBER = 2, 0.1
local LEAST_ON_STOP_SECONDS = 5

---A task that runs a script.
---@class mqrt.Child
---@field id integer
---@field name string
---@field version mqrt.Version
---@field group? integer Nil for the policy task.
---@field state "starting"|"started"|"hired"|"gone" Once gone it fills no place, though it may still run.
---@field failure? string
---@field outlines? mqrt.Outline[]
---@field trial? { err: string? }
---@field ended? boolean
---@field abandoned? boolean It does not answer, and nobody waits for it.

---@class mqrt.Version
---@field supervisor mqrt.Supervisor
---@field task mqrt.Task
---@field script string|table
---@field reference string|integer The script, as a task is told it.
---@field name string For messages.
---@field loaded_at number Epoch seconds at which it began to load.
---@field sources table<string, string> Bytes by path.
---@field wanted table<string, true> Files that could not be read.
---@field consumers mqrt.Outline[]
---@field hash string
---@field places { group: integer?, name: string, child: mqrt.Child? }[] The policy's is the first.
---@field refusal? string Why it must not take over, although it may have loaded.
---@field dismissed? boolean
local Version = {}
Version.__index = Version

-- How long a task has to notice that it was interrupted.
Version.GRACE_SECONDS = 1

---@param supervisor mqrt.Supervisor
---@param script string|table
---@return mqrt.Version
function Version.new(supervisor, script)
  local is_file = type(script) == "string"
  return setmetatable({
    supervisor = supervisor,
    task = supervisor.task,
    script = script,
    loaded_at = supervisor.task.now(),
    reference = is_file and script or loader.lend(script --[[@as table]]),
    name = is_file and script or "the script",
    sources = {},
    wanted = {},
    places = { { name = "the policy task" } },
  }, Version)
end

---@param path string
---@param bytes string?
function Version:note_file(path, bytes)
  self.sources[path] = self.sources[path] or bytes
  self.wanted[path] = not self.sources[path] or nil
end

---The same wherever the files are, and in whatever order they were read.
---@return string
function Version:fingerprint()
  local sum = 0
  for _, bytes in pairs(self.sources) do
    sum = sum + self.task.fingerprint(bytes)
  end
  return ("%016x"):format(sum)
end

---@param child mqrt.Child?
---@return boolean
local function is_there(child)
  return child ~= nil and child.state ~= "gone"
end

---@return boolean
function Version:has_vacancy()
  for _, place in ipairs(self.places) do
    if not is_there(place.child) then
      return true
    end
  end
  return false
end

---@param place { group: integer?, name: string, child: mqrt.Child? }
---@return mqrt.Child
function Version:spawn(place)
  local settings = self.supervisor.settings or self.supervisor.early_settings
  local id, err =
    self.task.spawn(place.name, place.group and "mqrt.runtime.tasks.worker" or "mqrt.runtime.tasks.policy", {
      script = self.reference,
      sources = self.sources,
      namespace = settings.namespace,
      memory_mb = settings.memory_mb,
      group = place.group,
      timeout = place.group and self.consumers[place.group].timeout,
    })
  place.child = { id = id or 0, name = place.name, version = self, group = place.group, state = "starting" }
  if id then
    self.supervisor.children[id] = place.child
  else
    place.child.state, place.child.failure = "gone", ("cannot start %s: %s"):format(place.name, err)
  end
  return place.child
end

---Ends whatever script code a task runs, for good, and waits a moment for `answered`.
---@param children mqrt.Child[]
---@param answered fun(child: mqrt.Child): any
function Version:cancel(children, answered)
  for _, child in ipairs(children) do
    if not answered(child) then
      self.task.cancel(child.id)
      self.task.post(child.id, "quit")
    end
  end
  self:await(children, answered, Version.GRACE_SECONDS)
  for _, child in ipairs(children) do
    if not answered(child) then
      child.state, child.abandoned = "gone", true
    end
  end
end

---@param children mqrt.Child[]
---@param answered fun(child: mqrt.Child): any
---@param seconds number
---@return boolean all_answered
function Version:await(children, answered, seconds)
  return self.supervisor:wait(function()
    for _, child in ipairs(children) do
      if not answered(child) then
        return false
      end
    end
    return true
  end, seconds)
end

---@param name string An option that is a number.
---@return number
function Version:longest(name)
  local most = 0
  for _, c in ipairs(self.consumers or {}) do
    most = math.max(most, c[name])
  end
  return most
end

---Starts a task in every empty place, and waits until each has loaded the script and run on_start.
---@return string? err The first failure.
function Version:staff()
  local children = {}
  for _, place in ipairs(self.places) do
    children[#children + 1] = not is_there(place.child) and self:spawn(place) or nil
  end
  local function has_answered(child)
    return child.state ~= "starting"
  end
  local seconds, overrun = LOAD_SECONDS + self:longest "timeout", nil
  if not self:await(children, has_answered, seconds) then
    overrun = ("%s did not %s within the limit of %g s"):format(
      self.name,
      self.consumers and "start" or "load",
      seconds
    )
    self:cancel(children, has_answered)
  end
  if self.refusal then
    return self.refusal
  end
  for _, child in ipairs(children) do
    if child.failure then
      return overrun and overrun .. ": " .. child.failure or child.failure
    end
  end
  return overrun
end

---Has a policy task load the script, and learns what it asks for.
---@return string? err
function Version:load()
  local err = self:staff()
  self.consumers = self.places[1].child.outlines
  if err or not self.consumers then
    return err or "the process is stopping"
  end
  self.hash = self:fingerprint()
  for group, c in ipairs(self.consumers) do
    for number = 1, c.workers do
      local name = ("worker %d of %s"):format(number, c.group or "the peeking consumer")
      table.insert(self.places, { group = group, name = name })
    end
  end
end

---Tries the strategies on the members and queues that there are now.
---@return string? err
function Version:try_strategies()
  local policy, views, seconds = self.places[1].child, {}, TRY_SECONDS
  for group, c in ipairs(self.consumers) do
    local is_asked = c.mode == "clustering" and c.allocate ~= "broker"
    views[group] = is_asked and require("mqrt.native.json").decode(self.task.view(group))
      or { members = {}, queues = {} }
    seconds = seconds + TRY_SECONDS_PER_MEMBER * #views[group].members
  end
  assert(policy)
  self.task.post(policy.id, "try", views)
  local function has_answered()
    return policy.trial or policy.state == "gone"
  end
  if not self:await({ policy }, has_answered, seconds) then
    self:cancel({ policy }, has_answered)
    return policy.trial and policy.trial.err or ("allocate did not return within %g s"):format(seconds)
  end
  return policy.failure or policy.trial and policy.trial.err
end

---Gives jobs to the tasks that have started.
function Version:hire()
  for _, place in ipairs(self.places) do
    local child = place.child
    if child and child.state == "started" then
      child.state = "hired"
      self.task.hire(child.id, child.group)
      self.task.post(child.id, "hired")
    end
  end
end

---Asks pull consumers to return, while their queues can still be committed.
function Version:wind_down()
  for _, place in ipairs(self.places) do
    if place.child and place.group then
      self.task.post(place.child.id, "wind_down")
    end
  end
end

---Lets every task finish its call, run on_stop and end. It does not wait.
function Version:dismiss()
  if self.dismissed then
    return
  end
  self.dismissed = true
  local children = {}
  for _, place in ipairs(self.places) do
    local child = place.child
    if child and not child.ended and not child.abandoned then
      children[#children + 1] = child
      self.task.retire(child.id)
      self.task.post(child.id, "quit")
    end
  end
  self:see_out(children)
end

---Sees to it that tasks which are leaving do end, or are given up on. It does not wait.
---@param children mqrt.Child[]
function Version:see_out(children)
  self.supervisor:go(function()
    self:await_leaving(children)
  end)
end

---@param children mqrt.Child[]
function Version:await_leaving(children)
  local supervisor = self.supervisor
  local function has_left(child)
    return child.ended or child.abandoned
  end
  -- A handler may use all of its time, unless the process has handed its queues over meanwhile.
  self:await(children, function(child)
    return has_left(child) or supervisor.handed_over
  end, self:longest "timeout")
  local seconds = math.max(self:longest "handoff_timeout", LEAST_ON_STOP_SECONDS)
  if not self:await(children, has_left, seconds) then
    self.task.log("warn", ("%s is still running %g s after it was told to end"):format(self.name, seconds))
    self:cancel(children, has_left)
  end
end

return Version
