-- Sends stdin to the sandbox. It is a task of its own, since reading blocks.

local sender = require "mqrt.cli.sender"
local tasks = require "mqrt.runtime.tasks"

local SUPERVISOR = 1

local feeder = {}

---@param task mqrt.Task
---@param target mqrt.SendTarget|{ namespace: string? }
function feeder.main(task, target)
  tasks.use_namespace(task, target.namespace)
  local _, failed = sender.send(task, target)
  task.post(SUPERVISOR, "fed", failed)
end

return feeder
