-- Clusters for specs: real Apache RocketMQ on loopback, or the sandbox. See cluster.lua for their use.
--
--   for _, version in ipairs(rocketmq.VERSIONS) do
--     describe("on " .. version, function()
--       it("...", function()
--         local cluster = rocketmq.shared(version)
--         local topic, group = cluster:topic(4), cluster:group()
--
-- On real brokers every delay level is 1 s, and SQL92 filters are on. A cluster that cannot start fails
-- the spec. 4.9.7, and the replication port of 5.x, listen on every interface: they have no setting.

local Cluster = require "spec.support.cluster"
local files = require "spec.support.files"
local maven = require "spec.support.maven"
local ports = require "spec.support.ports"
local process = require "spec.support.process"
local scope = require "spec.support.scope"

local rocketmq = {}

rocketmq.VERSIONS = { "5.5.1", "5.3.3", "4.9.7" }

--- The account that may do anything on a cluster with ACL.
rocketmq.ADMIN = { access_key = "administrator", secret_key = "admin-secret" }

local BOOT_SECONDS = 180
local SHARED_BROKERS = 2

local QUICK_JVM = { "-XX:TieredStopAtLevel=1", "-Xmx1g" }

local BROKER_SETTINGS = {
  brokerIP1 = "127.0.0.1",
  brokerIP2 = "127.0.0.1",
  bindAddress = "127.0.0.1",
  enablePropertyFilter = true,
  messageDelayLevel = ("1s "):rep(17) .. "1s",
  -- Small files, on a disk that may be nearly full.
  mappedFileSizeCommitLog = 64 << 20,
  maxHashSlotNum = 50000,
  maxIndexNum = 2000000,
  diskMaxUsedSpaceRatio = 95,
  -- Saving its timer wheel every second takes a third of a core from an idle 5.x broker.
  timerFlushIntervalMs = 3600 * 1000,
  -- A busy machine is no reason to refuse a request.
  waitTimeMillsInSendQueue = 10000,
  osPageCacheBusyTimeOutMills = 10000,
}

local ACL_5_SETTINGS = {
  authenticationEnabled = true,
  authorizationEnabled = true,
  authenticationMetadataProvider = "org.apache.rocketmq.auth.authentication.provider."
    .. "LocalAuthenticationMetadataProvider",
  authorizationMetadataProvider = "org.apache.rocketmq.auth.authorization.provider."
    .. "LocalAuthorizationMetadataProvider",
  initAuthenticationUser = ('{"username":"%s","password":"%s"}'):format(
    rocketmq.ADMIN.access_key,
    rocketmq.ADMIN.secret_key
  ),
  innerClientAuthenticationCredentials = ('{"accessKey":"%s","secretKey":"%s"}'):format(
    rocketmq.ADMIN.access_key,
    rocketmq.ADMIN.secret_key
  ),
}

local append = process.append

--- The text of a Java properties file. Later tables win.
local function properties(...)
  local merged, lines = {}, {}
  for _, settings in ipairs { ... } do
    for key, value in pairs(settings) do
      merged[key] = value
    end
  end
  for key, value in pairs(merged) do
    lines[#lines + 1] = ("%s=%s\n"):format(key, value)
  end
  return table.concat(lines)
end

local Real = setmetatable({}, Cluster)
Real.__index = Real

local function new_real(version, namesrv, options)
  local home = files.folder {
    -- 4.x refuses to start without these.
    ["conf/logback_namesrv.xml"] = "<configuration/>",
    ["conf/logback_broker.xml"] = "<configuration/>",
    ["conf/logback_tools.xml"] = "<configuration/>",
  }
  return setmetatable({
    version = version,
    major = tonumber(version:match "^%d+"),
    namesrv = namesrv,
    options = options,
    home = home,
    flags = append({}, options.jvm or QUICK_JVM),
    servers = {},
    scope = scope.current(),
  }, Real)
end

function Real:java(name, arguments)
  -- stylua: ignore
  local command = {
    "java", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp", maven.classpath("rocketmq", self.version),
    "--add-opens=java.base/java.nio=ALL-UNNAMED",
    "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
    "--add-opens=java.base/jdk.internal.ref=ALL-UNNAMED",
    "-Duser.home=" .. self.home, "-Djava.io.tmpdir=" .. self.home, "-Drocketmq.home.dir=" .. self.home,
    "-Drocketmq.namesrv.addr=" .. self.namesrv, -- Without one, RocketMQ asks an outside host.
    "-Drocketmq.broker.diskSpaceWarningLevelRatio=0.99",
    name = ("%s %s"):format(name, self.version), cwd = self.home, quiet = true,
  }
  return process.start(append(append(command, self.flags), arguments))
end

function Real:launch(name)
  local class = name == "namesrv" and "namesrv.NamesrvStartup" or "broker.BrokerStartup"
  self.servers[name] = self:java(name, { "org.apache.rocketmq." .. class, "-c", name .. ".conf" })
  return self.servers[name]
end

--- Writes a broker's configuration, and returns its address.
function Real:configure(name, settings)
  local port = ports.free(4) + 2 -- A broker also takes its port - 2 and its port + 1.
  local store = ("%s/%s-store"):format(self.home, name)
  local own = {
    brokerName = name,
    listenPort = port,
    namesrvAddr = self.namesrv,
    storePathRootDir = store,
    storePathCommitLog = store .. "/commitlog",
  }
  local text = properties(BROKER_SETTINGS, own, settings, self.options.settings or {})
  files.write(("%s/%s.conf"):format(self.home, name), text)
  return "127.0.0.1:" .. port
end

--- Runs mqadmin, which must succeed, and returns what it printed.
function Real:mqadmin(arguments)
  local command = {
    "-Drmq.logback.configurationFile=conf/logback_tools.xml",
    "org.apache.rocketmq.tools.command.MQAdminStartup",
  }
  local child = self:java("mqadmin", append(append(command, arguments), { "-n", self.namesrv }))
  local output = child:succeed(BOOT_SECONDS)
  -- It exits 0 whatever happened.
  assert(not child.stderr:find "SubCommandException", tostring(child))
  return output
end

--- Ends "broker-a", "replica", "namesrv" or the like, by SIGKILL unless another signal is named.
function Real:kill(name, signal)
  assert(self.servers[name], "a private cluster's server is needed"):stop(signal or "kill", BOOT_SECONDS)
end

--- Starts a killed server again, on its old port and store.
function Real:restart(name)
  assert(self.servers[name].code, name .. " is still running")
  scope.within(self.scope, self.launch, self, name):wait_for("boot success", BOOT_SECONDS)
end

local function make_certificate(folder, name)
  local cert, key = ("%s/%s.pem"):format(folder, name), ("%s/%s.key"):format(folder, name)
  -- stylua: ignore
  process.start({
    "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=" .. name,
    "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert, quiet = true,
  }):succeed()
  return cert, key
end

function Real:prepare_tls()
  local cert, key = make_certificate(self.home, "server")
  self.tls = { ca = cert }
  append(self.flags, {
    "-Dtls.test.mode.enable=false",
    "-Dtls.server.certPath=" .. cert,
    "-Dtls.server.keyPath=" .. key,
  })
  if self.options.tls == "mutual" then
    self.tls.cert, self.tls.key = make_certificate(self.home, "client")
    append(self.flags, {
      "-Dtls.server.need.client.auth=require",
      "-Dtls.server.authClient=true",
      "-Dtls.server.trustCertPath=" .. self.tls.cert,
    })
  end
end

local function acl_4_account(account)
  local function rights(names, suffix)
    return #names == 0 and "" or table.concat(names, suffix .. ", ") .. suffix
  end
  return ("  - {accessKey: %s, secretKey: %s, defaultTopicPerm: DENY, defaultGroupPerm: DENY,\n"):format(
    account.access_key,
    account.secret_key
  ) .. ("     topicPerms: [%s], groupPerms: [%s]}\n"):format(
    rights(account.topics, "=PUB|SUB"),
    rights(account.groups, "=SUB")
  )
end

--- Returns the brokers' settings.
function Real:prepare_acl()
  local admin = ("accessKey: %s, secretKey: %s"):format(rocketmq.ADMIN.access_key, rocketmq.ADMIN.secret_key)
  files.write(self.home .. "/conf/tools.yml", "{" .. admin .. "}\n")
  if self.major == 5 then
    return ACL_5_SETTINGS
  end
  local text = "accounts:\n  - {" .. admin .. ", admin: true}\n"
  for _, account in ipairs(self.options.acl) do
    text = text .. acl_4_account(account)
  end
  files.write(self.home .. "/conf/plain_acl.yml", text)
  return { aclEnable = true }
end

function Real:create_accounts()
  for _, account in ipairs(self.major == 5 and self.options.acl or {}) do
    for _, broker in ipairs(self.brokers) do
      self.client:create_account(broker.address, account)
    end
  end
end

-- It starts with a copy of its master's topics, which it would otherwise fetch up to a minute later.
function Real:add_replica()
  local role = { brokerName = "broker-a", brokerId = 1, brokerRole = "SLAVE", slaveReadEnable = true }
  self.replica = { name = "broker-a", address = self:configure("replica", role) }
  local topics = assert(files.read(self.home .. "/broker-a-store/config/topics.json"))
  files.write(self.home .. "/replica-store/config/topics.json", topics)
  self:launch("replica"):wait_for("boot success", BOOT_SECONDS)
  process.poll("the replica in the name server", function()
    local addresses = self.client:json(self.namesrv, "cluster").brokerAddrTable["broker-a"].brokerAddrs
    return addresses[1] or addresses["1"]
  end)
end

--- Starts a cluster for the current block alone. It takes seconds: prefer `shared`. Options:
---   brokers   how many masters, named "broker-a" and so on; 1 by default
---   settings  more of the brokers' configuration, by key
---   topics    queues on each broker, by topic
---   replica   true adds the server "replica" of broker-a, at `cluster.replica.address`. It has `topics` at
---             once, and later topics only after a minute. Not together with `acl`
---   acl       accounts, each `{ access_key, secret_key, topics = {...}, groups = {...} }`, with Pub and Sub
---             on those alone. Keys need 7 characters. `cluster.client` signs as `rocketmq.ADMIN`
---   tls       true, or "mutual" to demand a client certificate. `cluster.tls` has the paths `ca`, `cert` and
---             `key`. Plain connections still work, for `cluster.client`
---   jvm       flags in place of those for a quick start; `{}` for a broker at full speed
function rocketmq.private(version, options)
  options = options or {}
  local count, port = options.brokers or 1, ports.free()
  local cluster = new_real(version, "127.0.0.1:" .. port, options)
  local settings = options.acl and cluster:prepare_acl() or {}
  if options.tls then
    cluster:prepare_tls()
  end

  files.write(cluster.home .. "/namesrv.conf", properties { listenPort = port, bindAddress = "127.0.0.1" })
  cluster:launch("namesrv"):wait_for("boot success", BOOT_SECONDS)
  for index = 1, count do
    local name = "broker-" .. string.char(("a"):byte() + index - 1)
    settings.slaveReadEnable = options.replica
    cluster:configure(name, settings)
    cluster:launch(name)
  end
  for _, server in pairs(cluster.servers) do
    server:wait_for("boot success", BOOT_SECONDS)
  end
  cluster:attach(count, options.acl and rocketmq.ADMIN):create_accounts()
  for name, queues in pairs(options.topics or {}) do
    cluster:topic(queues, { name = name })
  end
  if options.replica then
    cluster:add_replica()
  end
  return cluster
end

local shared = {}

--- The name server of a cluster that `make clusters` keeps up, if MQRT_CLUSTERS names its file.
local function kept_address(version)
  local path = os.getenv "MQRT_CLUSTERS"
  if path and path ~= "" then
    local text = assert(files.read(path), "MQRT_CLUSTERS names no file: is `make clusters` running?")
    return assert(text:match(version .. " (%S+)"), path .. " has no cluster of " .. version)
  end
end

--- The two-broker cluster that all specs of a run share. Use new names on it, and leave its servers and
--- settings alone.
function rocketmq.shared(version)
  shared[version] = shared[version]
    or scope.within(scope.RUN, function()
      local address = kept_address(version)
      return address and new_real(version, address, {}):attach(SHARED_BROKERS)
        or rocketmq.private(version, { brokers = SHARED_BROKERS })
    end)
  return shared[version]
end

--- Starts `mqrt sandbox` for the current block, with `options.brokers` brokers (1 by default) and the further
--- arguments in the list part of `options`. `cluster.process` is the child.
function rocketmq.sandbox(options)
  options = options or {}
  local count = options.brokers or 1
  local child = process.mqrt(append({ "sandbox", "--listen", "127.0.0.1:0", "--brokers", count }, options))
  local namesrv = child:wait_for "127%.0%.0%.1:[1-9]%d*"
  local cluster = { version = "sandbox", major = 5, namesrv = namesrv, process = child }
  return setmetatable(cluster, Cluster):attach(count)
end

--- Starts the shared clusters, and writes the file through which other runs find them.
function rocketmq.share(path)
  local lines = {}
  for index, version in ipairs(rocketmq.VERSIONS) do
    lines[index] = ("%s %s\n"):format(
      version,
      rocketmq.private(version, { brokers = SHARED_BROKERS }).namesrv
    )
  end
  scope.defer(function()
    os.remove(path)
  end)
  assert(os.rename(files.write(path .. ".new", table.concat(lines)), path))
end

return rocketmq
