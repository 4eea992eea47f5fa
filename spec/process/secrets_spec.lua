local files = require "spec.support.files"
local process = require "spec.support.process"
local scripted = require "spec.support.scripted"

local ACCOUNT = { MQRT_ACCESS_KEY = "account", MQRT_SECRET_KEY = "hunter2", no_proxy = "*" }

describe("a secret in a script that does not load", function()
  it("is in neither the log nor the status", function()
    local child = scripted.start("handler = function() print 'ok' end", { "--no-watch" })
    scripted.ask(child, "x")
    for _, slip in ipairs {
      'secret_key = "hunter2,',
      "secret_key = 'hunter2\\q',",
      'secret_key = "ab"hunter2"cd",',
      'secret_key = "ab" "hunter2",',
      "secret_key = 12hunter2,",
      "secret_key = hunter2/abc,",
      'secret_key = "ab\\300hunter2",',
    } do
      files.write(child.script, scripted.source(slip .. "\nhandler = print"))
      local reload = scripted.ctl(child, "reload")
      assert.matches("consumer.lua:2: ", reload.stderr)
      assert.not_matches("hunter", reload.stderr .. scripted.ctl(child, "status", "--json"):succeed())
    end
    assert.not_matches("hunter", child.stderr)
    assert.not_matches("'12h", child.stderr)
  end)

  it("is not shown by mqrt check, or when it is in a module", function()
    local folder = files.folder { ["keys.lua"] = 'return "hunter2\n', ["consumer.lua"] = "require 'keys'" }
    for _, command in ipairs { "check", "--sandbox" } do
      local child = process.run_mqrt { command, folder .. "/consumer.lua" }
      assert.matches("keys.lua:1: unfinished string", child.stdout .. child.stderr)
      assert.not_matches("hunter", child.stdout .. child.stderr)
    end
  end)
end)

describe("the password of a URL", function()
  it("is left out of a handler's error", function()
    local options = "max_retries = 0, handler = function() error 'no postgres://bob:hunter/2@db/shop' end"
    local child = scripted.run(options, "x\n")
    assert.matches("postgres://***@db/shop", child.stderr, 1, true)
    assert.not_matches("hunter", child.stderr)
  end)

  it("is left out of a refused setting", function()
    local script = files.script(scripted.source "handler = print")
    for _, flag in ipairs { "--namesrv", "--buffer-mb" } do
      local child = process.run_mqrt { script, flag, "tcp://bob:hunter2@127.0.0.1:1" }
      assert.equal(2, child.code)
      assert.not_matches("hunter", child.stderr)
    end
  end)
end)

describe("a child process", function()
  it("does not get the secret key, which the script can still read", function()
    local options = [[handler = function()
      print(os.getenv "MQRT_SECRET_KEY", io.popen("env; cat /proc/$PPID/environ"):read("a"):find "hunter2")
      os.execute "echo ${MQRT_SECRET_KEY-unset} $MQRT_ACCESS_KEY"
    end]]
    assert.equal("hunter2\tnil\nunset account\n", scripted.run(options, "x\n", { env = ACCOUNT }):succeed())
  end)

  it("inherits no socket, file or pipe", function()
    local port = process.lua({ files.ROOT .. "/spec/support/http_server.lua" }):wait_for "port (%d+)\n"
    local options = ([[handler = function()
      assert(mqrt.http.request "http://127.0.0.1:%s/")
      local file, pipe = io.open "/dev/null", io.popen "true"
      local list = "ls /proc/$$/fd; true"
      io.write(io.popen(list):read "a")
      os.execute(list)
    end]]):format(port)
    assert.equal("0\n1\n2\n0\n1\n2\n", scripted.run(options, "x\n", { env = ACCOUNT }):succeed())
  end)
end)
