-- The broker is killed and restarted while two members of each contender run. This section has its own
-- broker, so that the other sections' broker stays warm.

local Team = require "bench.team"
local loop = require "spec.support.loop"
local messages = require "bench.messages"
local process = require "spec.support.process"
local rocketmq = require "spec.support.rocketmq"

local QUEUES, RATE, WORK_MS = 6, 120, 5
local SETTLE_SECONDS, DEADLINE_SECONDS = 1, 120

--- The time by which every queue had delivered a message numbered `first` or later.
local function wait_flowing(team, first)
  return process.poll(team.name .. " to read every queue", function()
    local history, latest_ms = team:history(), 0
    for queue = 0, QUEUES - 1 do
      local delivery = Team.first(history[queue], function(each)
        return each.number >= first
      end)
      if not delivery then
        return false, "queue " .. queue
      end
      latest_ms = math.max(latest_ms, delivery.ms)
    end
    return latest_ms
  end, DEADLINE_SECONDS)
end

local function run(bench)
  local resumed = bench:row("From its return until every queue delivers, s"):in_every_run():at_most(2)
  local repeats = bench:row("Repeats"):in_every_run():at_most(0)
  local lost = bench:row("Lost"):in_every_run():at_most(0)

  local cluster, teams = rocketmq.private(bench.VERSION), {}
  local topic = cluster:topic(QUEUES)
  for index, name in ipairs(bench:among(Team.CONTENDERS)) do
    teams[index] = Team.new(cluster, name, topic, WORK_MS)
    teams[index]:join "A"
    teams[index]:join "B"
  end
  local pacer = messages.pacer(cluster, topic):start(RATE)
  for _, team in ipairs(teams) do
    cluster:wait_members(team.group, 2)
    wait_flowing(team, 0)
  end

  for _ = 1, bench.runs do
    loop.sleep(SETTLE_SECONDS)
    local killed_ms = loop.epoch_ms()
    cluster:kill "broker-a"
    local first = pacer.sent
    pacer.accepted_ms = nil
    cluster:restart "broker-a"
    local returned_ms = process.wait("the broker to accept a send", function()
      return pacer.accepted_ms
    end, DEADLINE_SECONDS)
    for _, team in ipairs(teams) do
      -- A message can reach its handler before its sender has the reply.
      resumed:add(team.name, math.max(wait_flowing(team, first) - returned_ms, 0) / 1000)
    end
    loop.sleep(SETTLE_SECONDS)
    for _, team in ipairs(teams) do
      repeats:add(team.name, team:repeats(killed_ms))
    end
  end

  for _, team in ipairs(teams) do
    team.members.A:stop()
    team.members.B:stop()
    lost:add(team.name, team:lost())
  end
end

return { title = "The broker is killed and restarted", run = run }
