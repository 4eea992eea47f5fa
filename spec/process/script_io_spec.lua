local files = require "spec.support.files"
local loop = require "spec.support.loop"
local rocketmq = require "spec.support.rocketmq"
local scope = require "spec.support.scope"
local scripted = require "spec.support.scripted"
local uv = require "luv"

local function fifo()
  local path = files.folder() .. "/fifo"
  require("spec.support.process").run({ "mkfifo", path }):succeed()
  local fd = assert(uv.fs_open(path, "r+", 0))
  scope.defer(function()
    uv.fs_close(fd)
  end)
  return path, fd
end

describe("what a handler writes to a file", function()
  for name, open in pairs {
    ["io.open"] = "io.open(%q, 'a')",
    ["io.output"] = "io.output(%q)",
    ["io.popen"] = "io.popen('exec setsid cat >' .. %q, 'w')",
  } do
    it("from " .. name .. " survives a kill once its message is committed", function()
      local cluster, path = rocketmq.sandbox { "--topic", "t:1" }, files.folder() .. "/out"
      cluster.client:send("t", 3)
      local options = [[from = "first", on_start = function() out = %s end,
        handler = function(msg) out:write(msg.offset, "\n") end]]
      local child = scripted.start(options:format(open:format(path)), { cluster = cluster })
      child:wait_until("the commit", function()
        return cluster.client:lag("g", "t") == 0
      end)
      child:stop "kill"
      child:wait_until("the lines", function()
        return files.read(path) == "0\n1\n2\n"
      end)
    end)
  end

  for name, code in pairs {
    ["stays open"] = "out = io.open('/dev/full', 'w') out:write 'x'",
    ["is closed with no check"] = "io.open('/dev/full', 'w'):write('x'):close()",
    ["is closed by <close>"] = "local out <close> = io.open('/dev/full', 'w') out:write 'x'",
  } do
    it("is not committed if the disk is full, and the file " .. name, function()
      local cluster = rocketmq.sandbox { "--topic", "t:1" }
      cluster.client:send("t", 3)
      local options = "from = 'first', handler = function(msg) if msg.offset == 1 then %s end end"
      local child = scripted.start(options:format(code), { cluster = cluster })
      assert.equal(1, child:wait())
      assert.matches("cannot write to /dev/full: No space left", child.stderr)
      assert.equal(2, cluster.client:lag("g", "t"))
    end)
  end

  it("is not committed if a large write fails with no check", function()
    local options = "handler = function() out = io.open('/dev/full', 'w') out:write(('x'):rep(1 << 16)) end"
    local child = scripted.run(options, "1\n")
    assert.equal(1, child.code)
    assert.matches("cannot write to /dev/full", child.stderr)
  end)

  it("is only retried if the handler returns the failure", function()
    local options = [[handler = function(msg)
      print(msg.retries)
      return io.open(msg.retries == 0 and "/dev/full" or "/dev/null", "w"):write("x"):close()
    end]]
    assert.equal("0\n1\n", scripted.run(options, "1\n"):succeed())
  end)
end)

describe("io.popen", function()
  it("reads, writes and gives the exit status as Lua's own does", function()
    local options = [[handler = function()
      local pipe = io.popen "echo out; exit 3"
      print(pipe:read "l", pipe:close())
      print(io.popen("cat", "w"):write("in\n"):close())
      print(io.popen("kill -9 $$"):close())
      print(pcall(io.popen, "true", "rw"))
    end]]
    local expected = "^out\tnil\texit\t3\nin\ntrue\texit\t0\nnil\tsignal\t9\nfalse\t.*invalid mode"
    assert.matches(expected, scripted.run(options, "x\n"):succeed())
  end)

  it("does not wait for the child of another worker", function()
    local options = [[workers = 2, handler = function(msg)
      if msg.body == "slow" then
        local pipe = io.popen("head -1 " .. %q)
        print "reading" io.flush()
        print(pipe:read "l")
      else
        print(io.popen("echo quick"):read "l")
      end
    end]]
    local path, fd = fifo()
    local child = scripted.start(options:format(path))
    assert.equal("reading", scripted.ask(child, "slow"))
    for _ = 1, 3 do
      assert.equal("quick", scripted.ask(child, "quick"))
    end
    uv.fs_write(fd, "slow\n")
    assert.equal("slow", child:wait_lines(5)[5])
  end)
end)

describe("while nobody reads standard output", function()
  it("the log says so, queues are handed over, and a reload works", function()
    local cluster = rocketmq.sandbox { "--topic", "t:2" }
    cluster.client:send("t", 40)
    local options = "from = 'first', handoff_timeout = 0.2, handler = function() print(('x'):rep(%d)) end"
    local blocked = scripted.start(options:format(50000), { cluster = cluster, stdout = (fifo()) })
    blocked:wait_for "standard output is a full pipe that nobody is reading"

    local newcomer = scripted.start(options:format(1), { cluster = cluster })
    newcomer:wait_lines(10)
    assert.equal("reloaded\n", scripted.ctl(blocked, "reload"):succeed())
    assert.not_matches("allocate", blocked.stderr)
  end)
end)

describe("a file that its writer has not closed", function()
  local function start()
    local child = scripted.start("handler = function() print(text) end", {
      prelude = "local text = mqrt.read 'data'",
      files = { data = "old" },
    })
    assert.equal("old", scripted.ask(child, "x"))
    return child
  end

  local function begin_writing(path, text)
    local file = assert(io.open(path, "w"))
    assert(file:write(text)):flush()
    return file
  end

  local function after_reload(child)
    child:wait_for "INFO +reloaded"
    return scripted.ask(child, "x")
  end

  it("is not reloaded until it is closed", function()
    local child = start()
    local file = begin_writing(child.folder .. "/data", "half")
    child:wait_for "data has changed, but its writer has not closed it"
    assert.equal("old", scripted.ask(child, "x"))
    assert(file:write " and half"):close()
    assert.equal("half and half", after_reload(child))
  end)

  it("is not reloaded if it is a script that already parses", function()
    local child = start()
    local head = "local word = 'half' local c = require 'mqrt'.consumer "
      .. "{ group = 'g', subscribe = 't', handler = function() print(word) end } return c"
    os.remove(child.script)
    local file = begin_writing(child.script, head)
    loop.sleep(0.4)
    assert(file:write ", (function() word = 'whole' end)()"):close()
    assert.equal("whole", after_reload(child))
  end)

  it("is not used by a new script that is the first to read it", function()
    local child = start()
    local file = begin_writing(child.folder .. "/other", "half")
    files.write(child.script, (files.read(child.script):gsub("'data'", "'other'")))
    child:wait_for "other was read while it was being written"
    assert(file:write " and half"):close()
    assert.equal("half and half", after_reload(child))
  end)

  it("is taken as it is by a reload that was asked for", function()
    local child = start()
    local _ <close> = begin_writing(child.folder .. "/data", "new")
    scripted.ctl(child, "reload"):succeed()
    assert.equal("new", scripted.ask(child, "x"))
  end)

  it("is not mistaken for a new hard link", function()
    local child = start()
    local source = files.write(files.folder() .. "/data", "linked")
    os.remove(child.folder .. "/data")
    assert(uv.fs_link(source, child.folder .. "/data"))
    assert.equal("linked", after_reload(child))
  end)
end)
