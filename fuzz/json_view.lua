-- A view and `decode` must accept the same texts, and stay equal after the same edits. Both ways of finding
-- tokens must agree too: a byte that is not UTF-8 makes simdjson reject a text, which tests the other way.

local function try(text)
  local model = require "spec.support.json_model"
  math.randomseed(#text)
  model.check(text, 8)
  local by_simdjson, without =
    model.check('["a",' .. text .. "]", 0), model.check('["\xFF",' .. text .. "]", 0)
  assert(by_simdjson == without, "the two ways of finding tokens differ")
end

return {
  try = try,
  '{"id":18000000000000000123,"a":[1,null,-2.5e-3,{"b":true}],"a":{},"c":false}',
  '\xEF\xBB\xBF [ "\\ud83d\\ude00\\ud83d\\n" , { "\\u0061" : 0e999 , "a" : [ ] } ]\r\n',
  '{"\xFF":1234567890.123456789012}',
  "[" .. ("1,"):rep(40) .. "{" .. ('"k":1,"j":2,'):rep(20) .. '"k":3}]',
  ("["):rep(128) .. ("]"):rep(128),
}
