-- The name servers and brokers, as the admin commands see them. Every name here is the wire's, and
-- whatever cannot be had ends the command with a line that says why.

local client = require "mqrt.cli.client"
local command = require "mqrt.cli.admin.command"
local names = require "mqrt.config.names"
local parallel = require "mqrt.cli.admin.parallel"
local routes = require "mqrt.cli.admin.route"
local suggest = require "mqrt.config.suggest"
local wire = require "mqrt.native.wire"

local cluster = {}

-- stylua: ignore
local REQUESTS = {
  pull = 11, query_offset = 14, commit = 15, members = 38, route = 105, cluster = 106, connections = 203,
  all_groups = 201, topics = 206, progress = 208, reset = 222, topic_groups = 300, running_info = 307,
  send = 310, group = 352, group_ban = 353,
}

-- stylua: ignore
cluster.REPLIES = {
  success = 0, error = 1, forbidden = 16, no_topic = 17, nothing_new = 19, pull_again = 20, offset_moved = 21,
  no_offset = 22, no_group = 26, offline = 206,
}
local REPLIES = cluster.REPLIES

local FIRST_VERSION_5 = 413
local REMARK_MAX_BYTES = 300

-- A broker's settings refuse with the same code as ACL. The remark tells which it was.
local SETTINGS_THAT_REFUSE = {
  ["^the topic%[.*%] pulling message is forbidden"] = "the topic's permission forbids reading",
  ["^the broker%[.*%] %a+ message is forbidden"] = "the broker's brokerPermission forbids it",
  ["^subscription group no permission"] = "the group has consumeEnable=false",
}

---@class mqrt.Inquiry
---@field request string One of REQUESTS.
---@field to string What it is for, as in "cannot read orders/broker-a/0".
---@field right? string What ACL wants for it.
---@field fields? table<string, any>
---@field body? string
---@field timeout? number
---@field accept? table<integer, boolean> Codes that are an answer, besides success.

---@class mqrt.Cluster
---@field client mqrt.Client
---@field namespace string?
---@field spare_reader string? The group under whose name messages are read if a broker refuses the usual one.
---@field readers table<string, string> The groups that have taken the usual one's place, by topic.
---@field silent table<string, true> Name servers that have not answered.
local Cluster = {}
Cluster.__index = Cluster

---@param args table The command's.
---@return mqrt.Cluster
function cluster.open(args)
  local opened = client.open(args)
  local self = { client = opened, namespace = opened.settings.namespace, readers = {}, silent = {} }
  return setmetatable(self, Cluster)
end

---@param reply mqrt.Reply
---@return string? setting What has refused the request, unless it was ACL.
local function refusing_setting(reply)
  for pattern, setting in pairs(SETTINGS_THAT_REFUSE) do
    if reply.remark:find(pattern) then
      return setting
    end
  end
end

---@param reply mqrt.Reply
---@return boolean
function cluster.is_refusal(reply)
  return reply.code == REPLIES.forbidden or reply.remark:find("AclException", 1, true) ~= nil
end

---@param name string A topic or group as it was typed.
---@return string
function Cluster:wrap(name)
  return names.wrap(self.namespace, name)
end

---@param name string
---@return string
function Cluster:unwrap(name)
  return names.unwrap(self.namespace, name)
end

---@param queue mqrt.Queue
---@return string label As it is shown, without the namespace.
function Cluster:label(queue)
  return names.unwrap(self.namespace, names.queue(queue))
end

---@param broker mqrt.Broker? Nil for the name servers.
---@param question mqrt.Inquiry
---@return integer call For `parallel.await`, whose results are for `check`.
function Cluster:start(broker, question)
  local address = broker
    and (broker.address or command.fail("cannot %s: %s is down", question.to, broker.name))
  return self.client:start_request(
    address,
    REQUESTS[question.request],
    question.fields,
    question.body,
    question.timeout
  )
end

---@param broker mqrt.Broker?
---@param question mqrt.Inquiry
---@param reply mqrt.Reply?
---@param err string?
---@return mqrt.Reply
function Cluster:check(broker, question, reply, err)
  -- A member's answer is passed on with the member's version.
  if broker and reply and question.request ~= "running_info" then
    broker.is_5 = reply.version >= FIRST_VERSION_5
  end
  if
    reply
    and (
      reply.code == REPLIES.success
      or question.accept and question.accept[reply.code] and not cluster.is_refusal(reply)
    )
  then
    return reply
  end
  local server = broker and broker.name or "the name server"
  if not reply and question.request == "running_info" then
    return command.fail("cannot %s: no answer came back through %s at %s", question.to, server, err)
  elseif not reply then
    return command.fail("cannot %s: no answer from %s at %s", question.to, server, err)
  end
  local remark = reply.remark:match("^[^\n]*"):gsub("^[%w.]*Exception: ", ""):gsub(", org%.apache%..*", "")
  local account, advice = self.client.settings.access_key, ""
  if refusing_setting(reply) then
    advice = "; " .. refusing_setting(reply)
  elseif cluster.is_refusal(reply) then
    advice = account
        and ("; check the secret key of account %s, and that it has %s"):format(account, question.right)
      or "; if it uses ACL, set MQRT_ACCESS_KEY and MQRT_SECRET_KEY"
  end
  return command.fail(
    "cannot %s: %s answered %d (%s)%s",
    question.to,
    server,
    reply.code,
    remark:sub(1, REMARK_MAX_BYTES),
    advice
  )
end

---@param broker mqrt.Broker? Nil for the name servers.
---@param question mqrt.Inquiry
---@return mqrt.Reply
function Cluster:ask(broker, question)
  return self:check(broker, question, parallel.await(self:start(broker, question)))
end

---Asks, and decodes the body of a success.
---@param broker mqrt.Broker?
---@param question mqrt.Inquiry
---@return table? body Nil for another code that the question accepts.
---@return mqrt.Reply
function Cluster:ask_json(broker, question)
  local reply = self:ask(broker, question)
  local body = reply.code == REPLIES.success and wire.decode_json(reply.body) or nil
  if reply.code == REPLIES.success and type(body) ~= "table" then
    command.fail("cannot %s: the reply makes no sense", question.to)
  end
  return body, reply
end

---Asks all name servers, because one that has just started knows only some of the brokers.
---@param question mqrt.Inquiry
---@return table[] bodies Of the successes.
function Cluster:ask_name_servers(question)
  local addresses, bodies, failures = {}, {}, {}
  for _, address in ipairs(self.client.settings.namesrv) do
    addresses[#addresses + 1] = not self.silent[address] and address or nil
  end
  parallel.each(addresses, function(address)
    local server = { name = "the name server", address = address }
    local failure, body = command.try(self.ask_json, self, server, question)
    bodies[#bodies + 1], failures[#failures + 1] = body, failure
    self.silent[address] = failure and true
  end)
  if #failures == #addresses then
    local were_others_skipped = #addresses < #self.client.settings.namesrv
    self.silent = {}
    return were_others_skipped and self:ask_name_servers(question) or command.fail("%s", failures[1])
  end
  return bodies
end

---@return mqrt.Broker[] brokers By name.
function Cluster:brokers()
  local lists, brokers = {}, {}
  for index, body in ipairs(self:ask_name_servers { request = "cluster", to = "list the brokers" }) do
    lists[index] = body.brokerAddrTable or {}
  end
  for _, broker in pairs(routes.read_brokers(lists)) do
    brokers[#brokers + 1] = broker
  end
  table.sort(brokers, function(a, b)
    return names.less(a.name, b.name)
  end)
  return #brokers > 0 and brokers or command.fail "no broker has registered with the name server"
end

---@param topic string
---@return mqrt.Route? route Nil if there is no such topic.
function Cluster:find_route(topic)
  local answers = self:ask_name_servers {
    request = "route",
    to = "look up the topic " .. self:unwrap(topic),
    fields = { topic = topic },
    accept = { [REPLIES.no_topic] = true },
  }
  return answers[1] and routes.read(topic, self:unwrap(topic), answers)
end

---@param topic string
---@return mqrt.RoutedQueue[]? queues Those that can be read, sorted. Nil if there is no such topic.
function Cluster:find_queues(topic)
  local route = self:find_route(topic)
  return route and route.queues
end

---Fails for want of a topic or a group, naming the nearest that there is.
---@param what "topic"|"group"
---@param name string
---@return any never
function Cluster:fail_unknown(what, name)
  local _, listing = command.try(self.ask_json, self, nil, { request = "topics", to = "list the topics" })
  local known, pattern = {}, what == "group" and "^%%RETRY%%(.+)" or ".+"
  for _, topic in ipairs(listing and listing.topicList or {}) do
    known[#known + 1] = self:wrap(topic) == topic and self:unwrap(topic):match(pattern) or nil
  end
  local nearest = suggest.nearest(self:unwrap(name), known)
  return command.fail(
    "there is no %s %s%s%s",
    what,
    suggest.show(self:unwrap(name)),
    self.namespace and " in the namespace " .. self.namespace or "",
    nearest and ("; did you mean %s?"):format(suggest.show(nearest)) or ", or all its brokers are down"
  )
end

---@param topic string
---@return mqrt.Route route With at least one queue that can be read.
function Cluster:route(topic)
  local route = self:find_route(topic) or self:fail_unknown("topic", topic)
  return route.queues[1] and route
    or command.fail("%s", route.gaps[1] and route.gaps[1].text or "the route has no queue")
end

return cluster
