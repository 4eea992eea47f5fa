-- Which brokers a run that ends by itself has covered, and what it had to leave out.

local json = require "mqrt.native.json"
local names = require "mqrt.config.names"

local coverage = {}

---@param group table As in the core's status.
---@return string
local function covered_brokers(group)
  local left_out, covered = {}, {}
  for _, obstacle in ipairs(group.obstacles) do
    left_out[obstacle.broker] = true
  end
  for _, broker in ipairs(group.brokers) do
    covered[#covered + 1] = broker.connected and not left_out[broker.name] and broker.name or nil
  end
  table.sort(covered, names.less)
  return covered[1] and table.concat(covered, ", ") or "no broker"
end

---Stops the process because its work is done. That is a failure if some messages could not be read.
---@param supervisor mqrt.Supervisor
---@param reason string
function coverage.finish(supervisor, reason)
  local groups = json.decode(supervisor.task.status()).groups
  supervisor:stop(reason)
  for _, group in ipairs(groups) do
    local prefix = group.mode == "peek" and "" or group.name .. ": "
    supervisor.task.log("info", ("%scovered %s"):format(prefix, covered_brokers(group)))
    for _, obstacle in ipairs(group.obstacles) do
      supervisor:fail(1, ("%snot every message was read: %s"):format(prefix, obstacle.text))
    end
  end
end

return coverage
