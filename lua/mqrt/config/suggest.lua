-- Error text for users' typos: what was given, and the most similar valid name.

local secrets = require "mqrt.config.secrets"

local suggest = {}

---The edit distance between two words. Swapping two neighbouring letters counts as one edit.
---@param a string
---@param b string
---@return integer
local function distance(a, b)
  local rows = {}
  for i = 0, #a do
    local row, above = { [0] = i }, rows[i - 1]
    for j = 1, #b do
      if i == 0 then
        row[j] = j
      else
        local x, y = a:byte(i), b:byte(j)
        row[j] = math.min(above[j] + 1, row[j - 1] + 1, above[j - 1] + (x == y and 0 or 1))
        if i > 1 and j > 1 and x == b:byte(j - 1) and y == a:byte(i - 1) then
          row[j] = math.min(row[j], rows[i - 2][j - 2] + 1)
        end
      end
    end
    rows[i] = row
  end
  return rows[#a][#b]
end

---@param name string
---@return string
local function letters(name)
  return (name:sub(1, 64):lower():gsub("[-_ ]", ""))
end

---@param valid table A list of names, or a table keyed by them.
---@return string[]
local function sorted_names(valid)
  local list = {}
  for key, value in pairs(valid) do
    local name = type(key) == "string" and key or value
    list[#list + 1] = type(name) == "string" and name or nil
  end
  table.sort(list)
  return list
end

---The valid name that `name` was probably meant to be; nil if none is close.
---@param name any
---@param valid table A list of names, or a table keyed by them.
---@return string?
function suggest.nearest(name, valid)
  local typed = letters(tostring(name))
  local best, least = nil, math.max(1, (#typed + 1) // 3) + 1
  for _, candidate in ipairs(sorted_names(valid)) do
    local meant = letters(candidate)
    local edits = distance(typed, meant)
    -- If one name contains the other, only a distance of 0 or 1 is a better match.
    if math.min(#typed, #meant) >= 4 and (meant:find(typed, 1, true) or typed:find(meant, 1, true)) then
      edits = math.min(edits, 1.5 + edits / 1000)
    end
    if edits < least then
      best, least = candidate, edits
    end
  end
  return best
end

---Text on one line that is safe for a terminal: control characters, and any bytes that are not UTF-8,
---become `\xNN`.
---@param text string
---@return string
function suggest.printable(text)
  local is_plain = utf8.len(text) and not text:find("\xC2[\x80-\x9F]")
  return (
    text:gsub(is_plain and "[\0-\31\127]" or "[^ -~]", function(byte)
      return ("\\x%02X"):format(byte:byte())
    end)
  )
end

---A value as an error message shows it, briefly.
---@param value any
---@return string
function suggest.show(value)
  local kind = type(value)
  if kind == "string" then
    value = secrets.hide_passwords(value)
    local cut = #value > 60 and (utf8.len(value) and utf8.offset(value, 0, 58) or 58)
    return ('"%s"'):format(suggest.printable(cut and value:sub(1, cut - 1) .. "..." or value))
  elseif kind == "nil" or kind == "boolean" or kind == "number" then
    return tostring(value)
  end
  return "a " .. kind
end

---The end of a message about a wrong name: the nearest valid one, or else all of them.
---@param name any
---@param valid table A list of names, or a table keyed by them.
---@return string
function suggest.hint(name, valid)
  local nearest = suggest.nearest(name, valid)
  return nearest and ('; did you mean "%s"?'):format(nearest)
    or "; the choices are " .. table.concat(sorted_names(valid), ", ")
end

---For example: unknown option "hander"; did you mean "handler"?
---@param what string
---@param name any
---@param valid table A list of names, or a table keyed by them.
---@return string
function suggest.unknown(what, name, valid)
  return ("unknown %s %s%s"):format(what, suggest.show(name), suggest.hint(name, valid))
end

---A key of `fields` that is not in `valid`, or nil. Every process picks the same key.
---@param fields table
---@param valid table A list of names, or a table keyed by them.
---@return any
function suggest.unknown_key(fields, valid)
  local known, found = {}, nil
  for _, name in ipairs(valid) do
    known[name] = true
  end
  for key in pairs(fields) do
    local is_known = known[key] or type(key) == "string" and rawget(valid, key) ~= nil
    if not is_known and (found == nil or tostring(key) < tostring(found)) then
      found = key
    end
  end
  return found
end

---Makes reading an unknown name from `module` raise at the reader's line.
---@generic T: table
---@param module T
---@param what string Such as "strategy".
---@return T
function suggest.strict(module, what)
  return setmetatable(module, {
    __index = function(_, name)
      error(suggest.unknown(what, name, module), 2)
    end,
  })
end

return suggest
