local rocketmq = require "spec.support.rocketmq"
local scope = require "spec.support.scope"
local scripted = require "spec.support.scripted"
local uv = require "luv"

-- ThreadSanitizer holds a signal back until the thread next calls the C library.
local SPIN = os.getenv "SANITIZE" == "thread" and "while true do os.time() end" or "while true do end"

-- Reading from a pipe that the script itself holds open blocks in C for good, and costs no CPU.
local BLOCK = "io.popen('exec sleep 20'):read()"

--- A handler that misbehaves on the first delivery of the message "bad".
local function misbehaving(code, more)
  local options = [[timeout = 0.2, on_start = function() print "start" end, %s handler = function(msg)
    if msg.body == "bad" and msg.retries == 0 then %s end
    print(msg.body .. msg.retries)
  end]]
  return options:format(more and more .. "," or "", code)
end

local function printed(child)
  child:succeed()
  table.sort(child.lines)
  return table.concat(child.lines, " ")
end

describe("a handler past its timeout is interrupted and retried, in the same worker, when it", function()
  for _, case in ipairs {
    { "loops", SPIN },
    { "catches the error in a loop", ("while true do pcall(function() %s end) end"):format(SPIN) },
    { "loops in a wrapped coroutine", ("coroutine.wrap(function() %s end)()"):format(SPIN) },
    {
      "resumes looping coroutines in a loop",
      ("while true do coroutine.resume(coroutine.create(function() %s end)) end"):format(SPIN),
    },
    { "loops in a callback from C", ("table.sort({ 1, 2 }, function() %s end)"):format(SPIN) },
    { "loops in the message handler of xpcall", ("xpcall(error, function() %s end) %s"):format(SPIN, SPIN) },
    {
      "loops in xpcall and in its message handler",
      ("xpcall(function() %s end, function() %s end) %s"):format(SPIN, SPIN, SPIN),
    },
    {
      "loops in a wrapped coroutine and in its __close",
      (
        "coroutine.wrap(function() local _ <close> = setmetatable({}, { __close = function() %s end }) "
        .. "%s end)()"
      ):format(SPIN, SPIN),
    },
    { "sleeps", "mqrt.sleep(1000)" },
    { "sleeps under pcall in a loop", "while true do pcall(mqrt.sleep, 1000) end" },
  } do
    it(case[1], function()
      local child = scripted.run(misbehaving(case[2]), "bad\ngood\n")
      assert.equal("bad1 good0 start", printed(child))
      assert.matches("interrupted: [^\n]*consumer.lua:3", child.stderr)
    end)
  end
end)

describe("a handler that is interrupted", function()
  it("is not left waiting for an HTTP server that never answers", function()
    local server = uv.new_tcp()
    scope.defer(function()
      server:close()
    end)
    assert(server:bind("127.0.0.1", 0))
    assert(server:listen(8, function() end))
    local code = ("mqrt.http.request 'http://127.0.0.1:%d/'"):format(server:getsockname().port)
    local child = scripted.run(misbehaving(code), "bad\n", { env = { no_proxy = "*" } })
    assert.equal("bad1 start", printed(child))
  end)

  it("has room to close what it holds", function()
    local code = "local _ <close> = setmetatable({}, { __close = function() print 'closed' end }) " .. SPIN
    assert.equal("bad1 closed start", printed(scripted.run(misbehaving(code), "bad\n")))
  end)
end)

describe("a worker that is stuck in C", function()
  for _, case in ipairs {
    { "blocks", BLOCK },
    {
      "loops in a finalizer",
      ("setmetatable({}, { __gc = function() %s end }) _ = nil collectgarbage()"):format(SPIN),
    },
    { "backtracks in a pattern", "('a'):rep(100):find(('a-'):rep(30) .. 'b')" },
  } do
    it("is replaced when it " .. case[1], function()
      local child = scripted.run(misbehaving("local _ = " .. case[2]), "bad\ngood\n")
      assert.equal("bad1 good0 start start", printed(child))
      assert.matches("worker 1 of g is stuck .*Lua that hooks cannot reach", child.stderr)
    end)
  end

  it("has its late result ignored, and leaves, when it comes back", function()
    local options = misbehaving("io.popen('exec sleep 1.6'):read()", "on_stop = function() print 'stop' end")
    local child = scripted.start(options)
    child:write "bad\n"
    child:wait_for "stop\n"
    assert.equal(0, scripted.status(child).script.stuck)
    child:close_stdin()
    assert.equal("bad1 start start stop stop", printed(child))
  end)

  it("ends the process with 1, once there are more of them than workers", function()
    local child = scripted.run(misbehaving(BLOCK), "bad\nbad\ngood\n")
    assert.equal(1, child.code)
    assert.matches("more than the script's workers", child.stderr)
  end)

  it("does not hold up a stop, and its message stays uncommitted", function()
    local cluster = rocketmq.sandbox { "--topic", "t:1" }
    cluster.client:send("t", 3)
    local options = "from = 'first', handoff_timeout = 0.1, handler = function(msg) "
      .. ("if msg.offset == 1 then print 'in' io.flush() %s end end"):format(BLOCK)
    local child = scripted.start(options, { cluster = cluster })
    child:wait_for "in\n"
    assert.equal(0, child:stop("term", 10))
    assert.equal(2, cluster.client:lag("g", "t"))
  end)
end)

describe("the memory cap", function()
  it("fails the message, names the limit and replaces the worker", function()
    local hoard = "kept = {} while true do kept[#kept + 1] = ('x'):rep(1024):rep(1024) end"
    local child = scripted.run(misbehaving(hoard, "memory_mb = 16"):gsub("0%.2", "20"), "bad\ngood\n")
    assert.equal("bad1 good0 start start", printed(child))
    assert.matches("the limit, memory_mb, is 16 MiB", child.stderr)
  end)

  it("does not count garbage", function()
    local litter = "for _ = 1, 100 do local _ = ('x'):rep(1024):rep(1024) end"
    local child = scripted.run(misbehaving(litter, "memory_mb = 16"):gsub("0%.2", "20"), "bad\n")
    assert.equal("bad0 start", printed(child))
  end)

  it("holds while the script loads", function()
    local child =
      scripted.run("handler = print", "", { "--memory-mb", "16", prelude = "local _ = ('x'):rep(1 << 25)" })
    assert.equal(2, child.code)
    assert.matches("the limit, memory_mb, is 16 MiB", child.stderr)
  end)
end)

describe("other mistakes:", function()
  it("os.exit hands over, with its code, and commits nothing unfinished", function()
    local cluster = rocketmq.sandbox { "--topic", "t:1" }
    cluster.client:send("t", 5)
    local options =
      "from = 'first', handler = function(msg) if msg.offset == 2 then pcall(os.exit, 7) end end"
    local child = scripted.start(options, { cluster = cluster })
    assert.equal(7, child:wait())
    assert.equal(3, cluster.client:lag("g", "t"))
    assert.same({}, cluster.client:members "g")
  end)

  it("endless recursion, a yield and an error that is no text are retries", function()
    for _, code in ipairs {
      "local function f() return 1 + f() end f()",
      "coroutine.yield()",
      "error(setmetatable({}, { __tostring = error }))",
    } do
      assert.equal("bad1 start", printed(scripted.run(misbehaving(code):gsub("0%.2", "20"), "bad\n")))
    end
  end)

  it("a from policy that never ends is cut short, and asked again", function()
    local options = ([[handler = function(msg) print(msg.body) end,
      from = function() if mqrt.shared.incr "asked" == 1 then %s end return "first" end]]):format(SPIN)
    local child = scripted.run(options, "1\n")
    assert.equal("1\n", child:succeed())
    assert.matches("from for t/broker%-a/0 failed: [^\n]*consumer.lua:3: ran out of time", child.stderr)
  end)

  it("a strategy may not wait", function()
    local child = scripted.start "handler = print, allocate = function() mqrt.sleep(1) end"
    child:wait_for "consumer.lua:2: mqrt.sleep cannot be used in a strategy"
    assert.equal(0, child:stop())
  end)
end)
