local consumers = require "spec.support.consumers"
local rocketmq = require "spec.support.rocketmq"

describe("a tag that looks like another kind of filter", function()
  local cluster, topic

  setup(function()
    cluster = rocketmq.shared(rocketmq.VERSIONS[1])
    topic = cluster:topic(1)
    for index, tag in ipairs { "paid", "paid,refunded", "pa*" } do
      cluster.client:send(topic, 1, { first = index, tag = tag })
    end
  end)

  local function numbers(lines)
    return (table.concat(lines):gsub("%D", ""))
  end

  it("is refused before the group commits past anything", function()
    local values = { group = cluster:group(), topic = topic }
    local child = consumers.start(cluster, "subscribe = { [$topic] = 'paid,refunded' }", values)
    assert.equal(2, child:wait())
    assert.matches('put "||" between tags', child.stderr, 1, true)
    assert.equal("123", numbers(consumers.drain(cluster, "", values)))
  end)

  it("is matched exactly as a literal", function()
    local options = "subscribe = { [$topic] = { literal = { 'paid,refunded', 'pa*' } } }"
    assert.equal("23", numbers(consumers.drain(cluster, options, { group = cluster:group(), topic = topic })))
  end)

  it("is treated in the same way by mqrt tail", function()
    local refused = cluster:mqrt { "tail", topic, "--to", "last", "--tag", "pa*" }
    assert.equal(2, refused:wait())
    assert.matches("no wildcards.*%-%-literal%-tag", refused.stderr)
    local literal = cluster:mqrt { "tail", topic, "--to", "last", "--bodies", "--literal-tag", "pa*" }
    assert.equal("3", numbers { literal:succeed() })
  end)
end)
