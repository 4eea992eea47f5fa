-- The policy task: runs `allocate`, `from` and `resume` for every group. It is also the first to
-- load a script version, and describes it to the supervisor, which runs no script's code itself.
--
-- A question that is not answered leaves things as they were.

local allocation = require "mqrt.strategy.allocation"
local consumer = require "mqrt.config.consumer"
local names = require "mqrt.config.names"
local origin = require "mqrt.config.origin"
local runner = require "mqrt.runtime.tasks.runner"

---A consumer as plain data. Each function has become `true`.
---@class mqrt.Outline: mqrt.Resolved
---@field java_strategy boolean
---@field first_topic string As written, where the script gives its topics an order.

---@class mqrt.PolicyTask
---@field runner mqrt.Runner
---@field task mqrt.Task
---@field consumers mqrt.Resolved[]
---@field complaints table<string, string> The last error on each subject.
local Policy = {}
Policy.__index = Policy

---Logs an error once, however many rebalances meet it.
---@param subject string
---@param err any Nil once all is well.
---@param outcome? string
function Policy:complain(subject, err, outcome)
  local text = err ~= nil and ("%s failed: %s; %s"):format(subject, self.runner:explain(err), outcome) or nil
  if text and text ~= self.complaints[subject] then
    self.task.log("error", text)
  end
  self.complaints[subject] = text
end

---@param shares mqrt.Share[]
---@return mqrt.Queue[]
local function subscribed_queues(shares)
  local all = {}
  for _, share in ipairs(shares) do
    if not share.is_retry then
      table.move(share.queues, 1, #share.queues, #all + 1, all)
    end
  end
  return all
end

---Strategies see the names of the wire, namespace and all, since those are what Java's hash.
---@param c mqrt.Resolved
---@param asked { members: string[], shares: mqrt.Share[] }
---@return fun(share: mqrt.Share, me: string): boolean, any ask
---@return number now
function Policy:asker(c, asked)
  local all_queues, now = subscribed_queues(asked.shares), self.task.now()
  local strategy = c.allocate == "broker" and allocation.default() or c.allocate
  return function(share, me)
    return self.task.guard(allocation.share, strategy, {
      group = names.wrap(self.task.namespace, c.group or ""),
      me = me,
      members = asked.members,
      queues = share.queues,
      all_queues = all_queues,
      is_retry = share.is_retry,
      now = now,
    })
  end,
    now
end

function Policy:allocate()
  local asked = self.task.allocation()
  local c = self.consumers[asked.group]
  local ask, now = self:asker(c, asked)
  for index, share in ipairs(asked.shares) do
    local ok, result = ask(share, asked.me)
    if ok then
      self.task.take(index, result)
    end
    local subject = ("allocate for %s in group %s"):format(share.topic, c.group)
    self:complain(subject, not ok and result or nil, "its assignment stays as it was")
  end
  local switch = allocation.next_switch(c.allocate, now)
  if switch then
    self.task.rebalance_at(switch)
  end
end

function Policy:origin()
  local group, queue, at = self.task.origin()
  local name = at.reason == "resume" and "resume" or "from"
  local subject = ("%s for %s"):format(name, names.queue(queue))
  local policy, ok, position = self.consumers[group][name], true, nil
  if policy then
    ok, position = self.task.guard(origin.decide, policy, self.runner:unwrap(queue), at, self.task.now())
  end
  if ok then
    self.task.start_at(position)
  end
  self:complain(subject, not ok and position or nil, "the queue waits, and it will be asked again")
end

---@param queues mqrt.Queue[] Sorted.
---@return mqrt.Share[]
local function by_topic(queues)
  local shares, share = {}, nil
  for _, queue in ipairs(queues) do
    if not share or share.topic ~= queue.topic then
      share = { topic = queue.topic, is_retry = names.is_retry(queue.topic), queues = {} }
      shares[#shares + 1] = share
    end
    table.insert(share.queues, queue)
  end
  return shares
end

---Tries the strategies for every present member, before this version takes over.
---@param views { members: string[], queues: mqrt.Queue[] }[] By group.
---@return string? err
function Policy:try(views)
  for group, view in ipairs(views) do
    local shares = by_topic(view.queues)
    local ask = self:asker(self.consumers[group], { members = view.members, shares = shares })
    for _, member in ipairs(view.members) do
      for _, share in ipairs(shares) do
        local ok, err = ask(share, member)
        if not ok then
          return ("allocate failed for member %s on %s: %s"):format(member, share.topic, runner.brief(err))
        end
      end
    end
  end
end

function Policy:mail()
  self.runner:read_mail(function(kind, value)
    if kind == "try" then
      self.runner:tell("tried", self:try(value))
    elseif kind == "settings" then
      self.runner:adopt(value)
    end
  end)
end

function Policy:idle()
  self.task.park()
end

---@param why string
function Policy:unwritable(why)
  self.runner:tell("unwritable", why)
end

---@param c mqrt.Resolved
---@param given mqrt.Consumer
---@return mqrt.Outline
local function outline(c, given)
  local is_callable = require("mqrt.config.expect").is_callable
  local listed_first = type(given.subscribe) == "table" and names.topic(given.subscribe[1])
  local plain = {
    java_strategy = allocation.is_java(c.allocate),
    first_topic = listed_first or c.subscriptions[1].topic,
  }
  for name, value in pairs(c) do
    plain[name] = is_callable(value) or value
  end
  return plain
end

local policy = {}

---@param task mqrt.Task
---@param assignment mqrt.Assignment
function policy.main(task, assignment)
  local state = runner.load(task, assignment)
  if not state then
    return
  end
  local consumers, outlines = {}, {}
  for index, given in ipairs(state.consumers) do
    local ok, resolved = task.guard(consumer.resolve, given, task.now())
    if not ok then
      return state:tell("failed", runner.brief(resolved))
    end
    consumers[index], outlines[index] = resolved, outline(resolved, given)
  end
  state:report_started(outlines)

  local self = setmetatable({ runner = state, task = task, consumers = consumers, complaints = {} }, Policy)
  state:forbid_effects "in a strategy or a policy"
  while not state.quitting do
    local kind, detail = task.next()
    self[kind](self, detail)
  end
end

return policy
