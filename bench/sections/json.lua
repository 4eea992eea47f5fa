-- How fast `mqrt.json` is with no broker: views in the command, beside a warm fastjson2, and plain tables in
-- this process, beside lua-cjson.

local cjson = require "cjson"
local contenders = require "bench.contenders"
local files = require "spec.support.files"
local json = require "mqrt.native.json"
local orders = require "bench.orders"
local peers = require "spec.support.peers"
local process = require "spec.support.process"

local ROUNDS, TABLE_CALLS, VIEW_CALLS, WARM_UP_CALLS = 15, 1000, 20000, 2000000
local MIB_ITEMS, LOOP_SECONDS = 12000, 120

-- mqrt 0.1.0 took these multiples of lua-cjson's time, and the targets are shares of its time.
local FIRST_RELEASE = { decode = 0.624, encode = 1.17 }

local function microseconds(action, argument)
  collectgarbage()
  local start = os.clock()
  for _ = 1, TABLE_CALLS do
    action(argument)
  end
  return (os.clock() - start) / TABLE_CALLS * 1e6
end

local function measure_tables(bench)
  local value, text = orders.new(), orders.text(0)
  assert(json.decode(text).id == value.id and #json.decode(text).items == #cjson.decode(text).items)
  local function row(label, times, share)
    local words = ("%s of 0.1.0's time, which is %.2f× lua-cjson"):format(share, times)
    return bench:row(label):at_most { times = times, best_of = { "lua-cjson" }, text = words }
  end
  local decode = row("`decode`, µs", FIRST_RELEASE.decode * 2 / 3, "two thirds")
  local encode = row("`encode`, µs", FIRST_RELEASE.encode / 2, "half")
  local libraries = { mqrt = json, ["lua-cjson"] = cjson }
  bench:interleave({ "mqrt", "lua-cjson" }, function(name)
    decode:add(name, microseconds(libraries[name].decode, text))
    encode:add(name, microseconds(libraries[name].encode, value))
  end, ROUNDS)
end

--- Has a loop read its order `calls` times, and returns the microseconds for each.
local function time_loop(child, calls)
  local line = #child.lines + 1
  child:write(calls .. "\n")
  local each, result = child:wait_lines(line, LOOP_SECONDS)[line]:match "(%S+) (%d+)"
  assert(tonumber(result) == orders.checksums(1).read, "a loop read the order wrongly")
  return tonumber(each)
end

local function start_mqrt(text)
  local child = process.mqrt { "--sandbox", "--queues", 1, files.ROOT .. "/spec/support/peers/json_loop.lua" }
  child:write(files.write(files.folder() .. "/order.json", text) .. "\n")
  return child
end

local function measure_views(bench)
  local small, large = orders.text(0), json.encode(orders.new(MIB_ITEMS))
  local loops = { mqrt = start_mqrt(small), ["mqrt, 1 MiB"] = start_mqrt(large) }
  local view = bench:row "`view` and three fields, µs for each KiB"
  view:at_most { times = 1.3, best_of = { "java-warm" }, text = "1.3× fastjson2 into a class" }
  local per_byte = bench:row("The same, on a large body"):of "mqrt, 1 MiB"
  per_byte:at_most { best_of = { "mqrt" }, text = "no more than on 1 KiB" }

  for _, name in ipairs(bench:among { "java-warm" }) do
    loops[name] = process.start(peers.java_command({ small }, contenders.JVM_FLAGS[name], "Orders"))
    time_loop(loops[name], bench:scaled(WARM_UP_CALLS))
  end
  bench:interleave({ "mqrt", "mqrt, 1 MiB", loops["java-warm"] and "java-warm" }, function(name)
    local bytes = name == "mqrt, 1 MiB" and #large or #small
    local each_kib = time_loop(loops[name], bench:scaled(VIEW_CALLS * #small // bytes)) * 1024 / bytes
    if name ~= "mqrt, 1 MiB" then
      view:add(name, each_kib)
    end
    if name ~= "java-warm" then
      per_byte:add(name, each_kib)
    end
  end, ROUNDS)
end

local function run(bench)
  measure_views(bench)
  measure_tables(bench)
end

return { title = "`mqrt.json` on an order of 1 KiB", run = run }
