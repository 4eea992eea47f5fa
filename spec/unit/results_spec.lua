local mqrt = require "mqrt"
local results = require "mqrt.runtime.results"

describe("a result that could pass for success by mistake is a retry:", function()
  for _, name in ipairs { "retry", "wait", "dead" } do
    it(("mqrt.%s, not called"):format(name), function()
      local result = results.run(results.guard, function()
        return mqrt[name]
      end, {})
      assert.equal("retry", result.verdict)
      assert.matches(("mqrt.%s without calling it"):format(name), result.detail)
    end)
  end

  for _, name in ipairs {
    "RECONSUME_LATER",
    "SUSPEND_CURRENT_QUEUE_A_MOMENT",
    "ConsumeConcurrentlyStatus.RECONSUME_LATER",
    "ConsumeResult.FAILURE",
    "ConsumeRetryLater",
  } do
    it("another client's " .. name, function()
      local function handler()
        return name
      end
      local function batch_handler()
        return { "CONSUME_SUCCESS", name }
      end
      assert.equal("retry", results.run(results.guard, handler, {}).verdict)
      local judged = results.run_batch(results.guard, batch_handler, { "a", "b" })
      assert.same({ [2] = "retry" }, { judged[1], judged[2].verdict })
    end)
  end

  for name, list in pairs {
    ["counts from 0"] = { [0] = false, true },
    ["is longer than the batch"] = { true, true, false },
  } do
    it("a list that " .. name, function()
      local judged = results.run_batch(results.guard, function()
        return list
      end, { "a", "b" })
      assert.matches("its messages are 1 to 2", judged[1].detail)
      assert.equal("retry", judged[2].verdict)
    end)
  end

  local function run_sorted(failing)
    return results.run_batch(results.guard, function(messages)
      table.sort(messages)
      return { messages[1] ~= failing, messages[2] ~= failing }
    end, { "b", "a" })
  end

  it("a list with a failure, for a batch that the handler has sorted", function()
    local judged = run_sorted "a"
    assert.same({ "retry", "retry" }, { judged[1].verdict, judged[2].verdict })
    assert.matches("reordered", judged[2].detail)
  end)

  it("but not such a list with none", function()
    assert.same({}, run_sorted "neither")
  end)
end)

describe("a batch handler that changes its list of messages", function()
  local message = require "mqrt.native.message"

  it("can index its results by message", function()
    local messages = { message.new "c", message.new "b", message.new "a" }
    local judged = results.run_batch(results.guard, function(msgs)
      table.sort(msgs, function(x, y)
        return x.body < y.body
      end)
      return { [msgs[1]] = mqrt.dead "a", [msgs[2]] = true }
    end, messages)
    assert.same({ "retry", nil, "dead" }, { judged[1].verdict, judged[2], judged[3].verdict })
  end)

  it("never has a verdict land on another message", function()
    math.randomseed(1)
    local verdicts = { true, false, mqrt.dead "x" }
    for _ = 1, 500 do
      local meant = {}
      local judged = results.run_batch(results.guard, function(msgs)
        for _ = 1, math.random(0, 2) do
          local moved = table.remove(msgs, math.random(#msgs))
          if math.random(2) == 1 then
            table.insert(msgs, math.random(#msgs + 1), moved)
          end
        end
        local list = {}
        for i, msg in ipairs(msgs) do
          list[i] = verdicts[math.random(3)]
          meant[msg] = list[i]
        end
        return list
      end, { 1, 2, 3, 4 })
      for i = 1, 4 do
        assert.is_true(meant[i] == (judged[i] or true) or judged[i].verdict == "retry")
      end
    end
  end)
end)
