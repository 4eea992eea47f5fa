local json = require "mqrt.native.json"
local loop = require "spec.support.loop"
local operations = require "spec.support.operations"
local ports = require "spec.support.ports"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local rocketmq = require "spec.support.rocketmq"
local scripted = require "spec.support.scripted"

local NOTHING_NEW = 19

describe("an admin command", function()
  local cluster, s

  setup(function()
    cluster = rocketmq.sandbox { brokers = 2 }
    s = operations.scene(cluster, 1)
    s:kill { "x", "y" }
  end)

  local function assert_refused(code, words, command)
    local child = s:run(command)
    assert.equal(code, child.code, tostring(child))
    assert.matches("^mqrt: [^\n]+\n$", child.stderr)
    assert.matches(words, child.stderr, 1, true)
    return child
  end

  it("names an unknown group or topic, and the nearest", function()
    local no_group = ('there is no group "%sx"; did you mean "%s"?'):format(s.group, s.group)
    local no_topic = ('there is no topic "%sx"; did you mean "%s"?'):format(s.topic, s.topic)
    assert_refused(1, no_group, { "inspect", s.group .. "x" })
    assert_refused(1, no_group, { "redrive", s.group .. "x" })
    assert_refused(1, no_group, { "reset", s.group .. "x", s.topic, "--to", "first" })
    assert_refused(1, no_topic, { "reset", s.group, s.topic .. "x", "--to", "first" })
    local child = assert_refused(1, no_topic, { "tail", s.topic .. "x", "--json" })
    assert.same({ error = no_topic }, json.decode(child.stdout))
  end)

  it("names a bad time, queue or offset", function()
    assert_refused(2, '--to: "01/02/2026" is ambiguous', { "reset", s.group, s.topic, "--to", "01/02/2026" })
    assert_refused(2, "looks like milliseconds", { "tail", s.topic, "--from", "1798194752856" })
    assert_refused(2, "--from is later than --to", { "redrive", s.group, "--from", "-1h", "--to", "-2h" })
    assert_refused(2, "say where to", { "reset", s.group, s.topic })
    assert_refused(2, "--offset needs one --queue", { "reset", s.group, s.topic, "--offset", 0 })
    assert_refused(
      1,
      'has no queue "broker-a/9"',
      { "reset", s.group, s.topic, "--queue", "broker-a/9", "--to", "last" }
    )
    assert_refused(
      1,
      "from 0 to 1, not 5",
      { "reset", s.group, s.topic, "--queue", "broker-a/0", "--offset", 5 }
    )
    assert.same({ 1, 1 }, s:offsets())
  end)

  it("names a name server that does not answer", function()
    local address = ports.address()
    assert_refused(
      1,
      "no answer from the name server at " .. address,
      { "inspect", "g", "--namesrv", address }
    )
  end)

  it("covers the brokers of every name server, and goes on without one that is down", function()
    local net = proxy.start(cluster)
    net:edit_reply({ code = "route" }, function(reply)
      reply.body = require("mqrt.native.wire").decode_json(reply.body)
      reply.body = { queueDatas = { reply.body.queueDatas[1] } }
    end)
    local servers = table.concat({ net.namesrv, ports.address(), cluster.namesrv }, ";")
    local tail = process.run_mqrt { "tail", s.topic, "--to", "last", "--namesrv", servers }
    tail:succeed()
    assert.matches("Brokers covered: broker%-a, broker%-b%.", tail.stderr)
  end)

  it("reads from the replica that members use, and fails for the missing master", function()
    local net, nobody = proxy.start(cluster), ports.address()
    net:on({ code = "route" }, function(exchange)
      local addresses = { ["1"] = cluster.brokers[1].address }
      for id = 2, 9 do
        addresses[tostring(id)] = nobody
      end
      local queues = { brokerName = "broker-a", readQueueNums = 1, writeQueueNums = 1, perm = 6 }
      local broker = { brokerName = "broker-a", brokerAddrs = addresses }
      exchange:answer { code = 0, body = { queueDatas = { queues }, brokerDatas = { broker } } }
    end)
    local tail = process.run_mqrt { "tail", s.topic, "--to", "last", "--bodies", "--namesrv", net.namesrv }
    assert.same({ 1, "x\n" }, { tail.code, tail.stdout })
    assert.matches("broker%-a has no master", tail.stderr)
  end)

  it("moves no offset unless every target is known", function()
    local net = proxy.start(cluster)
    net:block "broker-b"
    assert_refused(1, "broker-b", { "reset", s.group, s.topic, "--to", "first", "--namesrv", net.namesrv })
    assert.same({ 1, 1 }, s:offsets())
  end)

  it("resets through a 5.x broker that leaves resets to the members", function()
    local scene = operations.scene(rocketmq.sandbox { "--rocketmq", 4 }, 2)
    scene:fill(6)
    local member = scene:member "a"
    scene.cluster:wait_committed(scene.group, scene.topic)
    local net = proxy.start(scene.cluster)
    net:edit_reply({}, function(reply)
      reply.version = 433
    end)
    local command = { "reset", scene.group, scene.topic, "--queue", "broker-a/1", "--offset", 2 }
    command.env = { NAMESRV_ADDR = net.namesrv }
    process.run_mqrt(command):succeed()
    assert.equal("5 ", member:wait_lines(7)[7])
    -- One as for 5.x, then one as for 4.x, which is repeated if the member's own commit comes between.
    assert.is_true(#net:requests { code = "reset" } >= 2)
  end)

  it("sends only the rest after a redrive that was cut short", function()
    local scene = operations.scene(cluster, 1, { brokers = 1 })
    scene:kill { "1", "2", "3" }
    local net = proxy.start(cluster)
    net:answer({
      code = "send",
      where = function(request)
        return request.body == "2"
      end,
    }, { code = 14, remark = "disk full" })
    assert_refused(
      1,
      "(disk full) (1 letter had gone back)",
      { "redrive", scene.group, "--namesrv", net.namesrv }
    )
    assert.equal(2, scene:json({ "redrive", scene.group }).sent)
    assert.same({ "1", "2", "3" }, scene:member("a"):wait_lines(3))
  end)

  it("sends nothing twice in two redrives, though a busy broker shows the copies late", function()
    local scene = operations.scene(rocketmq.sandbox { "--rocketmq", 4 }, 1)
    scene:kill { "old" }
    loop.sleep(0.01)
    local from = ("%.3f"):format(loop.epoch_ms() / 1000)
    scene:kill { "new" }
    local net, shown_at = proxy.start(scene.cluster), 0
    net:edit_reply({ code = "send" }, function()
      shown_at = loop.now() + 0.5
    end)
    net:edit_reply({ code = "pull", ext = { topic = "%RETRY%" .. scene.group } }, function(reply)
      if loop.now() < shown_at then
        reply.code, reply.body, reply.ext.nextBeginOffset, reply.ext.maxOffset = NOTHING_NEW, "", 0, 0
      end
    end)
    for _, expected in ipairs { "^Gave 1 dead letter back", "^There are no dead letters" } do
      local redrive = process.run_mqrt { "redrive", scene.group, "--from", from, "--namesrv", net.namesrv }
      assert.matches(expected, redrive:succeed())
    end
  end)

  it("keeps to a namespace, and leaves it out of what it shows", function()
    local env = { MQRT_NAMESPACE = "shop" }
    local function run(command)
      command.env = env
      return s:run(command):succeed()
    end
    cluster:topic(1, { name = "shop%t", brokers = 1 })
    run { "send", "t", stdin = "hello\n" }
    assert.matches(" t/broker%-a/0 0 id=%x+ | hello\n$", run { "tail", "t", "--to", "last" })
    local options = 'from = "first", handler = function(m) print(m.topic) return mqrt.dead "no" end'
    local member = scripted.start(options, { cluster = cluster, env = env })
    process.poll("the dead letter", function()
      return cluster.client:lag("shop%g", "shop%t") == 0
    end)
    local text = run { "inspect", "g" }
    assert.matches("\nt/broker%-a/0 +running.*\n%%RETRY%%g/broker%-a/0.*1 dead letter", text)
    assert.is_nil(text:find "shop" or scripted.ctl(member, "status"):succeed():find "shop")
    assert.matches(" topic=t ", run { "tail", "%DLQ%g", "--to", "last" })
    run { "redrive", "g" }
    run { "reset", "g", "t", "--to", "first" }
    assert.same({ "t", "t", "t" }, member:wait_lines(3))
    assert_refused(1, 'no group "g"', { "inspect", "g" })
  end)

  it("shows progress on a terminal, and nowhere else", function()
    local net = proxy.start(cluster)
    local scene = operations.scene(cluster, 1, { brokers = 1 })
    scene:kill { "1", "2", "3", "4" }
    net:delay({ code = "send" }, 0.25)
    local line = ("'%s' redrive %s --namesrv %s"):format(process.MQRT, scene.group, net.namesrv)
    local shown = process.start({ "script", "-qec", line, "/dev/null" }):succeed()
    assert.matches("dead letters: 4 of 4\r\27%[KGave 4", shown)
    assert.equal("", s:run({ "redrive", scene.group, "--again", "--namesrv", net.namesrv }).stderr)
  end)
end)
