-- The benchmark's orders, and the results that its handlers must compute from them. The handlers are in
-- spec/support/peers/orders.lua.

local json = require "mqrt.native.json"

local orders = {}

local FIRST_ID = 9007199254740993 -- The first integer that a float cannot hold.
local ITEMS, ADDED_FIELD = 8, ',"priority":true'

--- An order as a table. With 8 items its JSON has about 1 KiB.
function orders.new(item_count)
  local items = {}
  for i = 1, item_count or ITEMS do
    local n = (i - 1) % ITEMS + 1
    local sku, name = ("SKU-%05d"):format(n * 371), "Stainless bottle " .. n
    items[i] = { sku = sku, name = name, quantity = n, price = n * 7 + 0.95, gift = false }
  end
  return {
    id = FIRST_ID,
    status = "paid",
    created = "2026-03-01T09:00:00Z",
    currency = "EUR",
    total = 412.65,
    customer = { id = 48213, email = "buyer@example.com", tier = "gold" },
    shipping = { street = "12 Harbour Road", city = "Rotterdam", zip = "3011", country = "NL" },
    tags = { "web", "promotion", "returning" },
    note = json.null,
    items = items,
  }
end

local before_id, after_id = json.encode(orders.new()):match("^(.*)" .. FIRST_ID .. "(.*)$")

--- The JSON of the order with this number, from 0.
function orders.text(number)
  return before_id .. FIRST_ID + number .. after_id
end

--- For each work, the checksum of the first `count` orders.
function orders.checksums(count)
  local read = 0
  for number = 0, count - 1 do
    read = read + (FIRST_ID + number) % 1000 + #"paid" + #"gold"
  end
  return {
    read = read,
    sum = count * ITEMS * (ITEMS + 1) // 2,
    edit = count * (#orders.text(0) + #ADDED_FIELD),
  }
end

return orders
