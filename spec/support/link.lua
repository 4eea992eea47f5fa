-- A TCP connection that carries whole RocketMQ frames, as bytes. The client and the proxy use it.

local loop = require "spec.support.loop"
local uv = require "luv"

local link = {}

local Link = {}
Link.__index = Link

function Link:take(chunk)
  self.chunks[#self.chunks + 1] = chunk
  self.size = self.size + #chunk
  if self.size < self.needed then
    return
  end
  local bytes, at = table.concat(self.chunks), 1
  while true do
    local left = #bytes - at + 1
    self.needed = 4 + (left >= 4 and string.unpack(">I4", bytes, at) or 0)
    if left < self.needed or self.closed then
      self.chunks, self.size = { bytes:sub(at) }, left
      return
    end
    self.on_frame(bytes:sub(at, at + self.needed - 1))
    at = at + self.needed
  end
end

function Link:read()
  self.socket:nodelay(true)
  self.socket:read_start(loop.guard(function(err, chunk)
    if chunk then
      self:take(chunk)
    else
      self:close(err or "closed by the peer")
    end
  end))
end

function Link:write(bytes)
  if not self.closed then
    self.socket:write(bytes)
  end
end

--- Afterwards `closed` holds the reason.
function Link:close(reason)
  if not self.closed then
    self.closed = reason or "closed"
    loop.close(self.socket)
    self.on_close()
  end
end

local function new(socket, on_frame, on_close)
  local fields = { socket = socket, on_frame = on_frame, on_close = on_close or function() end }
  fields.chunks, fields.size, fields.needed = {}, 0, 4
  return setmetatable(fields, Link)
end

--- Takes the connection that waits at `server`.
function link.accept(server, on_frame, on_close)
  local self = new(uv.new_tcp(), on_frame, on_close)
  server:accept(self.socket)
  self:read()
  return self
end

--- Connects to a loopback address. What is written meanwhile waits.
function link.connect(address, on_frame, on_close)
  local host, port = address:match "^(127%.[%d.]+):(%d+)$"
  assert(host, "specs connect to loopback only, not to " .. address)
  local self = new(uv.new_tcp(), on_frame, on_close)
  self.socket:connect(
    host,
    tonumber(port),
    loop.guard(function(err)
      if err then
        self:close(err)
      elseif not self.closed then
        self:read()
      end
    end)
  )
  return self
end

return link
