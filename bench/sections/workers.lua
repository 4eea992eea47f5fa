-- How the rate of a handler that only waits grows with the number of workers.

local files = require "spec.support.files"

local WORKERS, MESSAGES_EACH = { 1, 4, 16, 64 }, 200

local SCRIPT = [[
local mqrt = require "mqrt"

return mqrt.consumer {
  group = $group,
  subscribe = $topic,
  from = "first",
  workers = $workers,
  handler = function()
    mqrt.sleep(0.005)
    local done = mqrt.shared.incr("done", 1)
    if done == $from or done == $to then
      print(("%.6f"):format(mqrt.now()))
    end
    if done == $to then
      mqrt.stop()
    end
  end,
}
]]

local function messages_per_second(bench, topic, workers, each)
  -- The clock starts after as many messages as there are workers, so that whole rounds are timed.
  local values = { group = bench:group(), topic = topic, workers = workers, from = workers }
  values.to = workers + workers * each
  local child = bench:cluster():mqrt { files.script(SCRIPT, values) }
  child:succeed()
  return workers * each / math.abs(child.lines[2] - child.lines[1])
end

local function run(bench)
  local each, rows = bench:scaled(MESSAGES_EACH, 10), {}
  local backlog = bench:backlog(2 * each * WORKERS[#WORKERS], 256, 8)
  for _, workers in ipairs(WORKERS) do
    rows[workers] = bench:row("Messages per second, workers = " .. workers)
    if workers > 1 then
      rows[workers]:at_least { times = 0.9, best_of = { "linear" }, text = "90% of linear" }
    end
  end
  bench:interleave(WORKERS, function(workers)
    local rate = messages_per_second(bench, backlog.topic, workers, each)
    rows[workers]:add("mqrt", rate)
    for _, many in ipairs(workers == 1 and WORKERS or {}) do
      rows[many]:add("linear", rate * many)
    end
  end)
end

return { title = "A handler that sleeps 5 ms, on 8 queues", run = run }
