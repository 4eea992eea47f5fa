-- Fail-overs under a controller, to a replica that lacks the end of its master's log.
-- `make fail-overs` runs these with ROUNDS=10.

local files = require "spec.support.files"
local ledger = require "spec.support.ledger"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local rocketmq = require "spec.support.rocketmq"
local scope = require "spec.support.scope"
local uv = require "luv"

local ROUNDS = tonumber(os.getenv "ROUNDS") or 2
local VERSION, SECONDS = "5.5.1", 120

local CONSUMER = [[
local mqrt = require "mqrt"
return mqrt.consumer {
  group = $group,
  subscribe = $topic,
  %s
  handler = function(msg)
    local number = tonumber(msg.body:match "^%%d+")
    if $fails and number %% 10 == 0 and msg.retries == 0 then
      return false
    end
    print(number)
  end,
}
]]

--- Sends 100 numbers a second. Returns a function that ends this, and says how many it tried to send.
local function produce(cluster, topic)
  local producer, timer, count = cluster:mqrt { "send", topic, quiet = true }, uv.new_timer(), 0
  scope.defer(function()
    loop.close(timer)
  end)
  timer:start(0, 10, function()
    -- It gives up when many sends in a row fail, as they do during an election.
    producer = producer.code and cluster:mqrt { "send", topic, quiet = true } or producer
    producer:write(count .. "\n")
    count = count + 1
  end)
  return function()
    timer:stop()
    producer:close_stdin()
    producer:wait(SECONDS)
    return count
  end
end

describe("a fail-over on " .. VERSION, function()
  local cluster

  setup(function()
    cluster = rocketmq.controlled(VERSION)
  end)

  local function start_member(topic, options, fails)
    local group = cluster:group()
    local script = files.script(CONSUMER:format(options), { group = group, topic = topic, fails = fails })
    local member = cluster:mqrt { script, "--state-dir", files.folder(), "--id", group }
    member.group_name = group
    return member
  end

  it("skips nothing that the new master stores at offsets which the members had passed", function()
    local topic, members = cluster:topic(1), {}
    for index, options in ipairs { "", "orderly = true,", 'mode = "broadcasting",' } do
      members[index] = start_member(topic, options, false)
    end
    local tail, sent = cluster:mqrt { "tail", topic, "--from", "first", "--bodies", quiet = true }, 0
    process.poll("every member to start", function()
      sent = sent + cluster.client:send(topic, 1, { first = sent })
      return members[1].lines[1] and members[2].lines[1] and members[3].lines[1]
    end)
    local function send_to_all(count, options)
      cluster.client:send(topic, count, options)
      for _, member in ipairs(members) do
        local book = ledger.new():expect(count, options.first)
        book:follow(member)
        book:wait(SECONDS / 2)
      end
    end

    cluster:wait_in_sync()
    local old, new = cluster:roles()
    cluster:freeze(new)
    send_to_all(200, { first = 10000, size = cluster.LARGE })
    cluster:fail_over()
    local _, kept = cluster.client:range(cluster.client:queues(topic)[1])
    local missed = sent + 200 - kept
    assert(missed > 100, "the replica was not behind")
    cluster:restart(old)
    send_to_all(300, { first = 20000 })

    tail:wait_until("the last message", function()
      return tail.lines[#tail.lines] == "20299 "
    end, SECONDS)
    assert.equal("20000 ", tail.lines[#tail.lines - 299], "mqrt tail has skipped messages")

    for _, member in ipairs(members) do
      local distance = member:wait_for(topic .. "/broker%-a/0[^\n]*going back (%d+)")
      assert.is_true(tonumber(distance) >= missed, tostring(member))
      assert.equal(0, member:stop())
    end
  end)

  it(("loses nothing that the last master holds, through %d of them under load"):format(ROUNDS), function()
    local topic, ballast, book = cluster:topic(4), cluster:topic(1), ledger.new()
    local member = book:follow(start_member(topic, "", true))
    local stop_producing = produce(cluster, topic)
    local function wait_handled(count)
      member:wait_lines(#member.lines + count, SECONDS)
    end

    for round = 1, ROUNDS do
      wait_handled(100)
      cluster:wait_in_sync()
      local old, new = cluster:roles()
      if round % 5 ~= 0 then
        cluster:freeze(new)
        cluster.client:send(ballast, 100, { size = cluster.LARGE }) -- Fills the replica's socket.
        wait_handled(200)
      end
      cluster:fail_over()
      cluster:restart(old)
    end
    wait_handled(100)
    local sent, held = stop_producing(), cluster.client:read(topic)
    for _, record in ipairs(held) do
      book:expect(1, tonumber(record.body))
    end
    loop.run_until(function()
      return #book:lost() == 0
    end, SECONDS)

    local summary = "\n%d fail-overs: %d sent, %d held, %d lost, %d repeated, %d handled but no longer held"
    print(summary:format(ROUNDS, sent, #held, #book:lost(), #book:repeated(), #book:unexpected()))
    assert.same({}, book:lost(), tostring(member))
    assert(#book:unexpected() > 0, "no replica was behind")
    cluster:wait_committed(member.group_name, topic)
    assert.equal(0, member:stop())
  end)
end)
