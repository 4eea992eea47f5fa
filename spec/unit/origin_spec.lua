local origin = require "mqrt.config.origin"

local QUEUE = { topic = "orders", broker = "broker-a", id = 0 }
local NOW = 1772355600

local function decide(policy, reason, stored)
  return origin.decide(policy, QUEUE, { min = 10, max = 500, reason = reason, stored = stored }, NOW)
end

local function answering(...)
  local results = table.pack(...)
  return function()
    return table.unpack(results, 1, results.n)
  end
end

describe("a built-in from", function()
  it("is where a new group starts", function()
    assert.equal("last", decide("last", "new_group"))
    assert.equal("first", decide("first", "new_group"))
    assert.same({ time = NOW - 7200 }, decide("-2h", "new_group"))
    assert.same({ time = 1000 }, decide({ time = 1000 }, "new_group"))
  end)

  it("reads the whole of a queue that is newer than the group, unless it is a time", function()
    assert.equal("first", decide("last", "new_queue"))
    assert.same({ time = 1000 }, decide(1000, "new_queue"))
  end)

  it("takes the oldest message when the stored one is out of range", function()
    for _, policy in ipairs { "first", "last", "-2h" } do
      assert.equal(10, decide(policy, "out_of_range", 3))
      assert.equal(10, decide(policy, "out_of_range", 900))
    end
  end)

  it("is not one of Java's names that say first and mean last", function()
    local names = { "CONSUME_FROM_MIN_OFFSET", "consume_from_last_offset_and_from_min_when_boot_first" }
    for _, name in ipairs(names) do
      local place, err = origin.place(name, NOW)
      assert.is_nil(place)
      assert.matches('ambiguous.*"first" or "last"', err)
    end
  end)

  it("may be one of Java's constants, in any letter case", function()
    for name, place in pairs {
      [" FIRST "] = "first",
      CONSUME_FROM_FIRST_OFFSET = "first",
      CONSUME_FROM_LAST_OFFSET = "last",
      consume_from_max_offset = "last",
      CONSUME_FROM_TIMESTAMP = { time = NOW - 1800 },
    } do
      assert.same(place, origin.place(name, NOW))
    end
  end)

  it("suggests what a wrong word meant", function()
    for word, meant in pairs {
      frist = "first",
      earliest = "first",
      latest = "last",
      CONSUME_FROM_FIRST = "CONSUME_FROM_FIRST_OFFSET",
    } do
      assert.matches(('did you mean "%s"'):format(meant), (select(2, origin.place(word, NOW))))
    end
  end)
end)

describe("a policy function", function()
  it("is given the queue and its bounds", function()
    local policy = spy.new(answering "first")
    decide(policy, "new_queue")
    assert.spy(policy).was.called_with(QUEUE, { min = 10, max = 500, reason = "new_queue" })
  end)

  it("is taken at its word, within the queue's bounds", function()
    assert.equal("last", decide(answering "LAST", "new_queue"))
    assert.equal(400, decide(answering(400.0), "new_group"))
    assert.equal(10, decide(answering(-500), "new_group"))
    assert.equal(500, decide(answering(501), "new_group"))
    assert.same({ time = NOW - 60 }, decide(answering { time = "-1m" }, "out_of_range", 3))
  end)

  it("keeps the stored offset by returning nothing, on resume alone", function()
    assert.is_nil(decide(answering(), "resume", 42))
    assert.error_matches(function()
      decide(answering(), "new_group")
    end, "the from policy gave no position")
  end)

  it("never has a failed look-up taken for no answer", function()
    assert.error_matches(function()
      decide(answering(nil, "database is down"), "resume", 42)
    end, "the resume policy gave no position: database is down")
  end)

  it("fails on nonsense", function()
    for answer, cause in pairs {
      [1.5] = "expected an offset",
      [false] = "expected an offset",
      ["42"] = "give an offset as a number",
      middle = '"first", "last" or a time',
      [{ tiem = 1 }] = 'did you mean "time"',
      [{}] = "no time",
      [{ time = NOW * 1000 }] = "milliseconds",
    } do
      assert.error_matches(function()
        decide(answering(answer), "resume", 42)
      end, cause)
    end
  end)
end)
