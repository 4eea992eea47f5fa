-- Reloads a script when one of its files changes.
--
-- Events only say when to look: a Kubernetes ConfigMap swap raises none that names the file, and
-- some file systems raise none at all. What counts is the content, read through the path as given.
--
-- Half of a file may well load, so no reload uses a file that its writer has not closed.

local files = require "mqrt.runtime.files"
local services = require "mqrt.native.services"
local system = require "mqrt.native.system"

local POLL_SECONDS = 2
-- A file must stay as it is for so long. An empty one is most likely about to be written.
local SETTLE_SECONDS, EMPTY_SETTLE_SECONDS = 0.05, 1
local WRITER_WARNING_SECONDS = 2

---@class mqrt.Watcher
---@field supervisor mqrt.Supervisor
---@field known table<string, string|false> Each file as it was last loaded; false if it was missing.
---@field stamps table<string, string|false> Files that were seen to equal that, by their stamp then.
---@field stirred boolean
---@field reloading? boolean
---@field torn? string A file that the last reload read while it was being written.
local Watcher = {}
Watcher.__index = Watcher

---After a reload has failed, its files count too, and as it found them: so the same broken edit is
---not tried twice, and mending any of them is noticed.
function Watcher:list_files()
  local known = {}
  for _, version in ipairs { self.supervisor.version, self.supervisor.attempt } do
    for path in pairs(version.wanted) do
      known[path] = false
    end
    for path, bytes in pairs(version.sources) do
      known[path] = bytes
    end
  end
  for path in pairs(self.stamps) do
    self.stamps[path] = known[path] == self.known[path] and self.stamps[path] or nil
  end
  self.known = known
end

function Watcher:watch_folders()
  local folders, seen = {}, {}
  for path in pairs(self.known) do
    for _, form in ipairs { path, system.real_path(path) } do
      local folder = files.folder_of(form)
      folders[#folders + 1], seen[folder] = not seen[folder] and folder or nil, true
    end
  end
  services.watch(folders)
end

---@return string? changes A summary of them, which stays the same while the files do.
---@return boolean? doubtful One of the files is empty or gone.
---@return string? unclosed One of the files that is still being written.
function Watcher:find_changes()
  local changes, doubtful, unclosed = {}, false, nil
  for path, known in pairs(self.known) do
    local stamp = system.stamp(path) or false
    if stamp ~= self.stamps[path] or path == self.torn then
      local bytes = files.read(path) or false
      if bytes == known and path ~= self.torn then
        self.stamps[path] = stamp
      else
        changes[#changes + 1], doubtful = ("%s %s"):format(path, stamp), doubtful or not bytes or bytes == ""
        unclosed = unclosed or services.is_being_written(path) and path or nil
      end
    end
  end
  table.sort(changes)
  return changes[1] and table.concat(changes, "\n"), doubtful, unclosed
end

---A reload may read a file that is new, or that a writer has opened since the last look.
---@param version mqrt.Version
---@param path string
function Watcher:check_read(version, path)
  local bytes = version.sources[path]
  if not (bytes and self.reloading) or version == self.supervisor.version then
    return
  end
  -- In this order, a writer that closes the file meanwhile is noticed by one of the two.
  local is_open = bytes ~= self.known[path] and services.is_being_written(path)
  if is_open or system.stamp(path) and files.read(path) ~= bytes then
    self.torn = path
    version.refusal = path .. " was read while it was being written, and will be read again"
  end
end

---A reload that fails early reads only some of the files. The rest are taken as they were just before
---it, or it would be tried on them again and again.
function Watcher:reload()
  local before = {}
  for path in pairs(self.known) do
    before[path] = files.read(path) or false
  end
  self.reloading, self.torn = true, nil
  local err = require("mqrt.runtime.supervisor.reload").run(self.supervisor)
  self.reloading = false
  if err then
    local attempt = assert(self.supervisor.attempt)
    for path, bytes in pairs(before) do
      if attempt ~= self.supervisor.version and not attempt.wanted[path] then
        attempt:note_file(path, bytes or nil)
      end
    end
  end
end

function Watcher:run()
  local supervisor = self.supervisor
  local last, since, warned = nil, 0, nil
  while not supervisor.stopping do
    if self.stirred then
      self.stirred = false
      self:list_files()
      self:watch_folders()
    end
    local changes, doubtful, unclosed = self:find_changes()
    local now = supervisor.task.clock()
    last, since = changes, changes == last and since or now
    if unclosed then
      if now - since >= WRITER_WARNING_SECONDS and warned ~= unclosed then
        local text =
          "%s has changed, but its writer has not closed it; the reload waits for that, or for SIGHUP"
        supervisor.task.log("warn", text:format(unclosed))
        warned = unclosed
      end
    elseif changes and now - since >= (doubtful and EMPTY_SETTLE_SECONDS or SETTLE_SECONDS) then
      self:reload()
      last, warned = nil, nil
    end
    -- The pause also bounds the work that a busy folder can cause.
    supervisor:wait(nil, SETTLE_SECONDS)
    supervisor:wait(function()
      return changes and not unclosed or self.stirred
    end, POLL_SECONDS)
    supervisor:wait(function()
      return not supervisor.reloads.busy
    end)
  end
end

local watcher = {}

---@param supervisor mqrt.Supervisor
function watcher.attach(supervisor)
  local self = setmetatable({ supervisor = supervisor, known = {}, stamps = {}, stirred = true }, Watcher)
  local function stir()
    self.stirred = true
  end
  supervisor:on("changed", stir)
  supervisor:on("files", function(version, path)
    stir()
    if version then
      self:check_read(version, path)
    end
  end)
  supervisor:on("opened", function()
    supervisor:go(function()
      self:run()
    end)
  end)
end

return watcher
