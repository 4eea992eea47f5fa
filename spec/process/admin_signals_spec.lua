local loop = require "spec.support.loop"
local operations = require "spec.support.operations"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local rocketmq = require "spec.support.rocketmq"

for _, signal in ipairs { "SIGINT", "SIGTERM" } do
  describe(signal, function()
    local cluster, s, net

    setup(function()
      cluster = rocketmq.sandbox { brokers = 2 }
    end)

    before_each(function()
      s, net = operations.scene(cluster, 2), proxy.start(cluster)
    end)

    --- Starts a command, and signals it while the first matching request is held. Returns the child, and
    --- a function that lets requests pass again.
    local function interrupt(command, match)
      local held = {}
      local rule = net:on(match, function(exchange)
        held[#held + 1] = exchange
      end)
      command.env = { NAMESRV_ADDR = net.namesrv }
      local child = process.mqrt(command)
      child:wait_until("the request", function()
        return held[1]
      end)
      child:signal(signal)
      loop.sleep(0.3) -- Nothing shows that the signal has been noticed.
      return child,
        function()
          rule:remove()
          for _, exchange in ipairs(held) do
            exchange:forward()
          end
        end
    end

    local function interrupt_reset(match)
      s:fill(8)
      for _, queue in ipairs(cluster.client:queues(s.topic)) do
        cluster.client:commit(s.group, queue, 2)
      end
      return interrupt({ "reset", s.group, s.topic, "--to", "first" }, match)
    end

    it("ends a reset that has moved nothing yet", function()
      local reset = interrupt_reset { code = "query_offset" }
      assert.equal(1, reset:wait())
      assert.equal(("mqrt: stopped by %s before anything was changed\n"):format(signal), reset.stderr)
      assert.same({ 2, 2, 2, 2 }, s:offsets())
    end)

    it("lets a reset finish once it has begun", function()
      local reset, release = interrupt_reset { code = "commit", broker = "broker-b" }
      release()
      assert.matches("8 messages will be consumed again", reset:succeed())
      assert.same({ 0, 0, 0, 0 }, s:offsets())
    end)

    it("ends a reset at the second time, saying which brokers are done", function()
      local reset = interrupt_reset { code = "commit", broker = "broker-b" }
      net:wait_requests({ code = "query_offset", broker = "broker-a" }, 4)
      loop.sleep(0.3)
      assert.equal(1, reset:stop(signal))
      assert.matches("the queues of broker-a were reset; any queue of broker-b may", reset.stderr, 1, true)
      assert.same({ 0, 0, 2, 2 }, s:offsets())
    end)

    it("ends a redrive, which counts what went back and what is left", function()
      s = operations.scene(cluster, 1, { brokers = 1 })
      s:kill { "1", "2", "3" }
      local redrive, release = interrupt({ "redrive", s.group }, { code = "send" })
      release()
      assert.equal(1, redrive:wait())
      assert.matches(signal .. " with 2 letters left.*1 letter had gone back", redrive.stderr)
      assert.equal(2, s:json({ "redrive", s.group }).sent)
    end)

    it("ends a send, which names every line that it has not sent", function()
      local command = { "send", s.topic, "--sharding-key", "k", stdin = "a\nb\n" }
      local send, release = interrupt(command, { code = "send" })
      release()
      assert.equal(1, send:wait())
      assert.matches("^sent 1 message", send.stdout)
      assert.matches("line 2: not sent, because of " .. signal, send.stderr)
      assert.equal(1, #cluster.client:read(s.topic))
    end)

    it("ends a send that is waiting for input", function()
      local send = cluster:mqrt { "send", s.topic }
      send:write "a\nb\nhalf a li"
      process.poll("two messages", function()
        return #cluster.client:read(s.topic) == 2
      end)
      assert.equal(1, send:stop(signal))
      assert.matches("^sent 2 messages", send.stdout)
      assert.matches("line 3: not sent, and neither was any later line, because of " .. signal, send.stderr)
    end)

    it("ends a ctl, which says that its request may still be carried out", function()
      local path = require("spec.support.files").folder() .. "/ctl"
      local listener, asked = require("luv").new_pipe(), false
      finally(function()
        listener:close()
      end)
      listener:bind(path)
      listener:listen(1, function()
        asked = true
      end)
      local ctl = process.mqrt { "ctl", path, "reload" }
      ctl:wait_until("the connection", function()
        return asked
      end)
      assert.equal(1, ctl:stop(signal))
      assert.matches(signal .. "; the reload was asked for, and may still happen", ctl.stderr)
    end)
  end)
end
