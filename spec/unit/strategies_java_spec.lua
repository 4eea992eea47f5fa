-- The fixture holds what the strategy classes of rocketmq-client 5.3.3 returned.

local json = require "mqrt.native.json"
local names = require "mqrt.config.names"
local strategies = require "strategies"

local function lookup(map)
  return function(name)
    return map[name]
  end
end

local function make(name, args)
  if name == "consistent_hash" then
    return strategies.consistent_hash(args.virtual_nodes)
  elseif name == "by_config" then
    return strategies.by_config(args.queues)
  elseif name == "by_machine_room" then
    return strategies.by_machine_room(args.rooms)
  elseif name == "nearby" then
    local inner = make(args.inner.strategy, args.inner.args)
    return strategies.nearby(inner, lookup(args.room_of_broker), lookup(args.room_of_member))
  end
  return strategies[name]
end

local function shuffled(list)
  local copy = {}
  for index, item in ipairs(list) do
    table.insert(copy, math.random(index), item)
  end
  return copy
end

describe("Java's strategies", function()
  local cases = {}
  for line in io.lines "spec/fixtures/allocation.jsonl" do
    cases[#cases + 1] = json.decode(line)
  end

  for name, count in pairs {
    averagely = 22,
    by_circle = 20,
    consistent_hash = 34,
    by_config = 5,
    by_machine_room = 18,
    nearby = 21,
  } do
    it(name .. " gives Java's queues, in Java's order", function()
      local tried = 0
      for number, case in ipairs(cases) do
        for member, indexes in pairs(case.strategy == name and case.result or {}) do
          local expected = {}
          for i, index in ipairs(indexes) do
            expected[i] = case.queues[index + 1]
          end
          local got = make(name, case.args)(case.group, member, case.queues, case.members, case.queues)
          assert.same(expected, got, ("line %d, member %s"):format(number, member))
        end
        tried = tried + (case.strategy == name and 1 or 0)
      end
      assert.equal(count, tried)
    end)
  end

  it("get their lists in Java's order", function()
    math.randomseed(1)
    for _, case in ipairs(cases) do
      local queues, members = shuffled(case.queues), shuffled(case.members)
      table.sort(queues, names.queue_less)
      table.sort(members, names.less)
      assert.same(case.queues, queues)
      assert.same(case.members, members)
    end
  end)

  it("give nothing to a member that is not in the list", function()
    local queues = { { topic = "t", broker = "hz@a", id = 0 } }
    for _, strategy in ipairs {
      strategies.averagely,
      strategies.by_circle,
      strategies.consistent_hash(),
      strategies.by_machine_room { "hz" },
      strategies.nearby(strategies.averagely, string.upper, string.upper),
    } do
      assert.same({}, strategy("g", "stranger", queues, { "A" }))
      assert.same({}, strategy("g", "stranger", queues, {}))
    end
  end)

  it("nearby fails, as Java's does, for a member with no room", function()
    local nearby = strategies.nearby(strategies.averagely, string.upper, lookup { A = "hz" })
    assert.error_matches(function()
      nearby("g", "A", { { topic = "t", broker = "b", id = 0 } }, { "A", "B" })
    end, 'the room of "B" is nil')
  end)
end)
