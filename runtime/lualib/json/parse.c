/* JSON's grammar, over tokens that are already found. The text is a Lua string, so it ends with a
 * NUL. No rule accepts a NUL, so no other check for the end is needed. */
#include "lualib/json/parse.h"

#include "lualib/json/tokens.h"

#include <ctype.h>
#include <float.h>
#include <math.h>

/* A node's `span` has room for this many bytes of text. */
enum { TEXT_MAX_BYTES = 255 << 20 };

typedef struct parser {
    lua_State *L;
    const mqrt_json_library *library;
    const char *text;
    size_t size, bom_bytes;
    /* Strings that end before this offset are known to be valid and to have no escape. */
    size_t plain_until;
    bool strings_are_checked; /* By simdjson, except for their escapes. */
    mqrt_json_node *spare;    /* The last node, which only invalid text reaches. */
} parser;

/* The next token and the next free node. It is passed by value to keep it in registers. */
typedef struct cursor {
    const uint32_t *token;
    mqrt_json_node *node;
} cursor;

static _Noreturn void refuse(const parser *p, size_t at, const char *why)
{
    if (at < p->size && p->text[at] == '\0')
        why = "a NUL byte is not allowed";
    mqrt_raise(p->L, "invalid JSON at byte %I%s: %s", (lua_Integer)(p->bom_bytes + at) + 1,
               at < p->size ? "" : ", its end", why);
}

/* ---- Scalars -------------------------------------------------------------------------------- */

static void find_next_escape(parser *p, size_t from)
{
    if (p->strings_are_checked) {
        const char *backslash = memchr(p->text + from, '\\', p->size - from);
        p->plain_until = backslash ? (size_t)(backslash - p->text) : p->size;
    }
}

/* `at` is the backslash. Returns the offset after the escape. */
static size_t skip_escape(const parser *p, size_t at)
{
    char kind = p->text[at + 1];
    if (kind != 'u') {
        if (!kind || !strchr("\"\\/bfnrt", kind))
            refuse(p, at, "unknown escape");
        return at + 2;
    }
    for (size_t digit = at + 2; digit < at + 6; digit++)
        if (!isxdigit((uint8_t)p->text[digit]))
            refuse(p, at, "expected four hex digits after \\u");
    return at + 6;
}

static void check_string(parser *p, mqrt_json_node *node)
{
    size_t at = MQRT_MAX((size_t)node->start + 1, p->plain_until);
    while (p->text[at] != '"') {
        if (p->text[at] == '\\') {
            node->is_complex = true;
            at = skip_escape(p, at);
        } else if ((uint8_t)p->text[at] >= ' ') {
            at++;
        } else {
            refuse(p, at,
                   at < p->size ? "a control character in a string must be escaped"
                                : "a string is not closed");
        }
    }
    node->end = (uint32_t)at + 1;
    find_next_escape(p, at);
}

static inline void read_string(parser *p, const char *text, cursor at)
{
    uint32_t start = at.token[0], end = at.token[1];
    *at.node = (mqrt_json_node){.start = start, .end = end, .span = 1};
    if (end <= p->plain_until && text[end - 1] == '"')
        return;
    if (end > p->plain_until) {
        check_string(p, at.node);
        return;
    }
    while (text[at.node->end - 1] != '"')
        at.node->end--;
}

static inline const char *skip_digits(const parser *p, const char *at)
{
    if (*at < '0' || *at > '9')
        refuse(p, (size_t)(at - p->text), "expected a digit");
    while (*++at >= '0' && *at <= '9')
        continue;
    return at;
}

/* Ends a number or a word, which must be the whole of its token. */
static inline void end_token(const parser *p, cursor at, uint32_t end, bool is_complex)
{
    if (end != at.token[1] && !mqrt_json_is_space(p->text[end]))
        refuse(p, end, "unexpected character after a value");
    *at.node =
        (mqrt_json_node){.start = *at.token, .end = end, .span = 1, .is_complex = is_complex};
}

static inline __attribute__((always_inline)) void read_number(const parser *p, cursor at)
{
    const char *start = p->text + *at.token, *end = start + (*start == '-');
    const char *fraction = end = *end == '0' ? end + 1 : skip_digits(p, end);
    if (*end == '.')
        end = skip_digits(p, end + 1);
    bool has_exponent = *end == 'e' || *end == 'E';
    if (has_exponent)
        end = skip_digits(p, end + 1 + (end[1] == '+' || end[1] == '-'));

    size_t size = (size_t)(end - start);
    bool may_overflow = has_exponent || (end != fraction && size > DBL_MAX_10_EXP);
    if (may_overflow && isinf(p->library->read_float(start, size)))
        refuse(p, *at.token, "the number is too big for a float");
    end_token(p, at, (uint32_t)(end - p->text), has_exponent || size > MQRT_JSON_SHORT_NUMBER);
}

static inline void read_word(const parser *p, cursor at, const char *word)
{
    uint32_t size = (uint32_t)strlen(word);
    if (p->size - *at.token < size || memcmp(p->text + *at.token, word, size) != 0)
        refuse(p, *at.token, "expected a value");
    end_token(p, at, *at.token + size, false);
}

/* ---- Containers ----------------------------------------------------------------------------- */

static inline cursor advance(const parser *p, cursor at)
{
    return (cursor){at.token + 1, at.node + (at.node < p->spare)};
}

static cursor read_container(parser *p, cursor at, int depth);

static inline __attribute__((always_inline)) cursor read_value(parser *p, const char *text,
                                                               cursor at, int depth)
{
    char first = text[*at.token];
    if (first == '"')
        read_string(p, text, at);
    else if ((first >= '0' && first <= '9') || first == '-')
        read_number(p, at);
    else if (first == '{' || first == '[')
        return read_container(p, at, depth + 1);
    else if (first == 't')
        read_word(p, at, "true");
    else if (first == 'f')
        read_word(p, at, "false");
    else
        read_word(p, at, "null");
    return advance(p, at);
}

static inline cursor read_key(parser *p, const char *text, cursor at)
{
    if (text[*at.token] != '"')
        refuse(p, *at.token, "expected a key in double quotes");
    read_string(p, text, at);
    at = advance(p, at);
    if (text[*at.token] != ':')
        refuse(p, *at.token, "expected ':' after a key");
    at.token++;
    return at;
}

static cursor read_container(parser *p, cursor at, int depth)
{
    const char *text = p->text;
    mqrt_json_node *container = at.node;
    uint32_t start = *at.token;
    bool is_object = text[start] == '{';
    char closer = is_object ? '}' : ']';
    if (depth > MQRT_VALUE_MAX_DEPTH)
        refuse(p, start,
               lua_pushfstring(p->L, "nested past the limit of %d levels", MQRT_VALUE_MAX_DEPTH));

    at = advance(p, at);
    if (text[*at.token] != closer) {
        for (;; at.token++) {
            at = read_value(p, text, is_object ? read_key(p, text, at) : at, depth);
            if (text[*at.token] != ',')
                break;
        }
        if (text[*at.token] != closer)
            refuse(p, *at.token, is_object ? "expected ',' or '}'" : "expected ',' or ']'");
    }
    *container = (mqrt_json_node){
        .start = start, .end = *at.token++ + 1, .span = (uint32_t)(at.node - container)};
    return at;
}

/* ---- The whole text ------------------------------------------------------------------------- */

static parser new_parser(lua_State *L, mqrt_str text)
{
    if (text.size > TEXT_MAX_BYTES)
        mqrt_raise(L, "the JSON is larger than the limit of %d MiB", TEXT_MAX_BYTES >> 20);
    size_t bom_bytes = 0;
    if ((uint8_t)text.at[0] >= 0x80) {
        if (mqrt_str_starts(text, "\xFF\xFE") || mqrt_str_starts(text, "\xFE\xFF"))
            mqrt_raise(L, "invalid JSON: it is UTF-16, not UTF-8");
        bom_bytes = mqrt_str_starts(text, "\xEF\xBB\xBF") ? 3 : 0;
    }
    return (parser){.L = L,
                    .library = mqrt_json_library_get(L),
                    .text = text.at + bom_bytes,
                    .size = text.size - bom_bytes,
                    .bom_bytes = bom_bytes};
}

mqrt_json_document mqrt_json_parse_nodes(lua_State *L, int index, mqrt_json_push_room *push_room,
                                         void *context)
{
    parser p = new_parser(L, mqrt_value_str(L, index));
    const mqrt_json_tokens *tokens = p.library->find_tokens(p.text, p.size);
    p.strings_are_checked = tokens != NULL;
    mqrt_json_tokens own_tokens;
    if (!tokens) {
        own_tokens = mqrt_json_find_tokens((mqrt_str){p.text, p.size}, mqrt_scratch_push(L));
        tokens = &own_tokens;
    }

    /* In valid JSON, each node but the first has a comma, a colon or a closing bracket of its own.
     */
    size_t most_nodes = (tokens->count + 1) / 2;
    mqrt_json_node *root = push_room(L, most_nodes + 1, context);
    p.spare = root + most_nodes;
    if (tokens->text != p.text) /* Allocating ran a finalizer, which parsed another text. */
        tokens = p.library->find_tokens(p.text, p.size);

    find_next_escape(&p, 0);
    cursor end = read_value(&p, p.text, (cursor){tokens->starts, root}, 0);
    if (*end.token < p.size)
        refuse(&p, *end.token, "more text follows the value");
    if (!p.strings_are_checked)
        mqrt_scratch_remove(L, -2);
    return (mqrt_json_document){p.text, root};
}
