-- Reads and writes one broadcasting group's offset file. It is a task of its own, because disk calls block.
--
-- It tells the supervisor "offsets_read" once, and answers each "save" with "offsets_saved". Either has
-- `err` if it failed.

local disk = require "mqrt.native.disk"
local files = require "mqrt.runtime.files"
local json = require "mqrt.native.json"
local offset_file = require "mqrt.runtime.offset_file"

local SUPERVISOR = 1
local ENOENT, EEXIST = 2, 17
local LOCK_IS_HELD = { [11] = true, [13] = true } -- EAGAIN, EACCES

local offset_writer = {}

---Like `assert`, without a place in the message.
---@generic T
---@param result T?
---@param err string?
---@return T
local function must(result, err)
  return result or error(err, 0)
end

---Makes the names in a folder durable.
---@param path string
local function sync_folder(path)
  local folder <close> = must(io.open(path))
  must(disk.sync(folder))
end

---@param path string
local function make_folder(path)
  local parent = files.folder_of(path)
  local made, err, errno = disk.make_folder(path)
  if errno == ENOENT and parent ~= path then
    make_folder(parent)
    made, err, errno = disk.make_folder(path)
  end
  if made then
    sync_folder(parent)
  elseif errno ~= EEXIST then
    error(err, 0)
  end
end

---The lock is on a file of its own, since each save replaces the other.
---@param path string
---@return file*
local function lock(path)
  local file = must(io.open(path .. ".lock", "a"))
  local locked, err, errno = disk.lock(file)
  if LOCK_IS_HELD[errno] then
    error(("another process is using %s; give each its own --id or --state-dir"):format(path), 0)
  end
  return must(locked and file, err)
end

---@param path string
---@return mqrt.OffsetFile? contents Nil if there is no such file.
local function read(path)
  -- For writing too, since a save would replace a read-only file without an error.
  local file <close>, err, errno = io.open(path, "r+")
  if errno == ENOENT then
    return nil
  end
  must(file, err)
  return must(offset_file.decode(must(files.read(path)), path))
end

---If the process dies meanwhile, the file has its old contents or these.
---@param path string
---@param contents mqrt.OffsetFile
local function write(path, contents)
  local draft <close> = must(io.open(path .. ".new", "w"))
  must(draft:write(offset_file.encode(contents)))
  must(disk.sync(draft))
  must(os.rename(path .. ".new", path))
  sync_folder(files.folder_of(path))
end

---@param task mqrt.Task
---@param file { path: string, namesrv: string[] }
function offset_writer.main(task, file)
  local held ---@type file*?
  local opened, found = pcall(function()
    make_folder(files.folder_of(file.path))
    held = lock(file.path)
    local contents = read(file.path)
    -- An unwritable disk should be reported before any message is handled.
    write(file.path, contents or { namesrv = file.namesrv, started = {}, offsets = {} })
    return contents
  end)
  local _ <close> = held
  task.post(SUPERVISOR, "offsets_read", opened and { contents = found } or { err = found })
  while opened do
    for kind, _, progress in task.receive do
      if kind == "quit" then
        return
      end
      local contents = json.decode(progress)
      contents.namesrv = file.namesrv
      local _, err = pcall(write, file.path, contents)
      task.post(SUPERVISOR, "offsets_saved", { err = err })
    end
    task.park()
  end
end

return offset_writer
