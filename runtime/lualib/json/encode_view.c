/* A view's text is copied in runs that are as long as possible. Only an edit ends a run. */
#include "lualib/json/decode.h"
#include "lualib/json/encode.h"
#include "lualib/json/view.h"

typedef struct splice {
    mqrt_encoder *encoder;
    int index;
    const mqrt_view *view;
    uint32_t copied;       /* The text before this offset is written, or left out. */
    uint32_t previous_end; /* The end of the last visited member, or of the opening bracket. */
    lua_Integer written;   /* How many members are written. */
} splice;

/* Ends the run at `end`, and starts the next at `resume`. */
static void cut(splice *s, uint32_t end, uint32_t resume)
{
    mqrt_buf_add(s->encoder->out, (mqrt_str){s->view->text + s->copied, end - s->copied});
    s->copied = resume;
}

static void write_edited(splice *s, const mqrt_json_node *value)
{
    lua_State *L = s->encoder->L;
    mqrt_nest *here = s->encoder->nest;
    int top = lua_gettop(L);
    cut(s, value->start, value->end);
    if (!s->view->is_array) {
        mqrt_json_push_scalar(L, s->view->text, value - 1);
        here->key = top + 1;
    } else {
        here->element = s->written + 1;
    }
    mqrt_view_push_attached(L, s->index, value,
                            value->is_replaced ? MQRT_ATTACHED_REPLACEMENT : MQRT_ATTACHED_VIEW);
    mqrt_encoder_write(s->encoder, lua_gettop(L));
    here->key = 0;
    lua_settop(L, top);
}

/* `first` is the key, or in an array the value. Removing a member also removes the comma before it,
 * or the comma after it if no earlier member was written. */
static void visit(splice *s, const mqrt_json_node *first, const mqrt_json_node *value)
{
    if (value->is_removed) {
        cut(s, s->previous_end, value->end);
    } else {
        if (s->written == 0 && first != s->view->node + 1)
            s->copied = first->start;
        if (value->is_replaced || value->has_edits)
            write_edited(s, value);
        s->written++;
    }
    s->previous_end = value->end;
}

static void write_added(splice *s)
{
    mqrt_encoder *encoder = s->encoder;
    lua_State *L = encoder->L;
    cut(s, s->previous_end, s->previous_end);
    mqrt_view_push_attached(L, s->index, s->view->node, MQRT_ATTACHED_ADDED);
    if (s->view->is_array)
        mqrt_encoder_write_elements(encoder, lua_gettop(L), s->written + 1, s->view->length);
    else
        mqrt_encoder_write_more_entries(encoder, lua_gettop(L), s->index, s->written > 0);
    lua_pop(L, 1);
}

static bool is_deeper_than(const char *text, mqrt_json_node *node, int levels)
{
    if (node->span <= (uint32_t)levels || !mqrt_json_is_container(text, node))
        return false;
    if (levels == 0)
        return true;
    MQRT_JSON_CHILDREN (child, node) {
        if (!child->is_removed && !child->is_replaced && is_deeper_than(text, child, levels - 1))
            return true;
    }
    return false;
}

/* The text was within the limit on depth. It can exceed the limit only if it is now nested
 * deeper. */
static void check_depth(const mqrt_encoder *encoder, const mqrt_view *view)
{
    int depth = encoder->nest->depth, depth_in_text = 0;
    for (const mqrt_view *outer = view; outer; outer = outer->parent)
        depth_in_text++;
    if (depth > depth_in_text &&
        is_deeper_than(view->text, view->node, MQRT_VALUE_MAX_DEPTH - depth + 1))
        mqrt_encoder_refuse_depth(encoder);
}

static void write_view(mqrt_encoder *encoder, int index)
{
    const mqrt_view *view = lua_touserdata(encoder->L, index);
    mqrt_json_node *node = view->node;
    check_depth(encoder, view);
    splice s = {encoder, index, view, .copied = node->start, .previous_end = node->start + 1};
    if (node->has_edits && view->is_array) {
        MQRT_JSON_CHILDREN (element, node)
            visit(&s, element, element);
    } else if (node->has_edits) {
        MQRT_JSON_KEYS (key, node)
            visit(&s, key, key + 1);
    }
    if (view->has_added)
        write_added(&s);
    cut(&s, node->end, node->end);
}

bool mqrt_json_write_view(mqrt_encoder *encoder, int index)
{
    if (!mqrt_view_test(encoder->L, index))
        return false;
    mqrt_encoder_write_nested(encoder, index, write_view);
    return true;
}
