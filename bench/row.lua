-- One line of a table: samples by column, and targets for the median of its subject, which is the column
-- "mqrt" unless `of` names another.
--
--   bench:row("Messages per second"):at_least { times = 5, best_of = PEERS, text = "5× the best peer" }
--   bench:row("Reload, ms"):below(50)
--
-- A limit is a number, or it is relative to the best median of the columns in `best_of`: that median
-- multiplied by `times` (default 1), plus `plus` (default 0). A target is judged only if all of those
-- columns were measured.

local contenders = require "bench.contenders"

local Row = {}
Row.__index = Row

-- stylua: ignore
local RELATIONS = {
  at_least = { words = "at least", best = math.max, holds = function(a, b) return a >= b end },
  at_most = { words = "at most", best = math.min, holds = function(a, b) return a <= b end },
  below = { words = "under", best = math.min, holds = function(a, b) return a < b end },
}

function Row.new(label)
  return setmetatable({ label = label, subject = "mqrt", samples = {}, columns = {}, targets = {} }, Row)
end

function Row:of(column)
  self.subject = column
  return self
end

--- Judges the largest sample, for what must never happen.
function Row:in_every_run()
  self.judged = "max"
  return self
end

for name, relation in pairs(RELATIONS) do
  Row[name] = function(self, limit)
    table.insert(self.targets, { relation = relation, limit = limit })
    return self
  end
end

function Row:add(column, value)
  assert(math.abs(value) < math.huge, self.label .. ": too little work to measure; raise SCALE")
  if not self.samples[column] then
    self.samples[column] = {}
    table.insert(self.columns, column)
  end
  table.insert(self.samples[column], value)
end

local function figures_of(samples)
  local sorted = table.move(samples, 1, #samples, 1, {})
  table.sort(sorted)
  local median = (sorted[(#sorted + 1) // 2] + sorted[#sorted // 2 + 1]) / 2
  return { median = median, min = sorted[1], max = sorted[#sorted], samples = samples }
end

local function judge(target, value, figures)
  local relation, limit = target.relation, target.limit
  if type(limit) == "number" then
    local text = limit == 0 and "0" or ("%s %g"):format(relation.words, limit)
    return { text = text, met = value and relation.holds(value, limit) }
  end
  local best
  for _, column in ipairs(limit.best_of) do
    if not value or not figures[column] then
      return { text = limit.text }
    end
    best = relation.best(best or figures[column].median, figures[column].median)
  end
  return {
    text = limit.text,
    met = relation.holds(value, best * (limit.times or 1) + (limit.plus or 0)),
    ratio = not limit.plus and best > 0 and value / best or nil,
  }
end

--- The geometric mean of the ratios of samples that were taken together, and two standard errors of it.
--- Nil if a sample is not positive, as a count of repeats often is not.
local function compare(ours, theirs, name)
  local sum, squares, count = 0, 0, math.min(#ours, #theirs)
  for index = 1, count do
    if ours[index] <= 0 or theirs[index] <= 0 then
      return nil
    end
    local log = math.log(ours[index] / theirs[index])
    sum, squares = sum + log, squares + log * log
  end
  local variance = math.max(squares - sum * sum / count, 0) / math.max(count - 1, 1)
  local text = ("over %s (%d pairs, ±%.1f%%)"):format(name, count, 200 * math.sqrt(variance / count))
  return { text = text, ratio = math.exp(sum / count) }
end

--- `{ label, columns, figures, targets }`, or nil if nothing was measured. `figures` has `median`, `min`,
--- `max` and `samples` by column. A target has `text` and, if it was judged, `met` and perhaps `ratio`.
function Row:summary()
  local figures, targets = {}, {}
  for column, samples in pairs(self.samples) do
    figures[column] = figures_of(samples)
  end
  local value = figures[self.subject] and figures[self.subject][self.judged or "median"]
  for index, target in ipairs(self.targets) do
    targets[index] = judge(target, value, figures)
  end
  for _, column in ipairs(self.columns) do
    if value and contenders.is_build(column) then
      targets[#targets + 1] = compare(self.samples[self.subject], self.samples[column], column)
    end
  end
  return next(figures)
    and { label = self.label, columns = self.columns, figures = figures, targets = targets }
end

return Row
