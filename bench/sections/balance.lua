-- Allocation by load, beside Java's `averagely`. The contenders read one topic at the same time. Each case is
-- measured once.

local Team = require "bench.team"
local loop = require "spec.support.loop"
local messages = require "bench.messages"
local plans = require "spec.campaign.plan"
local process = require "spec.support.process"
local sim = require "spec.support.sim"

local CONTENDERS = { "mqrt", "java-default" }
local WINDOW, LONG_WINDOW, HISTORY = 10, 20, 5
local SKEWED = { queues = 64, members = 8, rate = 2000, windows = 5, seeds = 10 }
local DRAWS = 100000

local function by_load(seconds)
  return ("workers = 20, allocate = strategies.by_load(%d)"):format(seconds)
end

local function start_teams(bench, topic, count, work_ms)
  local teams = {}
  for index, name in ipairs(bench:among(CONTENDERS)) do
    teams[index] = Team.new(bench:cluster(), name, topic, work_ms)
    for number = 1, count do
      teams[index]:join("m" .. number, by_load(WINDOW))
    end
    bench:wait_members(teams[index].group, count)
  end
  return teams
end

--- Count moves and repeats before this. The members that are killed last take queues from those killed first.
local function stop_teams(teams)
  for _, team in ipairs(teams) do
    for _, member in pairs(team.members) do
      member:stop "kill"
    end
  end
end

--- Each member handles 200 a second. Of each 30 messages, the first two queues get 12 each.
local function hot_neighbours(bench)
  local topic = bench:topic(8)
  local teams, pacer = start_teams(bench, topic, 3, 100), messages.pacer(bench:cluster(), topic)
  local queues, turns = pacer.queues, {}
  for cold = 3, 8 do
    process.append(turns, { queues[1], queues[2], queues[1], queues[2], queues[cold] })
  end
  pacer.queues = turns
  pacer:start(400)

  local lags = {}
  for window = 1, 8 do
    loop.sleep(WINDOW)
    for _, team in ipairs(teams) do
      lags[team] = lags[team] or {}
      lags[team][window] = pacer.sent - #team.book:deliveries()
    end
  end
  pacer:stop()
  stop_teams(teams)
  local early, late =
    bench:row "Two hot neighbours: lag after 2 windows", bench:row "The same after 8 windows"
  local growth = bench:row("Its greatest growth after 2 windows, in seconds of traffic"):below(1)
  for _, team in ipairs(teams) do
    early:add(team.name, lags[team][2])
    late:add(team.name, lags[team][8])
    growth:add(team.name, (math.max(table.unpack(lags[team], 2)) - lags[team][2]) / 400)
  end
end

--- Random draws of queues, with weights of 1/rank^0.8. The ranks are in a random order.
local function draw_skewed(queues, seed)
  local dice, ranked, limits, draws = plans.dice(seed), {}, { [0] = 0 }, {}
  for rank, queue in ipairs(queues) do
    table.insert(ranked, dice.between(1, rank), queue)
    limits[rank] = limits[rank - 1] + rank ^ -0.8
  end
  for index = 1, DRAWS do
    local point, rank = dice.real(limits[#ranked]), 1
    while limits[rank] < point do
      rank = rank + 1
    end
    draws[index] = ranked[rank]
  end
  return draws
end

--- `deliveries` are `{ queue, by }` in order of time, over `SKEWED.windows` windows.
local function judge_skewed(rows, name, deliveries)
  local counts, owners, moves, busiest, largest = {}, {}, 0, 0, 0
  for _, delivery in ipairs(deliveries) do
    local queue, member = delivery.queue, delivery.by
    counts[queue], counts[member] = (counts[queue] or 0) + 1, (counts[member] or 0) + 1
    largest, busiest = math.max(largest, counts[queue]), math.max(busiest, counts[member])
    moves, owners[queue] = moves + ((owners[queue] or member) ~= member and 1 or 0), member
  end
  rows.busiest:add(name, busiest / math.max(#deliveries / SKEWED.members, largest))
  rows.moves:add(name, moves / SKEWED.windows)
end

local function declare_skewed(bench, label)
  return {
    busiest = bench:row(label .. ": the busiest member over the bound"):in_every_run():at_most(1.15),
    moves = bench:row("The same: queues moved in a window"):at_most(5),
    repeats = bench:row("The same: repeats"):in_every_run():at_most(0),
  }
end

local function skewed_on_broker(bench)
  local rows, topic = declare_skewed(bench, "64 queues of 1/rank^0.8, 8 members"), bench:topic(SKEWED.queues)
  local teams, pacer = start_teams(bench, topic, SKEWED.members, 0), messages.pacer(bench:cluster(), topic)
  pacer.queues = draw_skewed(pacer.queues, 1)
  pacer:start(SKEWED.rate)
  loop.sleep((HISTORY + 1) * WINDOW)
  local since_ms = loop.epoch_ms()
  loop.sleep(SKEWED.windows * WINDOW)
  pacer:stop()
  for _, team in ipairs(teams) do
    local steady = {}
    for _, deliveries in pairs(team:history()) do
      for _, delivery in ipairs(deliveries) do
        steady[#steady + 1] = delivery.ms >= since_ms and delivery or nil
      end
    end
    judge_skewed(rows, team.name, steady)
    rows.repeats:add(team.name, team:repeats(0))
  end
  stop_teams(teams)
end

local function skewed_in_simulator(bench)
  local rows = declare_skewed(bench, ("Simulated, %d seeds"):format(SKEWED.seeds))
  for seed = 1, SKEWED.seeds do
    local cluster <close> =
      require("mqrt.testing").cluster { topics = { orders = SKEWED.queues }, seed = seed }
    for number = 1, SKEWED.members do
      cluster:join(sim.consumer { allocate = require("strategies").by_load(WINDOW) }, "m" .. number)
    end
    local draws, steady = draw_skewed(cluster:queues "orders", seed), {}
    cluster:every(1 / SKEWED.rate, function(count)
      cluster:send("orders", "order", { queue = draws[count % DRAWS + 1] })
    end)
    cluster:advance((HISTORY + 1) * WINDOW)
    local first = #cluster.deliveries + 1
    cluster:advance(SKEWED.windows * WINDOW)
    for index = first, #cluster.deliveries do
      local delivery = cluster.deliveries[index]
      steady[#steady + 1] = { queue = delivery.message.queue.id, by = delivery.member }
    end
    judge_skewed(rows, "mqrt", steady)
    rows.repeats:add("mqrt", #cluster:repeated())
  end
end

--- All that a member spends in a window counts, its messages too.
local function large_group(bench)
  local topic, count, windows = bench:topic(1024), 100, 3
  local team, pacer = Team.new(bench:cluster(), "mqrt", topic, 0), messages.pacer(bench:cluster(), topic)
  for number = 1, count do
    team:join(
      "m" .. number,
      ("rebalance_interval = 600, allocate = strategies.by_load(%d)"):format(LONG_WINDOW)
    )
  end
  bench:wait_members(team.group, count)
  pacer.queues = draw_skewed(pacer.queues, 1)
  pacer:start(500)
  loop.sleep(HISTORY * LONG_WINDOW)
  local before, most = {}, 0
  for id, member in pairs(team.members) do
    before[id] = member:usage().cpu_s
  end
  loop.sleep(windows * LONG_WINDOW)
  for id, member in pairs(team.members) do
    most = math.max(most, member:usage().cpu_s - before[id])
  end
  pacer:stop()
  stop_teams { team }
  bench
    :row("1,024 queues, 100 members: CPU of a member's rebalance, ms")
    :below(300)
    :add("mqrt", most / windows * 1000)
end

local function run(bench)
  for _, case in ipairs { hot_neighbours, skewed_on_broker, large_group, skewed_in_simulator } do
    case(bench)
    loop.sleep(0.5) -- While a case computes, a broker may close an idle connection. The client must see that.
  end
end

return { title = "Allocation by load", run = run }
