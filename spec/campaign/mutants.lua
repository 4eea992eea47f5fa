-- lua5.4 spec/campaign/mutants.lua: shows that the campaign can fail. It breaks one rule of mqrt at a
-- time, in a copy of the checkout, and expects some seed to notice.

local SEEDS = 2000
local COPY = "build/mutant"

local MUTANTS = {
  {
    rule = "the commit rule",
    file = "runtime/core/commit.c",
    sound = "head ? head->place : pq->window.end",
    broken = "pq->window.end",
  },
  {
    rule = "the awaited commit",
    file = "runtime/core/commit.c",
    sound = "pq->committer.sending, on_committed);",
    broken = [[pq->committer.sending, on_committed);
      if (pq->state == MQRT_PQ_COMMITTING) {
        mqrt_rpc_cancel(&pq->committer.rpc);
        pq->committer.stored = pq->committer.sending;
        mqrt_pq_step(pq);
      }]],
  },
  {
    rule = "the generation check",
    file = "runtime/core/worker.c",
    sound = "if (worker->generation != pq->generation)",
    broken = "if (false)",
  },
  {
    rule = "the fence",
    file = "runtime/core/fence.c",
    sound = "return mqrt_group_is_clustered(pq->group) &&",
    broken = "return false &&",
  },
  {
    rule = "the order of a key",
    file = "runtime/core/lane.c",
    sound = "mqrt_slot_set_state(slot, MQRT_SLOT_BLOCKED);",
    broken = "mqrt_lane_requeue(lane, slot);",
  },
  {
    rule = "the order of pull replies",
    file = "runtime/core/pull.c",
    sound = "outcome result = pull->offset == pq->window.end ?",
    broken = "outcome result = pull->reply ?",
  },
  {
    rule = "the check of the log",
    file = "runtime/core/log_check.c",
    sound = "if (was_deleted ||",
    broken = "if (true ||",
  },
  {
    rule = "the oldest message for an offset past the end",
    file = "lua/mqrt/origin.lua",
    sound = "return at.min --",
    broken = "return at.max --",
  },
  {
    rule = "the group's start time",
    file = "runtime/core/start_time.c",
    sound = "time->is_confirmed ? MQRT_AT_TIME : MQRT_AT_NOTHING,",
    broken = "MQRT_AT_LAST,",
  },
  {
    rule = 'the default from = "first"',
    file = "lua/mqrt/config/consumer.lua",
    sound = '== "clustering" and "first" or "last"',
    broken = '== "clustering" and "last" or "last"',
  },
  {
    rule = "the proof that a retry is stored",
    file = "runtime/core/copy.c",
    sound = "refuse(copy, explain_unreadable(copy));",
    broken = "copy->done(copy, NULL);",
  },
  {
    rule = "the check of retries after a fail-over",
    file = "runtime/core/copy_history.c",
    sound = "return reply->code == MQRT_SUCCESS &&",
    broken = "return true ||",
  },
  {
    rule = "unlimited retries in broadcasting",
    file = "lua/mqrt/config/consumer.lua",
    sound = "retries_in_place and UNLIMITED",
    broken = "resolved.orderly and UNLIMITED",
  },
  {
    rule = "passing on the retries of other topics",
    file = "runtime/core/retry.c",
    sound = "return topic.at != NULL;",
    broken = "return false;",
  },
  {
    rule = "the refusal of another filter",
    file = "runtime/core/admission.c",
    sound = "conflict = conflict ? conflict : find_conflict(group, theirs);",
    broken = "continue;",
  },
}

local function run(command)
  assert(os.execute(command), command .. " failed")
end

local function write(path, text)
  local file <close> = assert(io.open(path, "w"))
  assert(file:write(text))
end

--- What the campaign in `folder` says of the first seed that fails, and that seed; nothing if all pass.
local function play(folder, first, count)
  local command = "cd %s && MQRT_BUILD=build MOST_FAILURES=1 lua5.4 spec/campaign/main.lua %d %d 2>&1"
  local campaign = assert(io.popen(command:format(folder, first, count)))
  local said = campaign:read "a"
  if not campaign:close() then
    return said:match "seed [^\n(]+" or "the process crashed", tonumber(said:match "seed (%d+)")
  end
end

--- The first thing that the campaign says against the mutant alone, or nil if it passes.
local function objection_to(mutant)
  local original <close> = assert(io.open(mutant.file))
  local source = original:read "a"
  local from, to = source:find(mutant.sound, 1, true)
  assert(from, ("%s no longer has `%s`"):format(mutant.file, mutant.sound))

  write(COPY .. "/" .. mutant.file, source:sub(1, from - 1) .. mutant.broken .. source:sub(to + 1))
  run(("make -s -C %s build/mqrt.so WARNINGS=-w"):format(COPY))
  local objection, seed = play(COPY, 1, SEEDS)
  while seed and play(".", seed, 1) do -- It fails without the mutation too.
    objection, seed = play(COPY, seed + 1, SEEDS - seed)
  end
  write(COPY .. "/" .. mutant.file, source)
  return objection
end

run(("rm -rf %s && mkdir -p %s/build"):format(COPY, COPY))
run(("cp -a Makefile strategies.lua runtime lua spec %s && cp -a build/runtime %s/build"):format(COPY, COPY))
local caught = 0
for _, mutant in ipairs(MUTANTS) do
  local objection = objection_to(mutant)
  print(("without %s: %s"):format(mutant.rule, objection or "NOT CAUGHT"))
  caught = caught + (objection and 1 or 0)
end
print(("mutants: %d passed, %d failed"):format(caught, #MUTANTS - caught))
os.exit(caught == #MUTANTS)
