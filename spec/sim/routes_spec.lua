local billing = require "spec.support.billing"
local mqrt = require "mqrt"
local testing = require "mqrt.testing"

local consumer, send = billing.consumer, billing.send

local SEEDS = 20

local function replicated(queues, seed)
  return testing.cluster {
    topics = { orders = queues },
    replicas = true,
    replica_reads = true,
    seed = seed,
    log = false,
  }
end

describe("a retry topic whose route comes late", function()
  it("is read within 2 s of the route", function()
    local cluster = testing.cluster { topics = { orders = 1 }, log = false }
    local reveal = cluster:intercept("route", function(request)
      if request.ext.topic == "%RETRY%billing" then
        request:answer { code = 17 }
      end
    end)
    local a = cluster:join(consumer(), "A")
    cluster:advance(7)
    reveal()
    cluster:run_until(function()
      return #a:queues "%RETRY%billing" == 1
    end, 2)

    local look_ups = cluster:record "route"
    cluster:advance(10)
    assert.same({}, look_ups)
  end)
end)

describe("while a replica serves", function()
  for _, pause in ipairs { -3, 0, 0.3, 3 } do
    it(
      ("a member joins %g s after the master returns, one stops, and nothing repeats"):format(pause),
      function()
        for seed = 1, SEEDS do
          local cluster <close> = replicated(6, seed)
          local master = cluster:server "broker-a"
          local a = cluster:join(consumer(), "A")
          cluster:join(consumer(), "B")
          send(cluster, 900)
          cluster:advance(1)
          master:kill()
          cluster:after(9 + seed / SEEDS, function()
            master:restart()
          end)
          cluster:advance(9 + seed / SEEDS + pause)
          cluster:join(consumer(), "C")
          cluster:advance(0.5)
          a:leave()
          billing.assert_each_once(cluster)
        end
      end
    )
  end

  for _, change in ipairs { "another joins", "it stops" } do
    it(
      ("the master returns while a member waits for its handler, as %s, and nothing repeats"):format(change),
      function()
        for seed = 1, SEEDS do
          local cluster <close> = replicated(1, seed)
          local is_slow, is_running = false, false
          local script = consumer {
            handler = function()
              is_running, is_slow = is_slow, false
              mqrt.sleep(is_running and 0.6 or 0.05)
            end,
          }
          local b = cluster:join(script, "B")
          send(cluster, 600)
          cluster:advance(1)
          cluster.brokers[1]:kill()
          cluster:advance(9 + seed / SEEDS)
          is_slow = true
          cluster:run_until(function()
            return is_running
          end)
          if change == "it stops" then
            b:leave()
          else
            cluster:join(consumer(), "A")
          end
          cluster:advance(0.1)
          cluster.brokers[1]:restart()
          cluster:advance(10)
          cluster:join(consumer(), "D")
          billing.assert_each_once(cluster)
        end
      end
    )
  end

  it("a member that moves to the master stays in the replica's list for 5 s more", function()
    local cluster = testing.cluster { topics = { orders = 2 }, replicas = true, log = false }
    local master, replica = cluster.brokers[1], cluster.replicas[1]
    cluster:join(consumer(), "A")
    master:kill()
    cluster:advance(5)
    master:restart()
    cluster:advance(2)
    assert.same({ { "A" }, { "A" } }, { master:members "billing", replica:members "billing" })
    cluster:advance(5)
    assert.same({ { "A" }, {} }, { master:members "billing", replica:members "billing" })
  end)
end)

describe("a member that joins just after the master returns", function()
  for _, old_ids in ipairs { { "B" }, { "A", "B" } } do
    for _, slow in ipairs { "route", "lock", "heartbeat" } do
      it(
        ("repeats nothing of %s, though the %s of B is slow"):format(table.concat(old_ids, " and "), slow),
        function()
          for seed = 1, SEEDS do
            local cluster <close> = replicated(6, seed)
            for _, id in ipairs(old_ids) do
              cluster:join(consumer(), id)
            end
            send(cluster, 600)
            cluster:advance(1)
            cluster:server("broker-a"):kill()
            cluster:advance(9)
            local stop = cluster:intercept(slow, function(request)
              if request.member.id == "B" then
                request:delay(1)
              end
            end)
            cluster:after(4, stop)
            cluster:server("broker-a"):restart()
            cluster:advance(2.5 * seed / SEEDS)
            cluster:join(consumer(), "C")
            billing.assert_each_once(cluster)
          end
        end
      )
    end
  end
end)

describe("just after one of two brokers has restarted", function()
  for _, name in ipairs { "broker-a", "broker-b" } do
    it(("a new member waits until %s lists the others again"):format(name), function()
      for seed = 1, SEEDS do
        local cluster <close> =
          testing.cluster { topics = { orders = 2 }, brokers = 2, seed = seed, log = false }
        cluster:join(consumer(), "B")
        send(cluster, 200)
        cluster:advance(1)
        cluster:server(name):kill()
        cluster:advance(2 + seed / SEEDS)
        cluster:server(name):restart()
        cluster:join(consumer(), name == "broker-a" and "A" or "C")
        billing.assert_each_once(cluster)
      end
    end)
  end
end)

describe("a member that one broker lists as alone", function()
  it("leaves the locks of a member that another broker still lists", function()
    local cluster = testing.cluster { topics = { orders = 2 }, brokers = 2, log = false }
    local a, b = cluster:join(consumer(), "A"), cluster:join(consumer(), "B")
    send(cluster, 200)
    cluster:advance(1)
    cluster:always(function()
      assert(#a:queues() == 2)
    end)
    local stop = cluster:intercept("heartbeat", function(request)
      request:delay(0.8)
    end)
    cluster:after(0.5, stop)
    b:disconnect "broker-a"
    billing.assert_each_once(cluster)
  end)
end)

describe("sending to ever new topics", function()
  it("keeps only the routes that were used last", function()
    local cluster = testing.cluster { topics = { orders = 1, first = 1, last = 1 }, log = false }
    cluster:join(
      consumer {
        handler = function(msg)
          assert(mqrt.send(msg.body, "x"))
        end,
      },
      "A"
    )
    local function send_to(topics)
      for _, topic in ipairs(topics) do
        cluster:send("orders", topic)
      end
      cluster:drain()
    end
    local topics = { "first" }
    for number = 1, 1100 do
      topics[#topics + 1] = "topic" .. number
    end
    topics[#topics + 1] = "last"
    send_to(topics)

    local looked_up = {}
    cluster:intercept("route", function(request)
      looked_up[request.ext.topic] = true
    end)
    send_to { "first", "last" }
    assert.same({ true }, { looked_up.first, looked_up.last })
  end)
end)
