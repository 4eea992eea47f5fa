local operations = require "spec.support.operations"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local rocketmq = require "spec.support.rocketmq"
local scripted = require "spec.support.scripted"

describe("mqrt inspect", function()
  local cluster, s

  setup(function()
    cluster = rocketmq.sandbox { brokers = 2 }
  end)

  before_each(function()
    s = operations.scene(cluster, 3, { brokers = 1 })
  end)

  it("says how long a handler has run, and that it holds up the other queues", function()
    s:fill(3)
    local member = s:member("a", "handler = function() mqrt.sleep(50) end")
    s:finding("no_free_worker", "a has no free worker, so that also blocks 2 other queues")
    s:finding("stuck", "is stuck at offset 0: its handler has been running for")
    member:stop "kill"
  end)

  it("tells a handler that asks to wait from one that fails", function()
    s:fill(1)
    s:member("a", "handler = function() return mqrt.wait(50) end")
    local _, picture = s:finding("stuck", "its handler has been asking to wait")
    assert.equal("waiting", picture.queues[1].state)
  end)

  it("notes the error of a message that went back for a retry, and keeps its text harmless", function()
    s:fill { "x" }
    local member = s:member("a", [[handler = function() error "no\n! forged\27[2J" end]])
    s:finding("failed", "is not blocking anything.\nError: .*consumer.lua:3: no")
    for _, child in ipairs { s:run { "inspect", s.group }, scripted.ctl(member, "status") } do
      assert.matches("forged", child:succeed())
      assert.is_nil(child.stdout:find "\n! forged" or child.stdout:find "\27")
    end
  end)

  it("names paused queues, as mqrt ctl does", function()
    local member = s:member "a"
    s:wait_healthy(1)
    scripted.ctl(member, "pause"):succeed()
    local sentence = s.topic .. "/broker%-a/0%-2 and %S+ are paused in a"
    s:finding("paused", sentence)
    assert.matches(sentence, (scripted.ctl(member, "status"):succeed():gsub("%s+", " ")))
  end)

  it("names queues that are fenced by a crashed member's locks", function()
    local crashed = s:member("a", "orderly = true")
    s:wait_healthy(1)
    crashed:stop "kill"
    s:member("b", "orderly = true")
    s:finding("fenced", "fenced: b is waiting for the lock.*crashed member")
  end)

  it("names queues that differing strategies leave to nobody, or give to two", function()
    local first_only = "allocate = function(_, _, queues) return { queues[1] } end"
    s:member("a", first_only)
    s:member("b", first_only .. ", workers = 2")
    s:finding("unowned", s.topic .. "/broker%-a/1%-2 are owned by no member")
    s:finding("fenced", "has it and is not handing it over")
    s:finding("scripts_differ", "a: %x+\nb: %x+$")
  end)

  it("names an id for which a second process waits", function()
    s:member "twin"
    s:member "twin"
    s:finding("equal_ids", "use the id twin")
  end)

  it("names an id that two processes use", function()
    s:member "twin"
    s:wait_healthy(1)
    -- A second mqrt process would wait, but another client joins.
    local consumer = { groupName = s.group, consumeType = "CONSUME_PASSIVELY", messageModel = "CLUSTERING" }
    consumer.subscriptionDataSet = { { topic = s.topic, subString = "*", expressionType = "TAG" } }
    cluster.client:call(
      cluster.brokers[1].address,
      "heartbeat",
      nil,
      { clientID = "twin", consumerDataSet = { consumer } }
    )
    s:finding("equal_ids", "2 connections use the id twin")
  end)

  it("names members whose subscriptions differ, and a topic that does not exist", function()
    s:member("a", ("subscribe = { [%q] = 'y || x' }"):format(s.topic), "--allow-resubscribe")
    s:member("b", ("subscribe = { [%q] = 'x||y' }"):format(s.topic), "--allow-resubscribe")
    s:member("c", ("subscribe = { %q, 'absent' }"):format(s.topic), "--allow-resubscribe")
    s:finding("subscriptions_differ", ("a and b: %s %%(x || y%%)\nc: absent, %s"):format(s.topic, s.topic))
    s:finding("missing_topic", "The topic absent does not exist")
  end)

  it("goes on without a member or a broker that does not answer", function()
    s = operations.scene(cluster, 1)
    s:member "a"
    s:wait_healthy(1)
    local net = proxy.start(cluster)
    net:answer({ code = "running_info" }, { code = 207, remark = "Timeout" })
    net:block "broker-b"
    local text = process.run_mqrt({ "inspect", s.group, "--namesrv", net.namesrv }):succeed()
    assert.matches("\n! The offsets on broker%-b are unknown", text)
    assert.matches("\n! a is in the group but does not answer", text)
    assert.matches("/broker%-a/0 +unknown", text)
  end)

  it("names a member that one broker does not list", function()
    s = operations.scene(cluster, 1)
    s:member "a"
    s:wait_healthy(1)
    local net = proxy.start(cluster)
    net:answer({ code = "connections", broker = "broker-b" }, { code = 206 })
    local text = process.run_mqrt({ "inspect", s.group, "--namesrv", net.namesrv }):succeed()
    assert.matches("\n! a is not registered with broker%-b", text)
  end)

  it("counts the messages that expired before the group got to them", function()
    s = operations.scene(cluster, 1, { brokers = 1 })
    s:fill(10)
    cluster.client:commit(s.group, cluster.client:queues(s.topic)[1], 2)
    local net = proxy.start(cluster)
    net:edit_reply({ code = "pull" }, function(reply)
      reply.ext.minOffset = 7
    end)
    local text = process.run_mqrt({ "inspect", s.group, "--namesrv", net.namesrv }):succeed()
    assert.matches("\n! The broker has deleted 5 messages of ", text)
  end)

  it("takes a broadcasting group's shared queues for normal", function()
    for _, id in ipairs { "a", "b" } do
      s:member(
        id,
        ("mode = 'broadcasting', state_dir = %q"):format(require("spec.support.files").folder() .. "/" .. id)
      )
    end
    local _, picture = s:inspect_until("two owners", function(picture)
      return picture.queues[1] and #picture.queues[1].owners == 2
    end)
    for _, finding in ipairs(picture.findings) do
      assert.equal("scripts_differ", finding.kind)
    end
    local reset = s:run { "reset", s.group, s.topic, "--to", "first" }
    assert.equal(1, reset.code)
    assert.matches("it broadcasts", reset.stderr)
  end)
end)
