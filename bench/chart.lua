-- The main results as SVG: the first three rows of the drain section, a panel of bars for each.

local contenders = require "bench.contenders"
local tables = require "bench.tables"

local chart = { SECTION = "drain" }

local PANELS = 3
local MARGIN, NAMES_WIDTH, PANEL_WIDTH, LONGEST_BAR = 16, 92, 216, 156
local TOP, LINE, BAR = 60, 22, 14
local OURS, THEIRS = "#d9480f", "#9aa4af"

-- It has a ground of its own, since the page around it may be light or dark.
local FRAME = [[
<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="Helvetica, Arial, sans-serif"
  font-size="12" fill="#1f2328" role="img">
<title>%s</title>
<rect width="100%%" height="100%%" rx="6" fill="#ffffff"/>
%s
</svg>
]]

local function text(x, y, words, bold)
  return ('<text x="%d" y="%d"%s>%s</text>'):format(x, y, bold and ' font-weight="bold"' or "", words)
end

local function draw_panel(parts, left, row, columns)
  local largest = 0
  for _, figures in pairs(row.figures) do
    largest = math.max(largest, figures.median)
  end
  table.insert(parts, text(left, TOP - 10, row.label))
  for index, column in ipairs(columns) do
    local value, top, ours = row.figures[column].median, TOP + (index - 1) * LINE, column == "mqrt"
    local width = math.ceil(LONGEST_BAR * value / largest)
    local bar = '<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>'
    table.insert(parts, bar:format(left, top, width, BAR, ours and OURS or THEIRS))
    table.insert(parts, text(left + width + 5, top + BAR - 3, tables.number(value), ours))
  end
end

function chart.draw(section)
  local columns = section.rows[1].columns
  local parts = { text(MARGIN, 24, section.title, true) }
  for index, column in ipairs(columns) do
    table.insert(
      parts,
      text(MARGIN, TOP + (index - 1) * LINE + BAR - 3, contenders.title(column), column == "mqrt")
    )
  end
  for index = 1, PANELS do
    draw_panel(parts, MARGIN + NAMES_WIDTH + (index - 1) * PANEL_WIDTH, section.rows[index], columns)
  end
  local width, height = MARGIN + NAMES_WIDTH + PANELS * PANEL_WIDTH, TOP + #columns * LINE + 8
  return FRAME:format(width, height, section.title, table.concat(parts, "\n"))
end

return chart
