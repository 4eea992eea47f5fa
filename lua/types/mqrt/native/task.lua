---@meta

---The table that a task is started with. Its functions are called with a dot. Times are seconds.
---Groups are numbered from 1 in the order of `add_group`, and names are those of the wire.
---@class mqrt.Task
---@field id integer The supervisor's is 1.
---@field name string
---@field simulated boolean
---@field world mqrt.World Set by `tasks.begin`.
---@field namespace? string Set by `tasks.use_namespace`.
---@field has_stuck_children? boolean
local task = {}

-- Time and waiting

---@return number seconds Since the epoch.
function task.now() end

---@return number seconds On a clock that never jumps.
function task.clock() end

---Waits for a wake, or until `task.clock()` is past `deadline`. It may return for no reason.
---@param deadline? number
function task.park(deadline) end

---Ends this task's park, or its next one.
function task.wake() end

---Calls a script's code as pcall does, under the deadline and the memory cap.
---@param fn function
---@return boolean ok
---@return any ...
function task.guard(fn, ...) end

---Calls `fn`, which resumes or closes `thread`, so that a deadline reaches that coroutine.
---@param thread thread
---@param fn function
---@return any ...
function task.enter(thread, fn, ...) end

---Whether a script's code is running, and out of time.
---@return boolean
function task.is_late() end

-- The process

---The task that is running in this Lua state, whichever it is.
---@return mqrt.Task|false
function task.current() end

---@return integer seed Random for each process; in the simulator, from its seed.
function task.seed() end

---@param text string
---@return integer hash Not for secrets.
function task.fingerprint(text) end

---@param name "shared"|"counters"
---@return mqrt.shared
function task.store(name) end

---Flushes stdout. Once that has failed, it always does.
---@return true? ok
---@return string? err
function task.flush() end

---@alias mqrt.Level "debug"|"info"|"warn"|"error"

---@param level mqrt.Level
---@param text string
---@param ... string|boolean For each field: its name, its value, and whether that is JSON.
function task.log(level, text, ...) end

---@param level mqrt.Level
---@return boolean wanted
function task.logs(level) end

---@param level mqrt.Level
---@param json boolean
function task.set_log(level, json) end

---@param text string
---@return string text On one line, and harmless to a terminal.
function task.escape(text) end

-- Other tasks

---Starts a task that runs `require(module).main(task, argument)`. When it ends, this one gets the
---letter "ended", with the error if there was one; when its job runs out of time, "late".
---@param name string
---@param module string
---@param argument any Plain data.
---@return integer? id
---@return string? err
function task.spawn(name, module, argument) end

---@param to integer
---@param kind string
---@param value? any Plain data.
---@return boolean posted False if that task has ended.
function task.post(to, kind, value) end

---The next letter, if any. It can drive a `for`.
---@return string? kind
---@return integer from
---@return any value
function task.receive() end

---Makes a task a worker of `group`, or without one a policy worker.
---@param id integer
---@param group? integer
function task.hire(id, group) end

---It gets no more jobs.
---@param id integer
function task.retire(id) end

---Makes the task's job late.
---@param id integer
---@return boolean has_job
function task.interrupt(id) end

---Makes its present guarded call raise, and every later one.
---@param id integer
function task.cancel(id) end

---@param id integer
---@return number? clock Since when its job has been late.
function task.late_since(id) end

-- The core; see runtime/core/core.h

---@param settings { namesrv: string[], id: string, access_key: string?, secret_key: string?, buffer_bytes: integer }
function task.open(settings) end

function task.stop() end

---@return "ready"|"offsets"|"finished"|"refused"|"unsaved"|"stopped" ...
function task.news() end

---@return number? seconds For how long the process has been idle.
function task.idle() end

---@return string json
function task.status() end

---The fields of mqrt_group_options and mqrt_tuning, in one table.
---@class mqrt.GroupOptions
---@field name? string
---@field mode "clustering"|"broadcasting"|"peek"
---@field order "none"|"queue"|"key"
---@field subscriptions mqrt.Subscription[]
---@field [string] any

---@param options mqrt.GroupOptions
---@return integer group
function task.add_group(options) end

---@param group integer
---@param options mqrt.GroupOptions
function task.update(group, options) end

---@param group integer
function task.join(group) end

---@param group integer
function task.rebalance(group) end

---@param group integer
---@param paused boolean
function task.pause(group, paused) end

---@param group integer
---@param queue mqrt.Queue
---@param paused boolean
---@return boolean held
function task.pause_queue(group, queue, paused) end

---@param group integer
---@param queue mqrt.Queue
---@param position mqrt.Position
---@return boolean held
function task.seek(group, queue, position) end

---@param group integer
---@param queue mqrt.Queue
---@param offset integer
---@return boolean skipped
function task.skip(group, queue, offset) end

---@param group integer
---@param queue mqrt.Queue
---@param offset integer
---@param last? mqrt.Mark
function task.restore(group, queue, offset, last) end

---@param group integer
---@param topic string
---@param epoch_ms integer
function task.restore_start(group, topic, epoch_ms) end

---@param group integer
---@return string json
function task.offsets(group) end

---@param group integer
---@return string json
function task.view(group) end

-- Jobs; see runtime/core/work.h

---Hands in the claimed job, if any, and claims another unless there is mail. Besides the kinds of
---job it gives "mail", "idle", or "unwritable" and why.
---@return string kind
---@return any count
function task.next() end

---The same, but it passes single messages to the consumer's handler itself, for as long as that returns
---nothing. If it raises or returns something, this gives "returned" and what `guard` would. A thread
---waits here instead of giving "idle".
---@param consumer mqrt.Consumer
---@return string kind
---@return any ...
function task.serve(consumer) end

---@return number? clock When the job was claimed; nil if there is none.
function task.claimed_at() end

---Hands in the claimed job, if any.
---@return "unwritable"? failure
---@return string? why
function task.finish() end

---@return "unwritable"? failure
---@return string? why
function task.commit() end

function task.rollback() end

---@param namespace string?
function task.set_namespace(namespace) end

---@param index integer
---@return mqrt.Message?
---@return string? why
function task.message(index) end

---@param index integer
---@param verdict mqrt.Verdict|"wait_all"
---@param seconds? number
---@param detail? string
function task.judge(index, verdict, seconds, detail) end

---@param index integer
---@param key string? Nil if the key function failed.
function task.set_key(index, key) end

---@return mqrt.Queue[] queues Those of a notice.
function task.queues() end

---@class mqrt.Share
---@field topic string
---@field is_retry boolean
---@field queues mqrt.Queue[]

---@class mqrt.Allocation
---@field group integer
---@field me string
---@field members string[]
---@field shares mqrt.Share[]

---@return mqrt.Allocation
function task.allocation() end

---@param share integer
---@param indexes integer[]
function task.take(share, indexes) end

---@param time number
function task.rebalance_at(time) end

---@return integer group
---@return mqrt.Queue
---@return mqrt.At
function task.origin() end

---@param position mqrt.Position?
function task.start_at(position) end

-- Calls; see runtime/core/call.h

---@class mqrt.Reply
---@field code integer
---@field version integer
---@field remark string
---@field fields table<string, string>
---@field body string

---@param address string?
---@param code integer
---@param fields table<string, string|integer|boolean>?
---@param body string?
---@param timeout number
---@return integer call
function task.request(address, code, fields, body, timeout) end

---@param topic string
---@param message mqrt.Outgoing|mqrt.Message|string
---@return integer call
function task.send(topic, message) end

---@param call integer
---@return boolean done
---@return mqrt.Reply|string|nil result
---@return string? err
function task.outcome(call) end

---Frees a call, whose number may then be used again; or all of them.
---@param call? integer
function task.forget(call) end
