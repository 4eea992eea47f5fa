-- Tracks numbered messages: which were lost, which were repeated, and who handled them.
--
--   local book = ledger.new(cluster.client:send(topic, 1000))
--   local a = book:follow(peers.mqrt(cluster, { group = group, topic = topic, id = "A" }))
--   book:wait()
--   assert.same({}, book:repeated())
--
-- It reads the lines that the members of peers.lua print, "EPOCH_MS BROKER QUEUE OFFSET NUMBER", or lines
-- that hold a number alone. Other lines are ignored.

local process = require "spec.support.process"

local ledger = {}

local Ledger = {}
Ledger.__index = Ledger

local SHOWN = 10

--- Expects the numbers from 0 to `count` - 1.
function ledger.new(count)
  local self = setmetatable({ sources = {}, entries = {}, times = {}, expected = {}, missing = 0 }, Ledger)
  return self:expect(count or 0)
end

--- Also expects `count` numbers from `first`, which is 0 by default.
function Ledger:expect(count, first)
  for number = first or 0, (first or 0) + count - 1 do
    if not self.expected[number] and not self.times[number] then
      self.missing = self.missing + 1
    end
    self.expected[number] = true
  end
  return self
end

--- Counts all that a child has printed and will print. Returns the child.
function Ledger:follow(child)
  self.sources[#self.sources + 1] = { child = child, read = 0 }
  return child
end

--- Counts one delivery: a table with `number`.
function Ledger:record(delivery)
  local number = delivery.number
  self.entries[#self.entries + 1] = delivery
  self.times[number] = (self.times[number] or 0) + 1
  if self.times[number] == 1 and self.expected[number] then
    self.missing = self.missing - 1
  end
end

local function parse(line, child)
  local ms, broker, id, offset, number = line:match "^(%d+) (%S+) (%d+) (%d+) (%d+)$"
  number = tonumber(number or line:match "^%d+$")
  local queue = broker and broker .. "/" .. id
  return number
    and { number = number, by = child, ms = tonumber(ms), queue = queue, offset = tonumber(offset) }
end

function Ledger:update()
  for _, source in ipairs(self.sources) do
    local lines = source.child.lines
    for index = source.read + 1, #lines do
      local delivery = parse(lines[index], source.child)
      if delivery then
        self:record(delivery)
      end
    end
    source.read = #lines
  end
end

function Ledger:select(numbers, wanted)
  self:update()
  local list = {}
  for number in pairs(numbers) do
    list[#list + 1] = wanted(number) and number or nil
  end
  table.sort(list)
  return list
end

--- The numbers that were expected and never handled, in order.
function Ledger:lost()
  return self:select(self.expected, function(number)
    return not self.times[number]
  end)
end

--- The numbers that were handled more than once.
function Ledger:repeated()
  return self:select(self.times, function(number)
    return self.times[number] > 1
  end)
end

--- The numbers that were handled though not expected.
function Ledger:unexpected()
  return self:select(self.times, function(number)
    return not self.expected[number]
  end)
end

--- Every delivery, or those of one child: `{ number, by, ms, queue = "broker-a/0", offset }`.
function Ledger:deliveries(child)
  self:update()
  local list = {}
  for _, delivery in ipairs(self.entries) do
    list[#list + 1] = (not child or delivery.by == child) and delivery or nil
  end
  return list
end

--- The sorted queues from which a child handled messages, counting only numbers from `first` if given.
function Ledger:queues(child, first)
  local seen, queues = {}, {}
  for _, delivery in ipairs(self:deliveries(child)) do
    if delivery.number >= (first or 0) and not seen[delivery.queue] then
      seen[delivery.queue] = true
      queues[#queues + 1] = delivery.queue
    end
  end
  table.sort(queues)
  return queues
end

--- Waits until nothing that is expected is missing.
function Ledger:wait(seconds)
  local summary = setmetatable({}, {
    __tostring = function()
      local lost = self:lost()
      return ("%d are missing, the first being %s"):format(
        #lost,
        table.concat(lost, " ", 1, math.min(#lost, SHOWN))
      )
    end,
  })
  process.wait("every message", function()
    self:update()
    return self.missing == 0, summary
  end, seconds)
end

return ledger
