-- Members and producers that behave the same: the stock Java client, the Go client, and mqrt itself.
-- Their sources are in spec/support/peers. Each function takes a cluster or a proxy, and returns a child.
--
-- A body starts with its number. A member starts from the first message, and prints
-- "EPOCH_MS BROKER QUEUE OFFSET NUMBER" after each, which a ledger reads.

local files = require "spec.support.files"
local maven = require "spec.support.maven"
local process = require "spec.support.process"

local peers = {}

local SOURCES = files.ROOT .. "/spec/support/peers"
local JAVA_VERSION = "5.3.3"
local BUILD_SECONDS = 600
local START_SECONDS = 90

peers.QUICK_JVM = { "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData" }

local append = process.append

--- The folder in the cache into which `command(folder)` has built this version of `sources`.
local function built(sources, command)
  local texts = {}
  for index, source in ipairs(sources) do
    texts[index] = assert(files.read(SOURCES .. "/" .. source))
  end
  local hash = require("mqrt.native.digest").hash("md5", table.concat(texts))
  return files.cached("peer-" .. hash, function(draft)
    process.start(command(draft)):succeed(BUILD_SECONDS)
  end)
end

--- The command that runs Peer.java with these arguments, for `process.start`; or another `class`, which may
--- need the class path `library`.
function peers.java_command(arguments, jvm_flags, class, library)
  local jars = maven.classpath("client", JAVA_VERSION)
  local sources = { "Peer.java", "Orders.java", "Calls.java", "Outage.java", "Jdbc.java" }
  local classes = built(sources, function(folder)
    return append({ "javac", "-proc:none", "-cp", jars, "-d", folder, cwd = SOURCES }, sources)
  end)
  local home = files.folder()
  local command =
    append({ "java", name = "java " .. table.concat(arguments, " ") }, jvm_flags or peers.QUICK_JVM)
  append(command, {
    "-Duser.home=" .. home,
    "-Drocketmq.log.root=" .. home,
    "-cp",
    table.concat({ classes, jars, library }, ":"),
    class or "Peer",
  })
  return append(command, arguments)
end

--- The same for the Go client, which only the benchmark needs. `build_tag` is "calls", "orders" or nil.
function peers.go_command(arguments, build_tag)
  local sources = { "go/go.mod", "go/main.go", build_tag and ("go/%s.go"):format(build_tag) }
  local folder = built(sources, function(draft)
    local flags = { "-buildvcs=false", "-tags", build_tag or "", "-o", draft .. "/go-peer" }
    return append({ "go", "build", cwd = SOURCES .. "/go" }, flags)
  end)
  return append({ folder .. "/go-peer", env = { TMPDIR = files.folder() } }, arguments)
end

local function with_flags(arguments, options, names)
  for name in names:gmatch "%S+" do
    if options[name] then
      arguments[#arguments + 1] = "--" .. name:gsub("_", "-")
      arguments[#arguments + 1] = options[name] ~= true and options[name] or nil
    end
  end
  return arguments
end

--- Starts the Java producer; `:succeed()` awaits it. Options: `topic`, `count`, `size` (64 bytes), `first`
--- (0), `tag`, `compress` ("zlib", "lz4", "zstd"), `batch`, `rate` (per second), `stamp`, `async`.
function peers.java_producer(cluster, options)
  local arguments = { "send", cluster.namesrv, options.topic, options.count, options.size or 64 }
  with_flags(arguments, options, "first tag compress batch rate stamp async")
  return process.start(peers.java_command(arguments))
end

local function member(command_for, cluster, options)
  local arguments = { "member", cluster.namesrv, options.group, options.topic, options.id }
  local child = process.start(command_for(with_flags(arguments, options, "orderly work_ms strategy")))
  child:wait_for("started ", START_SECONDS)
  return child
end

--- Starts a Java member, "127.0.0.1@ID", and waits until it runs. Options: `group`, `topic`, `id`, `orderly`,
--- `work_ms`, `strategy` ("averagely", "by_circle", "consistent_hash").
function peers.java(cluster, options)
  return member(peers.java_command, cluster, options)
end

function peers.go(cluster, options)
  return member(peers.go_command, cluster, options)
end

local SCRIPT = [[
local mqrt = require "mqrt"
local strategies = require "strategies"

local options = {
  group = $group,
  subscribe = $topic,
  from = "first",
  orderly = $orderly,
  allocate = strategies[$strategy],
  handler = function(msg)
    if $work_ms > 0 then
      mqrt.sleep($work_ms / 1000)
    end
    local queue, ms = msg.queue, math.floor(mqrt.now() * 1000)
    print(("%d %s %d %d %s"):format(ms, queue.broker, queue.id, msg.offset, msg.body:match "^%S*"))
  end,
}
for name, value in pairs { EXTRA } do
  options[name] = value
end
return mqrt.consumer(options)
]]

--- Starts an mqrt member, without waiting. It takes the options of `peers.java`, and also `extra`: Lua text
--- such as 'workers = 4, from = "last"'. The list part holds further flags, and `env` and `measure` are as
--- for `process.start`. `program` names another build of the command. The child's `script` is the script's
--- path.
function peers.mqrt(cluster, options)
  local source = SCRIPT:gsub("EXTRA", { EXTRA = options.extra or "" })
  local script = files.script(source, {
    group = options.group,
    topic = options.topic,
    orderly = options.orderly or false,
    strategy = options.strategy or "averagely",
    work_ms = options.work_ms or 0,
  })
  local command = { options.program or process.MQRT, script, "--namesrv", cluster.namesrv }
  command = append(with_flags(command, options, "id"), options)
  command.name, command.env, command.measure =
    "mqrt " .. (options.id or "member"), options.env, options.measure
  local child = process.start(command)
  child.script = script
  return child
end

return peers
