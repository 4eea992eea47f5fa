-- What scripts get from the process that runs them: the Lua side of the real driver. The simulator's is
-- mqrt.testing.environment.

---@class mqrt.Environment
---@field globals fun(): table The global variables for one task's script. No other task shares them.
---@field limit_memory fun(bytes: number) Limits the memory of the task's script.
---@field http fun(request: table): table?, string?, table?
---@field is_output_blocked fun(): any Whether some task is waiting to write to standard output.

local system = require "mqrt.native.system"

---@type mqrt.Environment
return {
  globals = function()
    return _G -- Each task has a Lua state of its own.
  end,
  limit_memory = system.limit_memory,
  http = function(request)
    return require("mqrt.runtime.http").request(request)
  end,
  is_output_blocked = system.blocked_write,
}
