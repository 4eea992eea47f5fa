local consumers = require "spec.support.consumers"
local files = require "spec.support.files"
local ledger = require "spec.support.ledger"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local rocketmq = require "spec.support.rocketmq"

for _, version in ipairs(rocketmq.VERSIONS) do
  describe("on " .. version, function()
    local cluster, client, topic, group

    before_each(function()
      cluster = rocketmq.shared(version)
      client, topic, group = cluster.client, cluster:topic(2), cluster:group()
    end)

    local function here(values)
      values = values or {}
      values.group, values.topic = group, topic
      return values
    end

    describe("broadcasting", function()
      local folder

      before_each(function()
        folder = files.folder()
      end)

      local function as(id)
        return here { "--id", id, "--state-dir", folder }
      end

      it("gives every member every message, and goes on where each had stopped", function()
        local options = 'mode = "broadcasting"'
        local a, b = consumers.start(cluster, options, as "A"), consumers.start(cluster, options, as "B")
        cluster:wait_members(group, 2)
        client:send(topic, { "1", "2", "3", "4" })
        for _, member in ipairs { a, b } do
          assert.same({ "1", "2", "3", "4" }, consumers.sorted(member:wait_lines(4)))
        end
        assert.equal(0, a:stop())
        client:send(topic, { "5", "6" })
        b:wait_lines(6)
        assert.same({ "5", "6" }, consumers.drain(cluster, options, as "A"))
        assert.equal(6, client:lag(group, topic))
      end)

      it('misses nothing sent while it was down, though it began at "last" and saw no message', function()
        local options = 'mode = "broadcasting", from = "last"'
        client:send(topic, { "old", "older" })
        assert.same({}, consumers.drain(cluster, options, as "A"))
        client:send(topic, { "1", "2", "3", "4" })
        assert.same({ "1", "2", "3", "4" }, consumers.drain(cluster, options, as "A"))
      end)

      it("retries in place, and then logs the message", function()
        client:send(topic, { "bad" })
        local options = [[mode = "broadcasting", max_retries = 1, to = "last",
          handler = function(msg) print(msg.retries) return nil, "no stock" end]]
        local member = consumers.start(cluster, options, as "A")
        assert.same({ "0", "1" }, consumers.printed(member))
        assert.matches("has failed for the last time, and is skipped: no stock", member.stderr)
        assert.same({}, client:read("%RETRY%" .. group))
      end)
    end)

    describe("a pull consumer", function()
      it("gets again what it polled and did not commit", function()
        client:send(topic, { "1", "2", "3" }, { queues = { client:queues(topic)[1] } })
        local options = [[batch_size = 1, run = function(consumer)
          print(consumer:poll()[1].body)
          consumer:commit()
          print(consumer:poll()[1].body)
        end]]
        assert.same({ "1", "2" }, consumers.printed(consumers.start(cluster, options, here())))
        assert.same({ "2", "3" }, consumers.printed(consumers.start(cluster, options, here())))
      end)

      it("pauses, seeks and resumes a queue", function()
        client:send(topic, { "1", "2", "3" }, { queues = { client:queues(topic)[1] } })
        local options = [[run = function(consumer)
          local queue = consumer:poll()[1].queue
          assert(consumer:pause(queue))
          assert(consumer:seek(queue, 1))
          print(#consumer:poll(0.3), #consumer:queues())
          assert(consumer:resume(queue))
          for _, msg in ipairs(consumer:poll()) do print(msg.body) end
          consumer:commit()
        end]]
        assert.equal("0\t4\n2\n3\n", consumers.start(cluster, options, here()):succeed())
        assert.equal(0, client:lag(group, topic))
      end)

      it("hands queues over, and reloads, without a repeat", function()
        local book = ledger.new(client:send(topic, 1200))
        local options = [[batch_size = 4,
          on_assign = function(queues) mqrt.log.info("got some") end,
          on_revoke = function(queues) mqrt.log.info("gave some") end,
          run = function(consumer)
            for messages in function() return consumer:poll(1) end do
              for _, msg in ipairs(messages) do print(tonumber(msg.body)) end
              mqrt.sleep(0.02)
              consumer:commit()
            end
          end]]
        local a = book:follow(consumers.start(cluster, options, here()))
        a:wait_lines(1)
        local b = book:follow(consumers.start(cluster, options, here()))
        a:wait_for "gave some"
        b:wait_for "got some"
        b:signal "hup"
        b:wait_for "reloaded"
        assert.equal(0, a:stop())
        book:wait()
        assert.equal(0, b:stop())
        assert.same({}, book:repeated())
        assert.equal(0, client:lag(group, topic))
      end)
    end)

    describe("a bounded run", function()
      local DURING = { "b1", "b2", "b3", "b4", "b5", "b6", "b7", "b8" }
      local span

      -- Each end of the span is a moment after an earlier message, and long before a later one: the
      -- search of a 4.x broker, which gives the nearest message, would be wrong at both.
      before_each(function()
        local stored = {}
        for _, bodies in ipairs { { "a1", "a2", "a3", "a4" }, DURING, { "c1", "c2", "c3", "c4" } } do
          client:send(topic, bodies)
          loop.sleep(0.1)
        end
        for _, record in ipairs(client:read(topic)) do
          local letter = record.body:sub(1, 1)
          stored[letter] = math.max(stored[letter] or 0, record.stored_ms)
        end
        span = { from = (stored.a + 1) / 1000, to = (stored.b + 1) / 1000 }
      end)

      local function run(options)
        return consumers.printed(consumers.start(cluster, options, here { from = span.from, to = span.to }))
      end

      it("handles exactly a span of time, and commits no further", function()
        assert.same(DURING, run "from = $from, to = $to")
        assert.same({ 3, 3, 3, 3 }, client:offsets(group, topic))
        assert.same({ "c1", "c2", "c3", "c4" }, run 'to = "last"')
      end)

      it("replays the span for a group that is past it", function()
        assert.equal(16, #run 'to = "last"')
        assert.same(DURING, run "resume = function() return { time = $from } end, to = $to")
      end)

      it("peeks at the span, and leaves no trace", function()
        assert.same(DURING, run 'mode = "peek", from = $from, to = $to')
        assert.equal(16, client:lag(group, topic))
        assert.is_nil(client:route("%RETRY%" .. group))
      end)
    end)

    describe("an SQL92 filter", function()
      local function filtered(sql)
        return "subscribe = { [$topic] = { sql = $sql } }", here { sql = sql }
      end

      before_each(function()
        local messages = {}
        for n = 1, 9 do
          messages[n] = { body = tostring(n), tag = n % 2 == 0 and "even" or "odd", properties = { n = n } }
        end
        client:send(topic, messages)
      end)

      it("gives what matches, and commits past the rest", function()
        assert.same({ "6", "8" }, consumers.drain(cluster, filtered "n > 5 AND TAGS = 'even'"))
        assert.equal(0, client:lag(group, topic))
      end)

      it("applies to a peek", function()
        local options, values = filtered "n BETWEEN 2 AND 3"
        assert.same({ "2", "3" }, consumers.drain(cluster, 'mode = "peek", ' .. options, values))
      end)

      it("is refused before any message is handled, if the broker cannot read it", function()
        local member = consumers.start(cluster, filtered "n > > 5")
        assert.equal(2, member:wait())
        assert.matches("the SQL92 filter of " .. topic .. " cannot be used", member.stderr)
        assert.same({}, member.lines)
        assert.equal(9, client:lag(group, topic))
      end)
    end)

    it("a namespace is on every name of the wire, and on none that the script sees", function()
      cluster:topic(1, { name = "shop%" .. topic })
      client:send(topic, { "outside" })
      client:send("shop%" .. topic, { "inside" })
      local options = [[max_retries = 1,
        handler = function(msg) print(msg.body, msg.topic, msg.queue.topic) return false end]]
      local member = consumers.start(cluster, options, here { "--namespace", "shop" })
      process.poll("a dead letter", function()
        return #client:read("%DLQ%shop%" .. group) == 1
      end)
      local seen = "inside\t" .. topic .. "\t"
      assert.same({ seen .. topic, seen .. "%RETRY%" .. group }, member.lines)
      cluster:wait_committed("shop%" .. group, "shop%" .. topic)
    end)
  end)
end
