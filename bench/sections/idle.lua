-- Consumers with nothing to do. All runs of all contenders share one window, which is as long as the
-- slowest of their timers.

local clocks = require "bench.clocks"
local contenders = require "bench.contenders"
local loop = require "spec.support.loop"

local SETTLE_SECONDS, WINDOW_SECONDS = 8, 30

local function run(bench)
  local below_go = { best_of = { "go-default", "go-tuned" }, text = "below Go's" }
  local memory = bench:row("Resident memory, MiB"):below(below_go)
  local cpu = bench:row("CPU in 30 s, ms"):below(below_go)
  local threads = bench:row "Threads"

  -- A message in each queue shows that a consumer has started them all. Its second window never fills.
  local backlog, readers = bench:backlog(8, 256, 8), {}
  for _ = 1, bench.runs do
    for _, name in ipairs(bench:among { "mqrt", table.unpack(contenders.COLD_PEERS) }) do
      table.insert(readers, contenders.start(bench, name, { topic = backlog.topic, count = 8, windows = 2 }))
    end
  end
  for _, reader in ipairs(readers) do
    reader:report(backlog)
  end
  loop.sleep(SETTLE_SECONDS * bench.scale)
  for _, reader in ipairs(readers) do
    reader.cpu_ms = clocks.cpu(reader.child)
  end
  loop.sleep(WINDOW_SECONDS * bench.scale)
  for _, reader in ipairs(readers) do
    local usage = reader.child:usage()
    memory:add(reader.name, usage.rss_mib)
    cpu:add(reader.name, reader.cpu_ms() / bench.scale)
    threads:add(reader.name, usage.threads)
  end
end

return { title = "Idle on 8 queues", run = run }
