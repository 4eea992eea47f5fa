-- What changes of membership cost. A and B share six queues; C joins; B gets SIGTERM; A is killed.

local Team = require "bench.team"
local loop = require "spec.support.loop"
local messages = require "bench.messages"
local process = require "spec.support.process"

local QUEUES, RATE, BACKLOG = 6, 500, 150000
local SETTLE_SECONDS, DEADLINE_SECONDS, COMMIT_LAG_MS = 0.5, 90, 100

local LOADS = { { name = "500/s", work_ms = 5 }, { name = "Backlog", work_ms = 50, backlog = true } }

-- `owners` is what `averagely` gives afterwards, a letter to a queue.
local FIRST_OWNERS = "AAABBB"
local EVENTS = {
  { name = "join", id = "C", owners = "AABBCC" },
  { name = "SIGTERM", id = "B", signal = "term", owners = "AAACCC" },
  { name = "SIGKILL", id = "A", signal = "kill", owners = "CCCCCC" },
}

local function owner(team, owners, queue)
  return team.members[owners:sub(queue + 1, queue + 1)]
end

--- Waits until each of these queues' owners has got past all that others handled, and so past any repeats.
local function settle(team, owners, queues, since_ms)
  process.poll(("%s to own queues as %s"):format(team.name, owners), function()
    local history = team:history()
    for _, queue in ipairs(queues) do
      local ours, theirs = -1, -1
      for _, delivery in ipairs(history[queue]) do
        if delivery.by ~= owner(team, owners, queue) then
          theirs = math.max(theirs, delivery.offset)
        elseif delivery.ms >= since_ms then
          ours = math.max(ours, delivery.offset)
        end
      end
      if ours <= theirs then
        return false, "queue " .. queue
      end
    end
    return true
  end, DEADLINE_SECONDS)
  loop.sleep(SETTLE_SECONDS)
end

--- From the event, or from the old owner's last message if that is later, to the new owner's first.
local function pause_ms(deliveries, heir, since_ms)
  local last_ms = since_ms
  for _, delivery in ipairs(deliveries) do
    if delivery.by == heir and delivery.ms >= since_ms then
      return delivery.ms - last_ms
    end
    last_ms = math.max(last_ms, delivery.ms)
  end
end

--- Repeats of messages that lay below a queue's lowest unfinished offset shortly before `since_ms`.
local function needless_repeats(deliveries, since_ms)
  local finished, commit_point, count = {}, 0, 0
  for _, delivery in ipairs(deliveries) do
    if delivery.ms <= since_ms - COMMIT_LAG_MS then
      finished[delivery.offset] = true
    end
  end
  while finished[commit_point] do
    commit_point = commit_point + 1
  end
  for _, delivery in ipairs(deliveries) do
    count = count + (delivery.ms >= since_ms and delivery.offset < commit_point and 1 or 0)
  end
  return count
end

local function stage(team, event, before, rows)
  local moved = {}
  for queue = 0, QUEUES - 1 do
    moved[#moved + 1] = before:byte(queue + 1) ~= event.owners:byte(queue + 1) and queue or nil
  end
  local since_ms = loop.epoch_ms()
  if event.signal then
    team.members[event.id]:stop(event.signal)
  else
    team:join(event.id)
  end
  settle(team, event.owners, moved, since_ms)

  local history, longest, needless = team:history(), 0, 0
  for _, queue in ipairs(moved) do
    longest = math.max(longest, pause_ms(history[queue], owner(team, event.owners, queue), since_ms))
    needless = needless + needless_repeats(history[queue], since_ms)
  end
  rows.repeats:add(team.name, team:repeats(since_ms))
  rows.pause:add(team.name, longest)
  if rows.needless then
    rows.needless:add(team.name, needless)
  end
end

local function declare(bench, load, event)
  local label, rows = ("%s, %s: "):format(load.name, event.name), {}
  rows.repeats = bench:row(label .. "repeats")
  if event.signal == "kill" then
    rows.needless = bench:row(label .. "of those, 100 ms behind"):in_every_run():at_most(0)
    rows.pause = bench:row(label .. "pause, ms"):below { best_of = { "java-default" }, text = "below Java's" }
  else
    local margin = 20 + load.work_ms
    rows.repeats:in_every_run():at_most(0)
    rows.pause = bench:row(label .. "pause, ms")
    rows.pause:at_most { times = 0.1, best_of = { "java-default" }, text = "a tenth of Java's" }
    rows.pause:at_most { plus = margin, best_of = { "go-default" }, text = "Go's + " .. margin }
  end
  return rows
end

local function topic_for(bench, load)
  if load.backlog then
    return bench:backlog(BACKLOG, 64, QUEUES).topic
  end
  local topic = bench:topic(QUEUES)
  return topic, messages.pacer(bench:cluster(), topic)
end

local function measure(bench, load)
  local rows = {}
  for index, event in ipairs(EVENTS) do
    rows[index] = declare(bench, load, event)
  end
  local lost = bench:row(load.name .. ": lost"):in_every_run():at_most(0)
  bench:interleave(bench:among(Team.CONTENDERS), function(name)
    local topic, pacer = topic_for(bench, load)
    local team, owners = Team.new(bench:cluster(), name, topic, load.work_ms), FIRST_OWNERS
    team:join "A"
    team:join "B"
    if pacer then
      pacer:start(RATE)
    end
    settle(team, owners, { 0, 1, 2, 3, 4, 5 }, 0)
    for index, event in ipairs(EVENTS) do
      stage(team, event, owners, rows[index])
      owners = event.owners
    end
    team.members.C:stop()
    lost:add(name, team:lost())
  end)
end

local function run(bench)
  for _, load in ipairs(LOADS) do
    measure(bench, load)
  end
end

return { title = "A member joins, stops or is killed", run = run }
