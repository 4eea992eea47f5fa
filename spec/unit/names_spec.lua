local labels = require "mqrt.strategy.labels"
local names = require "mqrt.config.names"
local suggest = require "mqrt.config.suggest"

local function why(value, err)
  assert.is_nil(value)
  return err
end

describe("a topic or group name", function()
  it("loses the spaces around it", function()
    assert.equal("a|b%c_d-1", names.topic " a|b%c_d-1\r\n")
  end)

  it("is refused as RocketMQ would refuse it", function()
    assert.matches('contains "."', why(names.topic "my.orders"), 1, true)
    assert.matches('contains "订"', why(names.topic "订单"))
    assert.matches("cannot be empty", why(names.group " "))
    assert.matches("must be a string, not 7", why(names.group(7)))
    assert.matches("reserves", why(names.group "DEFAULT_CONSUMER"))
    assert.matches("limit of 127", why(names.topic(("t"):rep(128))))
    assert.matches("limit of 248", why(names.group(("g"):rep(249))))
    assert.truthy(names.topic("%DLQ%" .. ("g"):rep(248)))
  end)
end)

describe("a namespace", function()
  it("goes on as Java puts it, once, and comes off again", function()
    for name, wrapped in pairs {
      orders = "prod%orders",
      production = "prod%production",
      ["%RETRY%billing"] = "%RETRY%prod%billing",
      ["%DLQ%billing"] = "%DLQ%prod%billing",
      TBW102 = "TBW102",
      rmq_sys_wheel_timer = "rmq_sys_wheel_timer",
    } do
      assert.equal(wrapped, names.wrap("prod", name))
      assert.equal(wrapped, names.wrap("prod", wrapped))
      assert.equal(name, names.unwrap("prod", wrapped))
    end
  end)

  it("changes nothing when there is none, or when the name has another", function()
    assert.equal("orders", names.wrap(nil, "orders"))
    assert.equal("prod%orders", names.unwrap(nil, "prod%orders"))
    assert.equal("test%orders", names.unwrap("prod", "test%orders"))
  end)
end)

describe("labels", function()
  -- Members of different releases read each other's ids.
  it("have one form in an id", function()
    assert.equal(
      "web-1+canary=true+note=a%20b%2Bc+weight=2",
      labels.attach("web-1", { weight = 2, note = "a b+c", canary = true })
    )
  end)

  it("leave an id that has none exactly as typed", function()
    for _, id in ipairs { "A", "10.0.0.1@4242#99", "a+b", "x=y", "50%+", "+a=b", "中文 id" } do
      assert.equal(id, labels.attach(id, {}))
      assert.same({}, labels.of(id))
      assert.same({ id, { k = "v" } }, { labels.split(labels.attach(id, { k = "v" })) })
    end
  end)

  it("read back whatever bytes they hold", function()
    math.randomseed(5)
    for _ = 1, 500 do
      local given = {}
      for key = 1, math.random(4) do
        given["k" .. key] = ("."):rep(math.random(0, 6)):gsub(".", function()
          return math.random(2) == 1 and string.char(math.random(0, 255))
            or ({ "+", "=", "%", "4" })[math.random(4)]
        end)
      end
      assert.same(given, labels.of(labels.attach("10.0.0.1@1#2", given)))
    end
  end)

  it("go on top of those that an id already has", function()
    assert.equal("A+a=1+zone=west", labels.attach("A+zone=east+a=1", { zone = "west" }))
  end)

  it("may be typed in the usual ways", function()
    for _, given in ipairs {
      "zone=east,weight=2",
      " zone = east ; weight=2, \r\n",
      "zone=east weight=2",
      { "zone=east", "weight=2" },
      { zone = "east", weight = 2 },
    } do
      assert.same({ zone = "east", weight = "2" }, labels.parse(given))
    end
  end)

  it("are refused with the cause", function()
    assert.matches("not KEY=VALUE", why(labels.parse "canary"))
    assert.matches("given twice", why(labels.parse "a=1,a=2"))
    assert.matches("may have only", why(labels.parse { ["a+b"] = "c" }))
    assert.matches("must be text", why(labels.parse { a = {} }))
  end)
end)

describe("a suggestion", function()
  local valid = { "handler", "batch_handler", "handoff_timeout", "timeout", "to", "max_retries" }

  it("is the nearest valid name", function()
    for typed, meant in pairs {
      hander = "handler",
      hnadler = "handler",
      batchHandler = "batch_handler",
      TIMEOUT = "timeout",
      timeout_ms = "timeout",
      retries = "max_retries",
      too = "to",
    } do
      assert.equal(meant, suggest.nearest(typed, valid))
    end
  end)

  it("is the whole list when nothing is near", function()
    assert.equal(
      'unknown mode "xyzzy"; the choices are a1, b2',
      suggest.unknown("mode", "xyzzy", { b2 = 1, a1 = 2 })
    )
  end)

  it("shows a value briefly, and as harmless text", function()
    assert.equal('"a\\x0A\\x1B[2J中"', suggest.show "a\n\27[2J中")
    assert.equal('"\\xFF\\xC2\\x9B"', suggest.show "\xFF\xC2\x9B")
    assert.equal('"' .. ("中"):rep(19) .. '..."', suggest.show(("中"):rep(1000)))
  end)
end)
