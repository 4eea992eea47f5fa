-- Tag expressions, such as "paid || refunded".
--
-- A broker compares each tag exactly, and a group commits past the messages that do not match. So text that
-- is probably another kind of filter is an error. It is never corrected, because a producer may really use
-- that tag; `tags.literal` accepts such a tag.

local suggest = require "mqrt.config.suggest"

local tags = {}

-- Each mistake has Lua patterns, which are tried on the tag in lower case. The first match counts.
-- stylua: ignore
local MISTAKES = {
  {
    advice = "an SQL filter is written { sql = ... }",
    "[<=]", "^>", "[^-]>", "＜", "＝", "＞", "≠", "≤", "≥",
    "%sin%s*%(", "%sis%s+null", "%sis%s+not%s", "%sbetween%s.*%sand%s", "%slike%s*['\"]",
    "%scontains%s*'", "%sstartswith%s*'", "%sendswith%s*'",
  },
  {
    advice = 'put "||" between tags',
    "[|,;%c]", "&&", "%sor%s", "%sand%s", "%s[+/]%s", "｜", "丨", "‖", "∥", "¦", "│", "，", "、", "；", "＆＆",
  },
  {
    advice = 'tags have no wildcards, so list each tag, or give "*" alone for every message',
    "[*?]", "＊", "^[%%^]", "[%%$]$", "^[#+]$", "[./][#+]$", "%.%+",
  },
  {
    advice = "tags cannot be excluded, so list the wanted tags, or use { sql = \"TAGS <> 'tag'\" }",
    "^!", "^！", "^not%s",
  },
  { advice = "it looks like a variable that was not replaced", "^%$[%a_]", "[$#]{", "%$%(", "{{" },
  { advice = "remove the comment", "%s#", "%s%-%-%s", "%s//" },
  {
    advice = "remove the quotes or brackets",
    "^['`]", '"', "'$", "“", "”", "^‘", "「", "」", "^%b()$", "^%b[]$", "^%b{}$",
    "^[(%[{][^)%]}]*$", "^[^(%[{]*[)%]}]$", "^（.*）$",
  },
  {
    advice = "remove the invisible character or the special space",
    "\u{A0}", "\u{AD}", "\xE2\x80[\x80-\x8F\xA8-\xAF]", "\xE2\x81[\x9F-\xA9]", "\u{3000}", "\u{FEFF}",
  },
}

---@param tag string
---@return string? advice
local function find_mistake(tag)
  local lower = tag:lower()
  for _, mistake in ipairs(MISTAKES) do
    for _, pattern in ipairs(mistake) do
      if lower:find(pattern) then
        return mistake.advice
      end
    end
  end
end

---If no expression can contain this tag, the reason.
---@param tag string
---@return string? problem
local function find_impossible(tag)
  if tag == "*" then
    return '"*" takes every message only when it stands alone'
  elseif not utf8.len(tag) then
    return suggest.show(tag) .. " is not UTF-8, so no tag can match it; save it as UTF-8"
  elseif not tag:find "^[^%c ]" or tag:find " $" or tag:find "%c" or tag:find("||", 1, true) then
    return "RocketMQ cannot filter by the tag " .. suggest.show(tag)
  end
end

---Reads an expression.
---@param text string
---@param literal_form string How the user names a tag literally, for the error.
---@return string? expression
---@return string? err
function tags.read(text, literal_form)
  local list = {}
  for part in (text .. "||"):gmatch "(.-)||" do
    list[#list + 1] = part:match "^%s*(.*%S)"
  end
  if not text:find "%S" or #list == 1 and list[1] == "*" then
    return "*"
  elseif #list == 0 then
    return nil, suggest.show(text) .. ' names no tag; "*" takes every message'
  end
  for _, tag in ipairs(list) do
    local advice = tag ~= "*" and find_mistake(tag)
    if advice then
      local format = "%s is not a tag; %s. If messages really have this tag, use %s"
      return nil, format:format(suggest.show(tag), advice, literal_form)
    end
  end
  return tags.literal(list)
end

---The expression for exactly these tags, whatever they look like.
---@param list string[]
---@return string? expression
---@return string? err
function tags.literal(list)
  for _, tag in ipairs(list) do
    local problem = find_impossible(tag)
    if problem then
      return nil, problem
    end
  end
  return table.concat(list, " || ")
end

return tags
