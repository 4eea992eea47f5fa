-- Runs one Lua block of the manual, as a spec file, in the folder of its page. See docs_spec.lua.

local check = require "mqrt.strategy.check"
local consumer = require "mqrt.config.consumer"

_G.mqrt, _G.strategies, _G.testing = require "mqrt", require "strategies", require "mqrt.testing"

local source, name = io.read "a", "@" .. os.getenv "PAGE"

--- Options on their own are laid over the least that makes a consumer.
local function complete(options)
  options.group = options.group or "billing"
  options.subscribe = options.subscribe or "orders"
  options.handler = options.handler or not (options.batch_handler or options.run) and print or nil
  return consumer.new(options)
end

before_each(function()
  _G.testing.world {}
end)

_G.testing.world {}
local chunk, err = load(source, name, "t", _ENV)
local value
if chunk then
  value = chunk()
else
  value = complete(assert(load("return {" .. source .. "\n}", name), err)())
end

if consumer.is(value) or type(value) == "table" and consumer.is(rawget(value, 1)) then
  it("has valid options and a sound strategy", function()
    for _, each in ipairs(consumer.list(value)) do
      local options = consumer.resolve(each)
      local topics = {}
      for index, subscription in ipairs(options.subscriptions) do
        topics[index] = subscription.topic
      end
      if each.allocate and options.allocate ~= "broker" then
        assert(check.verify(options.allocate, { group = options.group, topics = topics }))
      end
    end
  end)
else
  it("runs to its end", function()
    assert.is_function(chunk)
  end)
end
