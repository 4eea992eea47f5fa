-- One line on stderr that shows long work moving. It appears only on a terminal, and only once the
-- work has lasted a moment.

local system = require "mqrt.native.system"
local tasks = require "mqrt.runtime.tasks"
local text = require "mqrt.cli.admin.text"

local progress = {}

local STDERR = 2
local FIRST_DELAY, INTERVAL = 0.5, 0.1
local ERASE_LINE = "\r\27[K"

local due, is_shown = nil, false

---@param what string
---@param done integer
---@param total? integer
function progress.show(what, done, total)
  local now = assert(tasks.current()).clock()
  due = due or system.is_terminal(STDERR) and now + FIRST_DELAY or math.huge
  if now >= due then
    due, is_shown = now + INTERVAL, true
    io.stderr:write(
      ERASE_LINE .. what .. ": " .. text.number(done) .. (total and " of " .. text.number(total) or "")
    )
  end
end

---Call it before writing anything else.
function progress.clear()
  if is_shown then
    is_shown = false
    io.stderr:write(ERASE_LINE)
  end
end

return progress
