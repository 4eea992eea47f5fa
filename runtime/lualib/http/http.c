/* `mqrt.native.http`: one blocking request with libcurl. mqrt.http checks the request and
 * interprets the response. Each Lua state has its own handle, which keeps its connections alive.
 *
 * The client's userdata owns all of a request's resources, so an error may be raised at any point.
 * libcurl's callbacks do not use Lua. */
#include "base/buf.h"

#include <curl/curl.h>
#include <lauxlib.h>
#include <pthread.h>
#include <sys/stat.h>

MQRT_EXPORT int luaopen_mqrt_native_http(lua_State *L);

enum { REQUEST = 1, CLIENT = lua_upvalueindex(1), CA_STAMPS = lua_upvalueindex(2) };
enum { HEAD_MAX_BYTES = 256 << 10 };

/* A part of the response. */
typedef struct sink {
    mqrt_buf bytes;
    size_t room;
    bool overflowed;
} sink;

typedef struct client {
    CURL *curl;
    bool timed_out; /* The last request timed out. */

    /* The rest belongs to one request. */
    struct curl_slist *headers;
    bool may_resend;
    int send_count;
    sink head, body;
    char error[CURL_ERROR_SIZE];
} client;

static size_t take(char *bytes, size_t size, size_t count, void *context)
{
    sink *to = context;
    size *= count;
    if (size > to->room) {
        to->overflowed = true;
        return 0;
    }
    to->room -= size;
    mqrt_buf_add(&to->bytes, (mqrt_str){bytes, size});
    return size;
}

/* Only the last head is kept: "100 Continue" and a proxy's answer come before it. */
static size_t take_header(char *line, size_t size, size_t count, void *context)
{
    sink *head = context;
    if (mqrt_str_starts((mqrt_str){line, size * count}, "HTTP/"))
        head->bytes.size = 0;
    return take(line, size, count, head);
}

/* If a reused connection closes before any response, libcurl sends the request again on a new one.
 * The server may have acted on the first request, so only GET and HEAD are resent. */
static int before_sending(void *context, char *peer, char *local, int peer_port, int local_port)
{
    client *self = context;
    (void)peer, (void)local, (void)peer_port, (void)local_port;
    return self->send_count++ && !self->may_resend ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
}

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)context, (void)purpose;
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

/* Forgets the last request, but not the connections. */
static void reset(client *self)
{
    if (self->curl)
        curl_easy_reset(self->curl);
    curl_slist_free_all(self->headers);
    mqrt_buf_deinit(&self->head.bytes);
    mqrt_buf_deinit(&self->body.bytes);
    *self = (client){.curl = self->curl, .timed_out = self->timed_out};
}

/* The string stays on the stack until the request ends, since libcurl borrows the body. */
static mqrt_str push_string(lua_State *L, const char *name)
{
    mqrt_str str = {0};
    if (lua_getfield(L, REQUEST, name) == LUA_TSTRING)
        str.at = lua_tolstring(L, -1, &str.size);
    return str;
}

static long read_positive(lua_State *L, const char *name)
{
    lua_getfield(L, REQUEST, name);
    lua_Integer value = lua_tointeger(L, -1);
    luaL_argcheck(L, value > 0, REQUEST, name);
    lua_pop(L, 1);
    return (long)value;
}

static void check(lua_State *L, CURLcode code)
{
    if (code != CURLE_OK)
        luaL_error(L, "libcurl refused the request: %s", curl_easy_strerror(code));
}

/* Whether the file or folder has changed since the last request that trusted it. */
static bool has_changed(lua_State *L, const char *path)
{
    struct stat file = {0};
    if (!path)
        return false;
    (void)stat(path, &file);
    lua_pushfstring(L, "%I %I %I.%I", (lua_Integer)file.st_ino, (lua_Integer)file.st_size,
                    (lua_Integer)file.st_ctim.tv_sec, (lua_Integer)file.st_ctim.tv_nsec);
    bool changed = lua_getfield(L, CA_STAMPS, path) != LUA_TNIL && !lua_rawequal(L, -1, -2);
    lua_pop(L, 1);
    lua_setfield(L, CA_STAMPS, path);
    return changed;
}

/* A handle caches parsed CA certificates, TLS sessions and connections. These would go on trusting
 * a CA that was removed, so the handle is replaced when the certificates change. */
static void set_trust(lua_State *L, client *self)
{
    const char *file = push_string(L, "ca_file").at, *folder = push_string(L, "ca_folder").at;
    char *system_file = NULL;
#if CURL_AT_LEAST_VERSION(7, 84, 0)
    curl_easy_getinfo(self->curl, CURLINFO_CAINFO, &system_file);
#endif
    bool file_changed = has_changed(L, file ? file : system_file);
    if (has_changed(L, folder) || file_changed) {
        curl_easy_cleanup(self->curl);
        self->curl = curl_easy_init();
        check(L, self->curl ? CURLE_OK : CURLE_FAILED_INIT);
    }
    if (file)
        check(L, curl_easy_setopt(self->curl, CURLOPT_CAINFO, file));
    if (folder) /* Empty for none. */
        curl_easy_setopt(self->curl, CURLOPT_CAPATH, *folder ? folder : NULL);
}

static void set_transport(lua_State *L, client *self)
{
    CURL *curl = self->curl;
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    check(L, curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https"));
#else
    check(L, curl_easy_setopt(curl, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS)));
#endif
    check(L, curl_easy_setopt(curl, CURLOPT_URL, push_string(L, "url").at));
    check(L, curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, read_positive(L, "timeout_ms")));
    check(L, curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L)); /* Signals are unsafe with threads. */
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Otherwise a request that has timed out still waits for the look-up of its host. */
    check(L, curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L));
#endif
    check(L, curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L));
    check(L, curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, self->error));
    check(L, curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket));
    if (self->timed_out) { /* The host's first address may accept connections but never respond. */
        check(L, curl_easy_setopt(curl, CURLOPT_DNS_CACHE_TIMEOUT, 0L));
        check(L, curl_easy_setopt(curl, CURLOPT_DNS_SHUFFLE_ADDRESSES, 1L));
    }
}

static void set_headers(lua_State *L, client *self)
{
    luaL_argcheck(L, lua_getfield(L, REQUEST, "headers") == LUA_TTABLE, REQUEST, "headers");
    for (lua_Integer i = 1; lua_rawgeti(L, -1, i) == LUA_TSTRING; i++) {
        struct curl_slist *longer = curl_slist_append(self->headers, lua_tostring(L, -1));
        check(L, longer ? CURLE_OK : CURLE_OUT_OF_MEMORY);
        self->headers = longer;
        lua_pop(L, 1);
    }
    check(L, curl_easy_setopt(self->curl, CURLOPT_HTTPHEADER, self->headers));
    check(L, curl_easy_setopt(self->curl, CURLOPT_USERAGENT, "mqrt/" MQRT_VERSION));
}

static void set_content(lua_State *L, client *self)
{
    CURL *curl = self->curl;
    mqrt_str method = push_string(L, "method"), body = push_string(L, "body");
    if (body.at) {
        check(L, curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.size));
        check(L, curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.at));
    }
    if (mqrt_str_is(method, "HEAD"))
        check(L, curl_easy_setopt(curl, CURLOPT_NOBODY, 1L));
    check(L, curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method.at));

    self->may_resend = mqrt_str_is(method, "GET") || mqrt_str_is(method, "HEAD");
    check(L, curl_easy_setopt(curl, CURLOPT_PREREQFUNCTION, before_sending));
    check(L, curl_easy_setopt(curl, CURLOPT_PREREQDATA, self));
}

static void set_sinks(lua_State *L, client *self)
{
    self->head.room = HEAD_MAX_BYTES;
    self->body.room = (size_t)read_positive(L, "max_bytes");
    check(L, curl_easy_setopt(self->curl, CURLOPT_HEADERFUNCTION, take_header));
    check(L, curl_easy_setopt(self->curl, CURLOPT_HEADERDATA, &self->head));
    check(L, curl_easy_setopt(self->curl, CURLOPT_WRITEFUNCTION, take));
    check(L, curl_easy_setopt(self->curl, CURLOPT_WRITEDATA, &self->body));
}

/* libcurl reports a header line past its limit as a lack of memory, and from 8.6 as "too large". */
static bool is_header_too_long(const client *self, CURLcode code)
{
#if CURL_AT_LEAST_VERSION(8, 6, 0)
    const CURLcode too_long = CURLE_TOO_LARGE;
#else
    const CURLcode too_long = CURLE_OUT_OF_MEMORY;
#endif
    return code == too_long && self->head.bytes.size && !self->body.bytes.size;
}

/* Pushes nil, the cause, and perhaps libcurl's details, which may quote parts of a URL. */
static int push_failure(lua_State *L, const client *self, CURLcode code)
{
    luaL_pushfail(L);
    if (self->head.overflowed) {
        lua_pushfstring(L, "the response's headers are past the limit of %d KiB",
                        HEAD_MAX_BYTES >> 10);
    } else if (is_header_too_long(self, code)) {
        lua_pushfstring(L, "a header of the response is past the limit of %d KiB",
                        CURL_MAX_HTTP_HEADER >> 10);
    } else if (self->body.overflowed) {
        lua_pushliteral(L, "too large");
    } else if (code == CURLE_ABORTED_BY_CALLBACK) {
        lua_pushliteral(L, "the server closed the connection without an answer; it may have "
                           "received the request");
    } else {
        lua_pushstring(L, curl_easy_strerror(code));
        lua_pushstring(L, *self->error ? self->error : NULL);
        return 3;
    }
    return 2;
}

static int push_response(lua_State *L, const client *self)
{
    long status = 0;
    curl_easy_getinfo(self->curl, CURLINFO_RESPONSE_CODE, &status);
    lua_pushinteger(L, status);
    lua_pushlstring(L, self->head.bytes.at, self->head.bytes.size);
    lua_pushlstring(L, self->body.bytes.at, self->body.bytes.size);
    return 3;
}

static int perform(lua_State *L)
{
    luaL_checktype(L, REQUEST, LUA_TTABLE);
    client *self = lua_touserdata(L, CLIENT);
    check(L, self->curl ? CURLE_OK : CURLE_FAILED_INIT);
    reset(self);
    set_trust(L, self);
    set_transport(L, self);
    set_headers(L, self);
    set_content(L, self);
    set_sinks(L, self);

    CURLcode code = curl_easy_perform(self->curl);
    self->timed_out = code == CURLE_OPERATION_TIMEDOUT;
    int results = code == CURLE_OK ? push_response(L, self) : push_failure(L, self, code);
    reset(self);
    return results;
}

static int collect(lua_State *L)
{
    client *self = lua_touserdata(L, 1);
    reset(self);
    curl_easy_cleanup(self->curl);
    self->curl = NULL;
    return 0;
}

/* Not thread-safe before libcurl 7.84. If it fails, so does curl_easy_init. */
static void start_libcurl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

int luaopen_mqrt_native_http(lua_State *L)
{
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    static const luaL_Reg functions[] = {{"perform", perform}, {NULL, NULL}};
    pthread_once(&started, start_libcurl);
    luaL_newlibtable(L, functions);

    client *self = lua_newuserdatauv(L, sizeof *self, 0);
    *self = (client){0};
    lua_newtable(L);
    lua_pushcfunction(L, collect);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    self->curl = curl_easy_init();

    lua_newtable(L); /* CA_STAMPS */
    luaL_setfuncs(L, functions, 2);
    return 1;
}
