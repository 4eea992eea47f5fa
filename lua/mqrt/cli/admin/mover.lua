-- Gets exact offsets to a group's brokers and to its running members, a broker at a time.
--
-- With no member, a commit is enough. A broker that keeps resets (5.x) takes an offset for each queue, and
-- passes it to that queue's next pull. Any other broker can only send the members its stored offsets, so
-- there the targets are committed first. mqrt members are also told directly.

local command = require "mqrt.cli.admin.command"
local interrupt = require "mqrt.cli.admin.interrupt"
local names = require "mqrt.config.names"
local parallel = require "mqrt.cli.admin.parallel"

local mover = {}

-- A member's own commit can come between ours and the broker's reading of it.
local TRIES = 5

---@class mqrt.Move: mqrt.RoutedQueue
---@field from integer?
---@field to integer
---@field min integer
---@field max integer

---@class (private) mqrt.MovedBroker: mqrt.Broker
---@field moves mqrt.Move[]
---@field members string[]

---@class mqrt.Mover
---@field group mqrt.Group
---@field sites mqrt.MovedBroker[]
---@field members string[]
---@field statuses table<string, table|false> By member, from before the reset. Only mqrt's have one.
local Mover = {}
Mover.__index = Mover

---Finds the members, and changes nothing. Fails if the group cannot be moved.
---@param group mqrt.Group
---@param moves mqrt.Move[] Sorted.
---@return mqrt.Mover
function mover.new(group, moves)
  local self = setmetatable({ group = group, sites = {}, members = {}, statuses = {} }, Mover)
  for _, move in ipairs(moves) do
    local site = move.at --[[@as mqrt.MovedBroker]]
    if site ~= self.sites[#self.sites] then
      self.sites[#self.sites + 1], site.moves = site, {}
    end
    table.insert(site.moves, move)
  end
  parallel.each(self.sites, function(site)
    site.members = group:member_ids(site)
    parallel.each(site.members, function(id)
      self:meet(site, id)
    end)
  end)
  return self
end

---@param site mqrt.MovedBroker
---@param id string
function Mover:meet(site, id)
  if self.statuses[id] ~= nil then
    return
  end
  self.members[#self.members + 1], self.statuses[id] = id, false
  local _, info = command.try(self.group.ask_member, self.group, site, id)
  local status = info and info.mqrt_status
  if status and status.mode == "broadcasting" or info and info.is_broadcasting then
    command.fail("cannot reset %s: it broadcasts, so each member keeps its own offsets", self.group.label)
  end
  self.statuses[id] = status or false
end

---@param site mqrt.MovedBroker
function Mover:commit(site)
  local function commit(move)
    self.group:commit(move, move.to)
  end
  commit(site.moves[1])
  parallel.each({ table.unpack(site.moves, 2) }, commit)
end

---@param move mqrt.Move
---@return table<integer, integer> offsets Those that the broker has given out, by queue id.
function Mover:ask_broker(move)
  local group, offsets = self.group, {}
  local reply = group.cluster:ask(move.at, {
    name = "reset_group",
    purpose = ("reset %s in %s"):format(group.label, group.cluster:label(move)),
    right = group:right "Update" .. " and the topic " .. move.topic,
    fields = { group = group.name, topic = move.topic, queue_id = move.id, offset = move.to },
    accept = { not_found = true },
  })
  for _, stats in ipairs(reply and reply.queues or {}) do
    offsets[stats.queue.id] = stats.offset
  end
  return offsets
end

---@param site mqrt.MovedBroker
---@return boolean is_done False if the broker is set to leave resets to the members, as 4.x does.
function Mover:reset_on_broker(site)
  local first = site.moves[1]
  local offsets = self:ask_broker(first)
  local was_taken = offsets[first.id] == first.to
  offsets[first.id] = nil
  if not was_taken or next(offsets) then
    return false
  end
  parallel.each({ table.unpack(site.moves, 2) }, function(move)
    self:ask_broker(move)
  end)
  return true
end

---@param site mqrt.MovedBroker
function Mover:reset_through_members(site)
  for _ = 1, TRIES do
    self:commit(site)
    local offsets, is_exact = self:ask_broker(site.moves[1]), true
    for _, move in ipairs(site.moves) do
      is_exact = is_exact and (offsets[move.id] or move.to) == move.to
    end
    if is_exact then
      return
    end
  end
  command.fail(
    "the members of %s kept committing over the reset on %s; stop them first",
    self.group.label,
    site.name
  )
end

---With each offset goes the queue's generation, by which a member knows whether it has heard already.
---@param site mqrt.MovedBroker
---@param id string
function Mover:tell_member(site, id)
  local generations, resets = {}, {}
  for _, queue in ipairs(self.statuses[id].queues) do
    generations[names.queue(queue)] = queue.generation
  end
  for index, move in ipairs(site.moves) do
    resets[index] = { queue = move, offset = move.to, generation = generations[names.queue(move)] or -1 }
  end
  self.group:ask_member(site, id, { resets = resets })
end

---@param site mqrt.MovedBroker
---@return boolean all_told
function Mover:tell_members(site)
  local all_told = true
  parallel.each(site.members, function(id)
    local is_told = self.statuses[id] and not command.try(self.tell_member, self, site, id)
    all_told = all_told and is_told
  end)
  return all_told
end

---@param site mqrt.MovedBroker
function Mover:move_offline(site)
  self:commit(site)
  -- 5.x ignores commits to a queue whose last reset no member has heard of yet.
  parallel.each(site.features.keeps_resets and site.moves or {}, function(move)
    if self.group:offset(move) ~= move.to then
      self:ask_broker(move)
    end
  end)
end

---@param site mqrt.MovedBroker
---@return boolean told_at_once
function Mover:move(site)
  if #site.members == 0 then
    self:move_offline(site)
    return true
  elseif site.features.keeps_resets and self:reset_on_broker(site) then
    return self:tell_members(site)
  end
  local all_mqrt = not site.features.keeps_resets
  for _, id in ipairs(site.members) do
    all_mqrt = all_mqrt and self.statuses[id] ~= false
  end
  if all_mqrt then
    self:commit(site)
    if self:tell_members(site) then
      return true
    end
  end
  self:reset_through_members(site)
  return false
end

---Moves every broker that it can. A first signal lets it finish, and a second one ends it.
---@return boolean told_at_once Whether every member knows already.
function Mover:run()
  local told_at_once, is_moved, first_failure = true, {}, nil
  local has_finished = interrupt.run(1, function()
    parallel.each(self.sites, function(site)
      local failure, told = command.try(self.move, self, site)
      is_moved[site] = not failure
      told_at_once, first_failure = told_at_once and told, first_failure or failure
    end)
  end)
  if has_finished and not first_failure then
    return told_at_once
  end
  local moved, unsure = {}, {}
  for _, site in ipairs(self.sites) do
    table.insert(is_moved[site] and moved or unsure, site.name)
  end
  return command.fail(
    "%s; %sany queue of %s may or may not have been reset, so run the command again",
    first_failure or "stopped by a second signal",
    moved[1] and ("the queues of %s were reset; "):format(table.concat(moved, ", ")) or "",
    table.concat(unsure, ", ")
  )
end

return mover
