#include "lualib/json/decode.h"

#include "lualib/json/number.h"

/* ---- Strings -------------------------------------------------------------------------------- */

enum { UNICODE_ESCAPE_BYTES = 6, REPLACEMENT_CHARACTER = 0xFFFD };

/* `at` is the backslash of a valid \u escape. */
static uint32_t read_code_unit(const char *at)
{
    uint32_t unit = 0;
    for (int i = 2; i < UNICODE_ESCAPE_BYTES; i++)
        unit = unit << 4 | (uint32_t)(at[i] <= '9' ? at[i] - '0' : (at[i] | 0x20) - 'a' + 10);
    return unit;
}

/* Reads one \u escape, or two that are a surrogate pair, and moves `at` past them. */
static uint32_t read_code_point(const char **at)
{
    uint32_t high = read_code_unit(*at);
    *at += UNICODE_ESCAPE_BYTES;
    if (high < 0xD800 || high > 0xDFFF)
        return high;
    uint32_t low = (*at)[0] == '\\' && (*at)[1] == 'u' ? read_code_unit(*at) : 0;
    if (high > 0xDBFF || low < 0xDC00 || low > 0xDFFF)
        return REPLACEMENT_CHARACTER;
    *at += UNICODE_ESCAPE_BYTES;
    return 0x10000 + ((high - 0xD800) << 10 | (low - 0xDC00));
}

static char *write_utf8(char *to, uint32_t c)
{
    static const uint8_t leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    int more = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
    *to++ = (char)(leads[more] | c >> (6 * more));
    while (more-- > 0)
        *to++ = (char)(0x80 | (c >> (6 * more) & 0x3F));
    return to;
}

static void push_unescaped(lua_State *L, mqrt_str escaped)
{
    static const char meanings[128] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                       ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
    luaL_Buffer buffer;
    char *start = luaL_buffinitsize(L, &buffer, escaped.size), *to = start;
    for (const char *at = escaped.at, *end = at + escaped.size; at < end;) {
        if (*at != '\\') {
            *to++ = *at++;
        } else if (at[1] == 'u') {
            to = write_utf8(to, read_code_point(&at));
        } else {
            *to++ = meanings[(uint8_t)at[1]];
            at += 2;
        }
    }
    luaL_pushresultsize(&buffer, (size_t)(to - start));
}

static inline void push_string(lua_State *L, const char *text, const mqrt_json_node *node)
{
    mqrt_str content = {text + node->start + 1, node->end - node->start - 2};
    if (node->is_complex)
        push_unescaped(L, content);
    else
        mqrt_value_push_str(L, content);
}

void mqrt_json_push_scalar(lua_State *L, const char *text, const mqrt_json_node *node)
{
    char first = text[node->start];
    if (first == '"')
        push_string(L, text, node);
    else if (first <= '9')
        mqrt_json_push_number(L, text, node);
    else if (first == 'n')
        mqrt_value_push_null(L);
    else
        lua_pushboolean(L, first == 't');
}

/* ---- Tables --------------------------------------------------------------------------------- */

/* The elements of an array usually have the same keys in the same order. So the keys of one element
 * stay on the stack, and the next element uses them again. */
enum { RECENT_KEYS = 16 };

/* Those keys, a table and a key for each level, and what the innermost value needs. */
enum { STACK_SLOTS = RECENT_KEYS + 2 * MQRT_VALUE_MAX_DEPTH + LUA_MINSTACK };

typedef struct decoder {
    lua_State *L;
    const char *text;
    int array_mark;    /* Its stack index. The recent keys follow it. */
    size_t key_number; /* Counts keys. It is reset for each element of an array. */
    const mqrt_json_node *recent_keys[RECENT_KEYS];
} decoder;

static inline void push_key(decoder *d, const mqrt_json_node *key)
{
    size_t place = d->key_number++ % RECENT_KEYS;
    const mqrt_json_node *recent = d->recent_keys[place];
    int slot = d->array_mark + 1 + (int)place;
    if (recent &&
        mqrt_str_equal(mqrt_json_source(d->text, recent), mqrt_json_source(d->text, key))) {
        lua_pushvalue(d->L, slot);
        return;
    }
    push_string(d->L, d->text, key);
    lua_copy(d->L, -1, slot);
    d->recent_keys[place] = key;
}

static void push_table(decoder *d, mqrt_json_node *node);

static inline void push_value(decoder *d, mqrt_json_node *node)
{
    if (mqrt_json_is_container(d->text, node))
        push_table(d, node);
    else
        mqrt_json_push_scalar(d->L, d->text, node);
}

static void push_array(decoder *d, mqrt_json_node *array)
{
    lua_State *L = d->L;
    lua_createtable(L, (int)mqrt_json_count_children(array), 0);
    lua_pushvalue(L, d->array_mark);
    lua_setmetatable(L, -2);
    lua_Integer position = 0;
    size_t first_key_number = d->key_number;
    MQRT_JSON_CHILDREN (element, array) {
        d->key_number = first_key_number;
        push_value(d, element);
        position++;
        if (element->is_complex) {
            lua_pushinteger(L, position);
            lua_insert(L, -2);
            mqrt_json_remember_number(L, -3, d->text, element);
            lua_rawset(L, -3);
        } else {
            lua_rawseti(L, -2, position);
        }
    }
}

static void push_object(decoder *d, mqrt_json_node *object)
{
    lua_State *L = d->L;
    lua_createtable(L, 0, (int)mqrt_json_count_children(object) / 2);
    MQRT_JSON_KEYS (key, object) {
        push_key(d, key);
        push_value(d, key + 1);
        if (key[1].is_complex)
            mqrt_json_remember_number(L, -3, d->text, key + 1);
        lua_rawset(L, -3);
    }
}

static void push_table(decoder *d, mqrt_json_node *node)
{
    if (d->text[node->start] == '[')
        push_array(d, node);
    else
        push_object(d, node);
}

void mqrt_json_push_decoded(lua_State *L, const char *text, mqrt_json_node *node)
{
    luaL_checkstack(L, STACK_SLOTS, NULL);
    mqrt_value_push_mark(L, MQRT_ARRAY_MARK);
    decoder d = {.L = L, .text = text, .array_mark = lua_gettop(L)};
    lua_settop(L, d.array_mark + RECENT_KEYS);
    push_value(&d, node);
    lua_copy(L, -1, d.array_mark);
    lua_settop(L, d.array_mark);
}

/* The nodes of a small text are on the C stack, so they cost the garbage collector nothing. */
enum { SMALL_TEXT_NODES = 1024 };

static mqrt_json_node *push_room(lua_State *L, size_t count, void *small_room)
{
    if (count > SMALL_TEXT_NODES)
        return lua_newuserdatauv(L, count * sizeof(mqrt_json_node), 0);
    lua_pushnil(L);
    return small_room;
}

void mqrt_json_decode(lua_State *L, int index)
{
    mqrt_json_node small_room[SMALL_TEXT_NODES];
    mqrt_json_document document = mqrt_json_parse_nodes(L, index, push_room, small_room);
    mqrt_json_push_decoded(L, document.text, document.root);
    lua_replace(L, -2);
}
