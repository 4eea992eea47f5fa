-- A consumer's options as the core takes them, and which of them a reload may change.

local names = require "mqrt.config.names"

local groups = {}

---@param seconds number
---@return integer
local function milliseconds(seconds)
  return math.floor(seconds * 1000 + 0.5)
end

---@param c mqrt.Outline
---@param namespace string?
---@param version mqrt.Version
---@return mqrt.GroupOptions
function groups.options(c, namespace, version)
  local subscriptions = {}
  for index, given in ipairs(c.subscriptions) do
    local topic = names.wrap(namespace, given.topic)
    subscriptions[index] = { topic = topic, expression = given.expression, sql = given.sql }
  end
  return {
    name = c.group and names.wrap(namespace, c.group),
    mode = c.mode,
    order = c.orderly == "key" and "key" or c.orderly and "queue" or "none",
    subscriptions = subscriptions,
    max_retries = c.max_retries,
    timeout_ms = milliseconds(c.timeout),
    rebalance_interval_ms = milliseconds(c.rebalance_interval),
    handoff_timeout_ms = milliseconds(c.handoff_timeout),
    batch_wait_ms = milliseconds(c.batch_wait),
    batch_size = c.batch_size,
    rate = c.rate,
    to = c.to,
    polled = c.run,
    from_first = c.from == "first",
    from_last = c.from == "last",
    loaded_epoch_ms = math.floor(version.loaded_at * 1000),
    has_resume = c.resume,
    has_key = c.key,
    has_notices = c.on_assign or c.on_revoke or c.run,
    broker_assigns = c.allocate == "broker",
    java_strategy = c.java_strategy,
    script_hash = version.hash,
  }
end

---@param c mqrt.Outline
---@return string
function groups.describe_subscriptions(c)
  local parts = {}
  for index, subscription in ipairs(c.subscriptions) do
    local filter = subscription.expression
    filter = filter == "*" and "" or (" (%s%s)"):format(subscription.sql and "SQL: " or "", filter)
    parts[index] = subscription.topic .. filter
  end
  return table.concat(parts, ", ")
end

---Whether `is` has every subscription of `was`. It may have more topics.
---@param is mqrt.Outline
---@param was mqrt.Outline
---@return boolean
local function keeps_subscriptions(is, was)
  local by_topic = {}
  for _, subscription in ipairs(is.subscriptions) do
    by_topic[subscription.topic] = subscription
  end
  for _, old in ipairs(was.subscriptions) do
    local new = by_topic[old.topic]
    if not new or new.expression ~= old.expression or new.sql ~= old.sql then
      return false
    end
  end
  return true
end

---Why `new` cannot replace `old` in a running process, if it cannot.
---@param old mqrt.Outline[]
---@param new mqrt.Outline[]
---@param allow_resubscribe boolean?
---@return string?
function groups.refuse_change(old, new, allow_resubscribe)
  if #old ~= #new then
    return ("a reload cannot add or drop a group, and there would be %d in place of %d"):format(#new, #old)
  end
  for index, was in ipairs(old) do
    local is = new[index]
    for _, name in ipairs { "group", "mode", "orderly" } do
      if was[name] ~= is[name] then
        return ("a reload cannot change %s, from %s to %s; restart instead"):format(name, was[name], is[name])
      end
    end
    if (was.run or false) ~= (is.run or false) then
      return "a reload cannot change between a handler and run, which finish messages differently; restart instead"
    end
    if not allow_resubscribe and not keeps_subscriptions(is, was) then
      local text = "a reload cannot change subscribe, from %s to %s, without --allow-resubscribe: "
        .. "members whose subscriptions differ lose messages"
      return text:format(groups.describe_subscriptions(was), groups.describe_subscriptions(is))
    end
  end
end

return groups
