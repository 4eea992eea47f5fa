local consumers = require "spec.support.consumers"
local ledger = require "spec.support.ledger"
local rocketmq = require "spec.support.rocketmq"

describe("a broker with enableNetWorkFlowControl, which drops replies", function()
  it("is drained with no pull left to time out", function()
    local cluster = rocketmq.private("5.3.3", { settings = { enableNetWorkFlowControl = true } })
    local topic = cluster:topic(4)
    local book = ledger.new(cluster.client:send(topic, 6000, { size = 2048 }))
    local options = 'handler = function(msg) print(msg.body:match "^%d+") end'
    local member = book:follow(consumers.start(cluster, options, { group = cluster:group(), topic = topic }))
    book:wait()
    assert.equal(0, member:stop())
    assert.same({}, book:repeated())
    assert.not_matches("cannot pull", member.stderr)
  end)
end)
