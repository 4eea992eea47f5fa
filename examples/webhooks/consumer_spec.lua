local mqrt = require "mqrt"
local testing = require "mqrt.testing"

local folder = debug.getinfo(1, "S").source:match "^@(.*/)" or ""
local getenv = stub(os, "getenv", "secret")
local consumer = dofile(folder .. "consumer.lua")
getenv:revert()

--- Delivers one event to a server that gives this response. Returns { verdict, detail }, and the world.
local function deliver(response)
  local world = testing.world {
    now = "2026-01-01T00:00:00Z",
    http = function()
      return response
    end,
  }
  return { testing.deliver(consumer, { id = "E1", sharding_key = "acme", body = "{}" }) }, world
end

local function throttled(retry_after)
  return { status = 429, headers = { ["Retry-After"] = retry_after } }
end

describe("the webhook forwarder", function()
  it("signs the id, the time and the body", function()
    local result, world = deliver { status = 204 }
    local request = world.requests[1]
    assert.same({ "done" }, result)
    assert.equal("https://acme.example/hooks", request.url)
    assert.equal(mqrt.hmac("sha256", "secret", "E1.1767225600.{}"), request.headers["X-Webhook-Signature"])
  end)

  it("honours Retry-After, within limits", function()
    assert.same({ "wait", 30 }, (deliver(throttled "30")))
    assert.same({ "wait", 90 }, (deliver(throttled "Thu, 01 Jan 2026 00:01:30 GMT")))
    assert.same({ "wait", 3600 }, (deliver(throttled "999999")))
    assert.same({ "wait", 5 }, (deliver(throttled "soon")))
    assert.same({ "wait", 5 }, (deliver(throttled(nil))))
  end)

  it("retries a failure, and dead-letters a permanent error", function()
    assert.equal("retry", deliver({ status = 500 })[1])
    assert.equal("dead", deliver({ status = 422 })[1])
    assert.equal("dead", (testing.deliver(consumer, { body = "{}" })))
  end)

  it("keeps a throttled tenant in order, and does not delay the others", function()
    local taken, refusals = {}, 0
    testing.world {
      http = function(request)
        if request.body == "acme 1" and refusals == 0 then
          refusals = 1
          return throttled "30"
        end
        table.insert(taken, request.body)
        return { status = 200 }
      end,
    }
    local cluster = testing.cluster { topics = { events = 1 }, seed = 1 }
    cluster:join(consumer, "A")
    for _, body in ipairs { "acme 1", "acme 2", "globex 1" } do
      cluster:send("events", { body = body, sharding_key = body:match "%a+" })
    end
    cluster:advance(29)
    assert.same({ "globex 1" }, taken)
    cluster:advance(2)
    assert.same({ "globex 1", "acme 1", "acme 2" }, taken)
  end)
end)
