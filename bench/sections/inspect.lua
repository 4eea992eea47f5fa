-- `mqrt inspect` against `mqadmin consumerProgress`, on one live group.

local clocks = require "bench.clocks"
local peers = require "spec.support.peers"

local QUEUES, MEMBERS = 256, 8

local function run(bench)
  local row = bench:row("From start to exit, ms"):below(300)
  row:at_most { times = 0.1, best_of = { "mqadmin" }, text = "a tenth of mqadmin's" }

  local cluster, group, topic = bench:cluster(), bench:group(), bench:backlog(QUEUES, 256, QUEUES).topic
  for member = 1, MEMBERS do
    peers.mqrt(cluster, { group = group, topic = topic, id = "member-" .. member })
  end
  bench:wait_members(group, MEMBERS)
  cluster:wait_committed(group, topic)

  local tools = {}
  function tools.mqrt()
    return cluster:mqrt({ "inspect", group }):succeed()
  end
  function tools.mqadmin()
    return cluster:mqadmin { "consumerProgress", "-g", group }
  end
  bench:interleave({ "mqrt", bench:among({ "java-default" })[1] and "mqadmin" }, function(name)
    local ms, output = clocks.time(tools[name])
    assert(output:find(topic, 1, true), output)
    row:add(name, ms)
  end)
end

return { title = "Inspecting a group of 256 queues and 8 members", run = run }
