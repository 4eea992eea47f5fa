local testing = require "mqrt.testing"

local folder = debug.getinfo(1, "S").source:match "^@(.*/)" or ""
local consumer = dofile(folder .. "consumer.lua")

local BROKERS = { "east-1", "west-1" }

local function names(queues)
  local list = {}
  for index, queue in ipairs(queues) do
    list[index] = queue.broker .. "/" .. queue.id
  end
  return table.concat(list, " ")
end

local function allocate(members)
  return testing.allocate(consumer.allocate, { queues = 3, brokers = BROKERS, members = members })
end

describe("zones with a canary", function()
  it("gives every queue exactly one owner", function()
    assert(testing.check(consumer.allocate))
  end)

  it("keeps each member in its zone", function()
    local taken = allocate { "A+zone=east", "B+zone=west" }
    assert.equal("east-1/0 east-1/1 east-1/2", names(taken["A+zone=east"]))
    assert.equal("west-1/0 west-1/1 west-1/2", names(taken["B+zone=west"]))
  end)

  it("covers a zone that has no member", function()
    assert.equal(6, #allocate({ "A+zone=east" })["A+zone=east"])
  end)

  it("gives the canary one queue of its zone, and takes it back with nothing lost or repeated", function()
    stub(consumer, "handler")
    local cluster = testing.cluster { topics = { orders = 3 }, brokers = BROKERS, seed = 1 }
    local east = cluster:join(consumer, "A+zone=east")
    cluster:join(consumer, "B+zone=west")
    local canary = cluster:join(consumer, "C+canary=true+zone=east")
    cluster:advance(2)
    assert.equal("east-1/2", names(canary:queues "orders"))

    for n = 1, 60 do
      cluster:send("orders", { body = "order " .. n })
    end
    canary:leave()
    cluster:advance(2)
    assert.equal("east-1/0 east-1/1 east-1/2", names(east:queues "orders"))
    assert.stub(consumer.handler).was.called(60)
    assert.same({}, cluster:lost())
  end)
end)
