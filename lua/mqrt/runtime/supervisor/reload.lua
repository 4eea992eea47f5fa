-- Replaces the running version of a script. The new one is loaded, checked, tried and started beside
-- the old one, and only then takes over. So after any failure the old one runs as before.

local Pool = require "mqrt.runtime.supervisor.pool"
local options = require "mqrt.runtime.options"

local reload = {}

local STOPPING = "the process is stopping"

---@param supervisor mqrt.Supervisor
---@param new mqrt.Pool
local function warn_of_settings(supervisor, new)
  local changed = options.needing_restart(supervisor.version.consumers, new.version.consumers)
  if #changed > 0 then
    supervisor.task.log(
      "warn",
      table.concat(changed, ", ") .. ": a setting of the process changes only at a restart"
    )
  end
end

---@param supervisor mqrt.Supervisor
---@param new mqrt.Pool
---@param allow_resubscribe boolean?
---@return string? err
local function prepare(supervisor, new, allow_resubscribe)
  local function unless_stopping(step)
    return supervisor.stopping and STOPPING or step(new)
  end
  return new:load()
    or options.refuse_reload(supervisor.version.consumers, new.version.consumers, allow_resubscribe)
    or unless_stopping(new.try_strategies)
    or unless_stopping(new.fill_slots)
    or supervisor.stopping and STOPPING
    or nil
end

---The core gets the new version before the new workers are activated, because a worker is bound to the
---version that is current then.
---@param supervisor mqrt.Supervisor
---@param new mqrt.Pool
---@param allow_resubscribe boolean?
local function take_over(supervisor, new, allow_resubscribe)
  warn_of_settings(supervisor, new)
  supervisor.pool:stop()
  supervisor.pool, supervisor.version = new, new.version
  -- Before the lines that the core logs for the update.
  supervisor.task.world.log("info", "reloaded " .. new.name, { hash = new.version.hash })
  for group in ipairs(new.version.consumers) do
    supervisor.task.update(group, supervisor:group_options(group, allow_resubscribe))
  end
  supervisor:activate()
end

---Call it in a fiber. Reloads run one at a time.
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
  local new = Pool.new(supervisor, script or supervisor.version.script)
  supervisor.attempt = new
  allow_resubscribe = allow_resubscribe or supervisor.flags.allow_resubscribe
  local err = prepare(supervisor, new, allow_resubscribe)
  if err then
    new:stop()
    reloads.failed, reloads.last_error = reloads.failed + 1, err
    supervisor.task.log("error", "reload failed, and the old version keeps running: " .. err)
  else
    take_over(supervisor, new, allow_resubscribe)
    reloads.done, reloads.last_error = reloads.done + 1, nil
  end
  reloads.busy = false
  supervisor:emit "files"
  return err
end

return reload
