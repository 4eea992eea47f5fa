-- Replaces the running version of a script. The new one is loaded, checked, tried and started on the
-- side, and only then takes over; so any failure leaves the old one running as it was.

local Version = require "mqrt.runtime.supervisor.version"
local groups = require "mqrt.runtime.supervisor.groups"
local settings = require "mqrt.config.settings"

local reload = {}

local STOPPING = "the process is stopping"

---@param supervisor mqrt.Supervisor
---@param new mqrt.Version
local function warn_of_settings(supervisor, new)
  local encode, changed = require("mqrt.native.msgpack").encode, {}
  for name in pairs(settings.readers) do
    for group, was in ipairs(supervisor.consumers) do
      if encode(was[name]) ~= encode(new.consumers[group][name]) then
        changed[#changed + 1] = name
        break
      end
    end
  end
  table.sort(changed)
  if #changed > 0 then
    supervisor.task.log(
      "warn",
      table.concat(changed, ", ") .. ": a setting of the process changes only at a restart"
    )
  end
end

---@param supervisor mqrt.Supervisor
---@param new mqrt.Version
---@param allow_resubscribe boolean?
---@return string? err
local function prepare(supervisor, new, allow_resubscribe)
  local function unless_stopping(step)
    return supervisor.stopping and STOPPING or step(new)
  end
  return new:load()
    or groups.refuse_change(supervisor.consumers, new.consumers, allow_resubscribe)
    or unless_stopping(new.try_strategies)
    or unless_stopping(new.staff)
    or supervisor.stopping and STOPPING
    or nil
end

---The old tasks go first, so that none is given a job that was shaped by the new options.
---@param supervisor mqrt.Supervisor
---@param new mqrt.Version
---@param allow_resubscribe boolean?
local function take_over(supervisor, new, allow_resubscribe)
  warn_of_settings(supervisor, new)
  supervisor.version:dismiss()
  supervisor.version, supervisor.consumers = new, new.consumers
  -- Ahead of what the core will log as a result.
  supervisor.task.world.log("info", "reloaded " .. new.name, { hash = new.hash })
  for group in ipairs(new.consumers) do
    supervisor.task.update(group, supervisor:group_options(group, allow_resubscribe))
  end
  supervisor:put_to_work()
end

---Call it in a fiber. Reloads take turns.
---@param supervisor mqrt.Supervisor
---@param script? string|table By default, the running one as it is now.
---@param allow_resubscribe? boolean
---@return string? err
function reload.run(supervisor, script, allow_resubscribe)
  local reloads = supervisor.reloads
  supervisor:wait(function()
    return not reloads.busy
  end)
  if supervisor.stopping then
    return STOPPING
  end
  reloads.busy = true
  local new = Version.new(supervisor, script or supervisor.version.script)
  supervisor.attempt = new
  allow_resubscribe = allow_resubscribe or supervisor.flags.allow_resubscribe
  local err = prepare(supervisor, new, allow_resubscribe)
  if err then
    new:dismiss()
    reloads.failed, reloads.last_error = reloads.failed + 1, err
    supervisor.task.log("error", "reload failed, and the old version goes on: " .. err)
  else
    take_over(supervisor, new, allow_resubscribe)
    reloads.done, reloads.last_error = reloads.done + 1, nil
  end
  reloads.busy = false
  supervisor:emit "files"
  return err
end

return reload
