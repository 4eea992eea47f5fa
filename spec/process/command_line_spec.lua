local files = require "spec.support.files"
local json = require "mqrt.native.json"
local ports = require "spec.support.ports"
local process = require "spec.support.process"
local rocketmq = require "spec.support.rocketmq"
local scripted = require "spec.support.scripted"

local ECHO = "handler = function(msg) print(msg.body) end"

local function refusal(command)
  local child = process.run_mqrt(command)
  assert.equal(2, child.code, tostring(child))
  assert.equal("", child.stdout)
  return child.stderr
end

describe("the command line", function()
  it("shows its version", function()
    assert.matches("^mqrt %d+%.%d+%.%d+\n$", process.run_mqrt({ "--version" }):succeed())
  end)

  it("has help for itself and for every command", function()
    local help = process.run_mqrt({ "--help" }):succeed()
    assert.matches("--exit-when-idle SECONDS", help, 1, true)
    for _, file in ipairs(files.list(files.ROOT .. "/lua/mqrt/cli/commands")) do
      local name = file:match "^(.*)%.lua$"
      assert.matches("\n  " .. name .. " +%u%l+s [^\n]*%.\n", help)
      assert.matches("^Usage: mqrt " .. name, process.run_mqrt({ name, "--help" }):succeed())
    end
  end)

  it("takes a command's flags before its name too", function()
    local script = files.script(scripted.source(ECHO))
    assert.matches(
      '"ok":true',
      process.run_mqrt({ "--log-level", "warn", "--json", "check", script }):succeed()
    )
  end)

  it("names the Lua that it needs when a spec runs under another", function()
    for _, module in ipairs { "mqrt", "mqrt.testing" } do
      local source = ("_VERSION = 'Lua 5.1'; print(select(2, pcall(require, %q)))"):format(module)
      assert.matches("not Lua 5.1; run busted --lua=lua5.4", process.lua({ "-e", source }):succeed(), 1, true)
    end
  end)

  for _, case in ipairs {
    { {}, "Usage: mqrt SCRIPT" },
    { { "sandbxo" }, "did you mean mqrt sandbox?" },
    { { "run", "a.lua" }, "did you mean mqrt a.lua?" },
    { { "--id", "a", "inspect", "g" }, "inspect does not take all the flags before it" },
    { { "--namespace", "send", "missing.lua" }, "missing.lua: No such file" },
    { { "check" }, "mqrt: check takes one file" },
    { { "a.lua", "--nmesrv", "x" }, "did you mean --namesrv?" },
    { { "a.lua", "--namesrv" }, "--namesrv needs a value" },
    { { "a.lua", "--id", "--sandbox" }, "--id needs a value" },
    { { "a.lua", "--sandbox=1" }, "--sandbox takes no value" },
    { { "a.lua", "b.lua" }, "give one script" },
    { { "a.lua", "--exit-when-idle", "soon" }, "--exit-when-idle: expected seconds" },
    { { "a.lua", "--log-level", "wran" }, 'did you mean "warn"?' },
    { { "a.lua", "--secret-key", "s" }, "set MQRT_SECRET_KEY" },
    { { "a.lua", "--jsonl" }, "--jsonl can be used only with --sandbox" },
    { { "a.lua", "--sandbox", "--namesrv", "127.0.0.1:1" }, "cannot be used with --namesrv" },
    { { "missing.lua" }, "missing.lua: No such file" },
    { { "sandbox", "--topic", "orders:many" }, "--topic orders:many: expected a whole number" },
    { { "ctl", "x", "relaod" }, 'did you mean "reload"?' },
  } do
    it(("refuses %q"):format(table.concat(case[1], " ")), function()
      assert.matches(case[2], refusal(case[1]), 1, true)
    end)
  end

  it("names --namesrv and --sandbox when it has no name server", function()
    assert.matches("%-%-namesrv.*%-%-sandbox", refusal { files.script(scripted.source(ECHO)) })
  end)

  it("names a name server that cannot be reached, and keeps trying", function()
    local address = ports.address()
    local child = process.mqrt { files.script(scripted.source(ECHO)), env = { NAMESRV_ADDR = address } }
    child:wait_for("WARN [^\n]*" .. address:gsub("%p", "%%%0"))
    process.mqrt { "sandbox", "--listen", address, "--topic", "t:1", "--log-level", "error" }
    child:wait_for "INFO [^\n]*t/broker%-a/0"
    assert.equal(0, child:stop())
  end)

  it("names a TLS file that cannot be used", function()
    local script = files.script(scripted.source(ECHO))
    local stderr = refusal { script, "--namesrv", ports.address(), "--tls-ca", script .. ".pem" }
    assert.matches("consumer.lua.pem", stderr, 1, true)
  end)

  it("exits when idle, with everything committed", function()
    local cluster = rocketmq.sandbox()
    local topic = cluster:topic(4)
    cluster.client:send(topic, 200)
    local options = ("subscribe = %q, from = 'first', %s"):format(topic, ECHO)
    local child = scripted.start(options, { "--exit-when-idle", "0.1", cluster = cluster })
    child:succeed()
    assert.equal(200, #child.lines)
    assert.equal(0, cluster.client:lag("g", topic))
  end)

  it("gives identical processes different ids, with their labels", function()
    local cluster = rocketmq.sandbox { "--topic", "t:2" }
    scripted.start(ECHO, { "--label", "zone=east", cluster = cluster })
    scripted.start(ECHO, { cluster = cluster, env = { MQRT_LABELS = "zone=east" } })
    local ids = cluster:wait_members("g", 2)
    assert.not_equal(ids[1], ids[2])
    for _, id in ipairs(ids) do
      assert.same({ zone = "east" }, require("mqrt").labels(id))
    end
  end)
end)

describe("a script that is wrong", function()
  local function load_error(source)
    return refusal { files.script(source), "--sandbox" }
  end

  for _, case in ipairs {
    { "a syntax error", "\nreturn {{", "consumer.lua:2: unexpected symbol" },
    { "an error at its top level", "\n\nerror 'boom'", "consumer.lua:3: boom" },
    { "a misspelt option", scripted.source "hander = print", 'consumer.lua:2: unknown option "hander"' },
    { "a wrong value", scripted.source(ECHO .. ",\nworkers = 0"), "consumer.lua:3: workers: expected" },
    { "a misspelt name of mqrt's", "local _ = require('mqrt').jsno", 'did you mean "json"?' },
    { "a missing module", "\nrequire 'absent'", "consumer.lua:2: module 'absent' not found" },
    { "a missing file", "\nrequire('mqrt').read 'absent'", "consumer.lua:2: mqrt.read: " },
    { "no consumer", "return 1", "consumer.lua: a script must end with" },
    { "a sleep at its top level", "\nrequire('mqrt').sleep(1)", "consumer.lua:2: mqrt.sleep cannot be used" },
    { "a send at its top level", "\nrequire('mqrt').send('t', 'x')", "consumer.lua:2: mqrt.send cannot be" },
    { "os.exit at its top level", "\nos.exit(0)", "consumer.lua:2: the script called os.exit" },
    { "UTF-16 text", "\xFF\xFEr\0e\0t\0", "consumer.lua is saved as UTF-16" },
    { "UTF-16 text with no mark", "r\0e\0t\0u\0", "consumer.lua is saved as UTF-16" },
    { "compiled code", string.dump(function() end), "consumer.lua is compiled Lua" },
    { "too many bytes", ("-"):rep((16 << 20) + 1), "larger than the limit of 16 MiB" },
  } do
    it("exits 2 for " .. case[1], function()
      assert.matches(case[3], load_error(case[2]), 1, true)
    end)
  end

  it("exits 2 for a folder", function()
    assert.matches("Is a directory", refusal { files.folder(), "--sandbox" })
  end)
end)

describe("a script as people save it", function()
  it("may have a BOM, a shebang, CRLF and a path with spaces and Chinese", function()
    local function saved(text)
      return "\xEF\xBB\xBF" .. text:gsub("\n", "\r\n")
    end
    local script = "#!/usr/bin/env mqrt\n"
      .. scripted.source(
        "handler = function() print(word, ('%q'):format(text), debug.getinfo(1).currentline) end",
        "local word, text = require 'lib.word', mqrt.read 'text.txt'"
      )
    local folder = files.folder {
      ["订单 a;b?/consumer.lua"] = saved(script),
      ["订单 a;b?/lib/word.lua"] = saved "-- A module.\nreturn 'word'\n",
      ["订单 a;b?/text.txt"] = saved "x\n",
    }
    local child = process.run_mqrt { folder .. "/订单 a;b?/consumer.lua", "--sandbox", stdin = "1\n" }
    assert.equal('word\t"x\\\n"\t3\n', child:succeed())
  end)

  it("finds its own modules before the library's", function()
    local child = scripted.run("handler = function() print(require('strategies').mine) end", "1\n", {
      files = {
        ["strategies.lua"] = "return { mine = 'yes', averagely = function(_, _, queues) return queues end }",
      },
    })
    assert.equal("yes\n", child:succeed())
  end)
end)

describe("the log", function()
  local LOGGER = "handler = function(msg) mqrt.log.warn(msg.body, { n = 1, text = msg.body, level = {} }) end"
  local HOSTILE = json.encode { body = 'a\nERROR forged \27[2J "q" \u{9b} 订' } .. "\n"

  it("keeps a message's text on one line, and harmless to a terminal", function()
    local child = scripted.run(LOGGER, HOSTILE, { "--jsonl", "--log-level", "WARN" })
    local expected = 'WARN  a\\nERROR forged \\x1b[2J "q" \\u{9b} 订 _level={} n=1 '
      .. 'text="a\\nERROR forged \\x1b[2J \\"q\\" \\u{9b} 订"\n'
    assert.equal(expected, child.stderr:match "^%d+%-%d+%-%d+T%d+:%d+:%d+%.%d+Z (.*)$")
  end)

  it("is one JSON object a line, when asked", function()
    local child = scripted.run(LOGGER, HOSTILE .. '{"body":"x"}\n', { "--jsonl", "--log-format", "json" })
    local warnings = {}
    for line in child.stderr:gmatch "[^\n]+" do
      local entry = json.decode(line)
      warnings[#warnings + 1] = entry.level == "warn" and entry or nil
    end
    assert.equal(2, #warnings)
    assert.equal(json.decode(HOSTILE).body, warnings[1].message)
    assert.equal(1, warnings[1].n)
  end)
end)
