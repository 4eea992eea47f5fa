-- Parses times as people type them. Text that could mean two different times is an error, because a wrong
-- guess would skip messages.

local suggest = require "mqrt.config.suggest"

local time = {}

local NOT_A_TIME =
  'is not a time; try "2026-03-01 09:00", "2026-03-01T09:00:00+08:00", "-2h" or epoch seconds'
local DAY = 86400
local MILLISECONDS_FROM = 1e11 -- The year 5138 in seconds, and 1973 in milliseconds.

local UNITS = {}
for words, seconds in pairs {
  ["s sec secs second seconds"] = 1,
  ["m min mins minute minutes"] = 60,
  ["h hr hrs hour hours"] = 3600,
  ["d day days"] = DAY,
  ["w week weeks"] = 7 * DAY,
} do
  for word in words:gmatch("%a+") do
    UNITS[word] = seconds
  end
end

local MONTHS = "january february march april may june july august september october november december"
local WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
local NAMED_DAYS = { yesterday = -1, today = 0, tomorrow = 1 }

---A date and a time of day, as written.
---@class (private) mqrt.Civil
---@field year integer
---@field month integer
---@field day integer
---@field seconds number Since midnight.
---@field offset integer? Seconds east of UTC; nil for local time.

---The index in `words` of the word that `word` abbreviates.
---@param words string
---@param word string?
---@return integer?
local function word_index(words, word)
  local at = word and #word >= 3 and (" " .. words):find(" " .. word, 1, true)
  return at and select(2, words:sub(1, at):gsub(" ", "")) + 1 or nil
end

---Days since 1970, counting years from March so that the leap day comes last.
local function days(year, month, day)
  year, month = year + (month - 3) // 12, (month - 3) % 12
  return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 719469
end

---@param text string Such as "1h30m" or "2 hours".
---@return number? seconds
local function duration(text)
  local total = nil
  local rest = text:gsub(" ?([%d.]+) ?(%a+)", function(amount, unit)
    if tonumber(amount) and UNITS[unit] then
      total = (total or 0) + tonumber(amount) * 1.0 * UNITS[unit]
      return ""
    end
  end)
  return rest == "" and total or nil
end

---@param text string
---@return number? seconds From now.
local function relative(text)
  local back = text:match("^%-(.+)") or text:match("^now ?%-(.+)") or text:match("^(.+) ago$")
  local ahead = text:match("^%+(.+)") or text:match("^now ?%+(.+)")
  local seconds = text == "now" and 0 or duration(back or ahead or "")
  return seconds and back and -seconds or seconds
end

---Takes the date from the front of `text`.
---@param text string
---@param now number
---@return any year, any month, any day, string? rest
local function read_date(text, now)
  local word, rest = text:match("^(%a+),? ?(.*)")
  if NAMED_DAYS[word] then
    local today = os.date("*t", math.floor(now))
    local date = os.date("!*t", (days(today.year, today.month, today.day) + NAMED_DAYS[word]) * DAY)
    return date.year, date.month, date.day, rest
  elseif word_index(WEEKDAYS, word) then
    text = rest
  end
  for _, form in ipairs {
    { "^(%d%d%d%d)[-/.](%d%d?)[-/.](%d%d?)%f[%D](.*)", "%1 %2 %3 %4" },
    { "^(%d%d%d%d)年(%d%d?)月(%d%d?)日(.*)", "%1 %2 %3 %4" },
    { "^(%d%d%d%d)(%d%d)(%d%d)(.*)", "%1 %2 %3 %4" },
    { "^(%d%d?)[ -](%a+)%.?,?[ -](%d%d%d%d)%f[%D](.*)", "%3 %2 %1 %4" },
    { "^(%a+)%.? (%d%d?),? (%d%d%d%d)%f[%D](.*)", "%3 %1 %2 %4" },
    { "^(%a+) (%d%d?) (%d+:.*) (%d%d%d%d)$", "%4 %1 %2 %3" }, -- As `date` prints it.
  } do
    local ordered, found = text:gsub(form[1], form[2])
    if found == 1 then
      local year, month, day, after = ordered:match("^(%S+) (%S+) (%S+) (.*)")
      return tonumber(year), tonumber(month) or word_index(MONTHS, month), tonumber(day), after
    end
  end
end

---Takes the time of day, if any, from the front of `text`.
---@param text string
---@return number? seconds
---@return string rest
local function read_clock(text)
  text = text:gsub("^,? ?[t#_]? ?%f[%d]", "")
  local clock, rest = text:match("^([%d:.,]*) ?(.*)")
  clock = clock:gsub("^(%d%d)(%d%d)(%d%d)", "%1:%2:%3"):gsub("^(%d%d)(%d%d)$", "%1:%2")
  -- mqadmin writes milliseconds after a colon.
  local whole, fraction = clock:match("^(%d+:%d+:%d+)[.,:](%d+)$")
  local fields = {}
  local unread = (":" .. (whole or clock)):gsub(":(%d%d?)", function(field)
    fields[#fields + 1] = tonumber(field)
    return ""
  end)
  if clock == "" then
    return 0, rest
  end
  local hour, minute, second = fields[1], fields[2] or 0, fields[3] or 0
  if unread ~= "" or #fields > 3 or minute > 59 or second > 59 then
    return nil, rest
  end
  local half, after = rest:match("^([ap])m%f[%A] ?(.*)")
  if half and hour <= 12 then
    hour, rest = hour % 12 + (half == "p" and 12 or 0), after
  end
  local seconds = hour * 3600 + minute * 60 + second + tonumber("0." .. (fraction or 0))
  return seconds <= DAY and seconds or nil, rest
end

---@param zone string
---@return integer? seconds East of UTC.
local function read_zone(zone)
  local shift = zone:gsub("^utc ?", ""):gsub("^gmt ?", ""):gsub("^([+-])(%d)%f[%D]", "%10%2")
  if shift == "" or shift == "z" then
    return 0
  end
  local sign, hours, minutes = (shift:gsub("^(...)$", "%1:00")):match("^([+-])(%d%d):?([0-5]%d)$")
  return sign
      and tonumber(hours) <= 18
      and tonumber(sign .. "60") * (tonumber(hours) * 60 + tonumber(minutes))
    or nil
end

---@param text string
---@param now number
---@return mqrt.Civil? civil
---@return string? why
local function read_civil(text, now)
  local year, month, day, rest = read_date(text, now)
  if not (year and month and rest) then
    return nil
  elseif month < 1 or month > 12 or day < 1 or days(year, month, day) >= days(year, month + 1, 1) then
    return nil, "is not a valid date"
  end
  local seconds, zone = read_clock(rest)
  local offset = zone ~= "" and read_zone(zone) or nil
  if not seconds then
    return nil, "has no valid time of day"
  elseif zone ~= "" and not offset then
    return nil,
      ("has the unclear zone %s; write Z or an offset such as +08:00"):format(suggest.show(zone:upper()))
  end
  return { year = year, month = month, day = day, seconds = seconds, offset = offset }
end

---@param moment integer
---@return integer seconds By which local time is then ahead of UTC.
local function local_offset(moment)
  local t = os.date("*t", moment)
  return days(t.year, t.month, t.day) * DAY + t.hour * 3600 + t.min * 60 + t.sec - moment
end

---@param civil mqrt.Civil
---@return number? seconds
---@return string? why
local function to_epoch(civil)
  local written = days(civil.year, civil.month, civil.day) * DAY + civil.seconds
  if civil.offset then
    return written - civil.offset
  end
  -- Near a daylight-saving change, the earlier offset may fit, or the later one, or both, or neither.
  local whole = math.floor(written)
  local before, after = local_offset(whole - DAY), local_offset(whole + DAY)
  local fits_before, fits_after = local_offset(whole - before) == before, local_offset(whole - after) == after
  if before ~= after and fits_before == fits_after then
    local how_often = fits_before and "occurs twice" or "does not occur"
    return nil,
      ("%s in local time, because the clocks change then; add a zone such as +01:00"):format(how_often)
  end
  return written - (fits_before and before or after)
end

---@param text string Lower case, with single spaces.
---@param now number
---@return number? seconds
---@return string? why
local function read(text, now)
  local number = text:find("^@?%d+%.?%d*$") and tonumber((text:gsub("^@", "")))
  local is_compact_date = text:find("^[12][09]%d+$") and (#text == 8 or #text == 12 or #text == 14)
  local shift = relative(text)
  if shift then
    return now + shift
  elseif number and not is_compact_date then
    if number >= MILLISECONDS_FROM then
      return nil, "looks like milliseconds; times are in seconds"
    end
    return number
  elseif duration(text) then
    return nil, ('has no sign; for that long ago, write "-%s"'):format(text)
  elseif text:find("^%-%d+%.?%d*$") then
    return nil, ('has no unit; for seconds ago, write "%ss"'):format(text)
  elseif text:find("^%d%d?[-/.]%d%d?[-/.]%d%d") then
    return nil, "is ambiguous, as either the day or the month may be first; write it as YYYY-MM-DD"
  end
  local civil, why = read_civil(text, now)
  if not civil then
    return nil, why
  end
  return to_epoch(civil)
end

---@param value any
---@return string?
local function normalize(value)
  if type(value) == "number" then
    return math.tointeger(value) and ("%d"):format(value) or ("%.6f"):format(value)
  end
  return type(value) == "string" and #value <= 100 and value:lower():gsub("%s+", " "):match("^ ?(.-) ?$")
    or nil
end

---@param value any
---@param now number? Epoch seconds; by default the system's.
---@return number? seconds Since the epoch; an integer if it is whole.
---@return string? err
function time.parse(value, now)
  local seconds, why = read(normalize(value) or "", now or os.time())
  if not seconds then
    return nil, ("%s %s"):format(suggest.show(value), why or NOT_A_TIME)
  elseif math.abs(seconds) >= MILLISECONDS_FROM then
    return nil, suggest.show(value) .. " is too far from today"
  end
  seconds = math.max(seconds, 0) -- No message is older than the epoch.
  return math.tointeger(seconds) or seconds
end

---Whether the moment that `value` names depends on when it is read.
---@param value any
---@return boolean
function time.is_relative(value)
  local text = normalize(value) or ""
  return relative(text) ~= nil or NAMED_DAYS[text:match("^%a+")] ~= nil
end

return time
