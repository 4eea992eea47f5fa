-- Finds the line on which a script gave an option. Lua records only the line of the call, so this
-- reads the source. It is loaded only to report an error.

---Where `mqrt.consumer` was called.
---@class mqrt.Site
---@field source string As `debug.getinfo` gives it.
---@field short_src string
---@field currentline integer

local site = {}

local NESTING = { ["{"] = 1, ["function"] = 1, ["do"] = 1, ["if"] = 1, ["}"] = -1, ["end"] = -1 }

---@param source string
---@return string
local function text_of(source)
  local file = source:sub(1, 1) == "@" and io.open(source:sub(2), "rb")
  if not file then
    return source:find("^[@=]") and "" or source
  end
  local text = file:read("a")
  file:close()
  return text or ""
end

---Where the comment or string that begins at `at` ends; nil if none begins there.
---@param text string
---@param at integer
---@return integer?
local function literal_end(text, at)
  local level = text:match("^%[(=*)%[", at) or text:match("^%-%-%[(=*)%[", at)
  local quote = text:match("^[\"']", at)
  if level then
    return select(2, text:find("]" .. level .. "]", at, true)) or #text
  elseif quote then
    repeat
      at = text:find("[\\" .. quote .. "]", at + (text:sub(at, at) == "\\" and 2 or 1)) or #text
    until at == #text or text:sub(at, at) == quote
    return at
  end
  return (select(2, text:find("^%-%-[^\n]*", at)))
end

---The source with its comments and strings blanked out, line for line.
---@param text string
---@return string
local function code_of(text)
  local parts, done, at = {}, 0, text:find("[-[\"']")
  while at do
    local last = literal_end(text, at)
    if last then
      parts[#parts + 1] = text:sub(done + 1, at - 1) .. text:sub(at, last):gsub("[^\n]", " ")
      done = last
    end
    at = text:find("[-[\"']", (last or at) + 1)
  end
  return table.concat(parts) .. text:sub(done + 1)
end

---Every line with a table field called `name`, and how deeply it is nested, counted from `first`.
---@param code string
---@param name string
---@param first integer
---@return { line: integer, depth: integer }[]
local function fields_named(code, name, first)
  local found, line, depth, previous = {}, 1, 0, ""
  code = code:gsub("[^%w_%s=]", " %0 "):gsub("=+", " %0 ")
  for space, token, after in code:gmatch("(%s*)(%S+)()") do
    line = line + select(2, space:gsub("\n", ""))
    if token == name and previous:find("^[{,;]") and code:find("^%s*= ", after) then
      found[#found + 1] = { line = line, depth = depth }
    elseif line >= first then
      depth = depth + (NESTING[token] or 0)
      first = depth == 0 and token == "}" and math.maxinteger or first -- The options end here.
    end
    previous = token
  end
  return found
end

---The "file:line" of the option `name`, or of the call if the option is not to be found.
---@param call mqrt.Site
---@param name any
---@return string
function site.of_option(call, name)
  local code = code_of((text_of(call.source):gsub("\r\n?", "\n")))
  local fields = fields_named(code, name, call.currentline)
  local best = #fields == 1 and fields[1] or nil -- The table may have been built elsewhere.
  for _, field in ipairs(fields) do
    if field.depth > 0 and (not best or field.depth < best.depth) then
      best = field
    end
  end
  local file = call.source:match("^@(.*)") or call.short_src
  return ("%s:%d"):format(file, best and best.line or call.currentline)
end

return site
