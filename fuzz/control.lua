-- Whatever a client of the control socket sends, in pieces of any size, the member does not crash and
-- all that it answers is msgpack-RPC. The first byte is the size of the pieces.

local msgpack = require "mqrt.native.msgpack"

local services = {}

function services.listen()
  return 1
end

function services.reply(_, _, bytes, closes)
  assert(closes or msgpack.decode(bytes)[1] == 1, "the reply is no response")
end

local function try(bytes)
  package.loaded["mqrt.native.services"] = services
  local mqrt = require "mqrt"
  local cluster = require("mqrt.testing").cluster { topics = { t = 1 }, log = false, seed = 1 }
  local function wait()
    return mqrt.wait(60)
  end
  local member = cluster:join(mqrt.consumer { group = "g", subscribe = "t", from = "first", handler = wait })
  cluster:send("t", "stuck")
  cluster:advance(0.1)

  local supervisor, size = member._supervisor, (bytes:byte() or 0) + 1
  require("mqrt.runtime.supervisor.control").attach(supervisor, "socket")
  for at = 2, #bytes, size do
    supervisor:emit("control", 1, bytes:sub(at, at + size - 1))
  end
  cluster:advance(0.1)
  assert(member:is_running() or member:exit_code() == 0, "the member crashed")
  cluster:close()
end

local seeds = { try = try }
for index, method in ipairs { "status", "pause", "resume", "rebalance", "reload", "skip", "stop", "other" } do
  local params = { queue = "t/broker-a/0", group = "g", offset = 0, allow_resubscribe = true }
  seeds[#seeds + 1] = "\255" .. msgpack.encode { 0, index, method, { params } }
  seeds[#seeds + 1] = "\2" .. msgpack.encode { 2, method, {} } .. msgpack.encode { 0, index, method, {} }
end
return seeds
