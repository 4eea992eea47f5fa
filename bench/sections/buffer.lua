-- Large bodies on many queues behind a slow handler: memory must stay within the default `buffer_mb` and its
-- margin, and no queue may starve.

local files = require "spec.support.files"

local QUEUES, MESSAGES_EACH, SIZE = 256, 3, 1 << 20
local BUFFER_MIB, MARGIN_MIB, SECONDS = 64, 32, 300

local SCRIPT = [[
local mqrt = require "mqrt"

local left = $count

return mqrt.consumer {
  group = $group,
  subscribe = $topic,
  from = "first",
  handler = function(msg)
    assert(#msg.body == $size)
    mqrt.sleep(0.005)
    print(msg.queue.id)
    left = left - 1
    if left == 0 then
      mqrt.stop()
    end
  end,
}
]]

--- How many messages were handled before the last queue had its first turn.
local function longest_wait(lines, queues)
  local turns, longest = {}, 0
  for index, queue in ipairs(lines) do
    longest, turns[queue] = turns[queue] and longest or index - 1, (turns[queue] or 0) + 1
  end
  for queue = 0, queues - 1 do
    assert(turns[tostring(queue)] == MESSAGES_EACH, "a queue's messages were not each handled once")
  end
  return longest
end

local function run(bench)
  local memory = bench:row("Peak memory, MiB"):in_every_run():at_most(BUFFER_MIB + MARGIN_MIB)
  local wait = bench:row "Messages handled before the last queue's first, of 768"
  local queues = bench:scaled(QUEUES)
  local backlog = bench:backlog(queues * MESSAGES_EACH, SIZE, queues)
  for _ = 1, bench.runs do
    local values = { group = bench:group(), topic = backlog.topic, count = backlog.count, size = SIZE }
    local child = bench:cluster():mqrt { files.script(SCRIPT, values), measure = true }
    child:succeed(SECONDS)
    memory:add("mqrt", child:usage().peak_mib)
    wait:add("mqrt", longest_wait(child.lines, queues))
  end
end

return { title = "256 queues of 1 MiB bodies behind a 5 ms handler", run = run }
