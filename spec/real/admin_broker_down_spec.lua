local operations = require "spec.support.operations"
local process = require "spec.support.process"
local rocketmq = require "spec.support.rocketmq"

describe("with one of two brokers down,", function()
  local cluster, s, offline

  setup(function()
    cluster = rocketmq.private("5.5.1", { brokers = 2 })
    s, offline = operations.scene(cluster, 1), operations.scene(cluster, 1)
    s:kill { "on a", "on b" }
    offline:kill { "on a", "on b" }
    s:member "a"
    s:inspect_until("a member on both brokers", function(picture)
      local queues = picture.queues
      return #queues == 4 and queues[1].state == "running" and queues[2].state == "running"
    end)
    cluster:kill "broker-b"
    process.poll("broker-b to leave the name server", function()
      return #cluster.client:masters() == 1
    end)
  end)

  local function assert_fails(command)
    local child = s:run(command)
    assert.equal(1, child.code, tostring(child))
    assert.matches("broker%-b is down", child.stderr)
    return child
  end

  it("inspect names it", function()
    assert.same({ "broker-a" }, select(2, s:finding("broker_down", "broker%-b")).brokers)
  end)

  it("tail --to prints the rest, and fails", function()
    local tail = assert_fails { "tail", s.topic, "--to", "last", "--bodies" }
    assert.equal("on a\n", tail.stdout)
    assert.matches("Brokers covered: broker%-a%.", tail.stderr)
  end)

  it("tail --to of the dead letters fails too", function()
    assert_fails { "tail", "%DLQ%" .. s.group, "--to", "last" }
  end)

  it("reset moves nothing, except for queues that are named", function()
    assert_fails { "reset", s.group, s.topic, "--to", "first" }
    assert.same({ 1 }, s:offsets())
    assert.equal(1, s:json({ "reset", s.group, s.topic, "--to", "first", "--queue", "broker-a/0" }).repeated)
  end)

  it("redrive gives back the rest, and fails", function()
    assert.matches("1 letter had gone back", assert_fails({ "redrive", s.group }).stderr)
  end)

  it("each command says which brokers it covered, where nothing shows that one is missing", function()
    for _, command in ipairs {
      { "inspect", offline.group },
      { "tail", offline.topic, "--to", "last" },
      { "reset", offline.group, offline.topic, "--to", "first" },
      { "redrive", offline.group },
    } do
      local child = s:run(command)
      assert.matches("Brokers covered: broker%-a%.", child:succeed() .. child.stderr)
    end
  end)
end)
