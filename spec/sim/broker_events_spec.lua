-- What the kit's fail-overs, deletions and group settings do to the brokers, and how its accounts follow.

local sim = require "spec.support.sim"
local testing = require "mqrt.testing"
local wire = require "mqrt.native.wire"

local RETRY = "%RETRY%billing"

local function new_cluster(options)
  options = options or {}
  options.topics, options.log = options.topics or { orders = 1 }, false
  local cluster = testing.cluster(options)
  return cluster, cluster.brokers[1], cluster:queues("orders")[1]
end

local function bodies(cluster, topic)
  return table.concat(sim.pluck(cluster:messages(topic), "body"), " ")
end

local function pull(server, offset, more)
  local ext = { consumerGroup = "billing", topic = "orders", queueId = 0, queueOffset = offset }
  ext.maxMsgNums, ext.sysFlag, ext.subscription = 32, 4, "*"
  for name, value in pairs(more or {}) do
    ext[name] = value
  end
  return server:request { code = 11, ext = ext }
end

local function commit(server, offset)
  local ext = { consumerGroup = "billing", topic = "orders", queueId = 0, commitOffset = offset }
  assert.equal(0, server:request({ code = 15, ext = ext }).code)
end

describe("a fail-over", function()
  it("loses the newest messages of all topics, and gives their offsets to later ones", function()
    local cluster, broker = new_cluster { topics = { orders = 1, refunds = 1 } }
    local address = broker.address
    for i = 1, 3 do
      cluster:send("orders", "o" .. i)
      cluster:send("refunds", "r" .. i)
    end
    local lost = cluster:messages("orders")[3]
    broker:fail_over { lose = 3 }
    assert.not_equal(address, broker.address)
    assert.same({ "o1 o2", "r1" }, { bodies(cluster, "orders"), bodies(cluster, "refunds") })
    cluster:send("orders", "new")
    assert.equal(lost.offset, cluster:messages("orders")[3].offset)
    broker:restart { lose = 1000 }
    assert.same({ "", "" }, { bodies(cluster, "orders"), bodies(cluster, "refunds") })
  end)

  it("loses a delayed message with its first record, and delivers it again without its second", function()
    local cluster, broker = new_cluster()
    cluster:send("orders", { body = "kept", delay = 1 })
    cluster:send("orders", { body = "lost", delay = 1 })
    broker:fail_over { lose = 1 }
    cluster:advance(2)
    assert.equal("kept", bodies(cluster, "orders"))
    broker:fail_over { lose = 1 }
    assert.equal("", bodies(cluster, "orders"))
    cluster:advance(1)
    assert.equal("kept", bodies(cluster, "orders"))
  end)

  it("has older offsets, unless it is told to keep the commits", function()
    local cluster, broker, queue = new_cluster()
    cluster:group "billing"
    commit(broker, 3)
    cluster:advance(6)
    commit(broker, 7)
    broker:fail_over()
    assert.equal(3, cluster:offset("billing", queue))
    commit(broker, 9)
    broker:fail_over { lose_commits = false }
    assert.equal(9, cluster:offset("billing", queue))
  end)

  it("is for masters", function()
    local cluster = new_cluster { replicas = true }
    sim.misuse(function()
      cluster.replicas[1]:fail_over()
    end, "only a master can fail over, and broker-a-replica is a replica")
    sim.misuse(function()
      cluster.namesrvs[1]:kill { lose = 1 }
    end, "only a master can lose messages")
    sim.misuse(function()
      cluster.brokers[1]:lag()
    end, "only a replica can lag")
  end)
end)

describe("a lagging replica", function()
  it("serves what it has, moves no offset, and answers a held pull when it catches up", function()
    local cluster = new_cluster { replicas = true, replica_reads = true }
    local replica = cluster.replicas[1]
    sim.fill(cluster, 5)
    replica:lag(2)
    sim.fill(cluster, 1)
    assert.equal(3, #wire.decode_records(pull(replica, 0).body))
    local ahead = pull(replica, 5)
    assert.same({ 20, "5", "3" }, { ahead.code, ahead.ext.nextBeginOffset, ahead.ext.maxOffset })
    cluster:after(1, function()
      replica:catch_up()
    end)
    local began = cluster:now()
    assert.equal(
      3,
      #wire.decode_records(pull(replica, 3, { sysFlag = 6, suspendTimeoutMillis = 15000 }).body)
    )
    assert.near(1, cluster:now() - began, 0.01)
  end)
end)

describe("deleting", function()
  for version, kept in pairs { [4] = 2, [5] = false } do
    it(("a topic in %d.x empties it on one broker alone"):format(version), function()
      local cluster, broker, queue = new_cluster { version = version, brokers = 2 }
      sim.fill(cluster, 4)
      cluster:set_offset("billing", queue, 2)
      cluster:delete_topic("orders", broker)
      assert.same({ "2 4", 17 }, { bodies(cluster, "orders"), pull(broker, 0).code })
      cluster:topic("orders", 1)
      assert.same({ 0, 0 }, { cluster:range(queue) })
      assert.equal(kept or nil, cluster:offset("billing", queue))
      cluster:send("orders", "new", { queue = queue })
      broker:fail_over { lose = 2 }
      assert.same({ 0, 0 }, { cluster:range(queue) })
    end)
  end

  it("a group removes its offsets and settings", function()
    local cluster, broker, queue = new_cluster()
    cluster:group("billing", { consume = false })
    cluster:set_offset("billing", queue, 0)
    cluster:delete_group "billing"
    assert.same({ nil, 19 }, { cluster:offset("billing", queue), pull(broker, 0).code })
  end)
end)

describe("settings", function()
  it("of a group change one at a time", function()
    local cluster, broker = new_cluster()
    cluster:group("billing", { retry_queues = 3, consume = false })
    assert.equal(16, pull(broker, 0).code)
    cluster:group("billing", { consume = true })
    cluster:join(sim.consumer(), "A")
    assert.equal(3, #cluster:queues(RETRY))
  end)

  it("forbid reading a topic", function()
    local cluster, broker = new_cluster()
    cluster:set_perm("orders", 2)
    assert.equal(16, pull(broker, 0).code)
    cluster:set_readable("billing", "orders", false)
    local reply = broker:request { code = 353, ext = { group = "billing", topic = "orders" } }
    assert.is_false(wire.decode_json(reply.body).readable)
  end)

  it("are checked", function()
    local cluster = new_cluster { version = 4 }
    sim.misuse(function()
      cluster:group("billing", { retry_queue = 0 })
    end, 'did you mean "retry_queues"')
    sim.misuse(function()
      cluster:set_readable("billing", "orders", false)
    end, "RocketMQ 4 cannot")
    sim.misuse(function()
      new_cluster():group "a b"
    end, "a group's name is")
  end)
end)

describe("cluster:lost", function()
  --- Starts a member that finishes nothing, and moves the group's offset to the end.
  local function skip_all(cluster, queue, from)
    cluster:intercept("pull", function(request)
      request:drop()
    end)
    cluster:join(sim.consumer { from = from }, "A"):crash()
    return function()
      cluster:advance(1)
      cluster:set_offset("billing", queue, select(2, cluster:range(queue)))
      return sim.bodies(cluster:lost())
    end
  end

  it("counts what follows a stored offset, whatever `from` is", function()
    local cluster, _, queue = new_cluster()
    sim.fill(cluster, 4)
    cluster:set_offset("billing", queue, 2)
    assert.same({ "3", "4" }, skip_all(cluster, queue, "last")())
  end)

  it("counts what was stored after the time in `from`", function()
    local cluster, _, queue = new_cluster()
    cluster:send("orders", "old", { time = "-2h" })
    cluster:send("orders", "recent", { time = "-10m" })
    assert.same({ "recent" }, skip_all(cluster, queue, "-1h")())
  end)

  it("counts a message at an offset that history had, and none that no master holds", function()
    local cluster, broker, queue = new_cluster()
    sim.fill(cluster, 3)
    local lost = skip_all(cluster, queue, "last")
    cluster:send("orders", "gone")
    broker:fail_over { lose = 3 }
    cluster:send("orders", "new")
    assert.same({ "new" }, lost())
  end)
end)
