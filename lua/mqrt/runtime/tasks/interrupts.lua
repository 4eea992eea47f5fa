-- Replaces the functions of Lua's library behind which a script could escape its deadline.
--
-- A deadline is an error that a hook raises. Each coroutine has its own hook, and Lua turns hooks off
-- from that error until a protected call has caught it.

local interrupts = {}

---An `xpcall` that skips its message handler once the call is late, since nothing could end that.
---@param task mqrt.Task
---@return function
function interrupts.xpcall(task)
  local xpcall, is_late = xpcall, task.is_late
  return function(body, handler, ...)
    if type(handler) ~= "function" then
      error(("bad argument #2 to 'xpcall' (function expected, got %s)"):format(type(handler)), 2)
    end
    return xpcall(body, function(err)
      if is_late() then
        return err
      end
      return handler(err)
    end, ...)
  end
end

local function rethrow(ok, ...)
  if not ok then
    error(..., 0)
  end
  return ...
end

---Changes the globals, so it is for a Lua state that the task has to itself.
---@param task mqrt.Task
function interrupts.install(task)
  local library, enter = coroutine, task.enter
  local resume, close, wrap = library.resume, library.close, library.wrap
  rawset(_G, "xpcall", interrupts.xpcall(task))
  rawset(library, "resume", function(thread, ...)
    return enter(thread, resume, thread, ...)
  end)
  rawset(library, "close", function(thread)
    return enter(thread, close, thread)
  end)
  rawset(library, "wrap", function(body)
    -- The pcall turns hooks on again before the coroutine's __close handlers run.
    local step = wrap(type(body) == "function" and function(...)
      return rethrow(pcall(body, ...))
    end or body)
    local _, thread = debug.getupvalue(step, 1)
    return function(...)
      return enter(thread, step, ...)
    end
  end)
end

return interrupts
