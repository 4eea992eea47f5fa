#include "lualib/json/view.h"

#include "lualib/json/decode.h"
#include "lualib/json/encode.h"
#include "lualib/json/number.h"

/* User values. All views of a text share one table of attachments, which is made on demand and
 * keeps every one of them alive. Only the view of the whole text has TEXT. */
enum { ATTACHMENTS = 1, TEXT };

/* A container gets an index after LONG_SEARCHES searches of more than LONG_SEARCH_STEPS steps. */
enum { LONG_SEARCH_STEPS = 32, LONG_SEARCHES = 4 };

enum { FIRST_ATTACHMENTS = 4, ARRAY_ATTACHMENTS = 16 };

/* ---- Attachments ---------------------------------------------------------------------------- */

static lua_Integer attachment_key(const mqrt_json_node *node, mqrt_attachment which)
{
    return (lua_Integer)node->start * (MQRT_ATTACHED_INDEX + 1) + which;
}

/* Only the view of the whole text can lack the table, since the table holds all the others. */
static void push_attachments(lua_State *L, int index, const mqrt_view *self, int expected)
{
    if (lua_getiuservalue(L, index, ATTACHMENTS) != LUA_TNIL)
        return;
    lua_pop(L, 1);
    lua_createtable(L, 0, expected);
    if (lua_getiuservalue(L, index, ATTACHMENTS) != LUA_TNIL) { /* A finalizer has just made it. */
        lua_replace(L, -2);
        return;
    }
    lua_pop(L, 1);
    lua_pushvalue(L, index);
    lua_rawseti(L, -2, attachment_key(self->node, MQRT_ATTACHED_VIEW));
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, index, ATTACHMENTS);
}

void mqrt_view_push_attached(lua_State *L, int index, const mqrt_json_node *node,
                             mqrt_attachment which)
{
    lua_getiuservalue(L, index, ATTACHMENTS);
    lua_rawgeti(L, -1, attachment_key(node, which));
    lua_replace(L, -2);
}

/* Pops the value to attach. */
static void attach(lua_State *L, int index, const mqrt_json_node *node, mqrt_attachment which)
{
    push_attachments(L, index, lua_touserdata(L, index), FIRST_ATTACHMENTS);
    lua_insert(L, -2);
    lua_rawseti(L, -2, attachment_key(node, which));
    lua_pop(L, 1);
}

/* ---- Finding a member's node ---------------------------------------------------------------- */

static void build_index(lua_State *L, int index, mqrt_view *self)
{
    lua_newtable(L);
    if (self->is_array) {
        lua_Integer position = 0;
        MQRT_JSON_CHILDREN (element, self->node) {
            lua_pushlightuserdata(L, element);
            lua_rawseti(L, -2, ++position);
        }
    } else {
        MQRT_JSON_KEYS (key, self->node) {
            mqrt_json_push_scalar(L, self->text, key);
            lua_pushvalue(L, -1);
            self->has_repeats |= lua_rawget(L, -3) != LUA_TNIL;
            lua_pop(L, 1);
            lua_pushlightuserdata(L, key + 1);
            lua_rawset(L, -3);
        }
    }
    attach(L, index, self->node, MQRT_ATTACHED_INDEX);
    self->has_index = true;
}

static void count_search(lua_State *L, int index, mqrt_view *self, uint32_t steps)
{
    if (steps > LONG_SEARCH_STEPS && ++self->long_searches >= LONG_SEARCHES)
        build_index(L, index, self);
}

static mqrt_json_node *find_in_index(lua_State *L, int index, const mqrt_view *self, int key)
{
    mqrt_view_push_attached(L, index, self->node, MQRT_ATTACHED_INDEX);
    lua_pushvalue(L, key);
    lua_rawget(L, -2);
    mqrt_json_node *node = lua_touserdata(L, -1);
    lua_pop(L, 2);
    return node;
}

/* 0 if the key is not a whole number. */
static lua_Integer position_of(lua_State *L, int key)
{
    return lua_type(L, key) == LUA_TNUMBER ? lua_tointeger(L, key) : 0;
}

static mqrt_json_node *find_element(lua_State *L, int index, mqrt_view *self, lua_Integer position)
{
    if (position < 1 || position > self->length_in_text)
        return NULL;
    if (position < self->last_position)
        self->last_position = self->last_distance = 1;
    uint32_t steps = (uint32_t)position - self->last_position;
    for (; self->last_position < position; self->last_position++)
        self->last_distance += self->node[self->last_distance].span;
    MQRT_CHECK(self->last_distance < self->node->span);
    mqrt_json_node *found = &self->node[self->last_distance];
    count_search(L, index, self, steps);
    return found;
}

static bool escaped_key_is(lua_State *L, const char *text, const mqrt_json_node *key, mqrt_str name)
{
    mqrt_json_push_scalar(L, text, key);
    bool is_equal = mqrt_str_equal(mqrt_value_str(L, -1), name);
    lua_pop(L, 1);
    return is_equal;
}

static inline bool key_is(lua_State *L, const char *text, const mqrt_json_node *key, mqrt_str name)
{
    if (key->is_complex)
        return escaped_key_is(L, text, key, name);
    return key->end - key->start == name.size + 2 &&
           memcmp(text + key->start + 1, name.at, name.size) == 0;
}

/* If a key is repeated, the last one wins, as in `decode`. */
static mqrt_json_node *find_named(lua_State *L, int index, mqrt_view *self, mqrt_str name)
{
    mqrt_json_node *found = NULL;
    uint32_t steps = 0;
    MQRT_JSON_KEYS (key, self->node) {
        if (key_is(L, self->text, key, name))
            found = key + 1;
        steps++;
    }
    count_search(L, index, self, steps);
    return found;
}

/* The node that the text has for a key, even if it was removed since; or NULL. */
static inline mqrt_json_node *find(lua_State *L, int index, mqrt_view *self, int key)
{
    if (self->has_index)
        return find_in_index(L, index, self, key);
    if (self->is_array)
        return find_element(L, index, self, position_of(L, key));
    return lua_type(L, key) == LUA_TSTRING ? find_named(L, index, self, mqrt_value_str(L, key))
                                           : NULL;
}

/* ---- Reading -------------------------------------------------------------------------------- */

static void init(mqrt_view *self, const char *text, mqrt_json_node *node, mqrt_view *parent)
{
    bool is_array = text[node->start] == '[';
    uint32_t length = is_array ? mqrt_json_count_children(node) : 0;
    *self = (mqrt_view){.text = text,
                        .node = node,
                        .parent = parent,
                        .is_array = is_array,
                        .length = length,
                        .length_in_text = length,
                        .last_position = 1,
                        .last_distance = 1};
}

static void push_new_child(lua_State *L, int index, mqrt_view *self, mqrt_json_node *node)
{
    mqrt_view *child = lua_newuserdatauv(L, sizeof *child, ATTACHMENTS);
    init(child, self->text, node, self);
    lua_getmetatable(L, index);
    lua_setmetatable(L, -2);
    /* A script that reads an array usually reads its elements too. */
    push_attachments(L, index, self, child->is_array ? ARRAY_ATTACHMENTS : FIRST_ATTACHMENTS);
    if (node->has_view) { /* Allocating ran a finalizer, which read the same member. */
        lua_pop(L, 2);
        mqrt_view_push_attached(L, index, node, MQRT_ATTACHED_VIEW);
        return;
    }
    lua_pushvalue(L, -2);
    lua_rawseti(L, -2, attachment_key(node, MQRT_ATTACHED_VIEW));
    lua_setiuservalue(L, -2, ATTACHMENTS);
    node->has_view = true;
}

static void push_member(lua_State *L, int index, mqrt_view *self, mqrt_json_node *node)
{
    if (node->is_removed)
        lua_pushnil(L);
    else if (node->is_replaced)
        mqrt_view_push_attached(L, index, node, MQRT_ATTACHED_REPLACEMENT);
    else if (!mqrt_json_is_container(self->text, node))
        mqrt_json_push_scalar(L, self->text, node);
    else if (node->has_view)
        mqrt_view_push_attached(L, index, node, MQRT_ATTACHED_VIEW);
    else
        push_new_child(L, index, self, node);
}

/* Returns the member's node, if the value that it pushes is the one in the text. */
static inline const mqrt_json_node *get(lua_State *L, int index, mqrt_view *self, int key)
{
    mqrt_json_node *node = find(L, index, self, key);
    if (node) {
        push_member(L, index, self, node);
    } else if (self->has_added) {
        mqrt_view_push_attached(L, index, self->node, MQRT_ATTACHED_ADDED);
        lua_pushvalue(L, key);
        lua_rawget(L, -2);
        lua_replace(L, -2);
    } else {
        lua_pushnil(L);
    }
    return node && !node->is_replaced && !node->is_removed ? node : NULL;
}

void mqrt_view_get(lua_State *L, int index, int key)
{
    get(L, index, lua_touserdata(L, index), key);
}

/* Pushes the next key that the text has, or that an array has, and returns false after the last.
 * `step` starts at 0. */
static bool push_next_key(lua_State *L, int index, lua_Integer *step)
{
    mqrt_view *self = lua_touserdata(L, index);
    if (self->is_array) {
        if (*step >= self->length)
            return false;
        lua_pushinteger(L, ++*step);
        return true;
    }
    while (*step + 1 < self->node->span) {
        mqrt_json_node *key = self->node + 1 + *step;
        *step += 1 + key[1].span;
        mqrt_json_push_scalar(L, self->text, key);
        if (find(L, index, self, lua_gettop(L)) == key + 1)
            return true;
        lua_pop(L, 1);
    }
    return false;
}

/* As lua_next, over the keys that were added to an object. */
static bool next_added(lua_State *L, int index)
{
    const mqrt_view *self = lua_touserdata(L, index);
    if (self->is_array || !self->has_added) {
        lua_pop(L, 1);
        return false;
    }
    mqrt_view_push_attached(L, index, self->node, MQRT_ATTACHED_ADDED);
    lua_insert(L, -2);
    bool has_more = lua_next(L, -2);
    lua_remove(L, has_more ? -3 : -1);
    return has_more;
}

void mqrt_view_push_members(lua_State *L, int index)
{
    mqrt_view *self = lua_touserdata(L, index);
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    lua_createtable(L, (int)self->length, 0);
    int table = lua_gettop(L);
    if (self->is_array)
        mqrt_value_mark(L, table, MQRT_ARRAY_MARK);
    for (lua_Integer step = 0; push_next_key(L, index, &step);) {
        const mqrt_json_node *node = get(L, index, self, table + 1);
        if (node)
            mqrt_json_remember_number(L, table, self->text, node);
        lua_rawset(L, table);
    }
    for (lua_pushnil(L); next_added(L, index);) {
        lua_pushvalue(L, -2);
        lua_insert(L, -2);
        lua_rawset(L, table);
    }
}

/* ---- Writing. The stack has the view, the key and the value. -------------------------------- */

static void set_added(lua_State *L, mqrt_view *self)
{
    if (!self->has_added) {
        lua_createtable(L, 0, 1);
        attach(L, 1, self->node, MQRT_ATTACHED_ADDED);
        self->has_added = true;
    }
    mqrt_view_push_attached(L, 1, self->node, MQRT_ATTACHED_ADDED);
    lua_insert(L, 2);
    lua_rawset(L, 2);
}

/* Whether the new value equals the scalar in the text. If so, the original text is kept. */
static bool is_as_in_text(lua_State *L, const mqrt_view *self, const mqrt_json_node *node)
{
    if (mqrt_json_is_container(self->text, node))
        return false;
    mqrt_json_push_scalar(L, self->text, node);
    bool is_same = lua_rawequal(L, 3, -1) && lua_isinteger(L, 3) == lua_isinteger(L, -1);
    lua_pop(L, 1);
    return is_same;
}

static void set_node(lua_State *L, const mqrt_view *self, mqrt_json_node *node)
{
    bool is_removed = lua_isnil(L, 3);
    bool is_replaced = !is_removed && !is_as_in_text(L, self, node);
    if (is_replaced || node->is_replaced)
        attach(L, 1, node, MQRT_ATTACHED_REPLACEMENT);
    node->is_removed = is_removed;
    node->is_replaced = is_replaced;
}

/* An array has no gaps: assigning nil removes the last element, and sets any other element to null.
 * Returns the new length. */
static uint32_t prepare_element(lua_State *L, const mqrt_view *self)
{
    lua_Integer position = position_of(L, 2);
    bool is_within = position >= 1 && position <= self->length;
    if (!lua_isnil(L, 3)) {
        if (!is_within && position != (lua_Integer)self->length + 1)
            mqrt_raise(L, "cannot set '%s' in a JSON array of %d elements",
                       luaL_tolstring(L, 2, NULL), (int)self->length);
        return self->length + !is_within;
    }
    if (is_within && position < self->length) {
        mqrt_value_push_null(L);
        lua_replace(L, 3);
    }
    return self->length - (is_within && position == self->length);
}

/* Other readers may take the first of repeated keys, so an edit leaves only one. */
static void remove_repeated(lua_State *L, const mqrt_view *self, const mqrt_json_node *kept)
{
    mqrt_str name = mqrt_value_str(L, 2);
    MQRT_JSON_KEYS (key, self->node) {
        if (key + 1 != kept && key_is(L, self->text, key, name))
            key[1].is_removed = true;
    }
}

static int set_member(lua_State *L)
{
    mqrt_view *self = lua_touserdata(L, 1);
    uint32_t length = self->is_array ? prepare_element(L, self) : 0;
    mqrt_json_node *node = find(L, 1, self, 2);
    for (const mqrt_view *view = self; view; view = view->parent)
        view->node->has_edits = true;
    if (node)
        set_node(L, self, node);
    else
        set_added(L, self);
    if (node && !self->is_array && (!self->has_index || self->has_repeats))
        remove_repeated(L, self, node);
    self->length = length;
    return 0;
}

/* ---- Metamethods. The metatable is hidden, so their first argument is always a view. -------- */

static int get_member(lua_State *L)
{
    mqrt_view *self = lua_touserdata(L, 1);
    const mqrt_json_node *node = get(L, 1, self, 2);
    if (node ? self->text[node->start] == 'n' : mqrt_value_is_null(L, -1))
        lua_pushnil(L);
    return 1;
}

static int get_length(lua_State *L)
{
    lua_pushinteger(L, ((const mqrt_view *)lua_touserdata(L, 1))->length);
    return 1;
}

static int next_pair(lua_State *L)
{
    enum {
        VIEW = lua_upvalueindex(1),
        STEP = lua_upvalueindex(2),
        ADDED_KEY = lua_upvalueindex(3)
    };
    lua_settop(L, 0);
    lua_pushvalue(L, VIEW);
    for (lua_Integer step = lua_tointeger(L, STEP);; lua_settop(L, 1)) {
        if (push_next_key(L, 1, &step)) {
            lua_pushinteger(L, step);
            lua_replace(L, STEP);
            mqrt_view_get(L, 1, 2);
        } else {
            lua_pushvalue(L, ADDED_KEY);
            if (!next_added(L, 1))
                return 0;
            lua_copy(L, 2, ADDED_KEY);
        }
        if (!lua_isnil(L, 3) && !mqrt_value_is_null(L, 3))
            return 2;
    }
}

static int list_pairs(lua_State *L)
{
    lua_settop(L, 1);
    lua_pushinteger(L, 0);
    lua_pushnil(L);
    lua_pushcclosure(L, next_pair, 3);
    return 1;
}

static int describe(lua_State *L)
{
    mqrt_json_encode(L, 1);
    return 1;
}

static int to_table(lua_State *L)
{
    mqrt_view_push_members(L, 1);
    return 1;
}

/* The address is also the metatable's key in the registry. */
static const luaL_Reg metamethods[] = {
    {"__index", get_member},
    {"__newindex", set_member},
    {"__len", get_length},
    {"__pairs", list_pairs},
    {"__tostring", describe},
    {MQRT_TO_TABLE, to_table},
    {NULL, NULL},
};

static void push_metatable(lua_State *L)
{
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, metamethods) != LUA_TNIL)
        return;
    lua_pop(L, 1);
    luaL_newlib(L, metamethods);
    lua_pushliteral(L, "JSON view");
    lua_setfield(L, -2, "__name");
    lua_pushliteral(L, "JSON view");
    lua_setfield(L, -2, "__metatable");
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, metamethods);
}

mqrt_view *mqrt_view_test(lua_State *L, int index)
{
    if (lua_type(L, index) != LUA_TUSERDATA || !lua_getmetatable(L, index))
        return NULL;
    lua_rawgetp(L, LUA_REGISTRYINDEX, metamethods);
    bool is_view = lua_rawequal(L, -1, -2);
    lua_pop(L, 2);
    return is_view ? lua_touserdata(L, index) : NULL;
}

/* The nodes follow the view of the whole text, in one userdata. */
static mqrt_json_node *push_room(lua_State *L, size_t count, void *context)
{
    (void)context;
    mqrt_view *self = lua_newuserdatauv(L, sizeof *self + count * sizeof(mqrt_json_node), TEXT);
    return (mqrt_json_node *)(self + 1);
}

void mqrt_view_push(lua_State *L, int index)
{
    mqrt_json_document document = mqrt_json_parse_nodes(L, index, push_room, NULL);
    if (!mqrt_json_is_container(document.text, document.root)) {
        mqrt_json_push_scalar(L, document.text, document.root);
        if (mqrt_value_is_null(L, -1)) {
            lua_pop(L, 1);
            lua_pushnil(L);
        }
        lua_replace(L, -2);
        return;
    }
    init(lua_touserdata(L, -1), document.text, document.root, NULL);
    lua_pushvalue(L, index);
    lua_setiuservalue(L, -2, TEXT);
    push_metatable(L);
    lua_setmetatable(L, -2);
}
