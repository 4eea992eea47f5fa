-- `make bench-docs`: writes the merged results between the marks in docs/performance.md, and draws
-- docs/performance.svg.

local build = os.getenv "MQRT_BUILD" or "build"
package.cpath = build .. "/?.so;" .. package.cpath

local chart = require "bench.chart"
local files = require "spec.support.files"
local loop = require "spec.support.loop"
local results = require "bench.results"
local tables = require "bench.tables"

local PAGE, PICTURE = files.ROOT .. "/docs/performance.md", files.ROOT .. "/docs/performance.svg"
local BEGIN, END = "<!-- make bench-docs writes from here -->", "<!-- to here -->"

--- How a section was measured, where that differs from `usual`; or nil.
local function conditions_of(section, usual)
  local said, runs = {}, section.runs == 1 and "1 run" or section.runs .. " runs"
  said[#said + 1] = section.date ~= usual.date and "on " .. section.date or nil
  said[#said + 1] = section.runs ~= usual.runs and "in " .. runs or nil
  said[#said + 1] = section.machine ~= usual.machine and "on " .. section.machine or nil
  return said[1] and ("Measured %s.\n"):format(table.concat(said, ", "))
end

local function render(sections)
  local parts, absent, first = {}, {}, nil
  for _, name in ipairs(results.SECTIONS) do
    local section = sections[name]
    if section then
      if not first then
        first, parts[1] = section, conditions_of(section, {})
      end
      parts[#parts + 1] = ("### %s (`%s`)\n"):format(section.title, name)
      parts[#parts + 1] = conditions_of(section, first)
      parts[#parts + 1] = name == chart.SECTION and ("![%s](performance.svg)\n"):format(section.title) or nil
      parts[#parts + 1] = tables.markdown(section)
    else
      absent[#absent + 1] = ("`%s`"):format(name)
    end
  end
  parts[#parts + 1] = absent[1] and ("Not measured: %s.\n"):format(table.concat(absent, ", "))
  return table.concat(parts, "\n")
end

local sections = results.read(results.FULL).sections
if not next(sections) then
  io.stderr:write("bench-docs: ", results.FULL, " has no figures; `make bench` measures them\n")
  os.exit(1)
end

local page = assert(files.read(PAGE))
local _, head = assert(page:find(BEGIN, 1, true))
local tail = assert(page:find(END, head, true))
files.write(PAGE, ("%s\n\n%s\n%s"):format(page:sub(1, head), render(sections), page:sub(tail)))
print("Wrote " .. PAGE)
if sections[chart.SECTION] then
  print("Drew " .. files.write(PICTURE, chart.draw(sections[chart.SECTION])))
end
loop.finish()
