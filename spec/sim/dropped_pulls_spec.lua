local sim = require "spec.support.sim"
local testing = require "mqrt.testing"

describe("a pull that gets no reply", function()
  local function with_backlog(queues)
    local cluster = testing.cluster { topics = { orders = queues } }
    cluster:configure { latency = 0.005 }
    sim.fill(cluster, 3000)
    return cluster
  end

  local function is_for_messages(request)
    return request.ext.topic == "orders" and request.ext.maxMsgNums ~= "1"
  end

  it("is sent again long before it times out, with no read-ahead from then on", function()
    local cluster, pulls = with_backlog(2), 0
    local ranges = {}
    cluster:intercept("pull", function(request)
      if is_for_messages(request) then
        pulls = pulls + 1
        ranges[#ranges + 1] = request.ext.maxMsgNums == "32" and pulls or nil
        if pulls % 10 == 0 then
          request:drop()
        end
      end
    end)
    local member = cluster:join(sim.consumer {}, "A")
    cluster:drain(5)
    assert.same({ 3000, {} }, { #member:handled(), cluster:repeated() })
    assert.is_true(pulls - ranges[#ranges] > 30, "read-ahead went on")
  end)

  it("is not sent again and again to a broker that is merely slow", function()
    local cluster, pulls = with_backlog(1), 0
    cluster:intercept("pull", function(request)
      if is_for_messages(request) then
        pulls = pulls + 1
        request:delay(2)
      end
    end)
    cluster:join(sim.consumer {}, "A")
    cluster:drain(60) -- One pull at a time would take 188 s.
    assert.is_true(pulls < 130, pulls .. " pulls")
  end)
end)
