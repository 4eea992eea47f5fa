std = "lua54"
max_line_length = 110
self = false
exclude_files = { "build", "spec/fixtures" }

files["**/*_spec.lua"] = { std = "+busted" }
files["spec"] = { std = "+busted" }
files["bench"] = { std = "+busted" }
-- Declarations for editors: their functions have no bodies, and an annotation cannot be wrapped.
files["lua/types"] = { unused = false, max_line_length = false }
