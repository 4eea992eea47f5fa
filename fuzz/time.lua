-- Any text must parse as a time or be rejected with a reason. A formatted time must parse to the same time.

local NOW = 1772355600

local function try(text)
  local time = require "mqrt.config.time"
  local seconds, err = time.parse(text, NOW)
  time.is_relative(text)
  if not seconds then
    return assert(type(err) == "string" and not err:find "[\0-\31]", "the reason is not one line")
  end
  assert(seconds >= 0 and seconds < math.huge, "the time is out of range")
  local whole = math.floor(seconds)
  assert(time.parse(os.date("!%Y-%m-%dT%H:%M:%SZ", whole), NOW) == whole, "it does not read back")
end

return {
  try = try,
  "2026-03-01 09:00",
  "2026-03-01T09:00:00.125+08:00",
  "2026/3/1 9:00:00 UTC",
  "2026-03-01#09:00:00:000",
  "20260301090000",
  "2026年3月1日 9:00",
  "Sun, 01 Mar 2026 09:00:00 GMT",
  "March 1, 2026 9:00 pm",
  "01/02/2026",
  "1772355600000",
  "1h30m ago",
  "-2 days",
  "yesterday 09:00",
  "now",
}
