-- Each kind of trouble shows in `inspect`, in `ctl status` and in the log, and fires an alert.

local alerts = require "spec.support.alerts"
local files = require "spec.support.files"
local operations = require "spec.support.operations"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local rocketmq = require "spec.support.rocketmq"
local scrape = require "spec.support.scrape"
local scripted = require "spec.support.scripted"

describe("trouble shows:", function()
  local cluster, s, member, before

  setup(function()
    cluster = rocketmq.sandbox()
  end)

  local function start(options, ...)
    s = operations.scene(cluster, 1)
    member = s:member("a", options, "--metrics", "0", ...)
    s:wait_healthy(1)
    before = scrape.samples(member)
  end

  local function edit(handler)
    local options = "group = %q, subscribe = %q, handler = %s"
    files.write(member.script, scripted.source(options:format(s.group, s.topic, handler)))
  end

  local function assert_alerts(...)
    alerts.assert_firing(before, scrape.samples(member), { ... })
  end

  local function status()
    return (scripted.ctl(member, "status"):succeed():gsub("%s+", " "))
  end

  it("none, for a few failures", function()
    start "handler = function(m) print(m.body) return m.retries > 0 or tonumber(m.body) % 50 ~= 0 end"
    s:fill(500)
    member:wait_lines(500)
    for _, finding in ipairs(s:inspect().findings) do
      assert.equal("note", finding.level, finding.text)
    end
    assert_alerts()
  end)

  it("a high share of failures, and their retries, in a few lines of the log", function()
    start [[handler = function(m)
      print(m.body)
      local number = tonumber(m.body)
      if number % 100 == 0 then return nil, "a rare error" end
      return number % 10 >= 3 or mqrt.retry(600)
    end]]
    s:fill(2000)
    member:wait_lines(2000)
    s:finding("failing", "^3%d%% of the attempts in a have failed for the last .*%(580 times%): .*no reason")
    s:finding("retries_waiting", "The brokers hold [56]%d%d failed messages for a retry")
    assert.not_matches("Nothing is wrong", status())
    assert_alerts("MqrtHandlerFailing", "MqrtRetriesWaiting")
    assert.equal(0, member:stop())
    assert.equal(10, scripted.count(member, "will be retried"))
    assert.matches("WARN +%S+ %d%d%d more failures in the last 10 s", member.stderr)
  end)

  it("an open breaker", function()
    start "breaker = true, handler = function(m) error('no route to 10.0.0.' .. m.body) end"
    s:fill(100)
    s:finding("breaker_open", "has been open in a for")
    s:finding("failing", "^100%%.*Commonest error %(%d%d times%): .*no route to")
    assert_alerts("MqrtBreakerOpen", "MqrtHandlerFailing")
  end)

  it("a reload that failed", function()
    start()
    edit "= 1"
    s:finding("reload_failed", "failed in a.*not what runs.*consumer.lua:2:")
    assert_alerts "MqrtReloadFailed"
    edit "print"
    s:finding("probation", "on probation in a, for")
    assert_alerts()
  end)

  it("a reload that was withdrawn, whose file is not tried again until it changes", function()
    start "on_start = function() mqrt.log.info 'old on_start' end"
    local hash = scripted.status(member).script.hash
    edit "function(m) return m.nothing.here end"
    member:wait_for "reloaded"
    s:fill(1000)
    member:wait_lines(1000)
    s:finding("reload_withdrawn", "withdrawn in a.*not what runs.*" .. hash .. " runs again.*consumer.lua:2:")
    assert.matches("The file on the disk is not what runs: version %x+ was withdrawn", status())
    assert.matches("ERROR +%S+consumer.lua on the disk is not what runs", member.stderr)
    assert_alerts "MqrtReloadWithdrawn"
    assert.same({}, cluster.client:read("%RETRY%" .. s.group))
    assert.same({ 2, 1 }, { scripted.count(member, "old on_start"), scripted.count(member, "reloaded") })
    edit "print"
    scripted.wait_count(member, "reloaded", 2)
    assert.equal(0, scrape.samples(member).mqrt_last_reload_withdrawn)
  end)

  it("a stuck key, which an operator can skip", function()
    start "orderly = 'key', handler = function(m) print(m.body) return m.body ~= 'bad' end"
    local messages = {}
    for index = 1, 300 do
      local is_bad = index % 30 == 0
      messages[index] = { body = is_bad and "bad" or "good", keys = { is_bad and "it's" or "k" .. index } }
    end
    s:fill(messages)
    local words = s:finding("stuck_keys", "1 key is stuck.*\nit's %(%x+%): 10 messages from offset 29")
    assert_alerts "MqrtKeysStuck"
    assert.matches('the key "other" is not stuck', scripted.ctl(member, "skip", "--key", "other").stderr)
    local skipped = scripted.ctl(member, "skip", "--key", words:match "%-%-key (%x+)"):succeed()
    assert.matches("skipping 10 messages", skipped)
    s:finding("dead_letters", "10 dead letters")
    assert_alerts "MqrtDeadLetters"
  end)

  it("a queue that the strategy gives to nobody", function()
    s = operations.scene(cluster, 1)
    member = s:member("a", "allocate = function() return {} end", "--metrics", "0")
    before = scrape.wait(member, "mqrt_ready", 1)
    s:finding("adopted", "/0 is adopted by a, in place of a missing owner")
    member:wait_for "no member was reading %S+/0, so this one adopts it. The strategy gives such a queue"
    s:fill(10)
    member:wait_lines(10)
    assert_alerts "MqrtQueuesAdopted"
  end)

  describe("a member that is cut off from its broker", function()
    local net

    before_each(function()
      net = proxy.start(cluster)
      start(nil, "--namesrv", net.namesrv)
    end)

    local function assert_lag_unknown()
      s:fill(500)
      process.poll("an unknown lag", function()
        return status():find "lag unknown here"
      end)
      local _, page = scrape.samples(member)
      assert.not_matches("\nmqrt_lag_messages", page)
      assert.not_matches("\nmqrt_oldest_unfinished_age_seconds", page)
    end

    it("and knows it", function()
      net:block "broker-a"
      assert_lag_unknown()
      assert_alerts("MqrtBrokerDisconnected", "MqrtLagUnknown")
    end)

    it("and has not noticed", function()
      net:drop { broker = "broker-a" }
      s:fill(1) -- This answers the pull that is held. The next one is lost.
      member:wait_lines(1)
      assert_lag_unknown()
      assert_alerts "MqrtLagUnknown"
    end)
  end)
end)

describe("a script of several files", function()
  local function start()
    local child = scripted.start("handler = function() print(price, 'cents') end", {
      prelude = "local price = require 'price'",
      files = { ["price.lua"] = "return 950" },
    })
    assert.equal("950\tcents", scripted.ask(child, "x"))
    return child
  end

  it("never runs on a mix, if they are saved a moment apart", function()
    local child = start()
    files.write(child.folder .. "/price.lua", "return 9.5")
    require("spec.support.loop").sleep(0.5)
    assert.equal("950\tcents", scripted.ask(child, "x"))
    local caller = "handler = function() print(price, 'euros') end"
    files.write(child.script, scripted.source(caller, "local price = require 'price'"))
    child:wait_for "reloaded"
    assert.equal("9.5\teuros", scripted.ask(child, "x"))
    assert.equal(1, scripted.count(child, "reloaded"))
  end)

  it("is rolled back from the bytes that were kept, even of a file that is gone", function()
    local child = start()
    assert.matches("there is no earlier version", scripted.ctl(child, "rollback").stderr)
    files.write(child.script, scripted.source "handler = function() print 'free' end")
    assert(os.remove(child.folder .. "/price.lua"))
    scripted.ctl(child, "reload"):succeed()
    assert.equal("free", scripted.ask(child, "x"))
    assert.matches("runs again", scripted.ctl(child, "rollback"):succeed())
    assert.equal("950\tcents", scripted.ask(child, "x"))
  end)
end)
