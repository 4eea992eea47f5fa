local json = require "mqrt.native.json"
local operations = require "spec.support.operations"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local rocketmq = require "spec.support.rocketmq"

describe("mqrt send", function()
  local cluster, s

  setup(function()
    cluster = rocketmq.sandbox()
  end)

  before_each(function()
    s = operations.scene(cluster, 1)
  end)

  local function bodies()
    local list = {}
    for index, record in ipairs(cluster.client:read(s.topic)) do
      list[index] = record.body
    end
    return list
  end

  local function send_through(net, stdin, ...)
    return process.run_mqrt { "send", s.topic, "--namesrv", net.namesrv, stdin = stdin, ... }
  end

  it("reads a file as an editor saved it", function()
    s:run({ "send", s.topic, "--sharding-key", "k", stdin = "\xEF\xBB\xBFone\r\n\r\n  \n two \r\nthree" })
      :succeed()
    s:run({ "send", s.topic, "--jsonl", stdin = '\xEF\xBB\xBF{"body":"four","sharding_key":null}\r\n\r\n' })
      :succeed()
    assert.same({ "one", " two ", "three", "four" }, bodies())
  end)

  it("names UTF-16, and sends none of it", function()
    local child = s:run { "send", s.topic, stdin = "\xFF\xFEa\0\n\0" }
    assert.same({ 1, {} }, { child.code, bodies() })
    assert.matches("UTF%-16", child.stderr)
  end)

  it("names each line that is wrong, and sends the rest", function()
    local lines = { '{"body":"a"}', "{", "", '["b"]', '{"bdoy":"c"}', '{"body":""}', '{"body":"d"}' }
    local child = s:run { "send", s.topic, "--jsonl", "--json", stdin = table.concat(lines, "\n") }
    local report, numbers = json.decode(child.stdout), {}
    for index, failure in ipairs(report.failures) do
      numbers[index] = failure.line
    end
    assert.same({ 1, 2, 4, { 2, 4, 5, 6 } }, { child.code, report.sent, report.failed, numbers })
    assert.matches('line 5: [^\n]*did you mean "body"', child.stderr)
  end)

  it("names the limit that a line is past, and goes on", function()
    local stdin = ("x"):rep((4 << 20) + 1) .. "\n" .. ("x"):rep(33 << 20) .. "\nshort\n"
    local child = s:run { "send", s.topic, stdin = stdin }
    assert.matches("line 1: [^\n]*limit of 4 MiB\n[^\n]*line 2: [^\n]*limit of 32 MiB\n$", child.stderr)
    assert.same({ 1, { "short" } }, { child.code, bodies() })
  end)

  it("sends a line without waiting for the next", function()
    local child = cluster:mqrt { "send", s.topic }
    child:write "first\n"
    process.poll("the message", function()
      return bodies()[1]
    end)
    child:close_stdin()
    assert.matches("^sent 1 message ", child:succeed())
  end)

  it("lets no line overtake one of its key that is slow", function()
    local net = proxy.start(cluster)
    net:delay({ code = "send", times = 1 }, 0.2)
    local stdin = '{"body":"1","sharding_key":7}\n{"body":"2","sharding_key":"7"}\n{"body":"other"}'
    send_through(net, stdin, "--jsonl"):succeed()
    assert.same({ "other", "1", "2" }, bodies())
  end)

  it("holds back the lines of a key after one has failed", function()
    local net = proxy.start(cluster)
    net:answer({ code = "send", times = 1 }, { code = 13, remark = "illegal" })
    local child = send_through(net, "1\n2\n", "--sharding-key", "k")
    assert.matches("line 2: not sent, since line 1 has the same sharding key and failed", child.stderr)
    assert.same({ 1, {} }, { child.code, bodies() })
  end)

  it("gives up when every send fails, and says where", function()
    local net = proxy.start(cluster)
    net:answer({ code = "send" }, { code = 13, remark = "illegal" })
    local child = send_through(net, ("x\n"):rep(5000))
    local line = tonumber(child.stderr:match "line (%d+): not sent, and neither was any later line")
    assert.same({ 1, line - 1 }, { child.code, #net:requests { code = "send" } })
    assert.is_true(line < 1000)
  end)

  it("refuses a wrong call before reading anything", function()
    for pattern, command in pairs {
      ["name the topic"] = { "send" },
      ["RocketMQ allows only"] = { "send", "a b" },
      ["one word too many"] = { "send", "t", "hello" },
      ["%-%-delay: expected seconds"] = { "send", "t", "--delay", "soon" },
      ["tag"] = { "send", "t", "--tag", "\1" },
    } do
      local child = s:run(command)
      assert.equal(2, child.code)
      assert.matches("^mqrt: [^\n]*" .. pattern .. "[^\n]*\n$", child.stderr)
    end
  end)
end)
