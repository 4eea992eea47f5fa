-- A version of a script: what one successful load of it found. It never changes, so jobs that began under
-- one version are not affected by the next. The tasks that run it are its pool (see pool.lua).

---@class mqrt.Version
---@field script string|table A path; or, in the simulator, what a script returns.
---@field name string For messages.
---@field hash string Of the files that it read while it loaded.
---@field loaded_at number Epoch seconds at which it began to load.
---@field consumers mqrt.Summary[]

local version = {}

local function refuse_change(_, key)
  error(("a script version cannot be changed, and %s is part of one"):format(key), 2)
end

---@generic T: table
---@param fields T
---@return T
local function read_only(fields)
  return setmetatable({}, {
    __index = fields,
    __newindex = refuse_change,
    __len = function()
      return #fields
    end,
    __pairs = function()
      return next, fields
    end,
  })
end

---@param fields mqrt.Version Do not keep this table.
---@return mqrt.Version
function version.new(fields)
  local consumers = {}
  for index, summary in ipairs(fields.consumers) do
    consumers[index] = read_only(summary)
  end
  fields.consumers = read_only(consumers)
  return read_only(fields)
end

return version
