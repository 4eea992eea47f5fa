---@meta mqrt.native.message

---What a handler gets. It is read-only, and may be kept.
---@class mqrt.Message
---@field body string Bytes, already decompressed.
---@field topic string On a retry, the original topic.
---@field json any The view of the body, as `mqrt.json.view` gives it.
---@field tag? string
---@field keys string[]
---@field id string The same across retries.
---@field properties table<string, string> Including RocketMQ's own.
---@field sharding_key? string
---@field queue { topic: string, broker: string, id: integer } Where this copy was read.
---@field offset integer In that queue.
---@field retries integer 0 the first time.
---@field born_ms integer When it was sent, by the producer's clock.
---@field stored_ms integer When this copy was stored, by the broker's clock.
---@field born_host string Like "10.0.0.1:5000" or "[::1]:5000".

---A message as a spec describes it.
---@class mqrt.MessageFields
---@field body? string
---@field topic? string
---@field tag? string
---@field keys? string|integer|(string|integer)[]
---@field id? string
---@field properties? table<string, string|number|boolean>
---@field sharding_key? string|integer
---@field queue? { topic?: string, broker?: string, id?: integer }
---@field offset? integer
---@field retries? integer
---@field born_ms? integer
---@field stored_ms? integer
---@field born_host? string

local message = {}

---A message with these fields, or with this body. A message is returned as it is.
---@param fields? mqrt.MessageFields|mqrt.Message|string
---@return mqrt.Message
function message.new(fields) end

---Reads the stored record at `position` (1 by default). Returns the message and the next position. On
---failure it returns nil and the reason, and also the next position unless the record itself is damaged.
---@param records string
---@param options? { broker?: string, namespace?: string, position?: integer }
---@return mqrt.Message?
---@return integer|string
---@return integer?
function message.decode(records, options) end

---Checks a message to send, raising if it is wrong, and encodes it for the producer.
---@param value mqrt.Outgoing|mqrt.Message|string
---@return { body: string, codec: integer, properties: string, delay_ms: integer }
function message.outgoing(value) end

return message
