#include "host/log.h"

#include <time.h>

enum { TEXT_MAX_BYTES = 16 << 10 };

const char *const mqrt_log_levels[] = {"debug", "info", "warn", "error", NULL};

void mqrt_log_add_escaped(mqrt_buf *line, mqrt_str text, bool quoted)
{
    while (text.size) {
        uint32_t c = 0;
        size_t size = mqrt_str_utf8(text, &c);
        if (size == 0)
            mqrt_buf_printf(line, "\\x%02x", (unsigned char)text.at[size++]);
        else if (c == '\n' || c == '\r' || c == '\t')
            mqrt_buf_add_text(line, c == '\n' ? "\\n" : c == '\r' ? "\\r" : "\\t");
        else if (!mqrt_is_printable(c))
            mqrt_buf_printf(line, c < 0x80 ? "\\x%02x" : "\\u{%x}", c);
        else if (quoted && (c == '"' || c == '\\'))
            mqrt_buf_printf(line, "\\%c", (char)c);
        else
            mqrt_buf_add(line, (mqrt_str){text.at, size});
        text.at += size;
        text.size -= size;
    }
}

static void add_word(mqrt_buf *line, mqrt_str word)
{
    bool quoted = !word.size || mqrt_str_has(word, " ") || mqrt_str_has(word, "=") ||
                  mqrt_str_has(word, "\"");
    mqrt_buf_add_text(line, quoted ? "\"" : "");
    mqrt_log_add_escaped(line, word, quoted);
    mqrt_buf_add_text(line, quoted ? "\"" : "");
}

void mqrt_log_begin(mqrt_buf *line, mqrt_host *host, mqrt_level level, mqrt_str text)
{
    static const char *const labels[] = {"DEBUG", "INFO ", "WARN ", "ERROR"};
    int64_t epoch_us = host->driver->clock(host).epoch_us;
    time_t seconds = epoch_us / 1000000;
    struct tm utc;
    char stamp[32];
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &utc));

    bool cut = text.size > TEXT_MAX_BYTES;
    text.size = MQRT_MIN(text.size, (size_t)TEXT_MAX_BYTES);
    mqrt_buf_printf(line, host->log_json ? "{\"time\":\"%s.%03dZ\"" : "%s.%03dZ", stamp,
                    (int)(epoch_us / 1000 % 1000));
    if (host->log_json) {
        mqrt_json_write(line,
                        cut ? ",'level':%s,'message':%S,'cut':true" : ",'level':%s,'message':%S",
                        mqrt_log_levels[level], text);
    } else {
        mqrt_buf_printf(line, " %s ", labels[level]);
        mqrt_log_add_escaped(line, text, false);
        mqrt_buf_add_text(line, cut ? "… (cut at 16 KiB)" : "");
    }
}

void mqrt_log_add_field(mqrt_buf *line, mqrt_host *host, mqrt_str name, mqrt_str value,
                        bool is_json)
{
    if (!host->log_json) {
        mqrt_buf_add_char(line, ' ');
        add_word(line, name);
        mqrt_buf_add_char(line, '=');
        add_word(line, value);
    } else if (is_json) {
        mqrt_json_write(line, ",%S:", name);
        mqrt_buf_add(line, value);
    } else {
        mqrt_json_write(line, ",%S:%S", name, value);
    }
}

void mqrt_log_end(mqrt_buf *line, mqrt_host *host, mqrt_level level)
{
    if (host->log_json) {
        mqrt_buf_add_char(line, '}');
        mqrt_buf json = mqrt_buf_take(line);
        mqrt_json_add_printable(line, mqrt_buf_str(&json));
        mqrt_buf_deinit(&json);
    }
    mqrt_buf_add_char(line, '\n');
    host->driver->log(host, level, mqrt_buf_str(line));
    mqrt_buf_deinit(line);
}

void mqrt_host_log(mqrt_host *host, mqrt_level level, mqrt_str text)
{
    if (level < host->log_level)
        return;
    mqrt_buf line = {0};
    mqrt_log_begin(&line, host, level, text);
    mqrt_log_end(&line, host, level);
}
