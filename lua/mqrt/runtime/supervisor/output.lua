-- Logs that nobody reads standard output. Handlers then wait, and nothing else would show why.

local system = require "mqrt.native.system"

local POLL_SECONDS = 2

local output = {}

---@param supervisor mqrt.Supervisor
function output.attach(supervisor)
  supervisor:go(function()
    local last, logged = nil, nil
    while true do
      supervisor:wait(nil, POLL_SECONDS)
      local blocked_write = system.blocked_write()
      if blocked_write and blocked_write == last and blocked_write ~= logged then
        logged = blocked_write
        supervisor.task.log(
          "warn",
          "standard output is a full pipe that nobody is reading; handlers wait until it is read"
        )
      end
      last = blocked_write
    end
  end)
end

return output
