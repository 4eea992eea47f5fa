-- Removes possible secrets from text that goes to a log, a status or an error.

local secrets = {}

-- stylua: ignore
local KEYWORDS = {
  ["and"] = true, ["break"] = true, ["do"] = true, ["else"] = true, ["elseif"] = true, ["end"] = true,
  ["false"] = true, ["for"] = true, ["function"] = true, ["goto"] = true, ["if"] = true, ["in"] = true,
  ["local"] = true, ["nil"] = true, ["not"] = true, ["or"] = true, ["repeat"] = true, ["return"] = true,
  ["then"] = true, ["true"] = true, ["until"] = true, ["while"] = true,
}

-- The text of Lua's syntax errors between "FILE:LINE: " and " near 'TOKEN'".
-- stylua: ignore
local SYNTAX_ERRORS = {
  "^unfinished ", "^malformed number$", "^invalid escape sequence$", "^invalid long string delimiter$",
  " too large$", "^missing '[{}]'", " expected$", " expected %(to close .*%)$", "^unexpected symbol$",
  "^syntax error$",
}

---Hides the account and password of each URL. A password may contain any character, so everything up to the
---last "@" of the word is hidden. A URL with no colon where a password would begin is left unchanged.
---@param text string
---@return string
function secrets.hide_passwords(text)
  return (
    text:gsub("://[^%s:/]*:%S*", function(url)
      return url:match "^.*@" and "://***" .. url:match "^.*(@.*)$"
    end)
  )
end

---The host and port of a URL, which need not have a scheme. Returns nil if they may be part of a password.
---That happens when a password has a "/", "?" or "#" that is not percent-encoded, or no host follows it.
---@param url string
---@return string?
function secrets.host_of(url)
  local authority, rest = url:gsub("^%a[%w+.-]*://", ""):match "^([^/?#]*)(.*)$"
  local host = authority:gsub("^.*@", "")
  local has_colon, port = authority:gsub("%b[]$", ""):find ":", host:gsub("^%b[]", ""):match ":(.*)"
  if has_colon and rest:find "@" or port and not port:find "^%d*$" then
    return nil
  end
  return host
end

---@param token string
---@return string? kind Nil for a keyword or a symbol, which is safe to show.
local function describe_token(token)
  if token:find "^[\"']." or token:find "^%[[=%[]" then
    return "a string"
  elseif token:find "^%.?%d" then
    return "a number"
  elseif token:find "^[%a_]" and not KEYWORDS[token] then
    return "a name"
  end
end

---Lua's syntax errors quote the source where parsing stopped. If a quote is missing or misplaced, a string,
---number or name there may be part of a secret.
---@param err string
---@return string
function secrets.hide_source(err)
  local head, token = err:match "^(.-) near '(.*)'"
  local what, kind = head and head:match "^.*:%d+: (.*)$", token and describe_token(token)
  for _, pattern in ipairs(what and kind and SYNTAX_ERRORS or {}) do
    if what:find(pattern) then
      return head .. " near " .. kind
    end
  end
  return err
end

---@param text string
---@param number number?
---@return string
local function line_at(text, number)
  local count = 0
  for line in text:gmatch "[^\n]*" do
    count = count + 1
    if count == number then
      return line
    end
  end
  return ""
end

---A secret without quotes is read as variables, and a run-time error names them. This drops the name
---if the line of the error seems to set a secret.
---@param err string
---@param sources table<string, string> Bytes by path.
---@return string
function secrets.hide_variable(err, sources)
  local head, file, number = err:match "^(%.*([^\n]-):(%d+): attempt to .-) %(%a+ '[%w_]*'%)"
  for path, bytes in pairs(head and sources or {}) do
    local line = path:sub(-#file) == file and line_at(bytes, tonumber(number)):lower() or ""
    if line:find "secret[%w_]*%s*=" or line:find "password%s*=" or line:find "token%s*=" then
      return head
    end
  end
  return err
end

---For an error that a script raised.
---@param err string
---@return string
function secrets.hide(err)
  return secrets.hide_passwords(err:find(" near '", 1, true) and secrets.hide_source(err) or err)
end

return secrets
