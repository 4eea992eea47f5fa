---@meta mqrt.native.json

---@class mqrt.json
---@field null lightuserdata Stands for JSON's null, which a table could not hold as nil.
local json = {}

---Compact JSON with sorted keys. Raises for a function, a cycle, NaN or infinity.
---@param value any
---@return string
function json.encode(value) end

---As `encode`, for a terminal or a log: one line, with all control characters escaped.
---@param value any
---@return string
function json.printable(value) end

---Raises, naming the byte, if `text` is not JSON. Integers are exact.
---@param text string
---@return any
function json.decode(text) end

---Validates all of `text` as `decode` does, and gives a value that reads and writes like the decoded
---table, but makes Lua values only for what is read. In it, null reads as nil.
---@param text string
---@return any
function json.view(text) end

---A deep copy of `value` with plain tables in place of its views, as `decode` would give them.
---@param value any
---@return any
function json.plain(value) end

---Whether a view or a table has null for `key`. False if the key is missing.
---@param container any
---@param key string|integer
---@return boolean
function json.is_null(container, key) end

---Marks a list, so that it is encoded as `[]` even when empty.
---@generic T: table
---@param list? T
---@return T
function json.array(list) end

return json
