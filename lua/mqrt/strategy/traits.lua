-- What the runtime knows about strategies besides their results. A strategy is a plain function, so these
-- traits are kept in a separate table. The built-in strategies declare theirs in strategies.lua.

---@class mqrt.Traits
---@field java boolean? A Java member can run the same strategy.
---@field maker string? Set if the function creates a strategy. It shows how to call the function.
---@field switches table<number, true>? The times at which its results change.

---One call of a strategy by the runtime.
---@class mqrt.Round
---@field now number
---@field strategy function The outermost one.
---@field own_settings string? The name of a strategy that ran and depends on this member's settings.

-- Simulated tasks have module caches of their own, but share strategies and one Lua state.
local registry = debug.getregistry()
registry["mqrt.traits"] = registry["mqrt.traits"] or { known = setmetatable({}, { __mode = "k" }) }
local state = registry["mqrt.traits"] ---@type { known: table<any, mqrt.Traits>, round: mqrt.Round? }

local traits = {}

---@param strategy any
---@return mqrt.Traits
function traits.of(strategy)
  return state.known[strategy] or {}
end

---@param strategy function
---@param time number
local function add_switch(strategy, time)
  local known = traits.of(strategy)
  known.switches = known.switches or {}
  known.switches[time] = true
  state.known[strategy] = known
end

---Declares the traits of `strategy`, which also switches whenever one of those inside it does.
---@generic F: function
---@param strategy F
---@param declared mqrt.Traits
---@param ... function
---@return F
function traits.declare(strategy, declared, ...)
  state.known[strategy] = declared
  for _, inner in ipairs { ... } do
    for time in pairs(traits.of(inner).switches or {}) do
      add_switch(strategy, time)
    end
  end
  return strategy
end

---Begins a round, which lasts until the value returned is closed.
---@param round mqrt.Round
---@return mqrt.Round
function traits.begin(round)
  local outer = state.round
  state.round = round
  return setmetatable(round, {
    __close = function()
      state.round = outer
    end,
  })
end

---The time of the round, in whole seconds.
---@return integer
function traits.now()
  return math.floor(state.round and state.round.now or require("mqrt").now())
end

---Whether `time` has come. The runtime will rebalance at that time, even if the caller is nested inside a
---user's function.
---@param time integer
---@return boolean
function traits.has_come(time)
  if state.round then
    add_switch(state.round.strategy, time)
  end
  return traits.now() >= time
end

---Tells `mqrt check` that the running strategy is meant to be set up differently on each member.
---@param name string
function traits.uses_own_settings(name)
  if state.round then
    state.round.own_settings = name
  end
end

---The metatable of a queue that a strategy lists in advance. Such a queue is ignored if it is not among the
---queues to allocate.
traits.IF_PRESENT = { __name = "mqrt.configured_queue" }

return traits
