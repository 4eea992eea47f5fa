local contract = require "spec.contract.contract"
local link = require "spec.support.link"
local process = require "spec.support.process"
local wire = require "mqrt.native.wire"

--- The reply to a frame that is sent exactly as given.
local function exchange(address, frame)
  local reply
  local connection = link.connect(address, function(bytes)
    reply = wire.decode_frame(bytes)
  end)
  connection:write(wire.encode_frame(frame))
  process.wait("the reply", function()
    return reply
  end)
  connection:close()
  return reply
end

contract.describe("frames and routes", function(it, major)
  it("a reply has its request's opaque, the server's version, and in 4.x its encoding", function(s)
    local reply =
      exchange(s.address, { code = 30, opaque = 77, binary = true, ext = { topic = s.topic, queueId = 0 } })
    assert.same({ 0, 77, 1, "JAVA" }, { reply.code, reply.opaque, reply.flag, reply.language })
    local version = s.cluster.version == "5.5.1" and 515 or major == 5 and 479 or 407
    assert.same({ version, major == 4 }, { reply.version, reply.binary })
  end)

  it("an unknown request is unsupported", function(s)
    assert.equal(3, s:ask(9999).code)
    assert.equal(3, s:ask("route").code)
    if major == 5 then -- The name server of 4.x does not answer at all.
      assert.equal(3, s.client:request(s.cluster.namesrv, 9999).code)
    end
  end)

  it("a damaged frame closes its connection", function(s)
    local connection = link.connect(s.address, error)
    connection:write((">s4"):pack((">s4"):pack "not a header"))
    process.wait("the close", function()
      return connection.closed
    end)
    assert.equal(0, s:offset "max_offset")
  end)

  it("a route lists queues and addresses", function(s)
    local route = s.client:route(s.topic)
    assert.same(
      { { brokerName = s.broker, perm = 6, readQueueNums = 2, writeQueueNums = 2, topicSysFlag = 0 } },
      route.queueDatas
    )
    assert.equal(1, #route.brokerDatas)
    assert.same({ ["0"] = s.address }, route.brokerDatas[1].brokerAddrs)
    assert.equal("DefaultCluster", route.brokerDatas[1].cluster)
    assert.equal(17, s.client:request(s.cluster.namesrv, "route", { topic = s.topic .. "_not" }).code)
  end)

  it("an old client gets bare keys", function(s)
    local reply = exchange(s.cluster.namesrv, { code = 105, version = 400, ext = { topic = s.topic } })
    assert.same({ [0] = s.address }, wire.decode_json(reply.body).brokerDatas[1].brokerAddrs)
  end)

  it("the cluster lists brokers and topics", function(s)
    local cluster = s.client:json(s.cluster.namesrv, "cluster")
    table.sort(cluster.clusterAddrTable.DefaultCluster)
    assert.same({ DefaultCluster = { "broker-a", "broker-b" } }, cluster.clusterAddrTable)
    assert.same({ [0] = s.address }, cluster.brokerAddrTable[s.broker].brokerAddrs)
    local topics = " " .. table.concat(s.client:json(s.cluster.namesrv, 206).topicList, " ") .. " "
    assert.matches(" " .. s.topic .. " ", topics)
    assert.matches(" TBW102 ", topics)
  end)

  it("a send creates a topic from the template, on that broker alone", function(s)
    local template = s.client:route("TBW102").queueDatas
    assert.same({ 2, 7, 8 }, { #template, template[1].perm, template[1].writeQueueNums })
    local topic = s.topic .. "_new"
    assert.equal(17, s:send("x", nil, { b = topic, c = "no_template" }).code)
    assert.equal(0, s:send("x", nil, { b = topic }).code)
    local route = process.poll("its route", function()
      return s.client:route(topic)
    end)
    assert.same(
      { 1, 6, 4 },
      { #route.queueDatas, route.queueDatas[1].perm, route.queueDatas[1].readQueueNums }
    )
  end)

  it("a queue that goes keeps its messages for when it comes back", function(s)
    s:send("kept", nil, { e = 1 })
    s:await(1, { queueId = 1 })
    s.client:create_topic(s.address, s.topic, 1)
    assert.equal(major == 4 and 1 or 29, s:pull(0, { queueId = 1 }).code)
    s.client:create_topic(s.address, s.topic, 2)
    assert.same({ "kept" }, s:pull(0, { queueId = 1 }).bodies)
  end)

  it("a topic needs a legal name and a filter type", function(s)
    local ext = { defaultTopic = "TBW102", readQueueNums = 1, writeQueueNums = 1, perm = 6, order = false }
    assert.equal(1, s:ask("update_topic", ext).code)
    ext.topic, ext.topicFilterType = "no spaces", "SINGLE_TAG"
    assert.equal(major == 4 and 1 or 29, s:ask("update_topic", ext).code)
  end)
end)
