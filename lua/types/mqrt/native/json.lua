---@meta mqrt.native.json

---@class mqrt.json
---@field null lightuserdata Stands for JSON's null, which a table could not hold as nil.
local json = {}

---Compact JSON with sorted keys. Raises for a function, a cycle, NaN or infinity.
---@param value any
---@return string
function json.encode(value) end

---As `encode`, for a terminal or a log: one line, with every character that a terminal would obey escaped.
---@param value any
---@return string
function json.printable(value) end

---Raises, naming the byte, if `text` is not JSON. Integers are exact.
---@param text string
---@return any
function json.decode(text) end

---Marks a list, so that it is encoded as `[]` even when empty.
---@generic T: table
---@param list? T
---@return T
function json.array(list) end

return json
