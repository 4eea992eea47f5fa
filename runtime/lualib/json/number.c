#include "lualib/json/number.h"

#include "lualib/exact.h"
#include "lualib/json/library.h"

#include <math.h>

/* The digits and the power of ten are both exact as floats, so one division rounds correctly. */
static void push_short_number(lua_State *L, mqrt_str number)
{
    static const double powers[] = {1e0, 1e1, 1e2, 1e3,  1e4,  1e5,  1e6,
                                    1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13};
    bool is_negative = number.at[0] == '-';
    int64_t digits = 0;
    size_t decimals = 0;
    for (size_t i = is_negative; i < number.size; i++) {
        if (number.at[i] == '.')
            decimals = number.size - i - 1;
        else
            digits = digits * 10 + (number.at[i] - '0');
    }
    if (decimals == 0)
        lua_pushinteger(L, is_negative ? -digits : digits);
    else
        lua_pushnumber(L, (double)digits / (is_negative ? -powers[decimals] : powers[decimals]));
}

void mqrt_json_push_number(lua_State *L, const char *text, const mqrt_json_node *node)
{
    mqrt_str number = mqrt_json_source(text, node);
    int64_t integer;
    if (!node->is_complex)
        push_short_number(L, number);
    else if (mqrt_str_to_int(number, &integer))
        lua_pushinteger(L, integer);
    else if (strspn(number.at, "-0123456789") == number.size)
        mqrt_value_push_str(L, number);
    else
        lua_pushnumber(L, mqrt_json_library_get(L)->read_float(number.at, number.size));
}

static bool float_is_exact(lua_State *L, double value, mqrt_str number)
{
    if (number.size <= MQRT_JSON_SHORT_NUMBER && isnormal(value))
        return true;
    char shortest[MQRT_JSON_FLOAT_MAX_BYTES];
    return mqrt_str_equal(number, (mqrt_str){shortest, mqrt_json_format_float(L, value, shortest)});
}

void mqrt_json_remember_number(lua_State *L, int table, const char *text,
                               const mqrt_json_node *node)
{
    if (!node->is_complex || text[node->start] == '"' || lua_isinteger(L, -1))
        return;
    mqrt_str number = mqrt_json_source(text, node);
    if (lua_type(L, -1) == LUA_TSTRING)
        mqrt_exact_remember_integer(L, table);
    else if (!float_is_exact(L, lua_tonumber(L, -1), number))
        mqrt_exact_remember(L, table, "JSON", number);
}

/* From 1e-6 up to 1e21 a float is written without an exponent, as in JavaScript. */
enum { PLAIN_MIN_EXPONENT = -6, PLAIN_MAX_EXPONENT = 20 };

/* A fast path for a float below 1e9 with at most six decimals, such as a price. Returns 0 for any
 * other float. No two decimals of 15 digits give the same float, so digits that read back correctly
 * are the shortest. */
static size_t format_short_float(double value, char *to)
{
    enum { SCALE = 1000000 };
    double magnitude = fabs(value);
    uint64_t scaled = magnitude < 1e9 ? (uint64_t)llrint(magnitude * SCALE) : 0;
    if ((double)(int64_t)scaled / SCALE != magnitude)
        return 0;

    char digits[sizeof "-999999999."], *end = digits + sizeof digits, *first = end;
    *--first = '.';
    for (uint64_t whole = scaled / SCALE; whole > 0 || first == end - 1; whole /= 10)
        *--first = (char)('0' + whole % 10);
    if (signbit(value))
        *--first = '-';
    char *at = mempcpy(to, first, (size_t)(end - first));
    uint64_t fraction = scaled % SCALE;
    do {
        *at++ = (char)('0' + fraction * 10 / SCALE);
        fraction = fraction * 10 % SCALE;
    } while (fraction > 0);
    return (size_t)(at - to);
}

static size_t format_any_float(lua_State *L, double value, char *to)
{
    char scientific[MQRT_JSON_FLOAT_MAX_BYTES] = {0};
    size_t size = mqrt_json_library_get(L)->write_float(fabs(value), scientific);
    const char *mark = scientific + size - (scientific[size - 4] == 'e' ? 4 : 5);
    int exponent = 0;
    for (const char *digit = mark + 2; *digit; digit++)
        exponent = exponent * 10 + (mark[1] == '-' ? '0' - *digit : *digit - '0');

    char *at = to;
    if (signbit(value))
        *at++ = '-';
    if (exponent < PLAIN_MIN_EXPONENT || exponent > PLAIN_MAX_EXPONENT) {
        at = mempcpy(at, scientific, (size_t)(mark - scientific));
        return (size_t)(at - to) + (size_t)snprintf(at, sizeof "e-324", "e%d", exponent);
    }

    /* Digit number i stands for the power `exponent - i`. The point follows digit 0. */
    int count = MQRT_MAX((int)(mark - scientific) - 1, 1);
    for (int power = MQRT_MAX(exponent, 0); power >= MQRT_MIN(exponent - count + 1, -1); power--) {
        int i = exponent - power;
        *at++ = (char)(i >= 0 && i < count ? scientific[i + (i > 0)] : '0');
        if (power == 0)
            *at++ = '.';
    }
    return (size_t)(at - to);
}

size_t mqrt_json_format_float(lua_State *L, double value, char *to)
{
    size_t size = format_short_float(value, to);
    return size ? size : format_any_float(L, value, to);
}
