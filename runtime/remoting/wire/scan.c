#include "remoting/wire/scan.h"

enum { HIGH_SURROGATE = 0xD800, LOW_SURROGATE = 0xDC00, SURROGATE_MASK = 0xFC00 };

static int hex_digit(char c)
{
    if (c >= '0' && c <= '9')
        return c - '0';
    c |= 0x20;
    return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

/* Takes the escape at `*at` and gives its UTF-16 unit, or -1 if there is no valid one. */
static int32_t take_escape(const char **at, const char *end)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *from = *at;
    if (end - from < 2 || from[0] != '\\')
        return -1;
    const char *letter = memchr(letters, from[1], sizeof letters - 1);
    if (letter) {
        *at += 2;
        return meanings[letter - letters];
    }
    if (from[1] != 'u' || end - from < 6)
        return -1;
    int32_t unit = 0;
    for (int i = 2; i < 6; i++) {
        int digit = hex_digit(from[i]);
        if (digit < 0)
            return -1;
        unit = unit << 4 | digit;
    }
    *at += 6;
    return unit;
}

static bool scan_string(mqrt_scan *scan, mqrt_token *token)
{
    const char *start = scan->at + 1, *at = start, *end = scan->end;
    bool escaped = false;
    while (at < end && *at != '"') {
        if (*at != '\\')
            at++;
        else if (take_escape(&at, end) >= 0)
            escaped = true;
        else
            return false;
    }
    if (at == end)
        return false;
    scan->at = at + 1;
    *token = (mqrt_token){MQRT_JSON_STRING, {start, (size_t)(at - start)}, escaped};
    return true;
}

static bool take_either(mqrt_scan *scan, char a, char b)
{
    bool found = scan->at < scan->end && (*scan->at == a || *scan->at == b);
    scan->at += found;
    return found;
}

static bool take_digits(mqrt_scan *scan)
{
    const char *start = scan->at;
    while (scan->at < scan->end && *scan->at >= '0' && *scan->at <= '9')
        scan->at++;
    return scan->at > start;
}

static bool scan_number(mqrt_scan *scan, mqrt_token *token)
{
    const char *start = scan->at;
    take_either(scan, '-', '-');
    if (!take_digits(scan) || (take_either(scan, '.', '.') && !take_digits(scan)))
        return false;
    if (take_either(scan, 'e', 'E')) {
        take_either(scan, '+', '-');
        if (!take_digits(scan))
            return false;
    }
    *token = (mqrt_token){MQRT_JSON_NUMBER, {start, (size_t)(scan->at - start)}, false};
    return true;
}

static bool scan_word(mqrt_scan *scan, const char *word, mqrt_json_type type, mqrt_token *token)
{
    if (!mqrt_str_starts((mqrt_str){scan->at, (size_t)(scan->end - scan->at)}, word))
        return false;
    *token = (mqrt_token){type, {scan->at, strlen(word)}, false};
    scan->at += token->text.size;
    return true;
}

bool mqrt_scan_scalar(mqrt_scan *scan, mqrt_token *token)
{
    switch (mqrt_scan_peek(scan)) {
    case '"':
        return scan_string(scan, token);
    case 't':
        return scan_word(scan, "true", MQRT_JSON_BOOLEAN, token);
    case 'f':
        return scan_word(scan, "false", MQRT_JSON_BOOLEAN, token);
    case 'n':
        return scan_word(scan, "null", MQRT_JSON_NULL, token);
    default:
        return scan_number(scan, token);
    }
}

bool mqrt_scan_value(mqrt_scan *scan, int depth)
{
    scan->values++;
    bool object = mqrt_scan_mark(scan, '{');
    if (!object && !mqrt_scan_mark(scan, '[')) {
        mqrt_token token;
        return mqrt_scan_scalar(scan, &token);
    }
    char closer = object ? '}' : ']';
    if (depth == 0)
        return false;
    if (mqrt_scan_mark(scan, closer))
        return true;
    do {
        if (object && !(mqrt_scan_value(scan, depth - 1) && mqrt_scan_mark(scan, ':')))
            return false;
        if (!mqrt_scan_value(scan, depth - 1))
            return false;
    } while (mqrt_scan_mark(scan, ','));
    return mqrt_scan_mark(scan, closer);
}

/* Takes one valid escape, or two that make a surrogate pair. */
static uint32_t take_code_point(const char **at, const char *end)
{
    uint32_t unit = (uint32_t)take_escape(at, end);
    if (unit < HIGH_SURROGATE || unit > 0xDFFF)
        return unit;
    const char *after = *at;
    int32_t low = unit < LOW_SURROGATE ? take_escape(&after, end) : -1;
    if (low < 0 || (low & SURROGATE_MASK) != LOW_SURROGATE)
        return 0xFFFD;
    *at = after;
    return 0x10000 + ((unit - HIGH_SURROGATE) << 10) + (uint32_t)(low - LOW_SURROGATE);
}

static size_t put_utf8(char *to, uint32_t code_point)
{
    static const uint8_t leads[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t size = code_point < 0x80 ? 1 : code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, code_point >>= 6)
        to[i] = (char)(0x80 | (code_point & 0x3F));
    to[0] = (char)(leads[size] | code_point);
    return size;
}

size_t mqrt_token_unescape(const mqrt_token *token, char *to)
{
    const char *at = token->text.at, *end = at + token->text.size;
    size_t size = 0;
    while (at < end) {
        if (*at == '\\')
            size += put_utf8(to + size, take_code_point(&at, end));
        else
            to[size++] = *at++;
    }
    return size;
}
