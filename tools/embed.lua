-- lua5.4 tools/embed.lua FILE...: prints C source that holds those modules of lua/, compiled.
-- runtime/driver/uv/state/library.c gives them to `require`.

local PIECE_BYTES = 100

---@param bytes string
---@return string
local function literal(bytes)
  local escaped = bytes:gsub("[^%w ]", function(byte)
    return ("\\%03o"):format(byte:byte())
  end)
  return '"' .. escaped .. '"'
end

print '#include "driver/uv/state/state.h"\n\nconst mqrt_module mqrt_library_modules[] = {'
for _, path in ipairs(arg) do
  local stem = assert(path:match "^lua/(.*)%.lua$", path)
  local file <close> = assert(io.open(path))
  local code = string.dump(assert(load(file:read "a", ("@builtin:%s.lua"):format(stem))))
  print(('{"%s", %d,'):format(stem:gsub("/", "."), #code))
  for at = 1, #code, PIECE_BYTES do
    print(literal(code:sub(at, at + PIECE_BYTES - 1)))
  end
  print "},"
end
print "{NULL, 0, NULL}};"
