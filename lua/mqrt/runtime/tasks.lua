-- What every task has on top of its native table: waiting, and the world that `mqrt.*` sees.
-- Each wait is a loop around `park`, so it blocks a thread and yields a coroutine alike.

local world = require "mqrt.runtime.world"

local tasks = {}

-- A loop of empty waits must move virtual time on, or it would never end.
local LEAST_VIRTUAL_WAIT = 0.001

---@type fun(): mqrt.Task|false|nil
local find_current = function() end

---The running task; nil in a plain spec.
---@return mqrt.Task?
function tasks.current()
  return find_current() or nil
end

---@return mqrt.World?
local function current_world()
  local task = find_current()
  return task and task.world or nil
end

world.of_task = current_world

---When a wait of `seconds` ends, on the task's clock.
---@param task mqrt.Task
---@param seconds number
---@return number
function tasks.deadline(task, seconds)
  return task.clock() + (task.simulated and math.max(seconds, LEAST_VIRTUAL_WAIT) or seconds)
end

---@param task mqrt.Task
---@param seconds number
function tasks.sleep(task, seconds)
  local deadline = tasks.deadline(task, seconds)
  while task.clock() < deadline do
    task.park(deadline)
  end
end

---Waits for a request or a send, and forgets it.
---@param task mqrt.Task
---@param call integer
---@return any result The reply, or the message's id.
---@return string? err
function tasks.await(task, call)
  while true do
    local done, result, err = task.outcome(call)
    if done then
      task.forget(call)
      return result, err
    end
    task.park()
  end
end

---Begins a send. Raises if the topic's name or the message is wrong.
---@param task mqrt.Task
---@param topic string As scripts name it.
---@param message mqrt.Outgoing|mqrt.Message|string
---@return integer call
function tasks.start_send(task, topic, message)
  local names = require "mqrt.config.names"
  local name, err = names.topic(topic)
  return task.send(names.wrap(task.namespace, name or error("mqrt.send: " .. err, 0)), message)
end

---@param value any
---@return string text
---@return boolean is_json
local function field_text(value)
  if type(value) ~= "string" then
    local encoded, json = pcall(require("mqrt.native.json").encode, value)
    if encoded then
      return json, true
    end
  end
  return tostring(value), false
end

local RESERVED_FIELDS = { time = true, level = true, message = true }

---@param task mqrt.Task
---@param level "debug"|"info"|"warn"|"error"
---@param text string
---@param fields table?
local function log(task, level, text, fields)
  if not fields or not task.logs(level) then
    return task.log(level, text)
  end
  local values, order, flat = {}, {}, {}
  for key, value in pairs(fields) do
    local name = RESERVED_FIELDS[key] and "_" .. key or tostring(key)
    values[name], order[#order + 1] = value, name
  end
  table.sort(order)
  for i, name in ipairs(order) do
    flat[3 * i - 2], flat[3 * i - 1], flat[3 * i] = name, field_text(values[name])
  end
  task.log(level, text, table.unpack(flat))
end

---Has the task's sends put `namespace` on topics, and its messages leave it off.
---@param task mqrt.Task
---@param namespace string?
function tasks.use_namespace(task, namespace)
  task.namespace = namespace
  task.set_namespace(namespace)
end

---Opens the core, from the main task. Fills in `settings.id` if there is none.
---@param task mqrt.Task
---@param settings mqrt.Settings With a name server.
---@param host_name string?
function tasks.open_core(task, settings, host_name)
  -- Containers of one image may share their host name, address and process id, but not this.
  local default_id = ("%s@%012x"):format(host_name or "mqrt", task.seed() & 0xFFFFFFFFFFFF)
  settings.id = settings.id
    or next(settings.labels) and require("mqrt.strategy.labels").attach(default_id, settings.labels)
    or default_id
  tasks.use_namespace(task, settings.namespace)
  task.open {
    namesrv = settings.namesrv,
    id = settings.id,
    access_key = settings.access_key,
    secret_key = settings.secret_key,
    buffer_bytes = math.floor(settings.buffer_mb * 2 ^ 20),
  }
end

---Makes `task` known to `mqrt.*`. Call it first thing in a task.
---@param task mqrt.Task
---@return mqrt.World
function tasks.begin(task)
  local counters = task.store "counters"
  find_current = task.current
  task.world = {
    now = task.now,
    shared = task.store "shared",
    counter = counters.incr,
    sleep = function(seconds)
      tasks.sleep(task, seconds)
    end,
    send = function(topic, message)
      return tasks.await(task, tasks.start_send(task, topic, message))
    end,
    http = function(request)
      return (task.simulated and world.outside.http or require("mqrt.runtime.http").request)(request)
    end,
    log = function(level, text, fields)
      log(task, level, text, fields)
    end,
    stop = function() end,
  }
  return task.world
end

return tasks
