-- Sends the lines of stdin as messages, many at a time.
--
-- A broker stores the sends that it holds in any order. So of the lines that share a sharding key,
-- one is in flight at a time, and none follows one that failed.

local json = require "mqrt.native.json"
local lines = require "mqrt.cli.lines"
local names = require "mqrt.config.names"

local MAX_SENDS, MAX_SENDING_BYTES = 256, 16 << 20

-- Every send tries for seconds, so with no cluster a long input would take days to fail.
local MAX_FAILURES_IN_A_ROW = 64

---@class mqrt.SendTarget
---@field topic string
---@field jsonl? boolean Each line is, in JSON, the table that `mqrt.send` takes.
---@field tag? string This and the next three are for messages that have none.
---@field keys? string|string[]
---@field sharding_key? string
---@field delay? number
---@field stopped_by? fun(): string? Names the signal, if one has come that should end the sending.
---@field on_sent? fun(sent: integer) Told how many there are so far, now and then.
---@field on_failed? fun(line: integer?, why: string) By default failures are logged.

---@class (private) mqrt.Send
---@field number integer Its line.
---@field bytes integer
---@field message table
---@field key? string
---@field call? integer Nil until it is its turn.
---@field follower? mqrt.Send The next line of its key.

---@class (private) mqrt.Sender
---@field task mqrt.Task
---@field target mqrt.SendTarget
---@field topic string As the wire has it.
---@field flying mqrt.Send[]
---@field last_of_key table<string, mqrt.Send>
---@field broken_at table<string, integer> The first line that failed, by key.
---@field count integer Of lines in flight, or waiting for their turn.
---@field bytes integer Of those.
---@field sent integer
---@field failed integer
---@field failed_in_a_row integer
---@field signal string? What has stopped it.
local Sender = {}
Sender.__index = Sender

---@param number integer?
---@param err any
function Sender:complain(number, err)
  local why = tostring(err):gsub("^[^\n]-%.lua:%d+: ", "")
  self.failed = self.failed + 1
  if self.target.on_failed then
    self.target.on_failed(number, why)
  else
    self.task.log("error", number and ("line %d: %s"):format(number, why) or why)
  end
end

---@return string? signal
function Sender:notice_signal()
  self.signal = self.target.stopped_by and self.target.stopped_by()
  return self.signal
end

---Accounts for a line, and returns the one whose turn it now is.
---@param send mqrt.Send
---@param err any Nil if it was sent.
---@return mqrt.Send?
function Sender:conclude(send, err)
  self.count, self.bytes = self.count - 1, self.bytes - send.bytes
  if err then
    self:complain(send.number, err)
  else
    self.sent = self.sent + 1
  end
  if send.key then
    self.broken_at[send.key] = self.broken_at[send.key] or err and send.number
    self.last_of_key[send.key] = send.follower and self.last_of_key[send.key]
  end
  return send.follower
end

---@param send mqrt.Send?
function Sender:launch(send)
  while send do
    local broken_at = self.broken_at[send.key]
    if self:notice_signal() then
      send = self:conclude(send, "not sent, because of " .. self.signal)
    elseif broken_at then
      send = self:conclude(
        send,
        ("not sent, since line %d has the same sharding key and failed"):format(broken_at)
      )
    else
      local ok, call = pcall(self.task.send, self.topic, send.message)
      if ok then
        send.call, self.flying[#self.flying + 1] = call, send
        return
      end
      send = self:conclude(send, call)
    end
  end
end

---Waits until no more than so much is unsettled.
---@param max_count integer
---@param max_bytes integer
function Sender:settle(max_count, max_bytes)
  local task = self.task
  while self.count > max_count or self.bytes > max_bytes do
    local flying, count = self.flying, self.count
    self.flying = {}
    for _, send in ipairs(flying) do
      local done, _, err = task.outcome(send.call)
      if done then
        task.forget(send.call)
        self.failed_in_a_row = err and self.failed_in_a_row + 1 or 0
        self:launch(self:conclude(send, err))
      else
        self.flying[#self.flying + 1] = send
      end
    end
    if self.count == count then
      task.park()
    elseif self.target.on_sent then
      self.target.on_sent(self.sent)
    end
  end
end

---@param line string
---@return table? message
---@return string? err
function Sender:read(line)
  local target, message = self.target, { body = line }
  if target.jsonl then
    local ok, value = pcall(json.decode, line)
    if not ok or type(value) ~= "table" or value[1] ~= nil then
      return nil, ok and 'expected an object such as {"body":"text"}' or value
    end
    message = value
  end
  message.tag, message.keys = message.tag or target.tag, message.keys or target.keys
  message.sharding_key = message.sharding_key or target.sharding_key
  message.delay = message.delay or target.delay
  return message
end

---@param line string? Nil if it is over the limit.
---@param number integer
function Sender:take(line, number)
  if not line then
    return self:complain(number, ("it is over the limit of %d MiB"):format(lines.MAX_BYTES >> 20))
  elseif not line:find "%S" then
    return
  end
  local message, err = self:read(line)
  if not message then
    return self:complain(number, err)
  end

  local key = message.sharding_key ~= json.null and message.sharding_key
  local send = { number = number, bytes = #line, message = message, key = key and tostring(key) or nil }
  local leader = self.last_of_key[send.key]
  self.count, self.bytes = self.count + 1, self.bytes + #line
  if send.key then
    self.last_of_key[send.key] = send
  end
  if leader then
    leader.follower = send
  else
    self:launch(send)
  end
  self:settle(MAX_SENDS, MAX_SENDING_BYTES)
end

local sender = {}

local GIVEN_UP = {}

---Sends every line that is not blank, and reports those that fail.
---@param task mqrt.Task
---@param target mqrt.SendTarget
---@return integer sent
---@return integer failed
function sender.send(task, target)
  -- stylua: ignore
  local self = setmetatable({
    task = task, target = target, topic = names.wrap(task.namespace, target.topic),
    flying = {}, last_of_key = {}, broken_at = {},
    count = 0, bytes = 0, sent = 0, failed = 0, failed_in_a_row = 0,
  }, Sender)
  local next_number = 1
  local ok, err = pcall(lines.read, function(line, number)
    if self:notice_signal() or self.failed_in_a_row >= MAX_FAILURES_IN_A_ROW then
      error(GIVEN_UP)
    end
    next_number = number + 1
    self:take(line, number)
  end, function()
    self:settle(0, 0)
    if self:notice_signal() then
      error(GIVEN_UP)
    end
  end)
  self:settle(0, 0)
  if err == GIVEN_UP then
    local why = self.signal and "because of " .. self.signal
      or ("since %d sends in a row failed"):format(MAX_FAILURES_IN_A_ROW)
    self:complain(next_number, "not sent, nor any line after it, " .. why)
  elseif not ok then
    error(err, 0)
  elseif err then
    self:complain(nil, "cannot read standard input: " .. err)
  end
  return self.sent, self.failed
end

return sender
