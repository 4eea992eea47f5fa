/* Writing JSON from a template. */
#include "remoting/wire/json.h"

#include <math.h>

static inline bool is_plain_ascii(char c)
{
    static const bool is_plain[256] = {[' ' ... '!'] = 1, ['#' ... '['] = 1, [']' ... 0x7F] = 1};
    return is_plain[(uint8_t)c];
}

/* How many bytes at the start of `text` need no escaping. */
static size_t plain_run(mqrt_str text)
{
    size_t size = 0;
    while (size < text.size) {
        uint8_t c = (uint8_t)text.at[size];
        size_t step = c < 0x80 ? is_plain_ascii((char)c)
                               : mqrt_str_utf8((mqrt_str){text.at + size, text.size - size}, NULL);
        if (step == 0)
            break;
        size += step;
    }
    return size;
}

static void write_escape(mqrt_buf *out, uint8_t c)
{
    static const char hex[] = "0123456789abcdef";
    if (c >= 0x80)
        mqrt_buf_add_text(out, "\uFFFD");
    else if (c >= ' ' || c == '\n')
        mqrt_buf_add(out, (mqrt_str){(char[]){'\\', (char)(c == '\n' ? 'n' : c)}, 2});
    else
        mqrt_buf_add(out, (mqrt_str){(char[]){'\\', 'u', '0', '0', hex[c >> 4], hex[c & 15]}, 6});
}

void mqrt_json_write_string(mqrt_buf *out, mqrt_str text)
{
    if (!text.at) {
        mqrt_buf_add_text(out, "null");
        return;
    }
    /* Most strings are short ASCII with no escape, and this loop copies all of one. */
    char *to = mqrt_buf_reserve(out, text.size + 2);
    size_t copied = 0;
    *to++ = '"';
    for (; copied < text.size && is_plain_ascii(text.at[copied]); copied++)
        to[copied] = text.at[copied];
    to[copied] = '"';
    out->size += 1 + copied + (copied == text.size);
    if (copied == text.size)
        return;

    text = (mqrt_str){text.at + copied, text.size - copied};
    for (;;) {
        size_t run = plain_run(text);
        mqrt_buf_add(out, (mqrt_str){text.at, run});
        if (run == text.size)
            break;
        write_escape(out, (uint8_t)text.at[run]);
        text = (mqrt_str){text.at + run + 1, text.size - run - 1};
    }
    mqrt_buf_add_char(out, '"');
}

bool mqrt_is_printable(uint32_t c)
{
    return !(c < 0x20 || (c >= 0x7f && c <= 0x9f) || c == 0x61c || c == 0x200e || c == 0x200f ||
             (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069));
}

void mqrt_json_add_printable(mqrt_buf *out, mqrt_str json)
{
    size_t copied = 0;
    for (size_t at = 0, size; at < json.size; at += size) {
        uint32_t c = (uint8_t)json.at[at];
        size = c < 0x80 ? 1 : mqrt_str_utf8((mqrt_str){json.at + at, json.size - at}, &c);
        if (size && mqrt_is_printable(c))
            continue;
        mqrt_buf_add(out, (mqrt_str){json.at + copied, at - copied});
        /* In valid JSON, a byte below 0x20 is white space between tokens, and is left out. */
        if (size == 0) {
            mqrt_buf_add_text(out, "\uFFFD");
            size = 1;
        } else if (c >= 0x20) {
            mqrt_buf_printf(out, "\\u%04x", c);
        }
        copied = at + size;
    }
    mqrt_buf_add(out, (mqrt_str){json.at + copied, json.size - copied});
}

static void write_double(mqrt_buf *out, double value)
{
    if (isfinite(value))
        mqrt_buf_printf(out, "%.15g", value);
    else
        mqrt_buf_add_text(out, "null");
}

static void write_comma(mqrt_buf *out)
{
    if (out->size > 0 && out->at[out->size - 1] != '[' && out->at[out->size - 1] != '{')
        mqrt_buf_add_char(out, ',');
}

/* Copies the template up to its next directive, and returns where that is. */
static const char *write_literal(mqrt_buf *out, const char *format)
{
    size_t size = (size_t)(strchrnul(format, '%') - format);
    char *to = mqrt_buf_reserve(out, size);
    for (size_t i = 0; i < size; i++)
        to[i] = (char)(format[i] == '\'' ? '"' : format[i]);
    out->size += size;
    return format + size;
}

void mqrt_json_write(mqrt_buf *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    for (; *(format = write_literal(out, format)); format += 2) {
        switch (format[1]) {
        case 's':
            mqrt_json_write_string(out, mqrt_str_of(va_arg(args, const char *)));
            break;
        case 'S':
            mqrt_json_write_string(out, va_arg(args, mqrt_str));
            break;
        case 'd':
            mqrt_buf_add_decimal(out, (int64_t)va_arg(args, int));
            break;
        case 'l':
            mqrt_buf_add_decimal(out, va_arg(args, int64_t));
            break;
        case 'b':
            mqrt_buf_add_text(out, va_arg(args, int) ? "true" : "false");
            break;
        case 'f':
            write_double(out, va_arg(args, double));
            break;
        case ',':
            write_comma(out);
            break;
        default:
            MQRT_CHECK(format[1] == '%');
            mqrt_buf_add_char(out, '%');
        }
    }
    va_end(args);
}
