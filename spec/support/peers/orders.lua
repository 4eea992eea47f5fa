-- What the benchmark's handlers do to an order, which is a JSON view. Each returns a number for the
-- checksum. Orders.java and go/orders.go do the same.

local json = require("mqrt").json

local orders = {}

function orders.read(order)
  return order.id % 1000 + #order.status + #order.customer.tier
end

function orders.sum(order)
  local sum = 0
  for _, item in ipairs(order.items) do
    sum = sum + item.quantity
  end
  return sum
end

function orders.edit(order)
  order.priority = true
  return #json.encode(order)
end

return orders
