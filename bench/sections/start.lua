-- The time from starting the process to the first message, with a backlog waiting. Much of it is spent in
-- the broker, which writes two files for a new group.

local contenders = require "bench.contenders"
local loop = require "spec.support.loop"

-- The quick ones differ by less than their noise, and the JVMs by far more.
local QUICK, QUICK_REPEATS = { "mqrt", "go-default", "go-tuned" }, 15
local SLOW = { "java-default", "java-tuned" }

-- Lets the broker tell the name server of the last group's retry topic.
local PAUSE_SECONDS = 0.15

local function run(bench)
  local below_go = { best_of = { "go-default", "go-tuned" }, text = "below Go's" }
  local new = bench:row("As a new group, ms"):below(below_go)
  local known = bench:row("As a group that the broker knows, ms"):below(below_go)
  local backlog = bench:backlog(bench:scaled(500000, 1000), 256, 8)

  local function sample(name)
    local job = { topic = backlog.topic, count = 1 }
    for _, row in ipairs { new, known } do
      local reader = contenders.start(bench, name, job)
      row:add(name, (reader:next_window().first_us - reader.spawned_us) / 1000)
      reader.child:succeed()
      bench:wait_members(job.group, 0)
      loop.sleep(PAUSE_SECONDS)
    end
  end
  bench:interleave(bench:among(QUICK), sample, QUICK_REPEATS)
  bench:interleave(bench:among(SLOW), sample)
end

return { title = "From start to the first message", run = run }
