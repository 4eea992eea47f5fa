local subscribe = require "mqrt.config.subscribe"

local function read(filter)
  local list, err = subscribe.read { orders = filter }
  return list and list[1].expression, err
end

describe("a tag filter", function()
  -- stylua: ignore
  for advice, filters in pairs {
    ["{ sql = ... }"] = {
      "price>5", "price > 5", "region IN ('east')", "TAGS='paid' AND region='east'", "a IS NOT NULL",
      "n between 1 and 5", "price＞5",
    },
    ['put "||" between tags'] = {
      "paid,refunded", "paid｜｜refunded", "paid，refunded", "paid、refunded", "paid;refunded",
      "paid OR refunded", "paid|refunded", "paid\nrefunded", "paid \\|\\| refunded", "paid && refunded",
    },
    ["no wildcards"] = { "pa*", "paid || re*", ".*", "pa%", "^paid$", "＊", "order.#" },
    ["cannot be excluded"] = { "!paid", "NOT paid" },
    ["not replaced"] = { "${TAGS}", "$TAGS", "{{ tags }}" },
    ["remove the comment"] = { "paid # for billing" },
    ["quotes or brackets"] = { '"paid"', "'paid || refunded'", "“paid”", "(paid || refunded)", "[paid]" },
    ["invisible character"] = { "\u{FEFF}paid", "paid\u{200B}", "paid\u{A0}|| refunded", "paid\u{3000}" },
    ["save it as UTF-8"] = { "\xD2\xD1\xB8\xB6" },
  } do
    it("that would match nothing is refused with the advice: " .. advice, function()
      for _, filter in ipairs(filters) do
        for _, form in ipairs { filter, { filter } } do
          local expression, err = read(form)
          assert.is_nil(expression, filter)
          assert.matches(advice, err, 1, true)
        end
      end
    end)
  end

  it("takes the tags that producers usually have", function()
    for tag in
      ("TagA order.paid order-paid v1/paid a:b R&D 已支付 new->paid paid(v2) c++ o'clock"):gmatch "%S+"
    do
      assert.equal(tag, read(tag))
    end
    assert.equal("order paid || in stock", read "order paid||in stock")
  end)

  it("takes any tag as a literal, and the refusal says so", function()
    assert.matches("{ literal = ... }", select(2, read "a,b"), 1, true)
    assert.equal("a,b", read { literal = "a,b" })
    assert.equal("pa* || price>5", read { literal = { "pa*", "price>5" } })
  end)

  it("refuses a literal that a broker would read as something else", function()
    for _, literal in ipairs { "*", "a||b", " a", "a ", "", "a\1", {}, 5, false } do
      assert.is_nil((read { literal = literal }))
    end
    assert.matches("never both", select(2, read { literal = "a", sql = "b > 1" }))
  end)
end)
