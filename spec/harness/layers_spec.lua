local files = require "spec.support.files"
local process = require "spec.support.process"

local TREE = {
  ["layers.txt"] = "base # A comment.\nwire\ncore sandbox\nhost\nsandbox uses only wire\n",
  ["base/base.h"] = "void base(void);",
  ["base/base.c"] = "void base(void) {}",
  ["wire/codes.h"] = "enum mqrt_request_code { MQRT_REQ_PULL };\nenum mqrt_reply_code { MQRT_BUSY };",
  ["core/core.h"] = "/* A comment may name mqrt_frame. */ void core(void);",
  ["core/core.c"] = '#include "base/base.h"\nvoid core(void) { base(); }',
  ["host/host.h"] = "void host(void);",
  ["host/host.c"] = '#include "core/core.h"\nvoid host(void) { core(); }',
}

--- Builds the tree with `changes`, and checks it. Returns the exit code and the output.
local function check(changes)
  local root = files.folder(TREE)
  for path, text in pairs(changes) do
    files.write(root .. "/" .. path, text)
  end
  local build = 'cd "$0" && for c in $(find . -name "*.c"); do cc -I. -c $c -o ${c%c}o || exit; done'
  process.start({ "sh", "-c", build, root }):succeed()
  local lint = process.start { "lua5.4", files.ROOT .. "/tools/layers.lua", root, root }
  lint:wait()
  return lint.code, lint.stdout
end

local function assert_fails(changes, ...)
  local code, output = check(changes)
  assert.equal(1, code)
  for _, text in ipairs { ... } do
    assert.matches(text, output, 1, true)
  end
end

local function ring(size)
  local changes = {}
  for index = 1, size do
    local next = index % size + 1
    changes["base/f" .. index .. ".c"] = ("void f%d(void); void f%d(void) { f%d(); }"):format(
      next,
      index,
      next
    )
  end
  return changes
end

describe("the check of layers", function()
  it("passes a tree in layers, and prints its largest cycle", function()
    assert.same(
      { 0, "The largest cycle has 4 files. base/f1.c base/f2.c base/f3.c base/f4.c\n" },
      { check(ring(4)) }
    )
  end)

  it("refuses a cycle of five files", function()
    assert_fails(ring(5), "cycle: 5 files", "base/f5.c -> f1.c")
  end)

  it("refuses an include that goes upward or sideways", function()
    assert_fails(
      { ["base/a.h"] = '#include "host/host.h"', ["sandbox/b.h"] = '#include "core/core.h"' },
      "upward: base/a.h includes host/host.h",
      "sideways: sandbox/b.h includes core/core.h"
    )
  end)

  it("refuses a relative include, which would hide its direction", function()
    assert_fails({ ["base/a.h"] = '#include "../host/host.h"' }, "base/a.h includes ../host/host.h")
  end)

  it("refuses an upward call that needs no include", function()
    assert_fails(
      { ["base/a.c"] = "void host(void); void a(void) { host(); }" },
      "upward: base/a.c uses host of host/host.c"
    )
  end)

  it("holds a restricted folder to its list", function()
    assert_fails(
      { ["sandbox/b.h"] = '#include "base/base.h"' },
      "not allowed: sandbox/b.h includes base/base.h"
    )
  end)

  it("orders subfolders by their parent's list", function()
    assert_fails({
      ["core/layers.txt"] = ".\nqueue",
      ["core/queue/q.h"] = "",
      ["core/a.h"] = '#include "core/queue/q.h"',
    }, "upward: core/a.h includes core/queue/q.h")
  end)

  it("refuses a folder that no list has", function()
    assert_fails(
      { ["extra/a.h"] = "", ["core/queue/q.h"] = "" },
      '/layers.txt does not list "extra"',
      '/core/layers.txt does not list "queue"'
    )
  end)

  it("refuses the wire protocol in the core", function()
    assert_fails(
      { ["core/a.h"] = "mqrt_frame *a; mqrt_field b; mqrt_json *c; int d = MQRT_REQ_PULL + MQRT_BUSY;" },
      "core/a.h touches a frame (mqrt_frame)",
      "core/a.h touches a header field (mqrt_field)",
      "core/a.h touches the JSON parser (mqrt_json)",
      "core/a.h touches a request code (MQRT_REQ_PULL)",
      "core/a.h touches a reply code (MQRT_BUSY)"
    )
  end)
end)
