/* `mqrt.native.services`: signals, listeners, watched folders and the sandbox. Each function reads
 * its arguments, and then waits while the I/O thread runs an errand. What happens later reaches the
 * main task as letters. */
#include "bindings/convert.h"
#include "driver/uv/process.h"
#include "driver/uv/watch.h"
#include "lualib/value.h"

#include <signal.h>

enum { CLIENTS_MAX = 64, CLIENT_INPUT_MAX_BYTES = 1 << 20, CLIENT_OUTPUT_MAX_BYTES = 64 << 20 };

typedef struct mqrt_services services;

typedef struct service {
    services *all;
    mqrt_listener *listener;
    char *kind;
} service;

struct mqrt_services {
    mqrt_host *host;
    MQRT_VEC(uv_handle_t *) signals;
    mqrt_watch *watch;
    bool change_is_told; /* So a busy folder costs one letter until the watch is renewed. */
    MQRT_VEC(service *) listeners;
    mqrt_server *server;
};

/* An errand's arguments and results. It borrows from the Lua stack. */
typedef struct errand {
    services *all;
    const char *name, *path, *address;
    const char **list;
    size_t count;
    int64_t number, client;
    bool flag;
    mqrt_str bytes;
    const char *answer;
    char *error;
} errand;

static void tell(services *all, const char *kind, int64_t from, mqrt_str content)
{
    mqrt_host_enter(all->host);
    mqrt_host_post(all->host, MQRT_MAIN_TASK, (mqrt_mail){mqrt_str_of(kind), from, content, false});
    mqrt_host_leave(all->host);
}

/* Pushes the answer and the number, or nil and the error. */
static int run(lua_State *L, void (*body)(uv_loop_t *, void *), errand *job)
{
    mqrt_process *process = mqrt_state_process(L);
    mqrt_buf *error = mqrt_lua_new_buf(L);
    if (!process->services) {
        process->services = MQRT_NEW(services);
        process->services->host = process->host;
    }
    job->all = process->services;
    mqrt_loop_call(process->loop, body, job);
    if (job->error) {
        mqrt_buf_add_text(error, job->error);
        free(job->error);
        luaL_pushfail(L);
        mqrt_lua_push_buf(L, error);
    } else {
        lua_pushinteger(L, job->number);
        lua_pushstring(L, job->answer);
    }
    return 2;
}

/* The strings of the list at `index`, in room that this leaves on the stack. */
static void read_list(lua_State *L, int index, errand *job)
{
    luaL_checktype(L, index, LUA_TTABLE);
    job->count = lua_rawlen(L, index);
    job->list = (const char **)lua_newuserdatauv(L, job->count * sizeof *job->list, 0);
    for (size_t i = 0; i < job->count; i++) {
        luaL_argexpected(L, lua_rawgeti(L, index, (lua_Integer)i + 1) == LUA_TSTRING, index,
                         "text");
        job->list[i] = lua_tostring(L, -1);
        lua_pop(L, 1);
    }
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

static int services_connect(lua_State *L)
{
    mqrt_tls_options tls = {0};
    bool secure = lua_istable(L, 1);
    if (secure) {
        tls.library = mqrt_value_require_pointer(L, "mqrt.native.tls", "library");
        tls.ca_file = mqrt_lua_text_field(L, 1, "ca");
        tls.cert_file = mqrt_lua_text_field(L, 1, "cert");
        tls.key_file = mqrt_lua_text_field(L, 1, "key");
        tls.server_name = mqrt_lua_text_field(L, 1, "server_name");
        tls.insecure = !mqrt_lua_bool_field(L, 1, "verify");
    }
    mqrt_buf *text = mqrt_lua_new_buf(L);
    char *error = mqrt_loop_connect(mqrt_state_process(L)->loop, secure ? &tls : NULL);
    bool connected = !error;
    mqrt_buf_add(text, mqrt_str_of(error ? error : ""));
    free(error);
    lua_pushboolean(L, connected);
    mqrt_lua_push_buf(L, text);
    return 2;
}

/* ---- Signals -------------------------------------------------------------------------------- */

static void on_signal(uv_signal_t *handle, int number)
{
    const char *name = number == SIGHUP ? "SIGHUP" : number == SIGINT ? "SIGINT" : "SIGTERM";
    tell(handle->data, "signal", 0, mqrt_str_of(name));
}

static void catch_signals(uv_loop_t *uv, void *argument)
{
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    services *all = ((errand *)argument)->all;
    for (size_t i = all->signals.count; i < MQRT_COUNT(numbers); i++) {
        uv_signal_t *handle = MQRT_NEW(uv_signal_t);
        MQRT_CHECK(uv_signal_init(uv, handle) == 0);
        handle->data = all;
        uv_signal_start(handle, on_signal, numbers[i]);
        MQRT_PUSH(all->signals, (uv_handle_t *)handle);
    }
}

static int services_catch_signals(lua_State *L)
{
    return run(L, catch_signals, &(errand){0});
}

/* ---- Watched folders ------------------------------------------------------------------------ */

static void on_change(void *context)
{
    services *all = context;
    if (!all->change_is_told)
        tell(all, "changed", 0, mqrt_str_of(NULL));
    all->change_is_told = true;
}

/* A folder that cannot be watched is left to the caller's polling. */
static void watch(uv_loop_t *uv, void *argument)
{
    const errand *job = argument;
    services *all = job->all;
    all->change_is_told = false;
    if (!all->watch)
        all->watch = mqrt_watch_new(uv, on_change, all);
    if (all->watch)
        mqrt_watch_set(all->watch, job->list, job->count);
}

static int services_watch(lua_State *L)
{
    errand job = {0};
    read_list(L, 1, &job);
    return run(L, watch, &job);
}

static void find_writer(uv_loop_t *uv, void *argument)
{
    errand *job = argument;
    job->flag = job->all->watch && mqrt_watch_is_being_written(job->all->watch, job->path);
    (void)uv;
}

static int services_is_being_written(lua_State *L)
{
    errand job = {.path = luaL_checkstring(L, 1)};
    run(L, find_writer, &job);
    lua_pushboolean(L, job.flag);
    return 1;
}

/* ---- Listeners ------------------------------------------------------------------------------ */

static size_t on_received(void *context, mqrt_client *client, mqrt_str input)
{
    service *self = context;
    tell(self->all, self->kind, (int64_t)mqrt_client_id(client), input);
    return input.size;
}

static void on_input_ended(void *context, mqrt_client *client)
{
    on_received(context, client, mqrt_str_of(""));
}

static void on_closed(void *context, mqrt_client *client)
{
    on_received(context, client, mqrt_str_of(NULL));
}

static void listen_at(uv_loop_t *uv, void *argument)
{
    errand *job = argument;
    service *self = MQRT_NEW(service);
    mqrt_listener_options options = {
        .path = job->path,
        .address = job->address,
        .max_clients = CLIENTS_MAX,
        .max_input_bytes = CLIENT_INPUT_MAX_BYTES,
        .max_output_bytes = CLIENT_OUTPUT_MAX_BYTES,
        .idle_ms = job->number,
        .received = on_received,
        .input_ended = on_input_ended,
        .closed = on_closed,
        .context = self,
    };
    self->listener = mqrt_listener_new(uv, &options, &job->error);
    if (!self->listener) {
        free(self);
        return;
    }
    self->all = job->all;
    self->kind = mqrt_strdup(job->name);
    MQRT_PUSH(job->all->listeners, self);
    job->number = (int64_t)job->all->listeners.count;
    job->answer = mqrt_listener_address(self->listener);
}

static int services_listen(lua_State *L)
{
    luaL_checktype(L, 2, LUA_TTABLE);
    errand job = {
        .name = luaL_checkstring(L, 1),
        .path = mqrt_lua_text_field(L, 2, "path"),
        .address = mqrt_lua_text_field(L, 2, "address"),
        .number = mqrt_lua_int_field(L, 2, "idle_ms"),
    };
    luaL_argcheck(L, !job.path != !job.address, 2, "needs a path or an address");
    return run(L, listen_at, &job);
}

static void reply(uv_loop_t *uv, void *argument)
{
    const errand *job = argument;
    size_t index = (size_t)job->number - 1;
    (void)uv;
    if (index >= job->all->listeners.count)
        return;
    service *self = job->all->listeners.at[index];
    mqrt_client *client = mqrt_listener_find(self->listener, (uint64_t)job->client);
    if (client && job->bytes.size) {
        mqrt_buf bytes = {0};
        mqrt_buf_add(&bytes, job->bytes);
        mqrt_client_write(client, &bytes);
    }
    if (client && job->flag) {
        on_closed(self, client);
        mqrt_client_close(client);
    }
}

static int services_reply(lua_State *L)
{
    errand job = {
        .number = luaL_checkinteger(L, 1),
        .client = luaL_checkinteger(L, 2),
        .bytes = mqrt_lua_check_str(L, 3),
        .flag = lua_toboolean(L, 4),
    };
    return run(L, reply, &job);
}

/* ---- The sandbox ---------------------------------------------------------------------------- */

static void serve(uv_loop_t *uv, void *argument)
{
    errand *job = argument;
    mqrt_sandbox_options options = {
        .version_4 = job->number == 4,
        .immediate_delays = job->flag,
        .seed = job->all->host->seed,
    };
    MQRT_CHECK(!job->all->server);
    job->all->server = mqrt_server_new(uv, job->address, job->count, &options, &job->error);
    if (job->all->server)
        job->answer = mqrt_server_address(job->all->server);
}

static int services_serve(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    errand job = {
        .address = mqrt_lua_text_field(L, 1, "address"),
        .count = (size_t)mqrt_lua_int_field(L, 1, "brokers"),
        .number = mqrt_lua_int_field(L, 1, "rocketmq"),
        .flag = mqrt_lua_bool_field(L, 1, "immediate_delays"),
    };
    return run(L, serve, &job);
}

static mqrt_sandbox *sandbox_of(const errand *job)
{
    MQRT_CHECK(job->all->server);
    return mqrt_server_sandbox(job->all->server);
}

static void set_topic(uv_loop_t *uv, void *argument)
{
    errand *job = argument;
    const char *error =
        mqrt_sandbox_set_topic(sandbox_of(job), NULL, job->name, (int32_t)job->number);
    job->error = error ? mqrt_strdup(error) : NULL;
    (void)uv;
}

static int services_set_topic(lua_State *L)
{
    errand job = {.name = luaL_checkstring(L, 1), .number = luaL_checkinteger(L, 2)};
    return run(L, set_topic, &job);
}

/* All in one errand, so that a message on its way from one group to another is never missed. */
static void count_backlog(uv_loop_t *uv, void *argument)
{
    errand *job = argument;
    for (size_t i = 0; i + 1 < job->count; i += 2)
        job->number += mqrt_sandbox_backlog(sandbox_of(job), job->list[i], job->list[i + 1]);
    (void)uv;
}

static int services_backlog(lua_State *L)
{
    errand job = {0};
    read_list(L, 1, &job);
    return run(L, count_backlog, &job);
}

/* ---- The module ----------------------------------------------------------------------------- */

static void close_all(uv_loop_t *uv, void *argument)
{
    services *all = argument;
    MQRT_EACH (handle, all->signals)
        uv_close(handle, free_handle);
    if (all->watch)
        mqrt_watch_close(all->watch);
    MQRT_EACH (self, all->listeners) {
        mqrt_listener_close(self->listener);
        free(self->kind);
        free(self);
    }
    if (all->server)
        mqrt_server_close(all->server);
    free((void *)all->signals.at);
    free((void *)all->listeners.at);
    free(all);
    (void)uv;
}

void mqrt_services_close(mqrt_process *process)
{
    if (process->services)
        mqrt_loop_call(process->loop, close_all, process->services);
    process->services = NULL;
}

int luaopen_mqrt_native_services(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"connect", services_connect}, {"catch_signals", services_catch_signals},
        {"watch", services_watch},     {"is_being_written", services_is_being_written},
        {"listen", services_listen},   {"reply", services_reply},
        {"serve", services_serve},     {"set_topic", services_set_topic},
        {"backlog", services_backlog}, {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}
