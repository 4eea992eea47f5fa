-- The drain over TLS, against the same over a plain connection.

local contenders = require "bench.contenders"

local function run(bench)
  local cpu = bench:row("Messages per CPU second"):of "TLS"
  cpu:at_least { times = 0.5, best_of = { "plain" }, text = "half of plain" }
  local wall = bench:row "Messages per second"

  local backlog, tls = bench:backlog(bench:scaled(1000000), 256, 8), bench:cluster().tls
  -- A shared broker makes up a certificate of its own.
  local flags = { TLS = tls and { "--tls-ca", tls.ca } or { "--tls-verify", "false" } }
  contenders.drain(bench, "mqrt", backlog, { flags = flags.TLS }) -- Warms the broker's side.
  bench:interleave({ "TLS", "plain" }, function(name)
    local result = contenders.drain(bench, "mqrt", backlog, { flags = flags[name] })
    cpu:add(name, result.per_cpu_s)
    wall:add(name, result.per_wall_s)
  end)
end

return { title = "Draining 1,000,000 messages of 256 B over TLS", run = run }
