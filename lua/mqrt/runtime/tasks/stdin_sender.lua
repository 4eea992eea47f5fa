-- Sends stdin to the sandbox. It is a task of its own, because reading blocks.

local sender = require "mqrt.cli.sender"
local tasks = require "mqrt.runtime.tasks"

local SUPERVISOR = 1

local stdin_sender = {}

---@param task mqrt.Task
---@param target mqrt.SendTarget|{ namespace: string? }
function stdin_sender.main(task, target)
  tasks.use_namespace(task, target.namespace)
  local _, failed = sender.send(task, target)
  task.post(SUPERVISOR, "stdin_sent", failed)
end

return stdin_sender
