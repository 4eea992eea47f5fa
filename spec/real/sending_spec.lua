local consumers = require "spec.support.consumers"
local digest = require "mqrt.native.digest"
local files = require "spec.support.files"
local json = require "mqrt.native.json"
local maven = require "spec.support.maven"
local peers = require "spec.support.peers"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local rocketmq = require "spec.support.rocketmq"

local JAVA_SECONDS = 120

local function java_reader(cluster, namespace, group, topic)
  local home = files.folder()
  local command = { "java", name = "the Java reader", table.unpack(peers.QUICK_JVM) }
  -- stylua: ignore
  for _, word in ipairs {
    "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8",
    "-Duser.home=" .. home, "-Drocketmq.log.root=" .. home,
    "-cp", maven.classpath("client", "5.3.3"), files.ROOT .. "/spec/support/peers/Reader.java",
    cluster.namesrv, namespace, group, topic,
  } do
    command[#command + 1] = word
  end
  return process.start(command)
end

for _, version in ipairs(rocketmq.VERSIONS) do
  describe("mqrt.send on " .. version, function()
    local cluster, client, topic

    before_each(function()
      cluster = rocketmq.shared(version)
      client, topic = cluster.client, cluster:topic(2)
    end)

    --- Runs `code` once in a script, in which `$out` is the topic, and returns the lines that it printed.
    local function run(through, code, values)
      values = values or {}
      values.group, values.topic, values.out = cluster:group(), topic, values.out or topic
      local child = consumers.start(through, "run = function() " .. code .. " end", values)
      child:succeed(60)
      assert.not_matches("run failed", child.stderr)
      return child.lines
    end

    local function count_by_broker()
      local counts = { ["broker-a"] = 0, ["broker-b"] = 0 }
      for _, record in ipairs(client:read(topic)) do
        counts[record.queue.broker] = counts[record.queue.broker] + 1
      end
      return counts
    end

    it("gives the Java client every field intact, in a namespace that both use", function()
      cluster:topic(3, { name = "shop%" .. topic })
      local messages = {}
      for index, codec in ipairs { "zlib", "lz4", "zstd", "none", "zlib", "lz4", "zstd", "none" } do
        messages[index] = {
          body = ("%d 订单 \0\1\2"):format(index):rep(1000),
          tag = "已付-" .. index,
          keys = { "order-" .. index, "клиент" },
          properties = { city = "Zürich 🏔", n = tostring(index) },
          sharding_key = ("customer-é"):rep(index),
          compress = codec,
        }
      end
      local began_ms = os.time() * 1000
      local code =
        "for _, m in ipairs(mqrt.json.decode($messages)) do print((assert(mqrt.send($out, m)))) end"
      local ids = run(cluster, code, { "--namespace", "shop", messages = json.encode(messages) })

      local group = cluster:group()
      local reader, seen = java_reader(cluster, "shop", group, topic), {}
      for _, line in ipairs(reader:wait_lines(#messages, JAVA_SECONDS)) do
        local got = json.decode(line)
        seen[got.id] = got
      end
      for index, sent in ipairs(messages) do
        local got = assert(seen[ids[index]], "Java shows another id")
        assert.same(
          { digest.hash("md5", sent.body), topic, sent.tag, table.concat(sent.keys, " "), sent.sharding_key },
          { got.md5, got.topic, got.tag, got.keys, got.properties.__SHARDINGKEY }
        )
        assert.same(sent.properties, { city = got.properties.city, n = got.properties.n })
        assert.equal(got.queue_by_hash, got.queue)
        assert.is_true(got.born_ms >= began_ms and got.born_ms < (os.time() + 1) * 1000)
      end
      for _, record in ipairs(client:read("shop%" .. topic)) do
        local sent = messages[tonumber(record.properties.n)]
        assert.equal(sent.compress ~= "none", #record.body < #sent.body)
      end

      consumers
        .start(cluster, "", { "--namespace", "shop", group = group, topic = topic })
        :wait_for "one of 2 members, taking 3 queues"
    end)

    it("never delivers a delayed message early", function()
      -- Every level of these brokers is 1 s, and only 5.x has timers.
      local delays = cluster.major == 5 and "{ 0.05, 0.4, 1, 1.5, 2.7 }" or "{ 0.05, 1 }"
      local member = consumers.start(
        cluster,
        "handler = function(msg) print(mqrt.now() - tonumber(msg.body)) end",
        { group = cluster:group(), topic = topic }
      )
      member:wait_for "taking"
      local sent = run(
        cluster,
        ([[for _ = 1, 5 do
        for _, delay in ipairs %s do
          print((assert(mqrt.send($out, { body = tostring(mqrt.now() + delay), delay = delay }))))
        end
        mqrt.sleep(0.2)
      end]]):format(delays)
      )
      for _, lateness in ipairs(member:wait_lines(#sent)) do
        assert.is_true(tonumber(lateness) > -0.002, lateness) -- A broker counts whole milliseconds.
      end
    end)

    it("asks for a timer on 5.x, and on 4.x for no level that is too short", function()
      local net = proxy.start(cluster)
      local lines = run(
        net,
        [[
        assert(mqrt.send($out, { body = "x", delay = 0.5 }))
        print(select(2, mqrt.send($out, { body = "x", delay = $too_long })))]],
        { too_long = cluster.major == 5 and 4 * 86400 or 2 } -- Every level of these brokers is 1 s.
      )
      local asked = require("mqrt.native.wire").decode_properties(net:requests({ code = "send" })[1].ext.i)
      assert.same(cluster.major == 5 and { [2] = "500" } or { "1" }, { asked.DELAY, asked.TIMER_DELAY_MS })
      assert.matches(cluster.major == 5 and "timer message illegal" or "messageDelayLevel", lines[1])
    end)

    it("creates a topic, where brokers allow that", function()
      local fresh = cluster:name "fresh"
      run(cluster, 'assert(mqrt.send($out, "first"))', { out = fresh })
      process.poll("the message", function()
        return #client:read(fresh) == 1
      end)
    end)

    for fault, stage in pairs {
      refuses = function(net)
        net:answer({ code = "send", broker = "broker-a" }, { code = 14, remark = "disk full" })
      end,
      ["is out of reach"] = function(net)
        net:block "broker-a"
      end,
    } do
      it("goes to the other broker when one " .. fault, function()
        local net = proxy.start(cluster)
        stage(net)
        run(net, 'for i = 1, 20 do assert(mqrt.send($out, "m" .. i)) end')
        assert.same({ ["broker-a"] = 0, ["broker-b"] = 20 }, count_by_broker())
      end)
    end

    for how, send in pairs {
      ["one at a time"] = function(net)
        run(net, 'for i = 1, 400 do assert(mqrt.send($out, "m" .. i)) end')
      end,
      ["many at once"] = function(net)
        process.run_mqrt({ "send", topic, "--namesrv", net.namesrv, stdin = ("m\n"):rep(4000) }):succeed()
      end,
    } do
      it("sends over 90% to the other broker when one is slow, " .. how, function()
        local net = proxy.start(cluster)
        net:delay({ code = "send", broker = "broker-a" }, 1)
        send(net)
        local counts = count_by_broker()
        local total = counts["broker-a"] + counts["broker-b"]
        assert.is_true(counts["broker-b"] > 0.9 * total, ("%d of %d"):format(counts["broker-b"], total))
      end)
    end

    it("commits a forwarded message only once its send is acknowledged", function()
      local net, source, group, held = proxy.start(cluster), cluster:topic(1), cluster:group(), {}
      client:send(source, { { body = "order", tag = "paid", keys = { "k1", "k2" }, properties = { n = 7 } } })
      net:on({ code = "send" }, function(exchange)
        held[#held + 1] = exchange
      end)
      local options = "handler = function(msg) return mqrt.send($out, msg) end"
      consumers.start(net, options, { group = group, topic = source, out = topic })
      net:wait_requests { code = "send" }
      net:wait_requests { code = "commit", ext = { topic = source } }
      assert.equal(1, client:lag(group, source))

      held[1]:forward()
      cluster:wait_committed(group, source)
      local copy = client:read(topic)[1]
      local properties = copy.properties
      assert.same(
        { "order", "paid", "k1 k2", "7" },
        { copy.body, properties.TAGS, properties.KEYS, properties.n }
      )
    end)
  end)
end
