---@meta mqrt.native.base64

---@class mqrt.base64
local base64 = {}

---The standard alphabet, with padding, on one line.
---@param bytes string
---@return string
function base64.encode(bytes) end

---Takes the standard alphabet or the one for URLs, with or without padding, and skips white space.
---Raises, naming the byte, for anything else.
---@param text string
---@return string
function base64.decode(text) end

return base64
