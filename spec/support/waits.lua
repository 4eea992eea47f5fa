-- Handlers that must behave the same in a real process and in the simulator. Each case is a name and some
-- code. In the code, `wait()` sleeps and sends, and raises an error unless both have really finished.

local waits = {}

waits.PRELUDE = [[
  local function wait()
    local began = mqrt.now()
    mqrt.sleep(0.03)
    assert(mqrt.now() - began > 0.015, "the sleep was too short")
    assert(#assert(mqrt.send("other", "x")) > 0)
  end
]]

waits.CASES = {
  { "waits under pcall", "assert(pcall(wait))" },
  { "waits under xpcall", "assert(xpcall(wait, debug.traceback))" },
  {
    "waits in a generator, whose values are not disturbed",
    [[local got = {}
      for n in coroutine.wrap(function() for i = 1, 3 do wait() coroutine.yield(i) end end) do
        got[#got + 1] = n
      end
      assert(table.concat(got) == "123")]],
  },
  {
    "waits in a coroutine inside a coroutine",
    [[local outer = coroutine.create(function(a)
        local b = coroutine.wrap(function() assert(pcall(wait)) return a + 1 end)()
        return coroutine.yield(b) * 2
      end)
      assert(select(2, coroutine.resume(outer, 1)) == 2)
      assert(select(2, coroutine.resume(outer, 5)) == 10)
      assert(coroutine.status(outer) == "dead")]],
  },
  {
    "gets the error that a coroutine raises after a wait",
    [[local thrown = {}
      local ok, err = pcall(coroutine.wrap(function() wait() error(thrown) end))
      assert(not ok and err == thrown)]],
  },
  {
    "waits in a __close handler",
    [[local closed
      do local _ <close> = setmetatable({}, { __close = function() wait() closed = true end }) end
      assert(closed)]],
  },
  {
    "seems to run on Lua's main thread",
    [[assert(not coroutine.isyieldable() and select(2, coroutine.running()))
      assert(select(2, pcall(coroutine.yield)):find "outside a coroutine")]],
  },
  {
    "finds a module through a searcher that it adds",
    [[table.insert(package.searchers, 1, function(name)
        return name == "made_up" and function() return 7 end or nil
      end)
      assert(require "made_up" == 7 and package.loaded.made_up == 7)]],
  },
  {
    "runs in a task that has only a worker's native functions",
    [[local task = require("mqrt.runtime.tasks").current()
      assert(task.serve and task.send and not (task.spawn or task.open or task.set_log))]],
  },
}

--- The options of a script whose handler runs `code`, and logs "passed" if that raises no error.
function waits.options(code)
  return ('max_retries = 0, handler = function() %s mqrt.log.info "passed" end'):format(code)
end

return waits
