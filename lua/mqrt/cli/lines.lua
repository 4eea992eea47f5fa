-- Reads the lines of stdin, with any line endings, and with or without a byte order mark.

local files = require "mqrt.runtime.files"
local system = require "mqrt.native.system"

local lines = {}

-- A body may have 4 MiB, and a JSON escape takes six bytes for one.
local LINE_MAX_BYTES = 32 << 20
lines.MAX_BYTES = LINE_MAX_BYTES

local ETIMEDOUT, WAIT_SECONDS = 110, 0.1

---Calls `take` with each line, without its ending; with nil for one that is over the limit.
---@param take fun(line: string?, number: integer)
---@param while_waiting function Called when all input so far has been taken, and then every 0.1 s.
---@return string? err
function lines.read(take, while_waiting)
  local pieces, size, number = {}, 0, 0
  local function add(piece)
    size = size + #piece
    pieces[#pieces + 1] = size <= LINE_MAX_BYTES and piece or nil
  end
  local function end_line(last_piece)
    local line = last_piece ---@type string?
    if size > 0 then
      add(last_piece)
      line = size <= LINE_MAX_BYTES and table.concat(pieces) or nil
      pieces, size = {}, 0
    end
    number = number + 1
    if number == 1 and line and line:find "^\xEF\xBB\xBF" then
      line = line:sub(4)
    end
    take(line and line:byte(-1) == 13 and line:sub(1, -2) or line, number)
  end

  local is_first, has_cr_lines, held_cr = true, false, ""
  while true do
    local chunk, err, code = system.read(nil, 0)
    while code == ETIMEDOUT do
      while_waiting()
      chunk, err, code = system.read(nil, WAIT_SECONDS)
    end
    if not chunk or chunk == "" then
      if size > 0 and chunk then
        end_line ""
      end
      return err
    elseif is_first and (chunk:find "^\xFF\xFE" or chunk:find "^\xFE\xFF") then
      return "it is UTF-16; save it as UTF-8"
    end
    is_first = false
    -- A CR at the end of a chunk waits for the next chunk, which may start with its LF.
    chunk = held_cr .. chunk
    held_cr = chunk:byte(-1) == 13 and "\r" or ""
    chunk = chunk:sub(1, -1 - #held_cr)
    has_cr_lines = has_cr_lines or number == 0 and files.has_cr_lines(chunk)
    chunk = has_cr_lines and chunk:gsub("\r\n?", "\n") or chunk
    for line, after in chunk:gmatch "([^\n]*)(\n?)" do
      if after ~= "" then
        end_line(line)
      elseif line ~= "" then
        add(line)
      end
    end
  end
end

return lines
