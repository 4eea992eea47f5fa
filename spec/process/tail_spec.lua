local json = require "mqrt.native.json"
local operations = require "spec.support.operations"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local rocketmq = require "spec.support.rocketmq"

describe("mqrt tail", function()
  local cluster, s

  setup(function()
    cluster = rocketmq.sandbox()
  end)

  before_each(function()
    s = operations.scene(cluster, 1)
  end)

  it("only looks up the route and its groups, and pulls, under the tools' name and with no commit", function()
    s:fill(100)
    local net = proxy.start(cluster)
    assert.equal(100, #process.run_mqrt({ "tail", s.topic, "--to", "last", "--namesrv", net.namesrv }).lines)
    local seen = {}
    for _, request in ipairs(net:requests {}) do
      seen[("%d %s %s"):format(request.code, request.ext.consumerGroup, request.ext.sysFlag)] = true
    end
    assert.same({ ["105 nil nil"] = true, ["300 nil nil"] = true, ["11 TOOLS_CONSUMER 4"] = true }, seen)
  end)

  it("keeps a message to one line that is harmless to a terminal, and whole in JSON", function()
    local body = "a\n2026-01-01T00:00:00.000 forged\r\27[2J\u{9B}2J\0\xFF 好"
    s:fill { { body = body, tag = "t\27]0;x\7 | y", keys = { "k\r" } } }
    local child = s:run { "tail", s.topic, "--to", "last" }
    assert.equal(1, #child.lines)
    assert.matches("^%S+ %S+ 0 id=%x+ tag=%S+ keys=%S+ | a.* 好$", child.lines[1])
    assert.is_nil(child.lines[1]:find "%c" or child.lines[1]:find "\u{9B}")

    local line = s:run({ "tail", s.topic, "--to", "last", "--json" }):succeed()
    assert.is_number(utf8.len(line))
    local bytes = json.decode(line).body_hex:gsub("..", function(digits)
      return string.char(tonumber(digits, 16))
    end)
    assert.equal(body, bytes)
  end)

  it("names a body that cannot be decompressed, and goes on", function()
    cluster.client:put(cluster.client:queues(s.topic)[1], { body = "not zlib", sys_flag = 1 })
    cluster.client:send(s.topic, { "fine" })
    local child = s:run { "tail", s.topic, "--to", "last", "--bodies" }
    assert.same({ 1, "fine" }, { child.code, child.lines[2] })
    assert.matches(s.topic .. "/broker%-a/0 at 0: ", child.stderr)
  end)

  it("starts at the end, and outlasts a lost connection", function()
    s:fill { "old" }
    local net = proxy.start(cluster)
    local child = process.mqrt { "tail", s.topic, "--bodies", "--namesrv", net.namesrv }
    net:wait_requests { code = "pull", ext = { queueOffset = 1 } }
    net:cut()
    s:fill { "new" }
    assert.same({ "new" }, child:wait_lines(1))
    assert.matches("trying again", child.stderr)
  end)

  it("reads a queue that is added meanwhile from its first message", function()
    s:fill { "old queue" }
    local child = cluster:mqrt { "tail", s.topic, "--from", "first", "--bodies" }
    child:wait_lines(1)
    cluster:topic(2, { name = s.topic })
    s:fill({ "new queue" }, { queues = { cluster.client:queues(s.topic)[2] } })
    assert.equal("new queue", child:wait_lines(2)[2])
  end)

  it("ends at a time that is still to come", function()
    s:fill { "in time" }
    assert.equal("in time\n", s:run({ "tail", s.topic, "--to", "+0.3s", "--bodies" }):succeed())
  end)

  it("ends without a word when its reader has gone", function()
    s:fill { "first" }
    local child = cluster:mqrt { "tail", s.topic, "--from", "first" }
    child:wait_lines(1)
    child:close_stdout()
    s:fill { "second" }
    assert.same({ 1, "" }, { child:wait(), child.stderr })
  end)

  it("exits 1 when its output cannot be written", function()
    s:fill(3)
    local child = s:run { "tail", s.topic, "--from", "first", stdout = "/dev/full" }
    assert.equal(1, child.code)
    assert.matches("cannot write to standard output", child.stderr)
  end)
end)
