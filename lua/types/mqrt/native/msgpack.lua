---@meta mqrt.native.msgpack

---@class mqrt.msgpack
---@field null lightuserdata Stands for nil inside a table. The same value as `mqrt.json.null`.
local msgpack = {}

---Equal values give equal bytes. Raises for a function or a cycle.
---@param value any
---@return string
function msgpack.encode(value) end

---Raises unless `bytes` are exactly one value.
---@param bytes string
---@return any
function msgpack.decode(bytes) end

---Marks a list, so that it is encoded as an array even when empty.
---@generic T: table
---@param list? T
---@return T
function msgpack.array(list) end

---@class mqrt.Unpacker
local Unpacker = {}

---Takes the next bytes of the stream, and returns the values that they complete.
---Raises for damaged bytes or a value over the limit. After that, every call raises.
---@param bytes string
---@return any[]
function Unpacker:feed(bytes) end

---Cuts a stream into values.
---@param max_bytes? integer The limit on one value; 1 MiB by default.
---@return mqrt.Unpacker
function msgpack.unpacker(max_bytes) end

return msgpack
