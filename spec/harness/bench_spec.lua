local Row = require "bench.row"

local function verdict(row, samples)
  for column, values in pairs(samples) do
    for _, value in ipairs(values) do
      row:add(column, value)
    end
  end
  return row:summary().targets[1].met
end

describe("a target of the benchmark", function()
  local twice = { times = 2, best_of = { "a", "b" }, text = "" }

  it("is held against the peer that is hardest to beat", function()
    assert.is_true(verdict(Row.new(""):at_least(twice), { mqrt = { 6 }, a = { 1 }, b = { 3 } }))
    assert.is_false(verdict(Row.new(""):at_least(twice), { mqrt = { 5 }, a = { 1 }, b = { 3 } }))
    assert.is_true(verdict(Row.new(""):at_most(twice), { mqrt = { 2 }, a = { 1 }, b = { 3 } }))
    assert.is_false(verdict(Row.new(""):at_most(twice), { mqrt = { 3 }, a = { 1 }, b = { 3 } }))
  end)

  it("is not judged while a peer is absent", function()
    assert.is_nil(verdict(Row.new(""):at_least(twice), { mqrt = { 9 }, a = { 1 } }))
  end)

  it("looks at the median, or at the worst run if it forbids something", function()
    assert.is_true(verdict(Row.new(""):at_most(0), { mqrt = { 0, 7, 0 } }))
    assert.is_false(verdict(Row.new(""):in_every_run():at_most(0), { mqrt = { 0, 7, 0 } }))
  end)
end)

describe("a comparison with another build", function()
  local function targets(ours, theirs)
    local row = Row.new ""
    row:add("mqrt", ours)
    row:add("/old/mqrt", theirs)
    return row:summary().targets
  end

  it("gives the ratio, unless a sample is 0", function()
    assert.near(2, targets(6, 3)[1].ratio, 1e-9)
    assert.same({ {}, {} }, { targets(0, 0), targets(1, 0) })
  end)
end)
