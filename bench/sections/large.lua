-- A backlog of larger messages, where copying bytes is most of the work.

local contenders = require "bench.contenders"

-- A drain takes half a second, so one sample varies much.
local REPEATS = 3

local function run(bench)
  local backlog = bench:backlog(bench:scaled(100000), 4096, 8)
  local cpu = bench:row "Messages per CPU second"
  cpu:at_least { times = 2.5, best_of = contenders.COLD_PEERS, text = "2.5× the best cold peer" }
  local wall = bench:row "Messages per second"
  local memory = bench:row "Peak memory, MiB"
  memory:at_most { times = 1 / 4, best_of = { "java-tuned" }, text = "a quarter of tuned Java's" }

  bench:interleave(bench:among(), function(name)
    local result = contenders.drain(bench, name, backlog)
    cpu:add(name, result.per_cpu_s)
    wall:add(name, result.per_wall_s)
    if result.peak_mib then
      memory:add(name, result.peak_mib)
    end
  end, REPEATS)
end

return { title = "Draining 100,000 messages of 4 KiB from 8 queues", run = run }
