-- `mqrt.consumer`: checks a script's options, and starts nothing. A consumer is the user's own
-- table with a mark on it, so a spec can spy on its fields and replace them; `resolve` reads it anew.
-- The options are described, for editors, in types/mqrt/options.lua.

local expect = require "mqrt.config.expect"
local names = require "mqrt.config.names"
local settings = require "mqrt.config.settings"
local subscribe = require "mqrt.config.subscribe"
local suggest = require "mqrt.config.suggest"

local consumer = {}

local MARK = "mqrt.consumer"
local DAY = 86400
local UNLIMITED = -1

---@param least number
---@return mqrt.Reader
local function seconds(least)
  return expect.number("seconds", least, 7 * DAY)
end

local read_place = expect.from("mqrt.config.origin", "place")
local read_count = expect.integer(0, 0x7FFFFFFF)
local read_broker = expect.word({ "broker" }, 'a strategy such as strategies.sticky, or "broker"')
local read_key = expect.word({ "key" }, 'true, false or "key"')

---@type table<string, mqrt.Reader>
local READERS = {
  group = names.group,
  subscribe = subscribe.read,
  mode = expect.word({ "clustering", "broadcasting", "peek" }, '"clustering", "broadcasting" or "peek"'),

  handler = expect.callable,
  batch_handler = expect.callable,
  run = expect.callable,
  key = expect.callable,
  resume = expect.callable,
  on_start = expect.callable,
  on_stop = expect.callable,
  on_assign = expect.callable,
  on_revoke = expect.callable,

  workers = expect.integer(1, 1024),
  batch_size = expect.integer(1, 65536),
  rate = expect.number("messages a second", 0.001, 1000000000),
  batch_wait = seconds(0),
  timeout = seconds(0.001),
  rebalance_interval = seconds(0.01),
  handoff_timeout = seconds(0),
}

function READERS.allocate(value)
  local maker = require("mqrt.strategy.traits").of(value).maker
  if maker then
    return nil, "this makes a strategy only when it is called; write strategies." .. maker
  elseif expect.is_callable(value) then
    return value
  end
  local strategies = type(value) == "string" and not read_broker(value) and require "strategies"
  local meant = type(strategies) == "table" and suggest.nearest(value, strategies)
  if meant then
    return nil, ("a strategy is a function, not a name; did you mean strategies.%s?"):format(meant)
  end
  return read_broker(value)
end

function READERS.from(value, now)
  if expect.is_callable(value) or value == "first" or value == "last" then
    return value
  end
  return read_place(value, now)
end

function READERS.to(value, now)
  local place, err = read_place(value, now)
  if place == "first" or expect.is_callable(value) then
    return expect.refuse('"last" or a time', value)
  end
  return place, err
end

function READERS.orderly(value)
  local boolean = expect.boolean(value)
  if boolean ~= nil then
    return boolean
  end
  return read_key(value)
end

function READERS.max_retries(value)
  if value == math.huge or tonumber(value) == UNLIMITED then
    return UNLIMITED
  end
  return read_count(value)
end

for name, reader in pairs(settings.readers) do
  READERS[name] = reader
end

-- What Java and other clients call some options.
local FOREIGN = {
  consumerGroup = "group",
  consumeFromWhere = "from",
  consumeThreadMax = "workers",
  maxReconsumeTimes = "max_retries",
  messageModel = "mode",
  nameserver = "namesrv",
  concurrency = "workers",
  listener = "handler",
  on_message = "handler",
  strategy = "allocate",
  tags = "subscribe",
  threads = "workers",
  topic = "subscribe",
}

---@param name any
---@return string
local function unknown_option(name)
  if type(name) ~= "string" then
    return 'every option needs a name, as in subscribe = "orders"'
  end
  local meant = suggest.nearest(name, READERS) or FOREIGN[suggest.nearest(name, FOREIGN)]
  return meant and ('unknown option %s; did you mean "%s"?'):format(suggest.show(name), meant)
    or suggest.unknown("option", name, READERS)
end

---@param c table The options that were given, in their normal forms.
---@return string? name
---@return string? problem
local function find_missing(c)
  local ways = (c.handler and 1 or 0) + (c.batch_handler and 1 or 0) + (c.run and 1 or 0)
  if not c.group and c.mode ~= "peek" then
    return "group", 'group is required, except with mode = "peek"'
  elseif not c.subscribe then
    return "subscribe", 'subscribe is required, as in subscribe = "orders"'
  elseif ways == 0 then
    return "handler", "one of handler, batch_handler and run is required"
  elseif ways > 1 then
    return c.run and "run" or "batch_handler", "give only one of handler, batch_handler and run"
  end
end

---@param c table The options that were given, in their normal forms.
---@return string? name
---@return string? problem
local function find_conflict(c)
  local alone = c.mode == "broadcasting" or c.mode == "peek"
  local by_broker = c.allocate == "broker"
  local not_by_broker = 'cannot go with allocate = "broker": '
  local ends_early = type(c.from) == "table" and type(c.to) == "table" and c.to.time < c.from.time
  for _, rule in ipairs {
    {
      "allocate",
      alone,
      ('cannot go with mode = "%s", in which every member reads every queue'):format(c.mode),
    },
    { "orderly", by_broker, not_by_broker .. "POP shares a queue among members, so no order holds" },
    { "resume", by_broker, not_by_broker .. "under POP the broker keeps the offsets" },
    { "to", by_broker, not_by_broker .. "under POP no member can tell where a queue ends" },
    { "run", by_broker, not_by_broker .. "under POP there is no offset to commit or seek" },
    { "resume", c.mode == "peek", 'cannot go with mode = "peek", which stores no offset' },
    { "max_retries", c.mode == "peek", 'cannot go with mode = "peek", which retries nothing' },
    { "max_retries", c.run, "cannot go with run: what a pull consumer does not commit comes again" },
    { "orderly", c.run and c.orderly == "key", '= "key" cannot go with run, which polls whole queues' },
    { "key", c.orderly ~= "key", 'has no effect without orderly = "key"' },
    { "batch_size", c.handler, "has no effect on handler; use batch_handler" },
    { "batch_wait", c.handler, "has no effect on handler; use batch_handler" },
    { "to", ends_early, "is earlier than from" },
  } do
    local name, applies, reason = rule[1], rule[2], rule[3]
    if c[name] and applies then
      return name, name .. " " .. reason
    end
  end
end

---Raises an error about one option of `c`, at that option's line.
---@param c table
---@param name any
---@param problem string?
local function fail(c, name, problem)
  local call = getmetatable(c).call
  error(call and ("%s: %s"):format(require("mqrt.config.site").of_option(call, name), problem) or problem, 0)
end

---The options that were given, in their normal forms. Raises at the first that is wrong.
---@param c table
---@param now number?
---@return table
local function read(c, now)
  local stranger = suggest.stranger(c, READERS)
  if stranger ~= nil then
    fail(c, stranger, unknown_option(stranger))
  end
  local given, values = {}, {}
  for name in pairs(c) do
    given[#given + 1] = name
  end
  table.sort(given) -- Of several faults, report the same one each time.
  for _, name in ipairs(given) do
    local value, err = READERS[name](c[name], now)
    if value == nil then
      fail(c, name, ("%s: %s"):format(name, err))
    end
    values[name] = value
  end
  for _, find in ipairs { find_missing, find_conflict } do
    local name, problem = find(values)
    if name then
      fail(c, name, problem)
    end
  end
  return values
end

---The innermost line of Lua at or outside stack level `level`.
---@param level integer
---@return mqrt.Site?
local function find_call(level)
  local frame = debug.getinfo(level + 1, "Sl")
  while frame and frame.currentline < 0 do
    level = level + 1
    frame = debug.getinfo(level + 1, "Sl")
  end
  return frame --[[@as mqrt.Site?]]
end

---@param options any
---@return true
local function check_and_mark(_, options)
  local call = find_call(2)
  if type(options) ~= "table" then
    fail(setmetatable({}, { call = call }), nil, "mqrt.consumer takes a table, not " .. suggest.show(options))
  end
  for name in pairs(READERS) do
    rawset(options, name, options[name]) -- The mark replaces any metatable: keep what that supplied.
  end
  read(setmetatable(options, { __name = MARK, call = call }))
  return true
end

-- `return mqrt.consumer {…}` is a tail call, and a tail call to a Lua function erases the frame that
-- holds the script's file and line. One to a C function does not. So the call goes through one:
-- math.max(new, options) runs the check as its comparison, and returns the options.
---@type fun(options: mqrt.Options): mqrt.Consumer
consumer.new = setmetatable({}, { __call = math.max, __lt = check_and_mark }) --[[@as function]]

---@param value any
---@return boolean
function consumer.is(value)
  local meta = type(value) == "table" and getmetatable(value)
  return type(meta) == "table" and meta.__name == MARK
end

---What a script returned, as a list of consumers. Raises if it is anything else.
---@param value any
---@return mqrt.Consumer[]
function consumer.list(value)
  if consumer.is(value) then
    return { value }
  elseif type(value) ~= "table" or #value == 0 then
    local got = value == nil and "nothing"
      or type(value) == "table" and "a plain table"
      or suggest.show(value)
    error(
      ("a script must end with `return mqrt.consumer {...}`, or a list of them; it returned %s"):format(got),
      0
    )
  end
  local list, groups = {}, {}
  for key, c in pairs(value) do
    if math.type(key) ~= "integer" or not consumer.is(c) then
      local text = "item %s of the list that the script returned is %s, not an mqrt.consumer in a plain list"
      error(text:format(suggest.show(key), suggest.show(c)), 0)
    end
    list[#list + 1] = key
  end
  table.sort(list)
  for index, key in ipairs(list) do
    local c = value[key]
    local group = names.group(c.group)
    if groups[group] then
      fail(c, "group", ("two consumers have the group %s; give one of them both topics"):format(group))
    end
    list[index], groups[group or c] = c, true
  end
  return list
end

---Every option in its normal form, with the defaults filled in. Raises if one is wrong.
---@param c mqrt.Consumer
---@param now number? Fixes times such as "-2h"; by default the system's clock.
---@return mqrt.Resolved
function consumer.resolve(c, now)
  local resolved = read(consumer.is(c) and c or consumer.new(c), now)
  resolved.subscriptions, resolved.subscribe = resolved.subscribe, nil
  local retries_in_place = resolved.orderly or resolved.mode == "broadcasting"
  for name, default in pairs {
    mode = "clustering",
    allocate = resolved.allocate or require("mqrt.strategy.allocation").default(),
    from = (resolved.mode or "clustering") == "clustering" and "first" or "last",
    orderly = false,
    workers = 1,
    batch_size = resolved.handler and 1 or 32,
    batch_wait = 0,
    max_retries = resolved.mode == "peek" and 0 or retries_in_place and UNLIMITED or 16,
    timeout = 60,
    rebalance_interval = 20,
    handoff_timeout = 15,
  } do
    resolved[name] = resolved[name] or default
  end
  return resolved
end

return consumer
