-- The name servers and brokers, as the admin commands see them. Names here include the namespace.
-- A request that fails ends the command with a line that says why.

local client = require "mqrt.cli.client"
local command = require "mqrt.cli.admin.command"
local names = require "mqrt.config.names"
local parallel = require "mqrt.cli.admin.parallel"
local routes = require "mqrt.cli.admin.route"
local suggest = require "mqrt.config.suggest"

local cluster = {}

local DEFAULT_TIMEOUT = 5
local ERROR_TEXT_MAX_BYTES = 300

---@class mqrt.Request
---@field name mqrt.RequestName
---@field purpose string Completes an error such as "cannot read orders/broker-a/0".
---@field right? string The right that ACL requires for it.
---@field fields? table
---@field timeout? number
---@field accept? table<mqrt.ReplyStatus, true> Statuses other than "ok" that are not failures.

---@class mqrt.Cluster
---@field client mqrt.Client
---@field namespace string?
---@field fallback_reader string? The group name to read under if a broker refuses the default one.
---@field readers table<string, string> By topic: the group that is used instead of the default one.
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

---@param server mqrt.Broker Or a name server.
---@param request mqrt.Request
---@return integer call For `parallel.await`. Pass its results to `check`.
function Cluster:start(server, request)
  if not server.address then
    command.fail("cannot %s: %s is down", request.purpose, server.name)
  end
  return self.client.task.request(
    request.name,
    server,
    request.fields or {},
    request.timeout or DEFAULT_TIMEOUT
  )
end

---@param request mqrt.Request
---@param reply mqrt.Reply
---@return string advice Empty, or starting with a semicolon.
function Cluster:advise(request, reply)
  local account = self.client.settings.access_key
  if reply.setting then
    return "; " .. reply.setting
  elseif reply.status ~= "refused" then
    return ""
  elseif account then
    return ("; check the secret key of account %s, and that it has %s"):format(account, request.right)
  end
  return "; if it uses ACL, set MQRT_ACCESS_KEY and MQRT_SECRET_KEY"
end

---Ends the command if the request has failed.
---@param server mqrt.Broker
---@param request mqrt.Request
---@param reply mqrt.Reply?
---@param err string?
---@return table? content Nil for a status that the request accepts.
function Cluster:check(server, request, reply, err)
  if not reply then
    local what = request.name == "running_info" and "no answer came back through" or "no answer from"
    return command.fail("cannot %s: %s %s at %s", request.purpose, what, server.name, err)
  end
  server.features = reply.features or server.features
  if reply.content or request.accept and request.accept[reply.status] then
    return reply.content
  elseif reply.status == "damaged" then
    return command.fail("cannot %s: the reply of %s is damaged", request.purpose, server.name)
  end
  local words = reply.error_text:match("^[^\n]*"):gsub("^[%w.]*Exception: ", ""):gsub(", org%.apache%..*", "")
  return command.fail(
    "cannot %s: %s answered %d (%s)%s",
    request.purpose,
    server.name,
    reply.error_code,
    words:sub(1, ERROR_TEXT_MAX_BYTES),
    self:advise(request, reply)
  )
end

---@param server mqrt.Broker
---@param request mqrt.Request
---@return any content Nil for a status that the request accepts.
function Cluster:ask(server, request)
  return self:check(server, request, parallel.await(self:start(server, request)))
end

---Asks all name servers, because one that has just started knows only some of the brokers.
---@param request mqrt.Request
---@return table[] contents Of the successful replies.
function Cluster:ask_name_servers(request)
  local addresses, contents, failures = {}, {}, {}
  for _, address in ipairs(self.client.settings.namesrv) do
    addresses[#addresses + 1] = not self.silent[address] and address or nil
  end
  parallel.each(addresses, function(address)
    local server = { name = "the name server", address = address }
    local failure, content = command.try(self.ask, self, server, request)
    contents[#contents + 1], failures[#failures + 1] = content, failure
    self.silent[address] = failure and true
  end)
  if #failures == #addresses then
    local were_others_skipped = #addresses < #self.client.settings.namesrv
    self.silent = {}
    return were_others_skipped and self:ask_name_servers(request) or command.fail("%s", failures[1])
  end
  return contents
end

---@return mqrt.Broker[] brokers By name.
function Cluster:brokers()
  local replies, brokers = self:ask_name_servers { name = "cluster_at", purpose = "list the brokers" }, {}
  for _, broker in pairs(routes.merge_brokers(replies)) do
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
    name = "route_at",
    purpose = "look up the topic " .. self:unwrap(topic),
    fields = { topic = topic },
    accept = { no_topic = true },
  }
  return answers[1] and routes.merge(topic, self:unwrap(topic), answers)
end

---@param topic string
---@return mqrt.RoutedQueue[]? queues Those that can be read, sorted. Nil if there is no such topic.
function Cluster:find_queues(topic)
  local route = self:find_route(topic)
  return route and route.queues
end

---Fails because a topic or a group does not exist, and suggests the most similar name.
---@param what "topic"|"group"
---@param name string
---@return any never
function Cluster:fail_unknown(what, name)
  local _, replies =
    command.try(self.ask_name_servers, self, { name = "topics", purpose = "list the topics" })
  local known, pattern = {}, what == "group" and "^%%RETRY%%(.+)" or ".+"
  for _, topic in ipairs(replies and replies[1].names or {}) do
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
