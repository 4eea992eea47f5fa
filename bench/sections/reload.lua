-- Reloading under a steady load: how soon new code runs, and whether many reloads leak anything.

local files = require "spec.support.files"
local loop = require "spec.support.loop"
local messages = require "bench.messages"
local process = require "spec.support.process"

local RATE, EDITS, FIRST_RELOADS, RELOADS = 1000, 5, 10, 1000
local SETTLE_SECONDS = 0.3

local SCRIPT = [[
local mqrt = require "mqrt"

local greeted = false

return mqrt.consumer {
  group = %q,
  subscribe = %q,
  from = "first",
  handler = function()
    if not greeted then
      greeted = true
      print(("edit %d at %%.6f"):format(mqrt.now()))
    end
  end,
}
]]

local Subject = {}
Subject.__index = Subject

--- Returns the time just before.
function Subject:edit()
  self.edits = self.edits + 1
  local before_us = messages.epoch_us()
  files.write(self.script, SCRIPT:format(self.group, self.topic, self.edits))
  return before_us
end

function Subject:ms_until_live(since_us)
  return self.child:wait_for(("edit %d at (%%S+)\n"):format(self.edits)) * 1000 - since_us / 1000
end

--- Returns the time just before the command was started.
function Subject:reload()
  self:edit()
  local before_us = messages.epoch_us()
  process.run_mqrt({ "ctl", self.socket, "reload", quiet = true }):succeed()
  return before_us
end

function Subject:usage_after(reloads)
  for _ = 1, reloads do
    self:reload()
  end
  self:ms_until_live(0)
  loop.sleep(SETTLE_SECONDS)
  return self.child:usage()
end

local function start(bench, flag)
  local self = setmetatable({ group = bench:group(), topic = bench:topic(8), edits = 0 }, Subject)
  self.script, self.socket = files.folder() .. "/consumer.lua", files.folder() .. "/ctl"
  self:edit()
  self.child = bench:cluster():mqrt { self.script, "--ctl", self.socket, flag }
  self.pacer = messages.pacer(bench:cluster(), self.topic):start(RATE)
  self:ms_until_live(0)
  return self
end

local function time_changes(bench, row, subject, change)
  for _ = 1, bench.runs * EDITS do
    loop.sleep(SETTLE_SECONDS)
    row:add("mqrt", subject:ms_until_live(change(subject)))
  end
  subject.pacer:stop()
  assert(subject.child:stop() == 0, subject.child)
end

local function run(bench)
  local saved = bench:row("From a save to the first message on new code, ms"):below(300)
  local asked = bench:row("The same from `mqrt ctl reload`, ms"):below(50)
  time_changes(bench, saved, start(bench), Subject.edit)
  time_changes(bench, asked, start(bench, "--no-watch"), Subject.reload)

  local subject = start(bench, "--no-watch")
  local early = subject:usage_after(FIRST_RELOADS)
  local late = subject:usage_after(bench:scaled(RELOADS, 2 * FIRST_RELOADS) - FIRST_RELOADS)
  bench
    :row("Growth from 10 reloads to 1,000: memory, MiB")
    :at_most(2)
    :add("mqrt", late.rss_mib - early.rss_mib)
  bench:row("The same: threads"):at_most(0):add("mqrt", late.threads - early.threads)
  bench:row("The same: descriptors"):at_most(0):add("mqrt", late.descriptors - early.descriptors)
end

return { title = "Reloading at 1,000 messages a second", run = run }
