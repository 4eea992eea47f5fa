-- Lets the supervisor write each of its errands, such as a reload, from top to bottom. A fiber is a
-- coroutine that waits for a condition or a time; conditions are looked at again after every event.

---@class mqrt.Fibers
---@field clock fun(): number
---@field waiting { thread: thread, ready: function?, deadline: number }[]
local Fibers = {}
Fibers.__index = Fibers

local fibers = {}

---@param clock fun(): number
---@return mqrt.Fibers
function fibers.new(clock)
  return setmetatable({ clock = clock, waiting = {} }, Fibers)
end

---Starts `body` at the next step.
---@param body function
function Fibers:go(body)
  table.insert(self.waiting, { thread = coroutine.create(body), deadline = -math.huge })
end

---Inside a fiber, waits until `ready` is true or `seconds` have passed.
---@param ready? fun(): any
---@param seconds? number
---@return boolean ready
function Fibers:wait(ready, seconds)
  if not (ready and ready()) then
    coroutine.yield(ready, self.clock() + (seconds or math.huge))
  end
  return ready ~= nil and not not ready()
end

---@return boolean ran Whether any fiber could go on.
function Fibers:run_one()
  local now = self.clock()
  for index, fiber in ipairs(self.waiting) do
    if fiber.deadline <= now or fiber.ready and fiber.ready() then
      table.remove(self.waiting, index)
      local ok, ready, deadline = coroutine.resume(fiber.thread)
      if not ok then
        error(debug.traceback(fiber.thread, tostring(ready)), 0)
      elseif coroutine.status(fiber.thread) == "suspended" then
        table.insert(self.waiting, { thread = fiber.thread, ready = ready, deadline = deadline })
      end
      return true
    end
  end
  return false
end

---Runs fibers until all of them wait.
---@return number deadline When the first must go on regardless.
function Fibers:step()
  repeat
  until not self:run_one()
  local soonest = math.huge
  for _, fiber in ipairs(self.waiting) do
    soonest = math.min(soonest, fiber.deadline)
  end
  return soonest
end

return fibers
