-- Plays a plan on a simulated cluster, and records who held each queue.
--
-- Members keep the script's group, topics, strategy and timings. Their handler is a stand-in, since
-- the script's own would reach for the outside and choke on made-up messages.

local consumers = require "mqrt.config.consumer"
local loader = require "mqrt.runtime.loader"
local mqrt = require "mqrt"
local names = require "mqrt.config.names"
local suggest = require "mqrt.config.suggest"
local testing = require "mqrt.testing"
local timeline = require "mqrt.cli.simulate.timeline"

local HANDLER_SECONDS = 0.005
local LEASE_SECONDS = 60 -- How long a broker keeps a dead member's locks.
local MARGIN_SECONDS = 5

local KEPT = { "group", "allocate", "orderly", "workers", "rebalance_interval", "handoff_timeout" }

---@param path string
---@param group string?
---@return mqrt.Consumer
local function load(path, group)
  local groups = {}
  for i, consumer in ipairs(loader.load(path)) do
    groups[i] = consumer.group or ""
    if consumer.group == group or not group then
      local mode = consumers.resolve(consumer).mode
      if mode ~= "clustering" then
        error(('%s: with mode = "%s" every member reads every queue: nothing to draw'):format(path, mode), 0)
      end
      return consumer
    end
  end
  error(("%s: %s"):format(path, suggest.unknown("group", group, groups)), 0)
end

---@param consumer mqrt.Consumer
---@return string[]
local function topics_of(consumer)
  local topics = {}
  for i, subscription in ipairs(consumers.resolve(consumer).subscriptions) do
    topics[i] = subscription.topic
  end
  return topics
end

---@class (private) mqrt.simulate.Stage
---@field plan mqrt.simulate.Plan
---@field script string What members run now, and what a newcomer would.
---@field cluster mqrt.testing.Cluster
---@field timeline mqrt.simulate.Timeline
---@field live table<string, mqrt.testing.Member|false> False once it has gone.
---@field order string[] Every id, in order of first joining.

---How long each queue has been running. The core holds `on_assign` back a moment, to gather queues.
---@param member mqrt.testing.Member|false|nil
---@return table<string, number> seconds
local function ages_of(member)
  local ages, status = {}, member and member:status()
  for _, queue in ipairs(status and status.groups[1].queues or {}) do
    ages[names.queue(queue)] = queue.state == "running" and queue.since_ms / 1000 or 0
  end
  return ages
end

---Loads the script afresh, so that members share no state, and swaps its handler.
---@param stage mqrt.simulate.Stage
---@param path string
---@param id string
---@return mqrt.Consumer
local function stand_in(stage, path, id)
  local consumer = load(path, stage.plan.group)
  local options = { subscribe = topics_of(consumer), from = "first" }
  for _, name in ipairs(KEPT) do
    options[name] = consumer[name]
  end
  function options.handler()
    mqrt.sleep(HANDLER_SECONDS)
  end
  function options.on_assign(queues)
    local ages = ages_of(stage.live[id])
    for _, queue in ipairs(queues) do
      stage.timeline:set(id, { queue }, true, mqrt.now() - (ages[names.queue(queue)] or 0))
    end
  end
  function options.on_revoke(queues)
    stage.timeline:set(id, queues, false, mqrt.now())
  end
  return consumers.new(options)
end

---@type table<string, fun(stage: mqrt.simulate.Stage, subject: string): string?>
local ACTIONS = {}

function ACTIONS.join(stage, id)
  if stage.live[id] == nil then
    table.insert(stage.order, id)
  end
  stage.live[id] = stage.cluster:join(stand_in(stage, stage.script, id), id)
end

function ACTIONS.leave(stage, id)
  stage.live[id]:leave()
  stage.live[id] = false
end

function ACTIONS.crash(stage, id)
  stage.live[id]:crash()
  stage.live[id] = false
  stage.timeline:set(id, stage.timeline.queues, false, stage.cluster:now())
end

function ACTIONS.reload(stage, path)
  local refusal = nil
  for _, id in ipairs(stage.order) do
    if stage.live[id] then
      refusal = select(2, stage.live[id]:reload(stand_in(stage, path, id))) or refusal
    end
  end
  stage.script = refusal and stage.script or path
  return refusal
end

---@param plan mqrt.simulate.Plan
---@param topics string[]
---@return mqrt.simulate.Stage
local function set_stage(plan, topics)
  local cluster = testing.cluster { brokers = plan.brokers, seed = plan.seed, now = plan.now, log = false }
  local queues = {}
  for _, topic in ipairs(topics) do
    cluster:topic(topic, plan.queues)
    for _, queue in ipairs(cluster:queues(topic)) do
      queues[#queues + 1] = queue
    end
  end
  table.sort(queues, names.queue_less)
  local stage = { plan = plan, script = plan.script, cluster = cluster, live = {}, order = {} }
  stage.timeline = timeline.new(queues)
  for _, id in ipairs(plan.members) do
    ACTIONS.join(stage, id)
  end
  cluster:advance(1) -- The story starts with the first members settled.
  cluster:configure { notify = plan.notify }
  stage.timeline:begin(cluster:now())
  return stage
end

---Plays the events, and runs on until all that they can cause has happened.
---@param stage mqrt.simulate.Stage
---@param rebalance_interval number
local function play(stage, rebalance_interval)
  local cluster, began = stage.cluster, stage.timeline.began
  local function run_to(time)
    cluster:advance(math.max(0, began + time - cluster:now()))
  end
  local last = 0
  for _, event in ipairs(stage.plan.events) do
    run_to(event.time)
    event.refused, last = ACTIONS[event.kind](stage, event.subject), event.time
  end
  local quiet = math.min(rebalance_interval, 3600) + MARGIN_SECONDS
  run_to(stage.plan.seconds or last + quiet)
  if not stage.plan.seconds and not stage.timeline:is_settled() then
    run_to(last + quiet + LEASE_SECONDS)
  end
end

---What members logged as going wrong, once each.
---@param cluster mqrt.testing.Cluster
---@return string[]
local function complaints(cluster)
  local texts, seen = {}, {}
  for _, member in ipairs(cluster.members) do
    for _, entry in ipairs(member.logs) do
      if entry.level == "error" and not seen[entry.text] then
        seen[entry.text], texts[#texts + 1] = true, entry.text
      end
    end
  end
  return texts
end

local run = {}

---Raises if a script cannot be simulated, before anything has run.
---@param plan mqrt.simulate.Plan
function run.check(plan)
  load(plan.script, plan.group)
  for _, event in ipairs(plan.events) do
    if event.kind == "reload" then
      load(event.subject, plan.group)
    end
  end
end

---@param plan mqrt.simulate.Plan
---@return mqrt.simulate.Report
function run.play(plan)
  local consumer = load(plan.script, plan.group)
  local stage = set_stage(plan, topics_of(consumer))
  local cluster <close> = stage.cluster
  local queues, sent = stage.timeline.queues, 0
  local stop_sending = cluster:every(1 / plan.rate, function(count)
    local queue = queues[(count - 1) % #queues + 1]
    cluster:send(queue.topic, tostring(count), { queue = queue })
    sent = count
  end)
  play(stage, consumers.resolve(consumer).rebalance_interval)
  stop_sending()

  local report = stage.timeline:report(plan.events, cluster:now())
  cluster:advance(MARGIN_SECONDS)
  report.group, report.members, report.errors = consumer.group, stage.order, complaints(cluster)
  report.messages =
    { sent = sent, lost = #cluster:lost(), repeated = #cluster:repeated(), pending = #cluster:pending() }
  return report
end

return run
