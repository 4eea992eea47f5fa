/* The dialect's tree. A first pass checks the text and counts its values, so that the whole tree is
 * one block, and the second pass cannot fail. */
#include "remoting/wire/scan.h"

#include <stdlib.h>

typedef struct builder {
    mqrt_scan scan;
    mqrt_json *nodes; /* Both point at the next unused place. */
    char *text;
} builder;

static mqrt_json *build(builder *b);

static void build_members(builder *b, mqrt_json *container, char closer)
{
    const mqrt_json **link = &container->first;
    while (!mqrt_scan_mark(&b->scan, closer)) {
        mqrt_json *member = build(b);
        if (mqrt_scan_mark(&b->scan, ':')) {
            const mqrt_json *key = member;
            member = build(b);
            member->key = key;
        }
        *link = member;
        link = &member->next;
        mqrt_scan_mark(&b->scan, ',');
    }
}

static mqrt_json *build(builder *b)
{
    mqrt_json *node = b->nodes++;
    if (mqrt_scan_mark(&b->scan, '{')) {
        *node = (mqrt_json){.type = MQRT_JSON_OBJECT, .text = ""};
        build_members(b, node, '}');
    } else if (mqrt_scan_mark(&b->scan, '[')) {
        *node = (mqrt_json){.type = MQRT_JSON_ARRAY, .text = ""};
        build_members(b, node, ']');
    } else {
        mqrt_token token;
        MQRT_CHECK(mqrt_scan_scalar(&b->scan, &token));
        size_t size = mqrt_token_unescape(&token, b->text);
        *node = (mqrt_json){.type = token.type, .text = b->text, .size = size};
        b->text[size] = '\0';
        b->text += size + 1;
    }
    return node;
}

mqrt_json *mqrt_json_parse(mqrt_str text)
{
    if (text.size == 0)
        return NULL;
    mqrt_scan start = {text.at, text.at + text.size, 0}, check = start;
    if (!mqrt_scan_value(&check, MQRT_JSON_MAX_DEPTH) || mqrt_scan_peek(&check) >= 0 ||
        check.values > MQRT_JSON_MAX_VALUES)
        return NULL;
    /* Punctuation follows every scalar except a lone one, so there is room for a terminator. */
    mqrt_json *nodes = mqrt_realloc(NULL, check.values * sizeof *nodes + text.size + 1);
    build(&(builder){start, nodes, (char *)(nodes + check.values)});
    return nodes;
}

void mqrt_json_free(mqrt_json *root)
{
    free(root);
}

const mqrt_json *mqrt_json_get(const mqrt_json *object, const char *key)
{
    mqrt_str wanted = mqrt_str_of(key);
    MQRT_JSON_EACH (member, object) {
        const mqrt_json *name = member->key;
        if (name && mqrt_str_equal((mqrt_str){name->text, name->size}, wanted))
            return member;
    }
    return NULL;
}

const mqrt_json *mqrt_json_first(const mqrt_json *container)
{
    return container ? container->first : NULL;
}

const char *mqrt_json_text(const mqrt_json *value)
{
    bool usable = value && value->type == MQRT_JSON_STRING && strlen(value->text) == value->size;
    return usable ? value->text : NULL;
}

int64_t mqrt_json_int(const mqrt_json *value, int64_t otherwise)
{
    if (value)
        mqrt_str_to_int((mqrt_str){value->text, value->size}, &otherwise);
    return otherwise;
}
