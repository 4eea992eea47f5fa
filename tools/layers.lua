-- lua5.4 tools/layers.lua SOURCES OBJECTS: checks that the C code under SOURCES is in layers.
-- OBJECTS is the folder that holds its object files, in the same layout. The rules are:
--
--   1. A folder that has subfolders lists them in its layers.txt, one layer on each line, lowest first.
--      "." stands for the folder's own files. A line "A uses only B C" restricts folder A further.
--   2. Includes and references between folders go only downward. Folders on one line cannot use each other.
--   3. No cycle of files that refer to each other has more than MAX_CYCLE files.
--   4. No file under core/ names a part of the wire protocol.

local MAX_CYCLE = 4

--- What the core must not name. The request and reply codes are read from their enums.
local PROTOCOL_PATTERNS = {
  { "^mqrt_frame", "a frame" },
  { "^MQRT_FRAME_", "a frame" },
  { "^mqrt_field$", "a header field" },
  { "^mqrt_header_", "a header field" },
  { "^mqrt_json$", "the JSON parser" },
  { "^mqrt_json_parse", "the JSON parser" },
  { "^mqrt_json_get", "the JSON parser" },
  { "^mqrt_scan", "the JSON parser" },
  { "^MQRT_JSON_", "the JSON parser" },
}
local CODE_ENUMS = { mqrt_request_code = "a request code", mqrt_reply_code = "a reply code" }

local SOURCES, OBJECTS = arg[1], arg[2]
assert(SOURCES and OBJECTS, "usage: layers.lua SOURCES OBJECTS")

---@type table<string, true>
local problems = {}

---@param format string
local function report(format, ...)
  problems[format:format(...)] = true
end

---@param set table<string, any>
---@return string[]
local function sorted_keys(set)
  local keys = {}
  for key in pairs(set) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

--- Runs a shell command in `folder`, and returns its output.
---@param folder string
---@param command string
---@return string
local function run(folder, command)
  local pipe = assert(io.popen(("cd '%s' && %s"):format(folder:gsub("'", [['\'']]), command)))
  local output = pipe:read "a"
  assert(pipe:close(), ("%s failed in %s"):format(command:match "%S+", folder))
  return output
end

--- The text of each C file without its comments, by path.
---@return table<string, string>
local function read_sources()
  local sources = {}
  for path in run(SOURCES, "find . -name '*.[ch]' -o -name '*.cpp'"):gmatch "%./([^\n]+)" do
    local file <close> = assert(io.open(SOURCES .. "/" .. path))
    sources[path] = file:read("a"):gsub("/%*.-%*/", "")
  end
  return sources
end

---@class layers.List
---@field rank table<string, integer> The line of each subfolder, and of ".".
---@field only table<string, string> The folders that a restricted subfolder may use.

---@type table<string, layers.List|false>
local lists = {}

--- The layers.txt of a folder, or false if it has none.
---@param folder string Empty, or ends with a slash.
---@return layers.List|false
local function list_of(folder)
  if lists[folder] == nil then
    local file <close> = io.open(("%s/%slayers.txt"):format(SOURCES, folder))
    local list, rank = { rank = {}, only = {} }, 0
    for line in (file and file:read "a" or ""):gsub("#[^\n]*", ""):gmatch "[^\n]+" do
      local restricted, names = line:match "^(%S+) uses only (.*)"
      if restricted then
        list.only[restricted] = names
      else
        rank = rank + 1
        for name in line:gmatch "%S+" do
          list.rank[name] = rank
        end
      end
    end
    lists[folder] = file ~= nil and list
  end
  return lists[folder]
end

--- The subfolder of `folder` that holds `path`, or "." if the file is in the folder itself.
---@param folder string
---@param path string
---@return string
local function step(folder, path)
  return path:match("^([^/]+)/", #folder + 1) or "."
end

---@param path string
local function check_listed(path)
  local folder = ""
  repeat
    local name, list = step(folder, path), list_of(folder)
    if (list or name ~= ".") and not (list and list.rank[name]) then
      report('%s/%slayers.txt does not list "%s"', SOURCES, folder, name)
    end
    folder = folder .. name .. "/"
  until name == "."
end

--- Why file `from` must not use file `to`, or nil if it may.
---@param from string
---@param to string
---@return string?
local function violation(from, to)
  local folder = ""
  while step(folder, from) == step(folder, to) do
    if step(folder, from) == "." then
      return nil
    end
    folder = folder .. step(folder, from) .. "/"
  end
  local list, user = list_of(folder), step(folder, from)
  local own, other = list and list.rank[user], list and list.rank[step(folder, to)]
  if not (list and own and other) then
    return nil -- check_listed reports it.
  elseif own <= other then
    return own == other and "sideways" or "upward"
  elseif list.only[user] then
    for allowed in list.only[user]:gmatch "%S+" do
      if to:find(folder .. allowed .. "/", 1, true) == 1 then
        return nil
      end
    end
    return "not allowed"
  end
end

---@param sources table<string, string>
local function check_includes(sources)
  for path, text in pairs(sources) do
    for header in text:gmatch '#%s*include%s*"(.-)"' do
      local why = not sources[header] and "not a path from " .. SOURCES or violation(path, header)
      if why then
        report("%s: %s includes %s", why, path, header)
      end
    end
  end
end

--- For each source file, the files that it refers to, each with one of the symbols used.
---@param sources table<string, string>
---@return table<string, table<string, string>>
local function read_references(sources)
  local source_of, references = {}, {}
  for path in pairs(sources) do
    local stem = path:match "^(.*)%.c$" or path:match "^(.*)%.cpp$"
    if stem then
      source_of[stem .. ".o"], references[path] = path, {}
    end
  end
  local symbols = run(OBJECTS, "nm -A -P -g " .. table.concat(sorted_keys(source_of), " "))
  local defined_in = {}
  for object, symbol in symbols:gmatch "(%S+): (%S+) [BCDRT]" do
    defined_in[symbol] = source_of[object]
  end
  for object, symbol in symbols:gmatch "(%S+): (%S+) U" do
    if defined_in[symbol] then
      references[source_of[object]][defined_in[symbol]] = symbol
    end
  end
  return references
end

---@param references table<string, table<string, string>>
local function check_references(references)
  for path, targets in pairs(references) do
    for target, symbol in pairs(targets) do
      local why = violation(path, target)
      if why then
        report("%s: %s uses %s of %s", why, path, symbol, target)
      end
    end
  end
end

--- Each group of files that all reach each other, sorted.
---@param references table<string, table<string, string>>
---@return string[][]
local function find_cycles(references)
  local function visit(path, seen)
    for target in pairs(references[path]) do
      if not seen[target] then
        seen[target] = true
        visit(target, seen)
      end
    end
    return seen
  end
  local reaches, cycles = {}, {}
  for path in pairs(references) do
    reaches[path] = visit(path, {})
  end
  for _, path in ipairs(sorted_keys(references)) do
    local cycle = {}
    for _, other in ipairs(sorted_keys(reaches[path])) do
      cycle[#cycle + 1] = reaches[other][path] and other or nil
    end
    cycles[#cycles + 1] = cycle[1] == path and cycle or nil
  end
  return cycles
end

--- Returns the largest cycle.
---@param references table<string, table<string, string>>
---@return string[]
local function check_cycles(references)
  local largest = {}
  for _, cycle in ipairs(find_cycles(references)) do
    largest = #cycle > #largest and cycle or largest
    if #cycle > MAX_CYCLE then
      local lines = {}
      for _, path in ipairs(cycle) do
        local used = {}
        for _, other in ipairs(cycle) do
          used[#used + 1] = references[path][other] and other:match "[^/]*$"
        end
        lines[#lines + 1] = ("    %s -> %s"):format(path, table.concat(used, " "))
      end
      report("cycle: %d files, and the limit is %d\n%s", #cycle, MAX_CYCLE, table.concat(lines, "\n"))
    end
  end
  return largest
end

--- What each request or reply code is, by name.
---@param sources table<string, string>
---@return table<string, string>
local function read_codes(sources)
  local codes = {}
  for enum, what in pairs(CODE_ENUMS) do
    local members
    for _, text in pairs(sources) do
      members = members or text:match("enum " .. enum .. "%s*(%b{})")
    end
    if not members then
      report("protocol: no file defines enum %s, so the core cannot be checked for it", enum)
    end
    for name in (members or ""):gmatch "MQRT_[%w_]+" do
      codes[name] = what
    end
  end
  return codes
end

---@param sources table<string, string>
local function check_core(sources)
  local codes = read_codes(sources)
  for path, text in pairs(sources) do
    local found = {}
    for name in (path:find "^core/" and text or ""):gmatch "%f[%w_][mM][qQ][rR][tT]_[%w_]+" do
      local what = codes[name]
      for _, rule in ipairs(PROTOCOL_PATTERNS) do
        what = what or name:find(rule[1]) and rule[2]
      end
      if what then
        found[what] = found[what] or name
      end
    end
    for what, name in pairs(found) do
      report("protocol: %s touches %s (%s)", path, what, name)
    end
  end
end

local sources = read_sources()
local references = read_references(sources)
for path in pairs(sources) do
  check_listed(path)
end
check_includes(sources)
check_references(references)
check_core(sources)
local largest = check_cycles(references)

for _, problem in ipairs(sorted_keys(problems)) do
  print(problem)
end
print(("The largest cycle has %d files. %s"):format(#largest, table.concat(largest, " ")))
os.exit(next(problems) == nil)
