-- The `subscribe` option: topics, each with a tag expression or an SQL92 filter.

local expect = require "mqrt.config.expect"
local names = require "mqrt.config.names"
local suggest = require "mqrt.config.suggest"
local tags = require "mqrt.config.tags"

---Tags as in `"paid || refunded"`; SQL92; or tags that are taken exactly as they are written.
---@alias mqrt.Filter string|string[]|{ sql: string }|{ literal: string|string[] }

---@class mqrt.Subscription
---@field topic string
---@field expression string
---@field sql boolean

local subscribe = {}

local FIELDS = { "literal", "sql" }
local LITERAL_FORM = "{ literal = ... }"

---@param list table
---@return boolean
local function is_list_of_text(list)
  for key, value in pairs(list) do
    if math.type(key) ~= "integer" or key < 1 or key > #list or type(value) ~= "string" then
      return false
    end
  end
  return #list > 0
end

---@type mqrt.Reader
local function read_literal(value)
  local list = type(value) == "table" and value or { value }
  if not is_list_of_text(list) then
    return expect.refuse("a tag or a list of tags", value)
  end
  return tags.literal(list)
end

---@type mqrt.Reader
local function read_sql(value)
  local sql = type(value) == "string" and not value:find("\0") and value:match("^%s*(.*%S)")
  if not sql then
    return expect.refuse("an SQL92 expression", value)
  end
  -- A broker stops parsing at a word that it does not know. It accepts the filter, which then matches
  -- nothing.
  local accepted, ignored = require("mqrt.native.wire").check_sql(sql)
  if accepted and ignored then
    local text = "RocketMQ would ignore %s in the filter; its SQL has no LIKE and no arithmetic"
    return nil, text:format(suggest.show(ignored))
  end
  return sql
end

---@type mqrt.Reader
local function read_filter(filter)
  if type(filter) == "string" then
    return tags.read(filter, LITERAL_FORM)
  elseif type(filter) == "table" and is_list_of_text(filter) then
    return tags.read(table.concat(filter, "||"), LITERAL_FORM)
  elseif type(filter) ~= "table" or next(filter) == nil then
    return expect.refuse('"*", tags such as "a || b", or { sql = ... }', filter)
  end
  local unknown = suggest.unknown_key(filter, FIELDS)
  if filter.sql ~= nil and (unknown ~= nil or filter.literal ~= nil) then
    return nil, "a filter has tags or sql, never both"
  elseif unknown ~= nil then
    return nil, suggest.unknown("field", unknown, FIELDS)
  elseif filter.literal ~= nil then
    return read_literal(filter.literal)
  end
  return read_sql(filter.sql)
end

---@param name any
---@param filter any
---@return mqrt.Subscription? subscription
---@return string? err
local function read_one(name, filter)
  local topic, wrong_name = names.topic(name)
  if not topic then
    return nil, wrong_name
  end
  local expression, err = read_filter(filter)
  if not expression then
    return nil, ("%s: %s"):format(topic, err)
  end
  return { topic = topic, expression = expression, sql = type(filter) == "table" and filter.sql ~= nil }
end

---@param value any
---@return mqrt.Subscription[]? subscriptions Sorted by topic.
---@return string? err
function subscribe.read(value)
  if type(value) ~= "string" and type(value) ~= "table" then
    return expect.refuse('a topic, a list of topics, or { topic = "tags" }', value)
  end
  local list, seen = {}, {}
  for key, item in pairs(type(value) == "table" and value or { value }) do
    local listed = math.type(key) == "integer"
    local subscription, err = read_one(listed and item or key, listed and "*" or item)
    if not subscription then
      return nil, err
    elseif seen[subscription.topic] then
      return nil, ("the topic %s is given twice"):format(subscription.topic)
    end
    list[#list + 1], seen[subscription.topic] = subscription, true
  end
  if #list == 0 then
    return nil, "no topic is given"
  end
  table.sort(list, function(a, b)
    return names.less(a.topic, b.topic)
  end)
  return list
end

return subscribe
