-- A low, steady rate. Every contender keeps running on its own topic. They get messages one after another,
-- so that they do not compete for the cores.

local contenders = require "bench.contenders"
local loop = require "spec.support.loop"
local messages = require "bench.messages"

local RATE, WINDOW, WARM_UP_WINDOWS, WINDOWS_A_RUN = 1000, 3000, 2, 3

-- Keeps one contender's commits, or its shutdown, out of the next one's window.
local PAUSE_SECONDS = 0.3

local function run(bench)
  local cpu = bench:row "CPU per message, µs"
  cpu:at_most { times = 1 / 3, best_of = contenders.PEERS, text = "a third of the best peer's" }
  local no_worse = { best_of = contenders.PEERS, text = "no worse than the best peer" }
  local p50 = bench:row("Publish to handler, p50, ms"):at_most(no_worse)
  local p99 = bench:row("Publish to handler, p99, ms"):at_most(no_worse)

  local names, count, readers, pacers = bench:among(), bench:scaled(WINDOW, 200), {}, {}
  for _, name in ipairs(names) do
    local windows = WARM_UP_WINDOWS + WINDOWS_A_RUN * bench.runs
    local job = { topic = bench:topic(8), count = count, windows = windows, latency = true }
    readers[name], pacers[name] =
      contenders.start(bench, name, job), messages.pacer(bench:cluster(), job.topic)
  end
  for _ = 1, WARM_UP_WINDOWS do
    for _, name in ipairs(names) do
      pacers[name]:start(RATE, count)
    end
    for _, name in ipairs(names) do
      readers[name]:report(pacers[name])
    end
  end
  bench:interleave(names, function(name)
    local report = readers[name]:report(pacers[name]:start(RATE, count))
    cpu:add(name, report.cpu_us / count)
    p50:add(name, report.p50_us / 1000)
    p99:add(name, report.p99_us / 1000)
    loop.sleep(PAUSE_SECONDS)
  end, WINDOWS_A_RUN)
end

return { title = "A steady 1,000 messages a second", run = run }
