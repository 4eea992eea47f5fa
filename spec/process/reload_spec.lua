local files = require "spec.support.files"
local ledger = require "spec.support.ledger"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local rocketmq = require "spec.support.rocketmq"
local scripted = require "spec.support.scripted"
local uv = require "luv"

local ask, ctl = scripted.ask, scripted.ctl

local function printing(word, more)
  return ("%s handler = function() print %q end"):format(more and more .. "," or "", word)
end

local function edit(child, options, prelude)
  files.write(child.script, scripted.source(options, prelude))
end

--- Starts a script, and waits until it handles messages.
local function running(options, how)
  local child = scripted.start(options, how)
  ask(child, "first")
  return child
end

local function after_reloads(child, count)
  scripted.wait_count(child, "INFO +reloaded", count)
  return ask(child, "x")
end

describe("a reload follows", function()
  it("a write in place, and a rename", function()
    local child = running(printing "one")
    edit(child, printing "two")
    assert.equal("two", after_reloads(child, 1))
    assert(os.rename(files.write(child.script .. ".new", scripted.source(printing "three")), child.script))
    assert.equal("three", after_reloads(child, 2))
  end)

  it("a file that is written in two halves", function()
    local child = running(printing "one")
    local source, file = scripted.source(printing "two"), assert(io.open(child.script, "w"))
    assert(file:write(source:sub(1, -10))):close()
    child:wait_for "reload failed"
    assert.equal("one", ask(child, "x"))
    assert(io.open(child.script, "a")):write(source:sub(-9)):close()
    assert.equal("two", after_reloads(child, 1))
  end)

  it("a change of a module, also of one required late, and of a file that was read", function()
    local child = running("handler = function() print(early, require 'lib.late', text) end", {
      prelude = "local early, text = require 'early', mqrt.read 'data/text'",
      files = { ["early.lua"] = "return 1", ["lib/late.lua"] = "return 1", ["data/text"] = "1" },
    })
    files.write(child.folder .. "/early.lua", "return 2")
    assert.equal("2\t1\t1", after_reloads(child, 1))
    files.write(child.folder .. "/lib/late.lua", "return 2")
    assert.equal("2\t2\t1", after_reloads(child, 2))
    files.write(child.folder .. "/data/text", "2")
    assert.equal("2\t2\t2", after_reloads(child, 3))
  end)

  it("the writing of a module that was missing", function()
    local child = running(printing "one")
    edit(child, "handler = function() print(word) end", "local word = require 'word'")
    child:wait_for "module 'word' not found"
    files.write(child.folder .. "/word.lua", "return 'two'")
    assert.equal("two", after_reloads(child, 1))
  end)

  it("a swap of a Kubernetes ConfigMap", function()
    local folder = files.folder {
      ["..1/consumer.lua"] = scripted.source(printing "one"),
      ["..2/consumer.lua"] = scripted.source(printing "two"),
    }
    assert(uv.fs_symlink("..1", folder .. "/..data"))
    assert(uv.fs_symlink("..data/consumer.lua", folder .. "/consumer.lua"))
    local child = running(nil, { folder = folder })
    assert(uv.fs_symlink("..2", folder .. "/..data_tmp"))
    assert(os.rename(folder .. "/..data_tmp", folder .. "/..data"))
    assert.equal("two", after_reloads(child, 1))
  end)

  it("only SIGHUP and ctl, with --no-watch", function()
    local child = running(printing "one", { "--no-watch" })
    edit(child, printing "two")
    loop.sleep(0.3)
    assert.equal("one", ask(child, "x"))
    child:signal "hup"
    assert.equal("two", after_reloads(child, 1))
    edit(child, printing "three")
    assert.equal("reloaded\n", ctl(child, "reload"):succeed())
    assert.equal("three", ask(child, "x"))
  end)

  it("no write that leaves the content as it was, and a broken edit only once", function()
    local child = running(printing "one", { prelude = "require 'word'", files = { ["word.lua"] = "" } })
    files.write(child.script, files.read(child.script))
    loop.sleep(0.3)
    assert.equal(0, scripted.count(child, "reload"))
    files.write(child.folder .. "/word.lua", "-- Changed too.")
    files.write(child.script, "broken(")
    child:wait_for "reload failed"
    loop.sleep(0.4)
    assert.equal(1, scripted.count(child, "reload"))
  end)

  it("a mended on_start, before the group is joined", function()
    local child = scripted.start(printing("one", "on_start = function() error 'boom' end"))
    child:wait_for "trying again"
    edit(child, printing "two")
    assert.equal("two", after_reloads(child, 1))
  end)
end)

describe("a version that is refused leaves the old one running:", function()
  for _, case in ipairs {
    { "a syntax error", "handler = = 1", "consumer.lua:2: unexpected symbol" },
    { "a wrong option", printing("two", "wokers = 2"), 'consumer.lua:2: unknown option "wokers"' },
    {
      "a failing on_start",
      printing("two", "on_start = function() error 'boom' end"),
      "consumer.lua:2: boom",
    },
    { "os.exit in on_start", printing("two", "on_start = function() os.exit(3) end"), "called os.exit" },
    {
      "a failing strategy",
      printing("two", "allocate = function() error 'boom' end"),
      "consumer.lua:2: boom",
    },
    { "a strategy that gives nil", printing("two", "allocate = function() end"), "returned nil" },
    {
      "a strategy that never ends",
      printing("two", "allocate = function() while true do os.time() end end"),
      "consumer.lua:2: ran out of time",
    },
    { "another group", printing("two", "group = 'h'"), "cannot change group, from g to h" },
    { "another mode", printing("two", "mode = 'broadcasting'"), "cannot change mode" },
    { "another order", printing("two", "orderly = true"), "cannot change orderly" },
    { "another filter", printing("two", "subscribe = { t = 'x' }"), "without --allow-resubscribe" },
  } do
    it(case[1], function()
      local child = running(printing "one", { "--no-watch" })
      edit(child, case[2])
      local reload = ctl(child, "reload")
      assert.equal(1, reload.code)
      assert.matches(case[3], reload.stderr, 1, true)
      assert.equal("one", ask(child, "x"))
      assert.matches(case[3], scripted.status(child).script.reload_error, 1, true)
      assert.equal(0, child:stop())
    end)
  end
end)

describe("a reload", function()
  it("lets the old version finish its call and stop, and tells the new one its queues", function()
    local function version(name, seconds)
      return ([[on_start = function() print "start NAME" end, on_stop = function() print "stop NAME" end,
        on_assign = function(queues) print("assign NAME " .. #queues) end,
        handler = function() print "in NAME" while not mqrt.shared.get "go" do mqrt.sleep(%g) end end]]):gsub(
        "NAME",
        name
      ):format(seconds)
    end
    local child = scripted.start(version("old", 0.01), { "--no-watch" })
    child:write "1\n"
    child:wait_for "in old"
    edit(child, version("new", 0.01))
    ctl(child, "reload"):succeed()
    child:wait_for "assign new 1"
    assert.same({ "start old", "assign old 1", "in old", "start new", "assign new 1" }, child.lines)

    edit(child, printing "last", "mqrt.shared.set('go', true)")
    ctl(child, "reload"):succeed()
    child:wait_for "stop old"
    child:close_stdin()
    child:succeed()
    assert.equal(1, select(2, child.stdout:gsub("in ", "")))
  end)

  it("keeps mqrt.shared, and changes the number of workers", function()
    local COUNTER = "handler = function() print(mqrt.shared.incr 'n') end, workers = "
    local child = running(COUNTER .. 3, { "--no-watch" })
    local threads = child:usage().threads
    edit(child, COUNTER .. 1)
    ctl(child, "reload"):succeed()
    assert.equal("2", ask(child, "x"))
    process.wait("two threads fewer", function()
      return child:usage().threads == threads - 2
    end)
  end)

  it("hands a pull consumer's queues to the new run", function()
    local RUN = "run = function(c) while c:poll() do print(%q) c:commit() end end"
    local child = running(RUN:format "one", { "--no-watch" })
    edit(child, RUN:format "two")
    ctl(child, "reload"):succeed()
    assert.equal("two", ask(child, "x"))
    child:close_stdin()
    assert.equal("one\ntwo\n", child:succeed())
  end)

  it("changes topics when that is allowed", function()
    local cluster = rocketmq.sandbox { "--topic", "t:1", "--topic", "u:1" }
    local HANDLER = "from = 'first', handler = function(msg) print(msg.topic) end"
    cluster.client:send("t", 1)
    cluster.client:send("u", 1)
    local child = scripted.start(HANDLER, { "--allow-resubscribe", cluster = cluster })
    child:wait_lines(1)
    edit(child, "subscribe = 'u', " .. HANDLER)
    assert.same({ "t", "u" }, child:wait_lines(2))
    cluster:wait_committed("g", "t")
  end)

  it("moves queues between two processes when a strategy is edited", function()
    local cluster = rocketmq.sandbox { "--topic", "t:2" }
    local STRATEGY = "return function(_, me, queues) return me == %q and queues or {} end"
    local strategy = files.write(files.folder() .. "/owner.lua", STRATEGY:format "A")
    local options =
      "from = 'first', allocate = require 'owner', handler = function(msg) print(msg.offset) end"
    local env = { LUA_PATH = strategy:gsub("owner", "?") .. ";;" }
    local a = scripted.start(options, { "--id", "A", cluster = cluster, env = env })
    local b = scripted.start(options, { "--id", "B", cluster = cluster, env = env })
    cluster:wait_members("g", 2)
    cluster.client:send("t", 2)
    a:wait_lines(2)
    files.write(strategy, STRATEGY:format "B")
    a:wait_for "reloaded.*taking 0 queues"
    cluster.client:send("t", 2)
    assert.same({ "1", "1" }, b:wait_lines(2))
    assert.same({ "0", "0" }, a.lines)
  end)

  it("loses and repeats nothing under load, and leaves no thread or descriptor behind", function()
    local cluster = rocketmq.sandbox { "--topic", "t:4" }
    local options =
      "from = 'first', workers = 2, handler = function(msg) mqrt.sleep(0.001) print(msg.body:match '%d+') end"
    local book = ledger.new(cluster.client:send("t", 1500))
    local child = book:follow(scripted.start(options, { "--no-watch", cluster = cluster }))
    child:wait_lines(1)
    local before = child:usage()
    for round = 1, 20 do
      edit(child, round % 2 == 0 and options or options .. ", on_start = error")
      assert.equal(round % 2, ctl(child, "reload").code)
    end
    book:wait()
    process.wait("as many threads and descriptors as before", function()
      local now = child:usage()
      return now.threads == before.threads and now.descriptors <= before.descriptors
    end)
    assert.equal(0, child:stop())
    assert.same({}, book:repeated())
  end)
end)
