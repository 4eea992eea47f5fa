-- The command line. `mqrt X` runs commands/X.lua if there is one; otherwise X is a script.

local arguments = require "mqrt.cli.arguments"
local expect = require "mqrt.config.expect"
local system = require "mqrt.native.system"
local tasks = require "mqrt.runtime.tasks"

local cli = {}

local COMMON_FLAGS = {
  help = { help = "show this" },
  version = { help = "show the version" },
  log_level = { value = "LEVEL", help = "debug, info, warn or error; info (MQRT_LOG_LEVEL)" },
  log_format = { value = "FORMAT", help = "text or json; text (MQRT_LOG_FORMAT)" },
}

---@return string[] names Sorted.
function cli.commands()
  local names = {}
  for module in pairs(package.preload) do
    names[#names + 1] = module:match "^mqrt%.cli%.commands%.(%l+)$"
  end
  table.sort(names)
  return names
end

---@return string
local function list_commands()
  local rows = {}
  for index, name in ipairs(cli.commands()) do
    rows[index] = { name, require("mqrt.cli.commands." .. name).summary }
  end
  return "\nOther commands, each with its own --help:\n" .. arguments.columns(rows)
end

---@param task mqrt.Task
---@param args table
local function set_up_log(task, args)
  for name, choices in pairs {
    log_level = { "debug", "info", "warn", "error" },
    log_format = { "text", "json" },
  } do
    local from_environment = os.getenv("MQRT_" .. name:upper())
    args[name] = args[name] or from_environment ~= "" and from_environment or nil
    arguments.read(args, name, expect.word(choices, "one of " .. table.concat(choices, ", ")))
  end
  task.set_log(args.log_level or "info", args.log_format == "json")
end

---@param command mqrt.Command
---@return table<string, mqrt.Flag>
local function flags_of(command)
  local flags = {}
  for _, given in ipairs { COMMON_FLAGS, command.flags } do
    for name, flag in pairs(given) do
      flags[name] = flag
    end
  end
  return flags
end

---A word names a command only if everything before it is a flag of that command. So a flag's value is never
---taken for a command.
---@param words string[]
---@return mqrt.Command? command
---@return string[] rest The other words.
local function find_command(words)
  for index, word in ipairs(words) do
    local module = "mqrt.cli.commands." .. word
    if package.preload[module] then
      local command, before = require(module), table.move(words, 1, index - 1, 1, {})
      local ok, args = pcall(arguments.parse, before, flags_of(command))
      if ok and #args == 0 and before[#before] ~= "--" then
        return command, table.move(words, index + 1, #words, index, before)
      end
    end
  end
  return nil, words
end

---@param task mqrt.Task
---@param words string[]
---@return integer exit_code
local function dispatch(task, words)
  if words[1] == "help" then
    words = words[2] and { words[2], "--help" } or { "--help" }
  end
  local named, rest = find_command(words)
  local command = named or require "mqrt.cli.consume"
  local flags = flags_of(command)
  local args = arguments.parse(rest, flags)
  if args.help or #words == 0 then
    local stream = args.help and io.stdout or io.stderr
    stream:write(arguments.help(command, flags), named and "" or list_commands())
    return args.help and 0 or 2
  elseif args.version then
    print("mqrt " .. system.version)
    return 0
  end
  set_up_log(task, args)
  return command.run(args) or 0
end

---@param task mqrt.Task The main one.
---@param words string[]
---@return integer exit_code
function cli.main(task, words)
  tasks.begin(task)
  local ok, result = xpcall(dispatch, debug.traceback, task, words)
  if not ok then
    local is_refusal = arguments.is_refusal(result)
    io.stderr:write("mqrt: ", is_refusal and task.escape(tostring(result)) or tostring(result), "\n")
    return is_refusal and 2 or 1
  elseif task.has_stuck_children then
    return result -- One of them may be holding stdout.
  end
  local flushed, err = task.flush()
  if not flushed and result == 0 then
    io.stderr:write("mqrt: cannot write to standard output: ", err, "\n")
    return 1
  end
  return result
end

return cli
