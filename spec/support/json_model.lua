-- Compares a JSON view with `decode`: both get the same random reads and edits, and must stay equal. The
-- caller seeds `math.random`. A difference raises.

local json = require "mqrt.native.json"
local msgpack = require "mqrt.native.msgpack"

local model = {}

local function is_array(decoded)
  return getmetatable(decoded) ~= nil
end

local function sorted_keys(decoded)
  local keys = {}
  for key in pairs(decoded) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

local function check_reads(decoded, view)
  if type(decoded) ~= "table" then
    return assert(decoded == (view == nil and json.null or view) and view ~= json.null, "a value differs")
  end
  assert(#view == #decoded, "the length differs")
  local unlisted = 0
  for key, value in pairs(decoded) do
    assert(json.is_null(view, key) == (value == json.null), "null differs")
    assert(type(value) ~= "number" or math.type(value) == math.type(view[key]), "a number's type differs")
    check_reads(value, view[key])
    unlisted = unlisted + (value == json.null and 0 or 1)
  end
  for key, value in pairs(view) do
    assert(decoded[key] ~= nil and rawequal(value, view[key]), "pairs gives a wrong member")
    unlisted = unlisted - 1
  end
  assert(unlisted == 0, "pairs misses or repeats a member")
  assert(view[#decoded + 1] == nil and view[0] == nil, "it has an element too many")
end

local NEW_VALUES = { "null", "false", "7", "2.5", '"new"', "[]", '[1, {"a" : null}]', '{"b":[2] }' }

local function edit(decoded, view)
  local keys = sorted_keys(decoded)
  local key = keys[math.random(#keys + 1)]
  if key and type(decoded[key]) == "table" and math.random(3) > 1 then
    return edit(decoded[key], view[key])
  end
  key = key or is_array(decoded) and #decoded + 1 or "k" .. math.random(3)
  local text = NEW_VALUES[math.random(#NEW_VALUES + 3)]
  if text then
    decoded[key], view[key] = json.decode(text), json.view(text) or json.decode(text)
  else
    decoded[key], view[key] = is_array(decoded) and key < #decoded and json.null or nil, nil
  end
end

--- Returns whether `text` is JSON.
function model.check(text, edits)
  local is_json, decoded = pcall(json.decode, text)
  local is_viewed, view = pcall(json.view, text)
  assert(is_json == is_viewed and (is_json or decoded == view), "decode and view judge the text differently")
  if not is_json then
    assert(decoded:find "^invalid JSON", decoded)
    return false
  elseif type(decoded) ~= "table" then
    check_reads(decoded, view)
    return true
  end

  assert(json.encode(view) == text:match "[[{].*[]}]", "an unchanged view is not its text")
  -- Edits nest a little deeper, which must not pass the limit.
  for _ = 1, select(2, text:gsub("[[{]", "")) < 100 and edits or 0 do
    edit(decoded, view)
    if math.random(4) == 1 then
      check_reads(decoded, view)
    end
  end
  local expected = msgpack.encode(decoded)
  assert(msgpack.encode(json.decode(json.encode(view))) == expected, "the view encodes to another value")
  assert(msgpack.encode(json.plain(view)) == expected, "its plain copy differs")
  assert(msgpack.encode(view) == expected, "its msgpack differs")
  check_reads(decoded, view)
  return true
end

return model
