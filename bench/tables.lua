-- Lays out a section of the results, for the terminal and as Markdown.

local contenders = require "bench.contenders"

local tables = {}

--- Three significant digits, and "k" or "M" from ten thousand.
function tables.number(value)
  local rounded = tonumber(("%.3g"):format(value))
  if rounded >= 1e6 then
    return ("%gM"):format(rounded / 1e6)
  end
  return rounded >= 1e4 and ("%gk"):format(rounded / 1e3) or ("%g"):format(rounded)
end

local function figure(figures)
  if not figures then
    return ""
  end
  local median, min, max =
    tables.number(figures.median), tables.number(figures.min), tables.number(figures.max)
  return min == max and median
    or ("%s (%s%s%s)"):format(median, min, figures.min < 0 and " to " or "–", max)
end

local function verdict(target)
  local word = target.met == nil and "not judged" or target.met and "met" or "MISSED"
  return target.ratio and ("%s, %s×"):format(word, tables.number(target.ratio)) or word
end

local function columns_of(section)
  local columns, seen = {}, {}
  for _, row in ipairs(section.rows) do
    for _, column in ipairs(row.columns) do
      columns[#columns + 1], seen[column] = not seen[column] and column or nil, true
    end
  end
  return columns
end

--- The cells of the heading and of each row.
local function cells_of(section)
  local columns, lines = columns_of(section), { { "" } }
  for index, column in ipairs(columns) do
    lines[1][index + 1] = contenders.title(column)
  end
  table.move({ "Target", "Result" }, 1, 2, #columns + 2, lines[1])
  for _, row in ipairs(section.rows) do
    local cells, texts, verdicts = { row.label }, {}, {}
    for index, column in ipairs(columns) do
      cells[index + 1] = figure(row.figures[column])
    end
    for index, target in ipairs(row.targets) do
      texts[index], verdicts[index] = target.text, verdict(target)
    end
    cells[#cells + 1] = table.concat(texts, "; ")
    cells[#cells + 1] = table.concat(verdicts, "; ")
    lines[#lines + 1] = cells
  end
  return lines
end

function tables.markdown(section)
  local lines = cells_of(section)
  local rule = ("|---"):rep(#lines[1]) .. "|"
  for index, cells in ipairs(lines) do
    lines[index] = ("| %s |"):format(table.concat(cells, " | "):gsub("MISSED", "**MISSED**"))
  end
  table.insert(lines, 2, rule)
  return table.concat(lines, "\n") .. "\n"
end

function tables.text(section)
  local lines, widths = cells_of(section), {}
  for _, cells in ipairs(lines) do
    for index, cell in ipairs(cells) do
      widths[index] = math.max(widths[index] or 0, utf8.len(cell))
    end
  end
  for number, cells in ipairs(lines) do
    for index, cell in ipairs(cells) do
      cells[index] = cell .. (" "):rep(widths[index] - utf8.len(cell))
    end
    lines[number] = table.concat(cells, "  "):gsub(" +$", "")
  end
  return table.concat(lines, "\n") .. "\n"
end

return tables
