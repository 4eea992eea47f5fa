-- The main result: a backlog of small messages. chart.lua draws it.

local contenders = require "bench.contenders"

local function run(bench)
  local backlog = bench:backlog(bench:scaled(1000000), 256, 8)
  local cpu = bench:row "Messages per CPU second"
  cpu:at_least { times = 5, best_of = contenders.COLD_PEERS, text = "5× the best cold peer" }
  cpu:at_least { times = 2, best_of = { "java-warm" }, text = "2× warm Java" }
  local wall = bench:row "Messages per second"
  wall:at_least { times = 1.5, best_of = { "java-warm" }, text = "1.5× warm Java" }
  local memory = bench:row "Peak memory, MiB"
  memory:at_most { times = 1 / 4, best_of = { "java-tuned" }, text = "a quarter of tuned Java's" }

  bench:interleave(bench:among(), function(name)
    local result = contenders.drain(bench, name, backlog)
    cpu:add(name, result.per_cpu_s)
    wall:add(name, result.per_wall_s)
    memory:add(name, result.peak_mib or bench.warm_jvm:usage().peak_mib)
  end)
end

return { title = "Draining 1,000,000 messages of 256 B from 8 queues", run = run }
