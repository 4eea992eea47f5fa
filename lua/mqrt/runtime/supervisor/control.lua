-- The control socket: msgpack-RPC, on a Unix socket that only its owner can open.
--
-- A request is [0, id, method, params], where `params` is empty or holds one map. The response is
-- [1, id, error, result]. Anything else closes that client, and no other.

local msgpack = require "mqrt.native.msgpack"
local services = require "mqrt.native.services"

local control = {}

local REQUEST, RESPONSE, NOTIFICATION = 0, 1, 2
local REQUEST_MAX_BYTES = 64 << 10
local MAX_PENDING = 64

---@param message any
---@return { id: integer?, method: string, params: table }? request Nil if it is malformed.
local function parse(message)
  local id, method, params
  if type(message) ~= "table" then
    return nil
  elseif message[1] == REQUEST and #message == 4 and math.type(message[2]) == "integer" then
    id, method, params = message[2], message[3], message[4]
  elseif message[1] == NOTIFICATION and #message == 3 then
    method, params = message[2], message[3]
  end
  params = type(params) == "table" and (params[1] or {})
  if type(method) ~= "string" or type(params) ~= "table" then
    return nil
  end
  params.script = nil -- A client may reload the script, but not name another.
  return { id = id, method = method, params = params }
end

---Listens at `path`.
---@param supervisor mqrt.Supervisor
---@param path string
---@return string? err
function control.attach(supervisor, path)
  local listener, listen_err = services.listen("control", { path = path })
  if not listener then
    return listen_err
  end
  ---@type table<integer, { unpacker: mqrt.Unpacker, pending: integer, refused: boolean?, ended: boolean? }>
  local clients = {}

  local function close_if_finished(id, client)
    if client.ended and client.pending == 0 then
      services.reply(listener, id, "", true)
    end
  end

  local function serve(id, client, request)
    client.pending = client.pending + 1
    supervisor:request(request.method, request.params, function(result, err)
      client.pending = client.pending - 1
      if request.id then
        local response = { RESPONSE, request.id, err or msgpack.null, result or msgpack.null }
        services.reply(listener, id, msgpack.encode(response))
      end
      close_if_finished(id, client)
    end)
  end

  ---@return string? problem
  local function feed(id, client, bytes)
    local ok, messages = pcall(client.unpacker.feed, client.unpacker, bytes)
    if not ok then
      return tostring(messages)
    end
    for _, message in ipairs(messages) do
      local request = parse(message)
      if not request then
        return "it sent something other than a msgpack-RPC request"
      elseif client.pending >= MAX_PENDING then
        return ("it has more than the limit of %d requests waiting"):format(MAX_PENDING)
      end
      serve(id, client, request)
    end
  end

  supervisor:on("control", function(id, bytes)
    if not bytes then
      clients[id] = nil
      return
    end
    local client = clients[id] or { unpacker = msgpack.unpacker(REQUEST_MAX_BYTES), pending = 0 }
    client.ended, clients[id] = bytes == "", client
    close_if_finished(id, client)
    -- What it sent before it was closed may still be in the mailbox.
    local problem = not client.refused and feed(id, client, bytes)
    if problem then
      client.refused = true
      supervisor.task.log("warn", "closing a client of the control socket: " .. problem)
      services.reply(listener, id, "", true)
    end
  end)
end

return control
