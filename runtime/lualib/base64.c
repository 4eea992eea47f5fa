/* `mqrt.base64`. OpenSSL's decoder takes neither the URL alphabet nor text without padding, and
 * does not say where text is wrong. */
#include "lualib/arguments.h"
#include "lualib/value.h"

MQRT_EXPORT int luaopen_mqrt_native_base64(lua_State *L);

static int encode(lua_State *L)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    luaL_checktype(L, 1, LUA_TSTRING);
    mqrt_refuse_extra(L, 1, "mqrt.base64.encode(bytes)");
    mqrt_str bytes = mqrt_value_str(L, 1);
    size_t size = (bytes.size + 2) / 3 * 4;
    luaL_Buffer buffer;
    char *to = luaL_buffinitsize(L, &buffer, size);
    for (size_t at = 0; at < bytes.size; at += 3) {
        size_t count = MQRT_MIN(bytes.size - at, (size_t)3);
        uint32_t group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (i < count ? (uint8_t)bytes.at[at + i] : 0);
        for (size_t i = 0; i < 4; i++)
            *to++ = (char)(i <= count ? alphabet[group >> (18 - 6 * i) & 63] : '=');
    }
    luaL_pushresultsize(&buffer, size);
    return 1;
}

/* -1 if `c` is in neither the standard alphabet nor the one for URLs. */
static int digit_of(char c)
{
    return c >= 'A' && c <= 'Z'   ? c - 'A'
           : c >= 'a' && c <= 'z' ? c - 'a' + 26
           : c >= '0' && c <= '9' ? c - '0' + 52
           : c == '+' || c == '-' ? 62
           : c == '/' || c == '_' ? 63
                                  : -1;
}

static int decode(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TSTRING);
    mqrt_refuse_options(L, "mqrt.base64.decode(text)");
    mqrt_str text = mqrt_value_str(L, 1);
    luaL_Buffer buffer;
    char *start = luaL_buffinitsize(L, &buffer, text.size), *to = start;
    uint32_t group = 0;
    size_t digits = 0, padding = 0;
    for (size_t at = 0; at < text.size; at++) {
        char c = text.at[at];
        int digit = digit_of(c);
        if (digit >= 0 && padding == 0) {
            group = group << 6 | (uint32_t)digit;
            if (++digits % 4 != 1)
                *to++ = (char)(group >> (2 * (-digits % 4)));
        } else if (c == '=' && digits % 4 >= 2 && digits % 4 + padding < 4) {
            padding++;
        } else if (c != ' ' && c != '\t' && c != '\r' && c != '\n') {
            mqrt_raise(L, "invalid base64 at byte %I: %s", (lua_Integer)at + 1,
                       padding ? "more text follows the padding" : "unexpected character");
        }
    }
    if (digits % 4 == 1)
        mqrt_raise(L, "invalid base64: it is cut short");
    luaL_pushresultsize(&buffer, (size_t)(to - start));
    return 1;
}

int luaopen_mqrt_native_base64(lua_State *L)
{
    static const luaL_Reg functions[] = {{"encode", encode}, {"decode", decode}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
