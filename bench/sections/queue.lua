-- One queue's backlog. For a client with one pull in flight, the round trip limits the speed.

local contenders = require "bench.contenders"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"

local DELAY_US = 2000

--- The address of a name server whose routes lead through the relay.
local function distant_namesrv(bench)
  local cluster = bench:cluster()
  local broker = cluster.brokers[1].address
  local relay = process.start { bench:compile "relay", broker:match "%d+$", DELAY_US }
  local address, net = "127.0.0.1:" .. relay:wait_lines(1)[1], proxy.start(cluster)
  net:edit_reply({ code = "route" }, function(reply)
    reply.body = reply.body and reply.body:gsub(net:front(broker), address)
  end)
  return net.namesrv
end

local function measure(bench, row, count, options)
  local backlog = bench:backlog(bench:scaled(count), 256, 1)
  bench:interleave(bench:among(), function(name)
    row:add(name, contenders.drain(bench, name, backlog, options).per_wall_s)
  end)
end

local function run(bench)
  local near = bench:row "Messages per second, of 300,000 on loopback"
  near:at_least { times = 5, best_of = contenders.PEERS, text = "5× the best peer" }
  local far = bench:row "Messages per second, of 24,000 at 2 ms"
  far:at_least { times = 10, best_of = contenders.PEERS, text = "10× the best peer" }
  measure(bench, near, 300000)
  measure(bench, far, 24000, { namesrv = distant_namesrv(bench) })
end

return { title = "Draining one queue", run = run }
