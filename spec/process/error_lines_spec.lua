local scripted = require "spec.support.scripted"

describe("an error from a function that the library passes on to C", function()
  it("names the script's line, not the library's", function()
    local child =
      scripted.start "handler = function() print(select(2, pcall(function() mqrt.shared.get(true) end))) end"
    child:write "hello\n"
    child:wait_lines(1)
    assert.matches("consumer%.lua:%d+: 'key' must be", child.lines[1])
  end)
end)
