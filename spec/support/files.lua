-- Files for specs. Every temporary one is inside the run's folder, which reaper.lua removes.

local scope = require "spec.support.scope"
local uv = require "luv"

local files = {}

--- The checkout.
files.ROOT = assert(uv.fs_realpath(debug.getinfo(1, "S").source:match "^@(.*)/" .. "/../.."))

local build = os.getenv "MQRT_BUILD" or "build"
files.BUILD = build:sub(1, 1) == "/" and build or files.ROOT .. "/" .. build

local CACHE = (os.getenv "XDG_CACHE_HOME" or uv.os_homedir() .. "/.cache") .. "/mqrt"

--- The run's folder. Its path is short, since that of a Unix socket may have only 107 bytes.
files.RUN = assert(uv.fs_mkdtemp(uv.os_tmpdir() .. "/mqrt-XXXXXX"))

function files.exists(path)
  return uv.fs_lstat(path) ~= nil
end

--- The file's bytes, or `nil, err`.
function files.read(path)
  local file <close>, err = io.open(path, "rb")
  if not file then
    return nil, err
  end
  return file:read "a"
end

--- Makes a folder, and those above it.
function files.mkdir(path)
  if path ~= "" and not files.exists(path) then
    files.mkdir(path:match "^(.*)/" or "")
    assert(uv.fs_mkdir(path, tonumber("755", 8)) or files.exists(path), "cannot make " .. path)
  end
  return path
end

--- Writes a file in place, making its folder if need be. Returns the path.
function files.write(path, text)
  files.mkdir(path:match "^(.*)/" or "")
  local file = assert(io.open(path, "wb"))
  assert(file:write(text))
  assert(file:close())
  return path
end

--- The sorted names in a folder.
function files.list(path)
  local names = {}
  for name in uv.fs_scandir_next, assert(uv.fs_scandir(path)) do
    names[#names + 1] = name
  end
  table.sort(names)
  return names
end

function files.remove(path)
  local stat = uv.fs_lstat(path)
  if stat and stat.type == "directory" then
    uv.fs_chmod(path, tonumber("700", 8))
    for _, name in ipairs(files.list(path)) do
      files.remove(path .. "/" .. name)
    end
  end
  os.remove(path)
end

--- A new folder that ends with the current block, holding `contents`: text by relative path.
function files.folder(contents)
  local path = assert(uv.fs_mkdtemp(files.RUN .. "/XXXXXX"))
  scope.defer(function()
    files.remove(path)
  end)
  for name, text in pairs(contents or {}) do
    files.write(path .. "/" .. name, text)
  end
  return path
end

--- A folder in the user's cache, which `fill(folder)` makes the first time.
function files.cached(name, fill)
  local path = CACHE .. "/" .. name
  if not files.exists(path) then
    io.stderr:write("Preparing ", path, "\n")
    local draft = assert(uv.fs_mkdtemp(files.mkdir(CACHE) .. "/draft-XXXXXX"))
    scope.defer(function()
      files.remove(draft)
    end)
    fill(draft)
    os.rename(draft, path) -- Fails if another run was quicker, which is as good.
  end
  return path
end

--- Writes a script into a folder of its own, and returns its path.
--- Each `$name` in the source becomes `values.name` as a Lua literal.
function files.script(source, values)
  if values then
    source = source:gsub("%$([%a_][%w_]*)", function(name)
      assert(values[name] ~= nil, "the script has no value for $" .. name)
      return ("%q"):format(values[name])
    end)
  end
  return files.write(files.folder() .. "/consumer.lua", source)
end

return files
