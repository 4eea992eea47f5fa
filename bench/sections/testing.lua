-- How long a user waits for a spec of a cluster, and for the checker. Neither needs a broker.

local clocks = require "bench.clocks"
local files = require "spec.support.files"
local process = require "spec.support.process"

local REPEATS = 3

local SCRIPT = [[
return require("mqrt").consumer {
  group = "billing",
  subscribe = "orders",
  allocate = require("strategies")[$strategy],
  handler = function() end,
}
]]

-- The first spec of a process, so that loading the library counts too.
local SPEC = [[
local hrtime = require("luv").hrtime
local started = hrtime()
local testing = require "mqrt.testing"
local consumer = dofile(arg[1])
local cluster = testing.cluster { topics = { orders = 6 }, seed = 1 }
cluster:join(consumer, "A")
cluster:join(consumer, "B")
local c = cluster:join(consumer, "C")
cluster:advance(2)
assert(#c:queues "orders" == 2)
print((hrtime() - started) / 1e6)
]]

local function run(bench)
  local row = bench:row("A spec with three members, ms"):below(50)
  local command = { files.script(SPEC), files.script(SCRIPT, { strategy = "averagely" }) }
  for _ = 1, bench.runs * REPEATS do
    row:add("mqrt", tonumber(process.lua(command):succeed()))
  end
  for _, strategy in ipairs { "averagely", "sticky" } do
    row = bench:row(("`mqrt check` of `%s`, ms"):format(strategy)):below(1000)
    local script = files.script(SCRIPT, { strategy = strategy })
    for _ = 1, bench.runs do
      local ms, child = clocks.time(process.run_mqrt, { "check", script })
      child:succeed()
      row:add("mqrt", ms)
    end
  end
end

return { title = "Testing a script", run = run }
