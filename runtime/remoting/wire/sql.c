/* RocketMQ's SQL92 selectors, evaluated while they are parsed. Every branch is parsed, so a run
 * over no properties at all checks the syntax.
 *
 * A property is text, and takes the type of what it is compared with. Where it cannot, a broker's
 * evaluator throws and the message is left out: "5.5" is neither above 5 nor not above it. */
#include "remoting/wire/sql.h"
#include "remoting/wire/bytes.h"
#include "remoting/wire/record.h"

#include <stdlib.h>
#include <strings.h>

enum { MAX_DEPTH = 64, MAX_NUMBER_BYTES = 63 };

/* In this order, AND is the least of two and OR the greatest. */
typedef enum truth { NO, UNKNOWN, YES, THROWN } truth;

typedef struct value {
    enum { NOTHING, TRUTH, INTEGER, REAL, TEXT, PROPERTY } kind;
    truth truth;
    int64_t integer;
    double real;
    mqrt_str text; /* A literal as written, its quotes doubled; a missing property is absent. */
} value;

typedef struct parser {
    mqrt_str rest;
    mqrt_str properties;
    int depth;
    bool version_4;
    bool invalid;
} parser;

static truth truth_of(bool condition)
{
    return condition ? YES : NO;
}

static truth negation(truth a)
{
    return a == YES ? NO : a == NO ? YES : a;
}

static truth both(truth a, truth b)
{
    return a == NO || a == THROWN ? a : b == THROWN ? b : MQRT_MIN(a, b);
}

static truth either(truth a, truth b)
{
    return a == YES || a == THROWN ? a : MQRT_MAX(a, b);
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_word(char c)
{
    return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || c == '$';
}

static bool skip_comment(parser *p, const char *opener, const char *closer)
{
    if (!p->rest.at || !mqrt_str_starts(p->rest, opener))
        return false;
    const char *end = memmem(p->rest.at + 2, p->rest.size - 2, closer, strlen(closer));
    return end && mqrt_take(&p->rest, (size_t)(end - p->rest.at) + strlen(closer)).at;
}

static char peek(parser *p)
{
    do
        while (p->rest.size > 0 && p->rest.at[0] && strchr(" \t\n\r\f", p->rest.at[0]))
            mqrt_take(&p->rest, 1);
    while (skip_comment(p, "--", "\n") || skip_comment(p, "/*", "*/"));
    return (char)(p->rest.size > 0 ? p->rest.at[0] : '\0');
}

/* Takes a mark, or a whole keyword in any case. */
static bool accept(parser *p, const char *token)
{
    size_t size = strlen(token);
    if (!peek(p) || p->rest.size < size || strncasecmp(p->rest.at, token, size) != 0 ||
        (is_word(token[0]) && p->rest.size > size && is_word(p->rest.at[size])))
        return false;
    mqrt_take(&p->rest, size);
    return true;
}

static void require(parser *p, bool condition)
{
    p->invalid |= !condition;
}

static bool to_real(mqrt_str text, double *real)
{
    char copy[MAX_NUMBER_BYTES + 1] = "", *end;
    if (text.size == 0 || text.size > MAX_NUMBER_BYTES)
        return false;
    memcpy(copy, text.at, text.size);
    *real = strtod(copy, &end);
    return end == copy + text.size;
}

static value number(parser *p)
{
    const char *at = p->rest.at;
    size_t size = 1;
    while (size < p->rest.size &&
           (is_word(at[size]) || at[size] == '.' ||
            ((at[size] == '-' || at[size] == '+') && (at[size - 1] | 0x20) == 'e')))
        size++;
    mqrt_str text = mqrt_take(&p->rest, size);
    value result = {.kind = INTEGER};
    if (mqrt_str_to_int((mqrt_str){at, size - ((at[size - 1] | 0x20) == 'l')}, &result.integer))
        return result;
    result.kind = REAL;
    require(p, to_real(text, &result.real));
    return result;
}

static mqrt_str quoted(parser *p)
{
    require(p, accept(p, "'"));
    for (size_t i = 0; i < p->rest.size; i++) {
        if (p->rest.at[i] != '\'')
            continue;
        if (i + 1 == p->rest.size || p->rest.at[i + 1] != '\'')
            return (mqrt_str){mqrt_take(&p->rest, i + 1).at, i};
        i++;
    }
    p->invalid = true;
    return mqrt_str_of("");
}

/* How much of `text` the `literal` matches, from its start; -1 if it does not. */
static ptrdiff_t prefix_size(mqrt_str text, mqrt_str literal)
{
    size_t at = 0;
    for (size_t i = 0; i < literal.size; i += literal.at[i] == '\'' ? 2 : 1)
        if (at == text.size || text.at[at++] != literal.at[i])
            return -1;
    return (ptrdiff_t)at;
}

static bool is_literally(mqrt_str text, mqrt_str literal)
{
    return prefix_size(text, literal) == (ptrdiff_t)text.size;
}

static bool is_reserved(mqrt_str word)
{
    static const char *const words[] = {"NOT", "AND", "OR", "BETWEEN", "IN", "IS"};
    for (size_t i = 0; i < MQRT_COUNT(words); i++)
        if (accept(&(parser){.rest = word}, words[i]))
            return true;
    return false;
}

static value property(parser *p)
{
    size_t size = 0;
    while (size < p->rest.size && is_word(p->rest.at[size]))
        size++;
    mqrt_str wanted = mqrt_take(&p->rest, size), rest = p->properties;
    require(p, size > 0 && !is_reserved(wanted));
    for (mqrt_str name, text; mqrt_properties_next(&rest, &name, &text);)
        if (mqrt_str_equal(name, wanted))
            return (value){.kind = PROPERTY, .text = text};
    return (value){.kind = PROPERTY};
}

static bool is_null(value a)
{
    return a.kind == NOTHING || (a.kind == PROPERTY && !a.text.at) ||
           (a.kind == TRUTH && a.truth == UNKNOWN);
}

static bool is_number(value a)
{
    return a.kind == INTEGER || a.kind == REAL;
}

static value from_truth(truth a)
{
    return (value){.kind = TRUTH, .truth = a};
}

static truth as_truth(parser *p, value a)
{
    require(p, a.kind == TRUTH || a.kind == PROPERTY || a.kind == NOTHING);
    return a.kind == TRUTH ? a.truth : is_null(a) ? UNKNOWN : NO;
}

static value disjunction(parser *p);
static value operand(parser *p);

static value negative(parser *p, value a)
{
    require(p, is_number(a));
    return (value){.kind = a.kind, .integer = -a.integer, .real = -a.real};
}

/* NOT binds as tightly as a sign does, so `NOT a = 1` is not the opposite of `a = 1`. */
static value unary(parser *p)
{
    if (accept(p, "+"))
        return operand(p);
    if (accept(p, "-"))
        return negative(p, operand(p));
    if (accept(p, "NOT"))
        return from_truth(negation(as_truth(p, operand(p))));
    if (accept(p, "(")) {
        value inner = disjunction(p);
        require(p, accept(p, ")"));
        return inner;
    }
    if (accept(p, "TRUE"))
        return from_truth(YES);
    if (accept(p, "FALSE"))
        return from_truth(NO);
    if (accept(p, "NULL"))
        return (value){.kind = NOTHING};
    char next = peek(p);
    if (next == '\'')
        return (value){.kind = TEXT, .text = quoted(p)};
    return is_digit(next) || next == '.' ? number(p) : property(p);
}

static value operand(parser *p)
{
    require(p, ++p->depth <= MAX_DEPTH);
    value result = p->invalid ? (value){.kind = NOTHING} : unary(p);
    p->depth--;
    return result;
}

/* Turns `a` into a number like `other`. */
static bool convert(value *a, value other)
{
    if (is_number(*a))
        return true;
    if (a->kind == TRUTH)
        return false;
    a->kind = other.kind == INTEGER ? INTEGER : REAL;
    if (a->kind == REAL)
        return to_real(a->text, &a->real);
    /* Java's literal is an int where it fits, and then the property must be an int too. */
    return mqrt_str_to_int(a->text, &a->integer) &&
           (a->integer == (int32_t)a->integer || other.integer != (int32_t)other.integer);
}

static double real_of(value a)
{
    return a.kind == REAL ? a.real : (double)a.integer;
}

/* Whether the order of two numbers is one of the `marks`, such as "<=". */
static truth compare(value a, value b, const char *marks)
{
    if (is_null(a) || is_null(b))
        return UNKNOWN;
    if (!convert(&a, b) || !convert(&b, a))
        return THROWN;
    int order = a.kind == INTEGER && b.kind == INTEGER
                    ? (a.integer > b.integer) - (a.integer < b.integer)
                    : (real_of(a) > real_of(b)) - (real_of(a) < real_of(b));
    return truth_of(strchr(marks, "<=>"[order + 1]));
}

static truth ordered(parser *p, value a, value b, const char *marks)
{
    require(p, (is_number(a) || a.kind == PROPERTY) && (is_number(b) || b.kind == PROPERTY));
    return compare(a, b, marks);
}

static truth boolean_of(value a)
{
    return a.kind == TRUTH ? a.truth
                           : truth_of(a.text.size == 4 && strncasecmp(a.text.at, "true", 4) == 0);
}

static truth equal(parser *p, value a, value b)
{
    require(p, a.kind != NOTHING && b.kind != NOTHING);
    if (is_null(a) || is_null(b))
        return !is_null(b) ? UNKNOWN : truth_of(is_null(a));
    if (a.kind == TRUTH || b.kind == TRUTH)
        return truth_of(boolean_of(a) == boolean_of(b));
    if (is_number(a) || is_number(b))
        return compare(a, b, "=");
    if (a.kind == b.kind)
        return truth_of(mqrt_str_equal(a.text, b.text));
    return truth_of(a.kind == TEXT ? is_literally(b.text, a.text) : is_literally(a.text, b.text));
}

static truth between(parser *p, value a)
{
    value low = operand(p);
    require(p, accept(p, "AND"));
    value high = operand(p);
    require(p, !is_number(low) || !is_number(high) || compare(low, high, "<=") == YES);
    return both(ordered(p, a, low, ">="), ordered(p, a, high, "<="));
}

static truth among(parser *p, value a)
{
    bool found = false;
    require(p, a.kind == PROPERTY && accept(p, "("));
    do
        found |= is_literally(a.text, quoted(p));
    while (!p->invalid && accept(p, ","));
    require(p, accept(p, ")"));
    return is_null(a) ? UNKNOWN : truth_of(found);
}

static bool has_part(mqrt_str text, mqrt_str literal, bool at_start, bool at_end)
{
    for (; text.at; mqrt_take(&text, 1)) {
        ptrdiff_t size = prefix_size(text, literal);
        if (size >= 0 && (!at_end || (size_t)size == text.size))
            return true;
        if (at_start)
            break;
    }
    return false;
}

/* The tests that NOT may precede. False if none comes next. */
static bool negatable(parser *p, value a, bool negated, truth *result)
{
    if (accept(p, "BETWEEN")) {
        *result = between(p, a);
    } else if (accept(p, "IN")) {
        *result = among(p, a);
    } else if (p->version_4) {
        return false;
    } else {
        bool at_start = accept(p, "STARTSWITH"), at_end = !at_start && accept(p, "ENDSWITH");
        if (!at_start && !at_end && !accept(p, "CONTAINS"))
            return false;
        /* A missing property fails these tests and their opposites. */
        *result = truth_of(has_part(a.text, quoted(p), at_start, at_end));
        negated &= !is_null(a);
    }
    if (negated)
        *result = negation(*result);
    return true;
}

static value comparison(parser *p)
{
    static const char *const orders[] = {"<=", ">=", "<", ">"};
    value a = operand(p);
    if (accept(p, "="))
        return from_truth(equal(p, a, operand(p)));
    if (accept(p, "<>"))
        return from_truth(negation(equal(p, a, operand(p))));
    for (size_t i = 0; i < MQRT_COUNT(orders); i++)
        if (accept(p, orders[i]))
            return from_truth(ordered(p, a, operand(p), orders[i]));
    bool is = accept(p, "IS"), negated = accept(p, "NOT");
    if (is) {
        require(p, accept(p, "NULL"));
        return from_truth(truth_of(is_null(a) != negated));
    }
    truth result;
    if (negatable(p, a, negated, &result))
        return from_truth(result);
    require(p, !negated);
    return a;
}

static value conjunction(parser *p)
{
    value a = comparison(p);
    while (!p->invalid && accept(p, "AND"))
        a = from_truth(both(as_truth(p, a), as_truth(p, comparison(p))));
    return a;
}

static value disjunction(parser *p)
{
    value a = conjunction(p);
    while (!p->invalid && accept(p, "OR"))
        a = from_truth(either(as_truth(p, a), as_truth(p, conjunction(p))));
    return a;
}

static bool is_at_token(parser p)
{
    char next = peek(&p);
    if (next == '\'')
        return quoted(&p).at && !p.invalid;
    if (next == '.')
        return p.rest.size > 1 && is_digit(p.rest.at[1]);
    return is_word(next) || (next && strchr("(),+-=<>", next));
}

static truth run(parser *p)
{
    truth result = as_truth(p, disjunction(p));
    peek(p);
    require(p, p->rest.size == 0 || is_at_token(*p));
    return result;
}

bool mqrt_sql_check(mqrt_str expression, bool version_4, mqrt_str *ignored)
{
    parser p = {.rest = expression, .version_4 = version_4};
    run(&p);
    if (ignored)
        *ignored = p.rest;
    return !p.invalid;
}

bool mqrt_sql_matches(mqrt_str expression, bool version_4, mqrt_str properties)
{
    parser p = {.rest = expression, .properties = properties, .version_4 = version_4};
    return run(&p) == YES && !p.invalid;
}
