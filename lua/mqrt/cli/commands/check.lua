-- `mqrt check FILE`: checks a script's options and its strategies, with no broker. It runs the file's
-- top level and its strategies, and none of its handlers or other policies.

local allocation = require "mqrt.strategy.allocation"
local arguments = require "mqrt.cli.arguments"
local check = require "mqrt.strategy.check"
local consumer = require "mqrt.config.consumer"
local expect = require "mqrt.config.expect"
local names = require "mqrt.config.names"
local report = require "mqrt.strategy.check.report"
local settings = require "mqrt.config.settings"
local suggest = require "mqrt.config.suggest"
local watch = require "mqrt.strategy.check.watch"

---One consumer of the file, or the strategy that it returns.
---@class (private) mqrt.check.Subject
---@field group? string
---@field topics? string[]
---@field strategy? mqrt.Strategy
---@field skipped? string Why it has no strategy to check.

-- The account usually comes from the place of deployment, so a missing key is not an error in the script.
local ENVIRONMENT = { MQRT_ACCESS_KEY = "account", MQRT_SECRET_KEY = "secret" }

---@param options mqrt.Resolved
---@param namespace string?
---@return mqrt.check.Subject
local function subject_of(options, namespace)
  local subject = { group = options.group and names.wrap(namespace, options.group), topics = {} }
  for index, subscription in ipairs(options.subscriptions) do
    subject.topics[index] = names.wrap(namespace, subscription.topic)
  end
  if options.mode ~= "clustering" then
    subject.skipped = ('with mode = "%s", every member reads every queue'):format(options.mode)
  elseif options.allocate == "broker" then
    subject.skipped = "the broker assigns the queues"
  else
    subject.strategy = options.allocate
  end
  return subject
end

---Loads the file afresh. Raises if it is wrong.
---@param path string
---@return mqrt.check.Subject[]
local function load_subjects(path)
  local value = require("mqrt.runtime.loader").run(path)
  if expect.is_callable(value) then
    return { { strategy = value } }
  end
  local ok, list = pcall(consumer.list, value)
  if not ok then
    error(tostring(list):find(path, 1, true) and list or ("%s: %s"):format(path, list), 0)
  end
  local namespace = settings.resolve({}, function(name)
    return ENVIRONMENT[name]
  end, list).namespace
  local subjects = {}
  for index, each in ipairs(list) do
    subjects[index] = subject_of(consumer.resolve(each), namespace)
  end
  return subjects
end

---@param flag string
---@param text string?
---@return string[]?
local function list_of(flag, text)
  local list, seen = {}, {}
  for name in (text or ""):gmatch("[^,%s]+") do
    list[#list + 1], seen[name] = not seen[name] and name or nil, true
  end
  if text and #list == 0 then
    error(flag .. " takes names with commas between them", 0)
  end
  return text and list
end

---@param path string
---@param args table
---@return table[] results For each subject, its report and what it is about.
local function check_file(path, args)
  local brokers, members = list_of("--brokers", args.brokers), list_of("--members", args.members)
  local loaded, subjects = watch.call({ loading = true }, load_subjects, path)
  if not loaded then
    error(subjects, 0)
  end
  local results = {}
  for index, subject in ipairs(subjects) do
    local result = { ok = true, cases = 0, notes = {}, figures = {} }
    if subject.strategy then
      result = check.strategy(subject.strategy, {
        group = subject.group,
        topics = subject.topics,
        brokers = brokers,
        members = members,
        reload = function()
          return load_subjects(path)[index].strategy
        end,
      })
    end
    ---@cast result table
    result.java = subject.strategy and allocation.is_java(subject.strategy)
    result.group, result.topics, result.skipped = subject.group, subject.topics, subject.skipped
    results[index] = result
  end
  return results
end

---@param path string
---@param result table
---@return string
local function text_of(path, result)
  local heading = result.topics
    and ("%s: the options%s are valid.\n"):format(
      suggest.printable(path),
      result.group and " of group " .. result.group or ""
    )
  local verdict = result.skipped and ("There is no strategy to check: %s."):format(result.skipped)
  return (heading or "") .. (verdict or report.text(result)) .. "\n"
end

---@param path string
---@param ok boolean
---@param results table[]
---@param err string?
---@return string
local function json_of(path, ok, results, err)
  local json = require "mqrt.native.json"
  for _, result in ipairs(results) do
    json.array(result.notes)
    json.array(result.figures)
    json.array(result.problem and result.problem.columns)
    for _, row in ipairs(result.problem and result.problem.rows or {}) do
      for _, owners in ipairs(json.array(row.owners)) do
        json.array(owners)
      end
    end
  end
  return json.printable { file = path, ok = ok, error = err, results = json.array(results) } .. "\n"
end

---@param args table
---@return integer exit_code
local function run(args)
  local path = args[1]
  if not path or args[2] then
    arguments.refuse "check takes one file: a script, or one that returns a strategy"
  end
  io.output(io.stderr) -- What the script writes must not mix with the report.
  local checked, results = pcall(check_file, path, args)
  io.output(io.stdout)
  if not checked then
    io.stderr:write("mqrt: ", tostring(results):gsub("[^\n\t]+", suggest.printable) .. "\n")
    io.stdout:write(args.json and json_of(path, false, {}, tostring(results)) or "")
    return 2
  end
  local ok, texts = true, {}
  for index, result in ipairs(results) do
    ok, texts[index] = ok and result.ok, text_of(path, result)
  end
  io.stdout:write(args.json and json_of(path, ok, results) or table.concat(texts, "\n"))
  return ok and 0 or 1
end

return {
  summary = "Checks a script, or a file that returns a strategy, with no broker.",
  usage = "mqrt check FILE [--brokers A,B] [--members A,B] [--json]",
  flags = {
    brokers = { value = "A,B", help = "try these broker names, not invented ones" },
    members = { value = "A,B", help = "try these member ids; a labelled one is A+zone=east" },
    json = { help = "report as JSON" },
  },
  run = run,
}
