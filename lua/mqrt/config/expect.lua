-- Readers of option values. A reader takes what a user gave, and returns it in normal form, or nil and an
-- error message.

local suggest = require "mqrt.config.suggest"

---@alias mqrt.Reader fun(value: any, now: number?): any, string?

local expect = {}

---@param wanted string
---@param value any
---@return nil, string
function expect.refuse(wanted, value)
  return nil, ("expected %s, not %s"):format(wanted, suggest.show(value))
end

---Whether `value` can be called: busted's spies and stubs are tables that can.
---@param value any
---@return boolean
function expect.is_callable(value)
  local meta = debug.getmetatable(value)
  return type(value) == "function" or meta ~= nil and meta.__call ~= nil
end

---@type mqrt.Reader
function expect.callable(value)
  if not expect.is_callable(value) then
    return expect.refuse("a function", value)
  end
  return value
end

---Text without the spaces around it.
---@type mqrt.Reader
function expect.text(value)
  local text = type(value) == "string" and value:match("^%s*(.*%S)")
  if not text or text:find("%c") then
    return expect.refuse("one line of text", value)
  end
  return text
end

-- stylua: ignore
local BOOLEANS = {
  ["true"] = true, yes = true, on = true, ["1"] = true,
  ["false"] = false, no = false, off = false, ["0"] = false,
}

---@type mqrt.Reader
function expect.boolean(value)
  local boolean = BOOLEANS[tostring(value):lower():match("^%s*(%w+)%s*$")]
  if boolean == nil then
    return expect.refuse("true or false", value)
  end
  return boolean
end

---A number may come as text, since that is how `os.getenv` gives it.
---@param what string
---@param least number
---@param most number
---@return mqrt.Reader
function expect.number(what, least, most)
  return function(value)
    local number = tonumber(value)
    if not (number and number >= least and number <= most) then
      return expect.refuse(("%s from %s to %s"):format(what, least, most), value)
    end
    return number
  end
end

---@param least integer
---@param most integer
---@return mqrt.Reader
function expect.integer(least, most)
  return function(value)
    local integer = tonumber(value) and math.tointeger(tonumber(value))
    if not (integer and integer >= least and integer <= most) then
      return expect.refuse(("a whole number from %d to %d"):format(least, most), value)
    end
    return integer
  end
end

---One of `words`, in any letter case.
---@param words string[]
---@param wanted string What the error says was expected, if no word is similar.
---@return mqrt.Reader
function expect.word(words, wanted)
  return function(value)
    local typed = type(value) == "string" and value:lower():match("^%s*(.*%S)")
    for _, word in ipairs(words) do
      if typed == word then
        return word
      end
    end
    if typed and suggest.nearest(typed, words) then
      return nil, suggest.unknown("value", value, words)
    end
    return expect.refuse(wanted, value)
  end
end

---The reader called `name` in `module`. The module is loaded only if the option is given.
---@param module string
---@param name string
---@return mqrt.Reader
function expect.from(module, name)
  return function(value, now)
    return require(module)[name](value, now)
  end
end

return expect
