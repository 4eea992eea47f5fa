-- `mqrt tail`: prints a topic's messages. It joins no group and commits nothing.
--
-- What is already stored is merged by time; what arrives later is printed as it comes.

local arguments = require "mqrt.cli.arguments"
local clusters = require "mqrt.cli.admin.cluster"
local command = require "mqrt.cli.admin.command"
local coverage = require "mqrt.cli.admin.coverage"
local expect = require "mqrt.config.expect"
local json = require "mqrt.native.json"
local names = require "mqrt.config.names"
local parallel = require "mqrt.cli.admin.parallel"
local progress = require "mqrt.cli.admin.progress"
local queues = require "mqrt.cli.admin.queue"
local show = require "mqrt.cli.admin.show"
local system = require "mqrt.native.system"
local tags = require "mqrt.config.tags"
local wire = require "mqrt.native.wire"

local STDOUT = 1
local RETRY_DELAY = 1
local ROUTE_INTERVAL = 5

-- With --to in the future: how long after it a message stored just in time may take to be readable.
local SETTLING_TIME = 0.5

local FINISHED = {}

---@class (private) mqrt.TailedQueue: mqrt.RoutedQueue
---@field offset integer The next offset to print after the stored messages.
---@field seen_ms integer? When the latest message that is known to come before `offset` was stored.
---@field batches fun(): mqrt.StoredMessage[]?
---@field records mqrt.StoredMessage[]
---@field index integer Of the next in `records`.

---@class (private) mqrt.Tail
---@field cluster mqrt.Cluster
---@field args table
---@field topic string
---@field from_ms number
---@field to_ms number
---@field queues mqrt.TailedQueue[]
---@field printed integer
---@field failed boolean?
---@field is_output_closed boolean?
local Tail = {}
Tail.__index = Tail

---@param queue mqrt.Queue
---@param record mqrt.StoredMessage
function Tail:print(queue, record)
  local args = self.args
  if not wire.tags_match(args.tag or "*", record.tag) then
    return
  end
  local message = show.message(self.cluster.namespace, queue, record)
  if message.error then
    self.failed = true
    command.warn(("%s at %d: %s"):format(self.cluster:label(queue), record.offset, message.error))
  end
  print(args.json and json.printable(message) or args.bodies and show.body(message) or show.line(message))
  self.printed = self.printed + 1
  if self.printed == args.count then
    error(FINISHED)
  end
end

function Tail:flush()
  local ok, err = self.cluster.client.task.flush()
  if err == "Broken pipe" then
    self.is_output_closed = true -- As in `mqrt tail orders | head`, where there is nothing to explain.
    error(FINISHED)
  elseif not ok then
    command.fail("cannot write to standard output: %s", err)
  end
end

---Puts a queue that has a next record into `line`, which has the earliest last.
---@param line mqrt.TailedQueue[]
---@param queue mqrt.TailedQueue
function Tail:enqueue(line, queue)
  while not queue.records[queue.index] do
    self:flush()
    local records = queue.batches()
    if not records then
      return
    end
    queue.records, queue.index = records, 1
  end
  local low, high, stored_ms = 1, #line + 1, queue.records[queue.index].stored_ms
  while low < high do
    local middle = (low + high) // 2
    if line[middle].records[line[middle].index].stored_ms > stored_ms then
      low = middle + 1
    else
      high = middle
    end
  end
  table.insert(line, low, queue)
end

---@param from mqrt.Place
---@param to mqrt.Place
function Tail:print_stored(from, to)
  local cluster, line, total, starts = self.cluster, {}, 0, {}
  parallel.each(self.queues, function(queue)
    local min, max = queues.bounds(cluster, queue)
    min = queues.locate(cluster, queue, from, min, max)
    queue.offset = queues.locate(cluster, queue, to, min, max)
    starts[queue] = min
    queue.records, queue.index, total = {}, 1, total + queue.offset - min
  end)
  -- A pull ends with the fiber that started it, so these start here.
  for _, queue in ipairs(self.queues) do
    queue.batches = queues.batches(cluster, queue, starts[queue], queue.offset, self.args.tag)
  end
  for _, queue in ipairs(self.queues) do
    self:enqueue(line, queue)
  end

  local shows_progress = not system.is_terminal(STDOUT)
  while #line > 0 do
    local queue = table.remove(line)
    self:print(queue, queue.records[queue.index])
    queue.index = queue.index + 1
    self:enqueue(line, queue)
    if shows_progress then
      progress.show("printed", self.printed, not self.args.tag and total or nil)
    end
  end
  progress.clear()
end

---@param queue mqrt.TailedQueue
---@param hold boolean
---@return boolean is_caught_up
function Tail:print_more(queue, hold)
  local pulled = queues.pull(self.cluster, queue, queue.offset, { hold = hold, tags = self.args.tag })
  for _, record in ipairs(pulled.records) do
    if record.stored_ms >= self.to_ms then
      queue.offset = record.offset
      return true
    elseif record.stored_ms >= self.from_ms then
      self:print(queue, record)
    end
    queue.seen_ms = record.stored_ms
  end
  local has_shrunk = pulled.next < queue.offset
  queue.offset = pulled.next
  if has_shrunk then
    self:check_offset(queue)
  end
  return queue.offset >= pulled.max
end

---After a fail-over to a shorter log, there are new messages at offsets that were passed. They are the
---ones that were stored after the last message seen.
---@param queue mqrt.TailedQueue
function Tail:check_offset(queue)
  if queue.seen_ms then
    local min, max = queues.bounds(self.cluster, queue)
    local first_new = queues.locate(self.cluster, queue, { time = (queue.seen_ms + 1) / 1000 }, min, max)
    queue.offset = math.min(queue.offset, first_new)
  else
    local last = queue.offset > 0
      and queues.pull(self.cluster, queue, queue.offset - 1, { count = 1 }).records[1]
    queue.seen_ms = last and last.stored_ms or 0
  end
end

---Prints what arrives until --to, and survives a restart of the broker.
---@param queue mqrt.TailedQueue
function Tail:follow(queue)
  local was_failing = false
  local function step()
    if was_failing or not queue.seen_ms then
      self:check_offset(queue)
    end
    self:print_more(queue, true)
  end
  while self.cluster.client.task.now() * 1000 < self.to_ms do
    local failure = command.try(step)
    self:flush()
    if failure and not was_failing then
      command.warn(failure .. "; trying again")
    end
    was_failing = failure ~= nil
    parallel.sleep(failure and RETRY_DELAY or 0)
  end
end

---Waits until the route has new queues. Meanwhile it follows brokers to new addresses.
---@return mqrt.TailedQueue[] added
function Tail:await_new_queues()
  local known, added = {}, {}
  for _, queue in ipairs(self.queues) do
    known[names.queue(queue)] = queue
  end
  while #added == 0 do
    parallel.sleep(ROUTE_INTERVAL)
    local _, found = command.try(self.cluster.find_queues, self.cluster, self.topic)
    for _, queue in ipairs(found or {}) do
      local name = names.queue(queue)
      if not known[name] then
        known[name], queue.offset = queue, 0
        table.insert(self.queues, queue)
        table.insert(added, queue)
      end
      known[name].at = queue.at
    end
  end
  return added
end

---Follows these queues, and all that are added later.
---@param list mqrt.TailedQueue[]
function Tail:follow_all(list)
  parallel.all(function()
    parallel.each(list, function(queue)
      self:follow(queue)
    end, math.maxinteger)
  end, function()
    self:follow_all(self:await_new_queues())
  end)
end

function Tail:print_arriving()
  parallel.all(function()
    self:follow_all(table.move(self.queues, 1, #self.queues, 1, {}))
  end, function()
    if self.to_ms < math.huge then
      parallel.sleep(self.to_ms / 1000 + SETTLING_TIME - self.cluster.client.task.now())
      error(FINISHED)
    end
  end)
end

---@param fn function
local function until_finished(fn, ...)
  local ok, err = xpcall(fn, debug.traceback, ...)
  if not ok and err ~= FINISHED then
    error(err, 0)
  end
end

---@param from mqrt.Place
---@param to mqrt.Place?
function Tail:run(from, to)
  self:print_stored(from, to or "last")
  if not to or type(to) == "table" and to.time > self.args.now then
    self:flush()
    until_finished(self.print_arriving, self)
    -- Messages that a broker stored before --to and has not delivered yet.
    parallel.each(
      self.printed ~= self.args.count and not self.is_output_closed and self.queues or {},
      function(queue)
        repeat
        until self:print_more(queue, false)
      end
    )
  end
end

local function run(args)
  local from, to = command.range(args)
  arguments.read(args, "count", expect.integer(1, math.maxinteger))
  if args.tag and args.literal_tag then
    arguments.refuse "give --tag or --literal-tag, not both"
  end
  args.tag = arguments.read(args, "literal_tag", tags.literal)
    or arguments.read(args, "tag", function(text)
      return tags.read(text, "--literal-tag")
    end)
  arguments.read(args, "group", names.group)
  if args.json and args.bodies then
    arguments.refuse "give --json or --bodies, not both"
  end

  local cluster = clusters.open(args)
  cluster.fallback_reader = args.group and cluster:wrap(args.group)
  local route = cluster:route(cluster:wrap(args.topic))
  if to then
    coverage.ask_readers(cluster, route)
  end
  command.warn_about(route.gaps)
  local tail = setmetatable({
    cluster = cluster,
    args = args,
    topic = cluster:wrap(args.topic),
    queues = route.queues,
    from_ms = type(from) == "table" and math.floor(from.time * 1000 + 0.5) or 0,
    to_ms = type(to) == "table" and math.floor(to.time * 1000 + 0.5) or math.huge,
    printed = 0,
  }, Tail)
  until_finished(tail.run, tail, from or to and "first" or "last", to)
  progress.clear()
  local must_cover_all = to and tail.printed ~= args.count and not tail.is_output_closed
  if must_cover_all then
    until_finished(tail.flush, tail)
    command.warn(coverage.describe(coverage.brokers(tail.queues)))
  end
  return (tail.failed or tail.is_output_closed or must_cover_all and route.gaps[1]) and 1 or 0
end

return command.define {
  summary = "Prints a topic's messages, leaving no trace on the broker.",
  usage = "mqrt tail TOPIC [--from WHERE] [--to WHERE]",
  words = { "topic" },
  flags = {
    from = { value = "WHERE", help = "first, last or a time; last, or with --to first" },
    to = { value = "WHERE", help = "last or a time; without it, waits for more" },
    tag = { value = "EXPRESSION", help = 'only these tags, as in "paid || refunded"' },
    literal_tag = { value = "TAG", many = true, help = "only this tag, even if it looks like a filter" },
    count = { value = "N", help = "stop after this many messages" },
    bodies = { help = "print only the bodies" },
    json = { help = "print each message as a line of JSON" },
    group = { value = "GROUP", help = "read under this name, if ACL refuses TOOLS_CONSUMER" },
  },
  run = run,
}
