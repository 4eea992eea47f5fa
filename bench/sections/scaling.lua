-- Each job at its usual size and at ten times that. Cost may grow no faster than the job.

local clocks = require "bench.clocks"
local contenders = require "bench.contenders"
local loop = require "spec.support.loop"
local messages = require "bench.messages"
local peers = require "spec.support.peers"

local USUAL, TENFOLD = "usual", "tenfold"
local SIZE, SETTLE_SECONDS = 32, 1

-- A cost that grows with the job is close to its target, so it needs more samples.
local REPEATS = 3

local function declare(bench, label)
  return bench:row(label):of(TENFOLD):at_most { times = 10, best_of = { USUAL }, text = "at most 10×" }
end

local function compare(bench, label, backlogs)
  local cpu, memory = declare(bench, label .. ": CPU, ms"), declare(bench, label .. ": peak memory, MiB")
  bench:interleave({ USUAL, TENFOLD }, function(size)
    local result = contenders.drain(bench, "mqrt", backlogs[size])
    cpu:add(size, result.child.stderr:match "CPU seconds so far: (%S+)" * 1000)
    memory:add(size, result.peak_mib)
  end, REPEATS)
end

local function stored(bench, count, queues)
  return messages.store(bench:cluster(), bench:topic(queues), count, SIZE, { bare = true })
end

local function queues(bench)
  local usual = bench:scaled(100)
  local backlogs =
    { [USUAL] = stored(bench, usual * 100, usual), [TENFOLD] = stored(bench, usual * 1000, usual * 10) }
  compare(bench, "100 queues of 100 messages", backlogs)
end

local function topics(bench)
  local usual, backlogs, all = bench:scaled(4), {}, { count = 0, checksum = 0 }
  for index = 1, usual * 10 do
    local one = stored(bench, 1000, 4)
    local names = all.topic and all.topic .. " " .. one.topic or one.topic
    all = { topic = names, count = all.count + one.count, checksum = all.checksum + one.checksum }
    backlogs[index <= usual and USUAL or TENFOLD] = all
  end
  compare(bench, "4 topics of 1,000 messages", backlogs)
end

local function backlog(bench)
  local usual = bench:scaled(1000000)
  compare(
    bench,
    "1,000,000 messages",
    { [USUAL] = stored(bench, usual, 8), [TENFOLD] = stored(bench, usual * 10, 8) }
  )
end

--- The CPU time that all of `children` spend on one more member, which sorts first and so moves most queues.
local function cost_of_visit(bench, options, children)
  local meters, total = {}, 0
  for index, child in ipairs(children) do
    meters[index] = clocks.cpu(child)
  end
  local visitor = peers.mqrt(bench:cluster(), { group = options.group, topic = options.topic, id = "a" })
  bench:wait_members(options.group, #children + 1)
  loop.sleep(SETTLE_SECONDS)
  assert(visitor:stop() == 0, visitor)
  loop.sleep(SETTLE_SECONDS)
  for _, meter in ipairs(meters) do
    total = total + meter()
  end
  return total
end

local function members(bench)
  local row = declare(bench, "10 members, as one joins and leaves: CPU of all, ms")
  local cluster, usual, children = bench:cluster(), bench:scaled(10), {}
  local options = { group = bench:group(), topic = bench:topic(256) }
  for _, size in ipairs { USUAL, TENFOLD } do
    while #children < (size == USUAL and usual or usual * 10) do
      options.id = "member-" .. #children
      table.insert(children, peers.mqrt(cluster, options))
    end
    bench:wait_members(options.group, #children)
    loop.sleep(2 * SETTLE_SECONDS)
    for _ = 1, bench.runs * REPEATS do
      row:add(size, cost_of_visit(bench, options, children))
    end
  end
end

local function run(bench)
  queues(bench)
  topics(bench)
  backlog(bench)
  members(bench) -- Last, since they stay until the section ends.
end

return { title = "Ten times the job", run = run }
