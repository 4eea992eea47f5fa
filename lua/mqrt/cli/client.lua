-- A connection to RocketMQ with no script and no group, for the commands that send and administer.
--
--   local client = require("mqrt.cli.client").open(args) -- Merge `client.flags` into the command's.
--   local reply, err = client:request(nil, 105, { topic = "orders" })
--
-- To have many in flight, start them all, and then await each.

local arguments = require "mqrt.cli.arguments"
local settings = require "mqrt.config.settings"
local tasks = require "mqrt.runtime.tasks"

local DEFAULT_TIMEOUT = 5

---@class mqrt.Client
---@field task mqrt.Task
---@field settings mqrt.Settings
local Client = {}
Client.__index = Client

local client = { flags = {} }

for name, flag in pairs(settings.flags) do
  local is_for_connecting = name == "namesrv"
    or name == "namespace"
    or name == "access_key"
    or name:find "^tls"
  client.flags[name] = is_for_connecting and flag or nil
end

---Opens the process's one core. A wrong setting ends the command with exit code 2.
---@param args table The command's.
---@return mqrt.Client
function client.open(args)
  local task = assert(tasks.current())
  local ok, resolved = pcall(settings.resolve, args, os.getenv)
  if not ok then
    arguments.refuse("%s", resolved)
  elseif not resolved.namesrv then
    arguments.refuse "no name server: give --namesrv HOST:PORT, or set NAMESRV_ADDR"
  end
  local connected, err = require("mqrt.native.services").connect(resolved.tls)
  if not connected then
    arguments.refuse("%s", err)
  end
  tasks.open_core(task, resolved, require("mqrt.native.system").hostname())
  return setmetatable({ task = task, settings = resolved }, Client)
end

---Names in a request are those of the wire: see `names.wrap`.
---@param address string? A broker's "host:port"; nil asks the name servers in turn.
---@param code integer
---@param fields? table<string, string|integer|boolean>
---@param body? string
---@param timeout? number
---@return integer call
function Client:start_request(address, code, fields, body, timeout)
  return self.task.request(address, code, fields, body, timeout or DEFAULT_TIMEOUT)
end

---Raises if the topic's name or the message is wrong.
---@param topic string Without the namespace.
---@param message mqrt.Outgoing|mqrt.Message|string
---@return integer call
function Client:start_send(topic, message)
  return tasks.start_send(self.task, topic, message)
end

---@param call integer
---@return any result An mqrt.Reply, whatever its code; or the id of a message.
---@return string? err Why there is none.
function Client:await(call)
  return self.task.await(call)
end

---@return mqrt.Reply?
---@return string? err
function Client:request(...)
  return self:await(self:start_request(...))
end

---@return string? id
---@return string? err
function Client:send(...)
  return self:await(self:start_send(...))
end

return client
