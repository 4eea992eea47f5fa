-- `mqrt send`: the lines of stdin, as messages.

local arguments = require "mqrt.cli.arguments"
local clusters = require "mqrt.cli.admin.cluster"
local command = require "mqrt.cli.admin.command"
local expect = require "mqrt.config.expect"
local interrupt = require "mqrt.cli.admin.interrupt"
local json = require "mqrt.native.json"
local progress = require "mqrt.cli.admin.progress"
local sender = require "mqrt.cli.sender"
local text = require "mqrt.cli.admin.text"

local YEAR = 366 * 86400
local LISTED_FAILURES = 1000

---A wrong flag would otherwise be reported once for every line.
---@param args table
local function check_flags(args)
  arguments.read(args, "delay", expect.number("seconds", 0, YEAR))
  local sample = { body = "-", tag = args.tag, keys = args.key, sharding_key = args.sharding_key }
  local ok, err = pcall(require("mqrt.native.message").outgoing, sample)
  if not ok then
    arguments.refuse("%s", err)
  end
end

---A broker accepts messages even if nobody is allowed to read them.
---@param cluster mqrt.Cluster
---@param topic string
local function warn_if_unreadable(cluster, topic)
  local route = cluster:find_route(cluster:wrap(topic))
  for _, gap in ipairs(route and route.gaps or {}) do
    if gap.kind ~= "broker_down" then
      command.warn(gap.text)
    end
  end
end

local function render(report)
  local failures = report.failed > 0 and ("; %s failed"):format(text.count(report.failed, "line")) or ""
  return ("sent %s to %s%s"):format(text.count(report.sent, "message"), report.topic, failures)
end

local function run(args)
  check_flags(args)
  local report = { topic = args.topic, failures = json.array {} }
  local cluster = clusters.open(args)
  interrupt.catch()
  report.sent, report.failed = sender.send(cluster.client.task, {
    topic = args.topic,
    jsonl = args.jsonl,
    tag = args.tag,
    keys = args.key,
    sharding_key = args.sharding_key,
    delay = args.delay,
    stopped_by = interrupt.signal,
    on_sent = function(sent)
      progress.show("sent", sent)
    end,
    on_failed = function(line, why)
      command.warn(line and ("line %d: %s"):format(line, why) or why)
      if #report.failures < LISTED_FAILURES then
        table.insert(report.failures, { line = line, error = why })
      end
    end,
  })
  command.report(args, report, render)
  if report.sent > 0 then
    interrupt.run(0, function()
      command.try(warn_if_unreadable, cluster, args.topic)
    end)
  end
  return report.failed == 0 and 0 or 1
end

return command.define {
  summary = "Sends each line of stdin as a message.",
  usage = "mqrt send TOPIC [--tag T] [--key K] [--jsonl]",
  words = { "topic" },
  flags = {
    jsonl = { help = 'each line is an object such as {"body":"text","tag":"paid"}, as mqrt.send takes' },
    tag = { value = "TAG", help = "the tag of messages that have none" },
    key = { value = "KEY", many = true, help = "a key for messages that have none" },
    sharding_key = { value = "KEY", help = "keep messages that have none in one queue, in order" },
    delay = { value = "SECONDS", help = "deliver no sooner than this" },
  },
  run = run,
}
