local luasql = require "luasql.sqlite3"
local testing = require "mqrt.testing"

local folder = debug.getinfo(1, "S").source:match "^@(.*/)" or ""

local function order(id)
  return ([[{"id": %d, "cents": 100, "note": "O'Hara"}]]):format(id)
end

describe("the SQLite sink", function()
  local path, sqlite, db, consumer, world

  local function count()
    local cursor = assert(db:execute "SELECT count(*) FROM orders")
    local rows = cursor:fetch()
    cursor:close()
    return rows
  end

  before_each(function()
    path, world = os.tmpname(), testing.world {}
    local getenv = stub(os, "getenv", path)
    consumer = dofile(folder .. "consumer.lua")
    getenv:revert()
    sqlite = luasql.sqlite3()
    db = sqlite:connect(path)
  end)

  after_each(function()
    consumer.on_stop()
    db:close()
    sqlite:close()
    os.remove(path)
  end)

  it("stores an order once, however often it comes", function()
    assert.same({ "done", "done" }, (testing.deliver_batch(consumer, { order(1), order(1) })))
    assert.same({ "done", "done" }, (testing.deliver_batch(consumer, { order(1), order(2) })))
    assert.equal(2, count())
    assert.equal(2, world.counters.orders_stored)
  end)

  it("dead-letters a poison message, and stores the rest of its batch", function()
    local verdicts = testing.deliver_batch(consumer, { order(1), "{", '{"id": "x"}', order(2) })
    assert.same({ "done", "dead", "dead", "done" }, verdicts)
    assert.equal(2, count())
    assert.equal("dead", (testing.deliver(consumer, "null")))
  end)

  it("waits until an outage ends", function()
    testing.deliver(consumer, order(1))
    assert(db:execute "BEGIN EXCLUSIVE")
    assert.same({ "wait", "dead" }, (testing.deliver_batch(consumer, { order(2), "{" })))
    assert(db:execute "COMMIT")
    assert.equal("done", (testing.deliver(consumer, order(2))))
    assert.equal(2, count())
  end)
end)
