-- Lets the supervisor's fibers wait for a condition, so that each of its procedures, such as a reload, reads
-- from top to bottom. Conditions are tested whenever a fiber has done something that could change them.

---@class mqrt.Conditions
---@field task mqrt.Task
---@field waiters { fiber: integer, condition: fun(): any }[]
local Conditions = {}
Conditions.__index = Conditions

---@param task mqrt.Task
---@return mqrt.Conditions
function Conditions.new(task)
  return setmetatable({ task = task, waiters = {} }, Conditions)
end

---Resumes each fiber whose condition is true.
function Conditions:test()
  for _, waiter in ipairs(self.waiters) do
    if waiter.condition() then
      self.task.resume(waiter.fiber)
    end
  end
end

local function never()
  return false
end

---Waits until `condition` is true or `seconds` have passed.
---@param condition? fun(): any
---@param seconds? number
---@return boolean is_true
function Conditions:wait(condition, seconds)
  condition = condition or never
  if condition() then
    return true
  end
  self:test()
  local task, waiters = self.task, self.waiters
  local deadline = task.clock() + (seconds or math.huge)
  local waiter = { fiber = task.fiber(), condition = condition }
  waiters[#waiters + 1] = waiter
  -- Another fiber may run first, and make the condition false again.
  repeat
    task.suspend(deadline)
  until condition() or task.clock() >= deadline
  for index = #waiters, 1, -1 do
    if waiters[index] == waiter then
      table.remove(waiters, index)
    end
  end
  return not not condition()
end

return Conditions
