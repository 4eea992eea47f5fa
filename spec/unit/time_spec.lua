local process = require "spec.support.process"
local time = require "mqrt.config.time"

local NINE = 1772355600 -- 2026-03-01T09:00:00Z

--- What `time.parse` makes of each value in a process with that time zone, at NINE.
local function parse_in(zone, values)
  local program = [[
    for value in io.lines() do
      local seconds, err = require("mqrt.config.time").parse(value, %d)
      print(seconds or err)
    end
  ]]
  local child =
    process.lua { "-e", program:format(NINE), env = { TZ = zone }, stdin = table.concat(values, "\n") }
  child:succeed()
  assert.equal(#values, #child.lines)
  return child.lines
end

describe("a time", function()
  it("may be epoch seconds, or have a zone", function()
    for _, value in ipairs {
      NINE,
      NINE + 0.0,
      " 1772355600\r\n",
      "@1772355600",
      "2026-03-01T09:00:00Z",
      "2026-03-01t09:00z",
      "2026-03-01T09:00:00.000Z",
      "2026-03-01 09:00 UTC",
      "2026-03-01T17:00:00+08:00",
      "2026-03-01 17:00:00 +0800",
      "2026-03-01T17:00+08",
      "2026-03-01 17:00 GMT+8",
      "2026-03-01T05:30:00-03:30",
      "2026-02-28T24:00-09:00",
      "20260301T090000Z",
      "Sun, 01 Mar 2026 09:00:00 GMT",
      "Sun Mar  1 09:00:00 UTC 2026",
    } do
      assert.same({ NINE }, { time.parse(value, 0) }, value)
      assert.equal("integer", math.type(time.parse(value, 0)))
    end
  end)

  it("keeps its fraction", function()
    assert.equal(NINE + 0.25, time.parse "2026-03-01T09:00:00,25Z")
    assert.equal(NINE + 0.5, time.parse(NINE + 0.5))
  end)

  it("is local when it has no zone", function()
    local spellings = {
      "2026-03-01 17:00",
      "2026-03-01T17:00:00",
      "2026/3/1 17:00",
      "2026.03.01 17:00:00",
      "2026年3月1日 17:00",
      "20260301170000",
      "202603011700",
      "2026-03-01#17:00:00:000",
      "2026-03-01 5pm",
      "1 March 2026 17:00",
      "Mar 1, 2026, 5:00 PM",
      "today 17:00",
    }
    for index, line in ipairs(parse_in("CST-8", spellings)) do
      assert.equal(tostring(NINE), line, spellings[index])
    end
  end)

  it("is midnight when it has no time of day", function()
    local midnight = tostring(NINE - 17 * 3600)
    assert.same(
      { midnight, midnight, midnight, tostring(midnight - 86400) },
      parse_in("CST-8", { "2026-03-01", "20260301", "2026-03-01 12:00 am", "Yesterday" })
    )
  end)

  it("is refused in an hour that the clocks skip or repeat", function()
    local lines = parse_in("CET-1CEST,M3.5.0,M10.5.0/3", {
      "2026-03-29 02:30",
      "2026-10-25 02:30",
      "2026-03-29 01:59",
      "2026-03-29 03:00",
    })
    assert.matches("does not occur", lines[1])
    assert.matches("occurs twice", lines[2])
    assert.equal(60, lines[4] - lines[3])
  end)

  it("may count from now", function()
    for value, shift in pairs {
      now = 0,
      ["-2h"] = -7200,
      ["-2H"] = -7200,
      ["-1h30m"] = -5400,
      ["-1.5h"] = -5400,
      ["-90s"] = -90,
      ["-1w 2d"] = -9 * 86400,
      ["+5m"] = 300,
      ["now-10m"] = -600,
      ["2 hours ago"] = -7200,
    } do
      assert.equal(NINE + shift, time.parse(value, NINE), value)
      assert.is_true(time.is_relative(value))
    end
    assert.is_true(time.is_relative "tomorrow 09:00")
    assert.is_false(time.is_relative "2026-03-01")
    assert.is_false(time.is_relative(NINE))
  end)

  it("is refused, with the cause, when it is unclear", function()
    for value, cause in pairs {
      ["01/02/2026"] = "ambiguous",
      ["1.2.26 09:00"] = "ambiguous",
      [NINE * 1000] = "milliseconds",
      [NINE .. "000"] = "milliseconds",
      [NINE * 1e9] = "milliseconds",
      ["2h"] = '"-2h"',
      [-7200] = '"-7200s"',
      ["2026-02-29"] = "not a valid date",
      ["2026-13-01"] = "not a valid date",
      ["20260431090000"] = "not a valid date",
      ["2026-03-01 25:00"] = "time of day",
      ["2026-03-01 09:60"] = "time of day",
      ["2026-03-01 09:00 CST"] = 'zone "CST"',
      ["2026-03-01T09:00+25:00"] = "zone",
      ["-9999999w"] = "too far",
      ["-2 fortnights"] = "not a time",
      [""] = "not a time",
      [true] = "not a time",
      [math.huge] = "not a time",
      [("9"):rep(100000)] = "not a time",
    } do
      local seconds, err = time.parse(value, NINE)
      assert.is_nil(seconds, value)
      assert.matches(cause, err, 1, true)
    end
  end)

  it("reads back as it was written", function()
    math.randomseed(3)
    for _ = 1, 2000 do
      local moment = math.random(0, 1 << 33)
      assert.equal(moment, time.parse(os.date("!%Y-%m-%dT%H:%M:%SZ", moment)))
    end
  end)

  it("gives a time or a reason for any text", function()
    math.randomseed(4)
    local pieces =
      { "2026", "-", "03", "1", ":", " ", "T", "Z", "+", ".", ",", "pm", "mar", "h", "ago", "today", "\xFF" }
    for _ = 1, 20000 do
      local text = math.random(2) == 1 and "2026-03-01" or ""
      for _ = 1, math.random(8) do
        text = text .. pieces[math.random(#pieces)]
      end
      local seconds, err = time.parse(text, NINE)
      assert(type(seconds) == "number" or type(err) == "string", text)
    end
  end)
end)
