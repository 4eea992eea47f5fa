/* `mqrt.native.http_head`: reads the head of an HTTP request. It keeps no state, so give it all
 * that the client has sent so far. */
#include "host/task.h"

#include <http_parser.h>

typedef struct head {
    mqrt_str target;
    bool whole;
} head;

static int on_url(http_parser *parser, const char *at, size_t size)
{
    ((head *)parser->data)->target = (mqrt_str){at, size};
    return 0;
}

static int on_headers_complete(http_parser *parser)
{
    ((head *)parser->data)->whole = true;
    http_parser_pause(parser, 1);
    return 0;
}

static int fail(lua_State *L, const char *why)
{
    luaL_pushfail(L);
    lua_pushstring(L, why);
    return 2;
}

static int http_head_parse(lua_State *L)
{
    static const http_parser_settings settings = {.on_url = on_url,
                                                  .on_headers_complete = on_headers_complete};
    mqrt_str bytes = mqrt_lua_check_str(L, 1);
    head found = {0};
    http_parser parser = {.data = &found};
    http_parser_init(&parser, HTTP_REQUEST);
    http_parser_execute(&parser, &settings, bytes.at, bytes.size);
    if (!found.whole)
        return fail(L, parser.http_errno ? http_errno_description(parser.http_errno) : NULL);

    struct http_parser_url url;
    http_parser_url_init(&url);
    if (http_parser_parse_url(found.target.at, found.target.size, parser.method == HTTP_CONNECT,
                              &url) != 0)
        return fail(L, http_errno_description(HPE_INVALID_URL));
    lua_pushstring(L, http_method_str(parser.method));
    lua_pushlstring(L, found.target.at + url.field_data[UF_PATH].off, url.field_data[UF_PATH].len);
    return 2;
}

int luaopen_mqrt_native_http_head(lua_State *L)
{
    static const luaL_Reg functions[] = {{"parse", http_head_parse}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
