local files = require "spec.support.files"
local loop = require "spec.support.loop"
local msgpack = require "mqrt.native.msgpack"
local process = require "spec.support.process"
local rocketmq = require "spec.support.rocketmq"
local scope = require "spec.support.scope"
local scrape = require "spec.support.scrape"
local scripted = require "spec.support.scripted"
local uv = require "luv"

local PRINTER = "from = 'first', handler = function(msg) print(msg.offset) end"

describe("a client that half-closes after its request", function()
  --- Returns all that the server sends before it closes.
  local function exchange(socket, address, request)
    local received, closed = "", false
    address[#address + 1] = function()
      socket:write(request)
      socket:shutdown()
      socket:read_start(function(_, chunk)
        received, closed = received .. (chunk or ""), not chunk
      end)
    end
    socket:connect(table.unpack(address))
    process.wait("the server to close", function()
      return closed
    end)
    loop.close(socket)
    return received
  end

  it("gets its page", function()
    local child = scripted.start(PRINTER, { "--metrics", "0" })
    local function get(request)
      return exchange(uv.new_tcp(), { "127.0.0.1", scrape.port(child) }, request)
    end
    scripted.ask(child, "x")
    for _ = 1, 20 do
      assert.matches("^HTTP/1.1 200", get "GET /healthz HTTP/1.1\r\n\r\n")
    end
    assert.matches("\nmqrt_ready 1", get "GET /metrics HTTP/1.1\r\n\r\n")
    assert.matches("^HTTP/1.1 400", get "GET /healthz")
  end)

  it("gets every reply of the control socket, and is then closed", function()
    local child = scripted.start(PRINTER)
    scripted.ask(child, "x")
    local requests = msgpack.encode { 0, 1, "status", {} } .. msgpack.encode { 0, 2, "reload", {} }
    local replies = msgpack.unpacker():feed(exchange(uv.new_pipe(), { child.socket }, requests))
    assert.same({ 1, 2, msgpack.null }, { replies[1][2], replies[2][2], replies[2][3] })
    assert.equal("", exchange(uv.new_pipe(), { child.socket }, ""))
  end)
end)

-- A sanitizer's runtime must be the first library, so nothing else can be preloaded.
if not process.SANITIZED then
  describe("a name whose first address accepts and stays silent", function()
    local function environment(port)
      local silent = uv.new_tcp()
      scope.defer(function()
        loop.close(silent)
      end)
      assert(silent:bind("127.0.0.2", tonumber(port)))
      assert(silent:listen(64, function() end))
      local library = files.folder() .. "/two_addresses.so"
      local source = files.ROOT .. "/spec/fixtures/two_addresses.c"
      process.run({ "cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source, "-ldl" }):succeed()
      return { LD_PRELOAD = library, no_proxy = "*" }
    end

    it("is reached at its second, as a name server", function()
      local cluster = rocketmq.sandbox { "--topic", "t:1" }
      cluster.client:send("t", 1)
      local port = cluster.namesrv:match "%d+$"
      local script = files.script(scripted.source(PRINTER))
      local child = process.mqrt { script, "--namesrv", "two.invalid:" .. port, env = environment(port) }
      assert.same({ "0" }, child:wait_lines(1))
    end)

    it("is reached at its second, by a later HTTP request", function()
      local port = process.lua({ files.ROOT .. "/spec/support/http_server.lua" }):wait_for "port (%d+)\n"
      local options = [[handler = function()
        for _ = 1, 30 do -- Fewer than the silent server's backlog, which would then stop accepting.
          if mqrt.http.request { url = "http://two.invalid:%s/", timeout = 0.3 } then
            return print "answered"
          end
        end
      end]]
      local child = scripted.run(options:format(port), "x\n", { env = environment(port) })
      assert.equal("answered\n", child:succeed())
    end)
  end)
end
