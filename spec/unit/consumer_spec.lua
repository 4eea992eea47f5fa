local consumer = require "mqrt.config.consumer"
local files = require "spec.support.files"
local mqrt = require "mqrt"
local strategies = require "strategies"

local NONE = {}
local NOW = 1772355600

local function noop() end

local function make(changes)
  local options = { group = "billing", subscribe = "orders", handler = noop }
  for name, value in pairs(changes) do
    options[name] = nil
    if value ~= NONE then
      options[name] = value
    end
  end
  return mqrt.consumer(options)
end

local function resolve(changes)
  return consumer.resolve(make(changes), NOW)
end

local function assert_refuses(cases)
  for _, case in ipairs(cases) do
    local ok, err = pcall(make, case[1])
    assert.is_false(ok, case[2])
    assert.matches(case[2], err, 1, true)
  end
end

describe("a consumer's options", function()
  it("have defaults", function()
    assert.same({
      group = "billing",
      subscriptions = { { topic = "orders", expression = "*", sql = false } },
      handler = noop,
      allocate = strategies.averagely,
      from = "first",
      mode = "clustering",
      orderly = false,
      workers = 1,
      batch_size = 1,
      batch_wait = 0,
      max_retries = 16,
      timeout = 60,
      rebalance_interval = 20,
      handoff_timeout = 15,
    }, resolve {})
    assert.equal(32, resolve({ handler = NONE, batch_handler = noop }).batch_size)
    assert.equal(-1, resolve({ orderly = true }).max_retries)
    assert.equal(0, resolve({ orderly = "key", max_retries = 0 }).max_retries)
    assert.is_nil(resolve({ mode = "peek", group = NONE }).group)
  end)

  it("may be spelt in several ways", function()
    for _, case in ipairs {
      { "from", "FIRST", "first" },
      { "from", "CONSUME_FROM_TIMESTAMP", { time = NOW - 1800 } },
      { "to", "-1h", { time = NOW - 3600 } },
      { "to", "Last", "last" },
      { "mode", "BROADCASTING", "broadcasting" },
      { "orderly", "Key", "key" },
      { "orderly", "false", false },
      { "allocate", "Broker", "broker" },
      { "workers", " 4 ", 4 },
      { "max_retries", math.huge, -1 },
      { "timeout", "0.5", 0.5 },
    } do
      assert.same(case[3], resolve({ [case[1]] = case[2] })[case[1]])
    end
  end)

  it("give subscriptions in one form", function()
    local subscribe =
      { "b", a = " paid||refunded || ", c = { sql = " price > 5 " }, d = { "x", "y" }, e = "" }
    assert.same({
      { topic = "a", expression = "paid || refunded", sql = false },
      { topic = "b", expression = "*", sql = false },
      { topic = "c", expression = "price > 5", sql = true },
      { topic = "d", expression = "x || y", sql = false },
      { topic = "e", expression = "*", sql = false },
    }, resolve({ subscribe = subscribe }).subscriptions)
  end)

  it("stay the user's own, for a spec to replace", function()
    local c = make { from = "FIRST" }
    assert.equal("FIRST", c.from)
    local handler = spy.on(c, "handler")
    c.workers = 3
    assert.equal(handler, consumer.resolve(c).handler)
    assert.equal(3, consumer.resolve(c).workers)
    c.workers = 0
    assert.error_matches(function()
      consumer.resolve(c)
    end, "workers: expected a whole number")
  end)

  it("may be inherited", function()
    local common = { __index = { group = "billing", subscribe = "orders" } }
    assert.equal("billing", consumer.resolve(mqrt.consumer(setmetatable({ handler = noop }, common))).group)
  end)

  it("are refused when unknown, with the nearest name", function()
    assert_refuses {
      { { hander = noop }, 'unknown option "hander"; did you mean "handler"?' },
      { { maxRetries = 1 }, 'did you mean "max_retries"?' },
      { { topic = "t" }, 'did you mean "subscribe"?' },
      { { consumeFromWhere = "x" }, 'did you mean "from"?' },
      { { zzzzzz = 1 }, "the choices are access_key, allocate," },
      { { "orders" }, "every option needs a name" },
    }
  end)

  it("are refused when missing", function()
    assert_refuses {
      { { group = NONE }, "group is required" },
      { { subscribe = NONE }, "subscribe is required" },
      { { handler = NONE }, "one of handler, batch_handler and run is required" },
    }
  end)

  it("are refused when wrong", function()
    assert_refuses {
      { { handler = "handle" }, 'handler: expected a function, not "handle"' },
      { { group = "a b" }, 'group: the group name "a b" contains " "' },
      { { mode = "broadcast" }, 'mode: unknown value "broadcast"; did you mean "broadcasting"?' },
      { { from = "frist" }, 'from: unknown value "frist"; did you mean "first"?' },
      { { from = NOW * 1000 }, "from: 1772355600000 looks like milliseconds" },
      { { to = "first" }, 'to: expected "last" or a time' },
      { { resume = "first" }, "resume: expected a function" },
      { { allocate = "sticky" }, "did you mean strategies.sticky?" },
      { { allocate = strategies.consistent_hash }, "write strategies.consistent_hash(virtual_nodes)" },
      { { orderly = 2 }, 'orderly: expected true, false or "key", not 2' },
      { { workers = 1.5 }, "workers: expected a whole number from 1 to 1024, not 1.5" },
      { { timeout = 0 }, "timeout: expected seconds" },
      { { timeout = 0 / 0 }, "timeout: expected seconds" },
      { { rate = -1 }, "rate: expected" },
      { { max_retries = -2 }, "max_retries: expected" },
      { { tls = { verfy = false } }, 'tls: unknown field "verfy"; did you mean "verify"?' },
      { { namesrv = "a:b" }, "namesrv:" },
      { { subscribe = {} }, "no topic" },
      { { subscribe = { "a", a = "x" } }, "given twice" },
      { { subscribe = { a = true } }, 'subscribe: a: expected "*"' },
      { { subscribe = { a = { sqll = "x" } } }, 'did you mean "sql"?' },
      { { subscribe = { a = { "x", sql = "y" } } }, "never both" },
      { { subscribe = { a = { sql = " " } } }, "expected an SQL92 expression" },
    }
  end)

  it("are refused when a filter would pass over every message", function()
    assert_refuses {
      { { subscribe = { a = "paid | refunded" } }, 'put "||" between tags' },
      { { subscribe = { a = "paid, refunded" } }, 'put "||" between tags' },
      { { subscribe = { a = "paid || *" } }, "only when it stands alone" },
      { { subscribe = { a = { sql = "city LIKE 'O%'" } } }, "would ignore \"LIKE 'O%'\"" },
      { { subscribe = { a = "||" } }, "names no tag" },
      { { subscribe = { a = "price > 5" } }, "{ sql = ... }" },
    }
  end)

  it("are refused, with the reason, when they make no sense together", function()
    assert_refuses {
      { { run = noop }, "only one of" },
      { { allocate = "broker", orderly = true }, 'orderly cannot be used with allocate = "broker": POP' },
      {
        { allocate = "broker", mode = "broadcasting" },
        'allocate cannot be used with mode = "broadcasting"',
      },
      { { allocate = "broker", to = "last" }, "to cannot be used with" },
      { { allocate = "broker", resume = noop }, "resume cannot be used with" },
      { { allocate = "broker", run = noop, handler = NONE }, "run cannot be used with" },
      { { allocate = strategies.sticky, mode = "peek" }, "every member reads every queue" },
      { { mode = "peek", resume = noop }, "stores no offset" },
      { { mode = "peek", max_retries = 1 }, "retries nothing" },
      { { key = noop, orderly = true }, 'key has no effect without orderly = "key"' },
      { { batch_size = 8 }, "use batch_handler" },
      { { batch_wait = 1 }, "use batch_handler" },
      { { run = noop, handler = NONE, orderly = "key" }, "polls whole queues" },
      { { run = noop, handler = NONE, max_retries = 1 }, "uncommitted messages are delivered again" },
      { { from = "-1h", to = "-2h" }, "to is earlier than from" },
    }
  end)

  it("are all described for editors", function()
    local described = files.read "lua/types/mqrt/options.lua"
    local _, err = pcall(make, { zzzzzz = 1 })
    for name in err:match("the choices are (.*)"):gmatch "[%w_]+" do
      assert.matches("@field " .. name .. "%?? ", described)
    end
  end)
end)

describe("the place of a wrong option", function()
  local function line_of(source)
    local path = files.write(files.folder() .. ("/a long folder name"):rep(4) .. "/脚本.lua", source)
    local _, err = pcall(dofile, path)
    assert.equal(path, err:match "^(.-):%d+: ", err)
    return tonumber(err:match ":(%d+): ")
  end

  it("is its own line, though the call is a tail call and others look like it", function()
    local source = [===[
      local defaults = { timeout = 1 }
      return require("mqrt").consumer {
        group = "g", -- timeout = 2,
        subscribe = { timeout = { literal = "{,timeout=\"3" } }, --[[
        timeout = 4, ]]
        handler = function()
          local a, timeout = 5, { timeout = [=[}]=] }
        end,
        timeout = "soon",
      }
    ]===]
    assert.equal(9, line_of(source))
    assert.equal(9, line_of("\xEF\xBB\xBF" .. source:gsub("\n", "\r\n")))
  end)

  it("is in the right one of several consumers", function()
    assert.equal(
      5,
      line_of [[
        local mqrt = require "mqrt"
        return {
          mqrt.consumer { group = "a", subscribe = "t", handler = print, workers = 1 },
          mqrt.consumer { group = "b", subscribe = "t", handler = print,
            workers = 0 },
          mqrt.consumer { group = "c", subscribe = "t", handler = print, workers = 1 },
        }
      ]]
    )
  end)

  it("is found in a table that was built earlier", function()
    assert.equal(2, line_of 'local options = {\nworker = 1 }\nreturn require("mqrt").consumer(options)')
  end)

  it("is the call's line for one that is missing", function()
    assert.equal(2, line_of '\nreturn require("mqrt").consumer {\nhandler = print }')
    assert.equal(1, line_of 'return require("mqrt").consumer "orders"')
  end)
end)

describe("what a script returns", function()
  it("is one consumer or a list", function()
    local a, b = make {}, make { group = "audit" }
    assert.same({ a }, consumer.list(a))
    assert.same({ a, b }, consumer.list { a, b })
    assert.equal(
      2,
      #consumer.list { make { mode = "peek", group = NONE }, make { mode = "peek", group = NONE } }
    )
  end)

  it("is nothing else", function()
    for text, value in pairs {
      ["it returned nothing"] = NONE,
      ["it returned a function"] = noop,
      ["it returned a plain table"] = { group = "g" },
      ["item 2 of the list"] = { make {}, {} },
      ["two consumers have the group billing"] = { make {}, make {} },
    } do
      assert.error_matches(function()
        consumer.list(value ~= NONE and value or nil)
      end, text)
    end
  end)
end)
