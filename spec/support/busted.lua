-- Runs busted in the interpreter that runs this file. The busted command may start in another Lua and then
-- go through a shell, and neither should run under a preloaded sanitizer.

io.stdout:setvbuf "line" -- A sanitizer ends the process without flushing.
require "busted.runner" { standalone = false }
