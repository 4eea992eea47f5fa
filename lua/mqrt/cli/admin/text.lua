-- Numbers, times and tables as an operator reads them.

local tasks = require "mqrt.runtime.tasks"

local text = {}

local LISTED = 4

---Text from a message, a member or a server: on one line, and harmless to a terminal.
---@param value string
---@return string
function text.safe(value)
  return assert(tasks.current()).escape(value)
end

---@param number integer
---@return string text Like "12,345".
function text.number(number)
  local grouped = tostring(number):reverse():gsub("%d%d%d", "%0,"):reverse()
  return (grouped:gsub("^(%-?),", "%1"))
end

---@param number integer
---@param noun string
---@return string text Like "1 queue" or "1,024 queues".
function text.count(number, noun)
  return ("%s %s%s"):format(text.number(number), noun, number == 1 and "" or "s")
end

---@param ms integer
---@return string text Like "45s", "3m10s" or "2d5h".
function text.duration(ms)
  local s = math.max(ms, 0) // 1000
  return s < 1 and "<1s"
    or s < 60 and ("%ds"):format(s)
    or s < 3600 and ("%dm%02ds"):format(s // 60, s % 60)
    or s < 86400 and ("%dh%02dm"):format(s // 3600, s // 60 % 60)
    or ("%dd%dh"):format(s // 86400, s // 3600 % 24)
end

---@param epoch_ms integer
---@return string text In local time, in a form that `--from` and `--to` accept.
function text.time(epoch_ms)
  return ("%s.%03d"):format(os.date("%Y-%m-%dT%H:%M:%S", epoch_ms // 1000), epoch_ms % 1000)
end

---@param words string[] At least one.
---@return string text Like "a and b", or "a, b, c and 9 more".
function text.list(words)
  if #words > LISTED then
    return ("%s and %d more"):format(table.concat(words, ", ", 1, LISTED - 1), #words - LISTED + 1)
  end
  return #words == 1 and words[1] or table.concat(words, ", ", 1, #words - 1) .. " and " .. words[#words]
end

---@param word string
---@return string text Quoted for a shell.
function text.quote(word)
  return word:find "^[%w%%_./:@+=-]+$" and word or "'" .. word:gsub("'", [['\'']]) .. "'"
end

---Aligns rows under their headings, and makes each cell safe. A heading that ends with ">" has its
---column aligned to the right.
---@param headings string[]
---@param rows string[][]
---@return string text Without a final newline.
function text.table(headings, rows)
  local lines, widths = { {} }, {}
  for column, heading in ipairs(headings) do
    lines[1][column] = heading:gsub(">$", "")
  end
  table.move(rows, 1, #rows, 2, lines)
  for index, row in ipairs(lines) do
    lines[index] = {}
    for column, cell in ipairs(row) do
      lines[index][column] = text.safe(cell)
      widths[column] = math.max(widths[column] or 0, utf8.len(lines[index][column]))
    end
  end
  for index, cells in ipairs(lines) do
    for column, cell in ipairs(cells) do
      local padding = (" "):rep(widths[column] - utf8.len(cell))
      cells[column] = headings[column]:find ">$" and padding .. cell or cell .. padding
    end
    lines[index] = table.concat(cells, "  "):match "^(.-) *$"
  end
  return table.concat(lines, "\n")
end

return text
