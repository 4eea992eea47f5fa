-- Writes a fuzz target's first inputs, from our own encoders and from frames of real servers.
--
--   lua5.4 fuzz/seeds.lua TARGET FOLDER
--
-- A target that is not named here starts from what fuzz/TARGET.lua returns, a list of strings, if
-- there is such a file.

local wire = require "mqrt.native.wire"

local golden = {}
for line in io.lines "spec/fixtures/frames.jsonl" do
  golden[#golden + 1] = wire.decode_json(line).hex:gsub("..", function(pair)
    return string.char(tonumber(pair, 16))
  end)
end

--- The golden frames' bodies that `decode` takes.
local function bodies(decode)
  local found = {}
  for _, bytes in ipairs(golden) do
    local body = assert(wire.decode_frame(bytes)).body
    found[#found + 1] = body ~= "" and decode(body) and body or nil
  end
  return found
end

local seeds = {}

function seeds.frame()
  local large = wire.encode_frame { code = 0, flag = 1, body = ("x"):rep(9000) }
  local list = { "\15" .. large .. large .. golden[1], "\3" .. table.concat(golden) }
  for _, bytes in ipairs(golden) do
    local frame = assert(wire.decode_frame(bytes))
    frame.binary, frame.remark = true, '"杭\1'
    list[#list + 1] = "\5" .. bytes
    list[#list + 1] = "\0" .. wire.encode_frame(frame, { access_key = "key", secret_key = "secret" })
  end
  return list
end

function seeds.json()
  return {
    [=[[null, true, -1.5e+3, "\ud83d\ude80\n\u00e9", {[]:{}}]]=],
    table.unpack(bodies(wire.decode_json)),
  }
end

function seeds.record()
  local record = { topic = ("t"):rep(200), body = "body", born_host = "[::1]:1", properties = { TAGS = "a" } }
  return {
    wire.encode_record(record),
    wire.encode_batch_record(record):rep(2),
    "[::1]:80",
    table.unpack(bodies(wire.decode_records)),
  }
end

function seeds.codec()
  local list = {}
  for _, codec in ipairs { "zlib", "lz4", "zstd" } do
    local stored, flag = wire.compress(codec, ("abc"):rep(50000))
    list[#list + 1] = (">I2"):pack(flag) .. stored
  end
  for _, body in ipairs(bodies(wire.decode_records)) do
    for _, record in ipairs(assert(wire.decode_records(body))) do
      list[#list + 1] = (">I2"):pack(record.sys_flag) .. record.body
    end
  end
  return list
end

function seeds.filter()
  local list = {
    "*",
    " paid || 杭州||🚀",
    "n BETWEEN -1 AND 5.5e1 AND NOT (city IN ('a', 'it''s') OR ok = TRUE)",
    "n <> 3L /* or */ or city IS NOT NULL -- end\n",
    "city NOT CONTAINS 's' AND city STARTSWITH 'i' AND city ENDSWITH '' AND n <= n LIKE 'x'",
  }
  for index, expression in ipairs(list) do
    list[index] = expression .. "\0" .. wire.encode_properties { n = "3", city = "it's", ok = "true" }
  end
  return list
end

function seeds.sandbox()
  local heartbeat = [[{"clientID":"A","consumerDataSet":[{"groupName":"G","subscriptionDataSet":
    [{"topic":"T","subString":"a","codeSet":[97]},
    {"topic":"U","expressionType":"SQL92","subString":"n>1"}]}]}]]
  local names = [[{"consumerGroup":"G","groupName":"G","clientId":"A","topic":"T","mode":"POP",
    "strategyName":"AVG","mqSet":[{"topic":"T","brokerName":"a","queueId":0}],"subscriptionData":{}}]]
  local usual = { consumerGroup = "G", group = "G", topic = "T", queueId = 0, clientId = "A" }
  local requests = {
    { 310, { b = "T", e = 0, i = "DELAY\0011" }, "body" },
    { 310, { b = "%RETRY%G", j = 3, l = 2 }, "body" },
    { 320, { b = "U", c = "TBW102", d = 2, m = true }, wire.encode_batch_record { body = "x" } },
    { 11, { queueOffset = 3, sysFlag = 7, commitOffset = 1, suspendTimeoutMillis = 9000 } },
    { 11, { queueOffset = 0, maxMsgNums = 2 } },
    { 36, { offset = 0, delayLevel = 0, originTopic = "T" } },
    { 200050, { queueId = -1, maxMsgNums = 9, invisibleTime = 10, bornTime = 1000, pollTime = 900000 } },
    { 200053, { offset = 0, extraInfo = "0 1000", invisibleTime = 10 } },
    { 17, { readQueueNums = 1, writeQueueNums = 3, topicFilterType = "SINGLE_TAG" } },
    { 15, { commitOffset = 2 } },
    { 309, { msgId = ("0"):rep(32) } },
  }
  for _, code in ipairs {
    14,
    29,
    33,
    35,
    38,
    41,
    42,
    43,
    46,
    105,
    106,
    200,
    202,
    203,
    206,
    208,
    222,
    223,
    300,
    307,
    400,
    401,
  } do
    requests[#requests + 1] = { code, {}, names }
  end

  local list = {}
  for index, request in ipairs(requests) do
    local code, ext, body = table.unpack(request)
    for name, value in pairs(usual) do
      ext[name] = ext[name] or value
    end
    -- Twice on the master; then after a wait, after a crash, on the replica and on the name server.
    local stream = wire.encode_frame { code = 34, body = heartbeat }
    for _, opaque in ipairs { 1, 1, 8, 21, 2, 3 } do
      stream = stream .. wire.encode_frame { code = code, ext = ext, body = body, opaque = opaque }
    end
    list[2 * index - 1], list[2 * index] = "\0" .. stream, "\7" .. stream
  end
  return list
end

local target, folder = ...
local make = seeds[target] or loadfile(("fuzz/%s.lua"):format(target))
for index, bytes in ipairs(make and make() or {}) do
  local file <close> = assert(io.open(("%s/seed-%d"):format(folder, index), "wb"))
  assert(file:write(bytes))
end
