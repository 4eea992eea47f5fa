---@meta mqrt.native.http

local http = {}

---Makes one request, which mqrt.http has checked. `headers` are lines, as libcurl takes them.
---@param request { url: string, method: string, headers: string[], body: string?, timeout_ms: integer, max_bytes: integer, ca_file: string?, ca_folder: string? }
---@return integer? status
---@return string head_or_err The status line and the headers; with no status, the cause: "too large" for a body past `max_bytes`.
---@return string? body_or_details The body as it was sent; with no status, libcurl's details, which may quote a URL.
function http.perform(request) end

return http
