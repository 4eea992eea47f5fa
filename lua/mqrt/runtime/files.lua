-- Reads scripts and their data in the forms in which editors save them.

local files = {}

local MAX_BYTES = 16 << 20

---@param path string
---@return string? bytes
---@return string? err
function files.read(path)
  local file <close>, open_err = io.open(path, "rb")
  if not file then
    return nil, open_err
  end
  -- In pieces, since Lua allocates the whole size that is asked for.
  local pieces, size = {}, 0
  while size <= MAX_BYTES do
    local piece, err = file:read(1 << 15)
    if err then
      return nil, ("%s: %s"):format(path, err)
    elseif not piece then
      return table.concat(pieces)
    end
    pieces[#pieces + 1], size = piece, size + #piece
  end
  return nil, ("%s is larger than the limit of %d MiB"):format(path, MAX_BYTES >> 20)
end

---@param bytes string
---@param path string For the error.
---@return string? text Without a byte-order mark.
---@return string? err
local function decode(bytes, path)
  if
    bytes:find "^\xFF\xFE"
    or bytes:find "^\xFE\xFF"
    or bytes:find "^[^\0]\0[^\0]\0"
    or bytes:find "^\0[^\0]\0[^\0]"
  then
    return nil, path .. " is saved as UTF-16; save it as UTF-8"
  end
  return bytes:find "^\xEF\xBB\xBF" and bytes:sub(4) or bytes
end

---Whether the first line ends in a CR alone. In any other text, a CR alone is part of its line.
---@param text string
---@return boolean
function files.has_cr_lines(text)
  local ending = text:match "^[^\r\n]*(\r.?)"
  return ending ~= nil and ending ~= "\r\n"
end

---@param bytes string
---@param path string For the error.
---@return string? text Without a byte-order mark, and with plain newlines.
---@return string? err
function files.to_text(bytes, path)
  local text, err = decode(bytes, path)
  return text and (text:gsub(files.has_cr_lines(text) and "\r\n?" or "\r\n", "\n")), err
end

---Compiles Lua source, which may start with a shebang.
---@param bytes string
---@param path string
---@param env table
---@return function? chunk
---@return string? err
function files.compile(bytes, path, env)
  local text, err = decode(bytes, path)
  if not text then
    return nil, err
  elseif text:find "^\27" then
    return nil, path .. " is compiled Lua; give its source"
  end
  return load(text:find "^#" and "--" .. text or text, "@" .. path, "t", env)
end

---@param path string
---@return string
function files.folder_of(path)
  return path:match "^(.+)/[^/]*$" or path:match "^/" or "."
end

---@param folder string
---@param path string Absolute, or relative to `folder`.
---@return string
function files.resolve(folder, path)
  return (path:find "^/" or folder == ".") and path or folder .. "/" .. path
end

return files
