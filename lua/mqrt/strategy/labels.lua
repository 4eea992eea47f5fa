-- Labels are part of the member id, since members of a group learn nothing else about each other:
--
--   web-1+canary=yes+zone=east
--
-- Keys are sorted, so that one set of labels gives one id. Values are percent-encoded, so that an id parses
-- in only one way, and needs no quotes in a shell or in a comma-separated list.

local names = require "mqrt.config.names"
local extra = require "mqrt.runtime.extra"
local suggest = require "mqrt.config.suggest"

local labels = {}

local KEY = "[A-Za-z0-9_./-]+"

---@param value string
---@return string
local function encode(value)
  return (value:gsub("[^A-Za-z0-9_./:-]", function(byte)
    return ("%%%02X"):format(byte:byte())
  end))
end

---@param text string
---@return string
local function decode(text)
  return (text:gsub("%%(%x%x)", function(hex)
    return string.char(tonumber(hex, 16))
  end))
end

---@param member string
---@return string id Without its labels.
---@return table<string, string> labels
function labels.split(member)
  local found = {}
  while true do
    local rest, key, value = member:match("^(.+)%+(" .. KEY .. ")=([^+=]*)$")
    if not rest then
      return member, found
    end
    member, found[key] = rest, found[key] or decode(value)
  end
end

---A member's labels; `{}` if it has none.
---@param member string
---@return table<string, string>
function labels.of(member, ...)
  extra.refuse("mqrt.labels(member)", member, ...)
  if type(member) ~= "string" then
    error("mqrt.labels takes a member id, not " .. suggest.show(member), 2)
  end
  return (select(2, labels.split(member)))
end

---The id with these labels added to any that it already has.
---@param id string
---@param added table<string, string|number|boolean>?
---@return string
function labels.attach(id, added)
  if not added or next(added) == nil then
    return id
  end
  local bare, all = labels.split(id)
  for key, value in pairs(assert(labels.parse(added))) do
    all[key] = value
  end
  local parts = {}
  for key, value in pairs(all) do
    parts[#parts + 1] = "+" .. key .. "=" .. encode(value)
  end
  table.sort(parts, names.less)
  return bare .. table.concat(parts)
end

---@param into table<string, string>
---@param key any
---@param value any
---@return string? err
local function put(into, key, value)
  local kind = type(value)
  if type(key) ~= "string" or not key:find("^" .. KEY .. "$") then
    return ("the label name %s may have only A-Z, a-z, 0-9, _, -, . and /"):format(suggest.show(key))
  elseif kind ~= "string" and kind ~= "number" and kind ~= "boolean" then
    return ("the label %s must be text, not %s"):format(key, suggest.show(value))
  elseif into[key] and into[key] ~= tostring(value) then
    return ("the label %s is given twice, with different values"):format(key)
  end
  into[key] = tostring(value)
end

---Reads pairs with commas, semicolons or spaces between them.
---@param into table<string, string>
---@param text string
---@return string? err
local function put_pairs(into, text)
  local spaced_by_commas = text:gsub("%s*=%s*", "="):gsub("%s+(" .. KEY .. "=)", ",%1")
  for pair in spaced_by_commas:gmatch("[^,;%s][^,;]*") do
    local key, value = pair:match("^([^=]*)=(.-)%s*$")
    local err = not key and ("the label %s is not KEY=VALUE"):format(suggest.show(pair))
      or put(into, key, value)
    if err then
      return err
    end
  end
end

---Labels as users give them: `{ zone = "east" }`, `"zone=east,weight=2"`, or a list of such text.
---@param given any
---@return table<string, string>? labels
---@return string? err
function labels.parse(given)
  if type(given) ~= "string" and type(given) ~= "table" then
    return nil, 'expected a table such as { zone = "east" }, not ' .. suggest.show(given)
  end
  local result = {}
  for key, value in pairs(type(given) == "table" and given or { given }) do
    local is_text = math.type(key) == "integer" and type(value) == "string"
    local err = (is_text and put_pairs(result, value)) or (not is_text and put(result, key, value))
    if err then
      return nil, err
    end
  end
  return result
end

return labels
