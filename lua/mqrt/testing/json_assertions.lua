-- Makes busted's `assert.same` compare a JSON view by its contents. luassert does that only for tables.

local json = require "mqrt.native.json"

local json_assertions = {}

---@param value any
---@param seen table<table, boolean>
---@return boolean
local function has_view(value, seen)
  if type(value) ~= "table" or seen[value] then
    return getmetatable(value) == "JSON view"
  end
  seen[value] = true
  for _, member in next, value do
    if has_view(member, seen) then
      return true
    end
  end
  return false
end

---Does nothing outside busted, or a second time.
function json_assertions.install()
  local namespaces = package.loaded["luassert.namespaces"]
  local same = namespaces and namespaces.assertion.same
  if not same or same.compares_views then
    return
  end
  local compare = same.callback
  same.compares_views = true
  function same.callback(state, arguments, level)
    for i = 1, 2 do
      if has_view(arguments[i], {}) then
        arguments[i] = json.plain(arguments[i])
      end
    end
    return compare(state, arguments, level)
  end
end

return json_assertions
