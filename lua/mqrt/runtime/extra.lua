-- Refuses arguments that a function of the library would otherwise ignore.
--
-- A call in the last position passes all of its results, so some extra values are accidents that mean
-- nothing: nil, the count that `gsub` returns after its string, and the message that `assert` returns
-- after its value. Those are allowed.

local extra = {}

---@param last any The argument before `value`.
---@param value any
---@return boolean
function extra.is_accident(last, value)
  if type(value) == "string" then
    return value:find "^%a%S* " ~= nil
  end
  return value == nil or type(last) == "string" and math.type(value) == "integer"
end

---@param usage string
---@param value any
local function refuse(usage, value)
  local text =
    "%s takes no more arguments, but got %s (put a call in parentheses to pass only its first result)"
  error(text:format(usage, require("mqrt.config.suggest").show(value)), 4)
end

---Raises at the line that called the caller, if an extra argument looks intended.
---@param usage string Such as "mqrt.sleep(seconds)".
---@param last any The last argument that the function takes.
---@param ... any The arguments after it.
function extra.refuse(usage, last, ...)
  for i = 1, select("#", ...) do
    local value = select(i, ...)
    if not extra.is_accident(last, value) then
      refuse(usage, value)
    end
  end
end

---The same for a decoder. Its text often comes from a call that also returns a status or headers, so
---it refuses only a table or a function directly after the text.
---@param usage string
---@param _ any The text.
---@param value any
function extra.refuse_options(usage, _, value)
  if type(value) == "table" or type(value) == "function" then
    refuse(usage, value)
  end
end

return extra
