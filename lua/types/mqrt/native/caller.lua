---@meta mqrt.native.caller

local caller = {}

---Wraps `fn` so that its caller's frame stays on the stack, even in a tail call.
---@generic F: function
---@param fn F
---@return F
function caller.keep(fn) end

return caller
