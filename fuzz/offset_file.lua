-- Any bytes must parse as offsets or be rejected with a reason. Offsets must be the same after saving and
-- loading.

local function try(bytes)
  local offset_file = require "mqrt.runtime.offset_file"
  local contents, err = offset_file.decode(bytes, "file")
  if not contents then
    return assert(err:find "^file ", "the reason does not name the file")
  end
  local again = assert(offset_file.decode(offset_file.encode(contents), "file"))
  assert(#again.offsets == #contents.offsets, "a queue was lost")
  for index, entry in ipairs(contents.offsets) do
    for _, field in ipairs { "topic", "broker", "id", "offset" } do
      assert(again.offsets[index][field] == entry[field], field .. " changed")
    end
  end
end

local FILE = '{"format":"mqrt offsets","version":1,"namesrv":["127.0.0.1:9876"],"offsets":[%s\n]}\n'
local ENTRY = '\n  {"topic":"t\\u00e9","broker":"a","id":%d,"offset":%d}'

return {
  try = try,
  FILE:format "",
  '{"format":"mqrt offsets","version":2,"namesrv":[],"started":[{"topic":"t","epoch_ms":1}],"offsets":['
    .. '{"topic":"t","broker":"a","id":0,"offset":2,'
    .. '"last":{"offset":1,"stored_ms":1,"host_hash":1,"id_hash":1}}]}',
  FILE:format '{"topic":"\xDC","broker":"a","id":0,"offset":0}',
  FILE:format(ENTRY:format(0, 5) .. "," .. ENTRY:format(1, math.maxinteger)),
  "\xEF\xBB\xBF" .. FILE:format(ENTRY:format(0, 5)):gsub("\n", "\r\n"),
}
