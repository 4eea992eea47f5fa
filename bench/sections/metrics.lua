-- The drain with and without `--metrics`. A drain ends before a scrape would be due, so this measures the
-- cost of updating the metrics.

local contenders = require "bench.contenders"
local ports = require "spec.support.ports"

-- A drain varies by 15%, and the target is 3%.
local REPEATS = 20

local function run(bench)
  local wall = bench:row("Messages per second"):of "with"
  wall:at_least { times = 0.97, best_of = { "without" }, text = "under 3% less" }
  local cpu = bench:row "Messages per CPU second"

  local backlog = bench:backlog(bench:scaled(1000000), 256, 8)
  bench:interleave({ "with", "without" }, function(name)
    local flags = name == "with" and { "--metrics", ports.address() } or nil
    local result = contenders.drain(bench, "mqrt", backlog, { flags = flags })
    wall:add(name, result.per_wall_s)
    cpu:add(name, result.per_cpu_s)
  end, REPEATS)
end

return { title = "Draining 1,000,000 messages of 256 B with `--metrics`", run = run }
