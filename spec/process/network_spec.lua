local files = require "spec.support.files"
local ports = require "spec.support.ports"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local rocketmq = require "spec.support.rocketmq"

local SCRIPT = [[
  return require("mqrt").consumer {
    group = "billing", subscribe = "orders", from = "first",
    handler = function(msg) print(#msg.body) end,
  }
]]

local function consume(namesrv, ...)
  return process.mqrt { files.script(SCRIPT), "--namesrv", namesrv, ... }
end

-- It sends itself messages of `size` bytes once it has a queue.
local ECHO = [[
  local mqrt = require "mqrt"
  return mqrt.consumer {
    group = "billing", subscribe = "orders", from = "first",
    on_assign = function()
      for _ = 1, 4 do assert(mqrt.send("orders", { body = ("x"):rep($size), compress = false })) end
    end,
    handler = function(msg) print(#msg.body) end,
  }
]]

local function echo(namesrv, size)
  return process.mqrt { files.script(ECHO, { size = size }), "--namesrv", namesrv }
end

local function serve_sandbox(address)
  process.mqrt({ "sandbox", "--listen", address, "--topic", "orders:1" }):wait_for(address:match "%d+$")
end

describe("a connection", function()
  it("reaches an IPv6 address", function()
    local address = "[::1]:" .. ports.free()
    serve_sandbox(address)
    echo(address, 5):wait_lines(4)
  end)

  it("reaches a host name", function()
    local port = ports.free()
    serve_sandbox("127.0.0.1:" .. port)
    echo("localhost:" .. port, 5):wait_lines(4)
  end)

  it("says that it was refused, and is made once the server is there", function()
    local address = ports.address()
    local member = echo(address, 5)
    member:wait_for "connection refused"
    serve_sandbox(address)
    member:wait_lines(4)
  end)

  it("carries frames far larger than a socket's buffer, both ways", function()
    local size = 3 << 20
    local member = echo(rocketmq.sandbox({ "--topic", "orders:1" }).namesrv, size)
    member:wait_lines(4)
    assert.equal((size .. "\n"):rep(4), member.stdout)
  end)

  it("is closed by a damaged frame, and made again", function()
    local cluster = rocketmq.sandbox { "--topic", "orders:1" }
    local net = proxy.start(cluster)
    local damage = net:on({ code = "pull", times = 1 }, function(exchange)
      exchange:write "\127\255\255\255\0\0\0\0"
    end)
    cluster.client:send("orders", 3)
    local member = consume(net.namesrv)
    member:wait_lines(3)
    assert.equal(1, damage.hits)
    assert.matches("frame", member.stderr)
    assert.equal(0, member:stop())
  end)
end)

describe("TLS", function()
  local folder

  local function path(name)
    return ("%s/%s"):format(folder, name)
  end

  local function certify(name, subject, ...)
    -- stylua: ignore
    process.start {
      "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
      "-subj", "/CN=" .. name, "-addext", "subjectAltName=" .. subject,
      "-keyout", path(name .. ".key"), "-out", path(name .. ".pem"), ...
    }:succeed()
  end

  setup(function()
    folder = files.folder {}
    for name, subject in pairs { ip = "IP:127.0.0.1", named = "DNS:localhost", client = "DNS:client.test" } do
      certify(name, subject)
    end
  end)

  -- A server that prints what it decrypts. A member's first request names its topic.
  local function serve(name, ...)
    local address = ports.address()
    -- stylua: ignore
    local server = process.start {
      "openssl", "s_server", "-accept", address,
      "-cert", path(name .. ".pem"), "-key", path(name .. ".key"), ...
    }
    server:wait_for "ACCEPT"
    return server, address
  end

  it("refuses a certificate from an unknown authority, unless told to verify nothing", function()
    local server, address = serve "ip"
    local member = consume(address, "--tls")
    member:wait_for "certificate was refused: self.signed"
    member:stop()
    assert.not_matches("orders", server.stdout)
    consume(address, "--tls-verify", "false")
    server:wait_for "orders"
  end)

  it("accepts a certificate of the CA file that has the address", function()
    local server, address = serve "ip"
    consume(address, "--tls-ca", path "ip.pem")
    server:wait_for "orders"
  end)

  it("accepts a certificate whose issuer is in the CA file, though the root is not", function()
    for _, link in ipairs { { "middle", "named" }, { "leaf", "middle" } } do
      local name, issuer = table.unpack(link)
      certify(name, "IP:127.0.0.1", "-CA", path(issuer .. ".pem"), "-CAkey", path(issuer .. ".key"))
    end
    local server, address = serve "leaf"
    consume(address, "--tls-ca", path "client.pem"):wait_for "certificate was refused"
    consume(address, "--tls-ca", path "middle.pem")
    server:wait_for "orders"
  end)

  it("trusts a replaced CA file from the next connection on", function()
    local server, address = serve "ip"
    local ca_file = files.write(path "replaced.pem", files.read(path "client.pem"))
    consume(address, "--tls-ca", ca_file):wait_for "certificate was refused"
    files.write(ca_file, files.read(path "ip.pem"))
    server:wait_for "orders"
  end)

  it("refuses a certificate for another address or name", function()
    local _, by_name = serve "named"
    consume(by_name, "--tls-ca", path "named.pem"):wait_for "IP address mismatch"
    local _, by_ip = serve "ip"
    consume("localhost" .. by_ip:match ":%d+", "--tls-ca", path "ip.pem"):wait_for "hostname mismatch"
  end)

  it("expects the server name in place of the address, if one is set", function()
    local server, address = serve "named"
    consume(address, "--tls-ca", path "named.pem", "--tls-server-name", "localhost")
    server:wait_for "orders"
  end)

  it("shows a client certificate to a server that requires one", function()
    local server, address = serve("ip", "-Verify", "1", "-CAfile", path "client.pem", "-verify_return_error")
    local member = consume(address, "--tls-ca", path "ip.pem")
    member:wait_for "certificate"
    member:stop()
    assert.not_matches("orders", server.stdout)
    consume(
      address,
      "--tls-ca",
      path "ip.pem",
      "--tls-cert",
      path "client.pem",
      "--tls-key",
      path "client.key"
    )
    server:wait_for "orders"
  end)

  it("suspects that a server which hangs up serves no TLS", function()
    consume(rocketmq.sandbox({}).namesrv, "--tls"):wait_for "does it serve TLS"
  end)

  it("names a file that cannot be used, before anything starts", function()
    for _, case in ipairs {
      { "missing.pem as the TLS CA file: no such file", "--tls-ca", path "missing.pem" },
      { "ip.key as the TLS CA file", "--tls-ca", path "ip.key" },
      { "ip.key as the TLS key", "--tls-cert", path "client.pem", "--tls-key", path "ip.key" },
    } do
      local member = consume(ports.address(), table.unpack(case, 2))
      member:wait()
      assert.equal(2, member.code)
      assert.matches(case[1], member.stderr, 1, true)
    end
  end)
end)
