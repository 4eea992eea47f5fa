-- mqrt's side of the program in Orders.java. The first message names a file with an order. Each later one
-- is a count: the handler does the "read" work that often, and prints the CPU microseconds for one call,
-- and that call's result.

local mqrt = require "mqrt"
local orders = require "orders"

local view, read = mqrt.json.view, orders.read
local text

return mqrt.consumer {
  group = "json_loop",
  subscribe = "counts",
  handler = function(msg)
    if not text then
      text = mqrt.read(msg.body)
      return
    end
    local calls, checksum, start = tonumber(msg.body), 0, os.clock()
    for _ = 1, calls do
      checksum = checksum + read(view(text))
    end
    print(("%f %d"):format((os.clock() - start) / calls * 1e6, checksum // calls))
  end,
}
