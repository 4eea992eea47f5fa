local mqrt = require "mqrt"
local sim = require "spec.support.sim"
local testing = require "mqrt.testing"

describe("a stop whose draining has timed out", function()
  --- Stops a member of two workers, one of them stuck. Gives the seconds after which on_revoke ended and the
  --- last commit was sent.
  local function stop(revoke_seconds)
    local cluster = testing.cluster { topics = { orders = 1 }, log = false }
    local revoked
    local member = cluster:join(
      sim.consumer {
        workers = 2,
        timeout = 600,
        handoff_timeout = 5,
        handler = function()
          mqrt.sleep(500)
        end,
        on_revoke = function()
          mqrt.sleep(revoke_seconds)
          revoked = cluster:now()
        end,
      },
      "A"
    )
    sim.fill(cluster, 1)
    cluster:advance(1)
    local began, commits = cluster:now(), cluster:record "commit"
    member:leave()
    cluster:advance(20)
    local last
    for _, commit in ipairs(commits) do
      last = commit.ext.topic == "orders" and commit.time or last
    end
    return revoked and revoked - began, last - began
  end

  it("commits after on_revoke, and does not wait again for the stuck worker", function()
    local revoked, committed = stop(2)
    assert.near(7, committed, 0.1)
    assert.is_true(revoked <= committed)
  end)

  it("gives on_revoke no more than another handoff_timeout", function()
    assert.near(10, select(2, stop(100)), 0.1)
  end)
end)
