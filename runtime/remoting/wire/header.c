/* Reading both header encodings, in one pass and without allocating: every pull reply comes through
 * here, and those of 5.x always have JSON headers. */
#include "remoting/wire/header.h"
#include "remoting/wire/bytes.h"
#include "remoting/wire/scan.h"

static const char bad_json[] = "a frame's JSON header is malformed";
static const char bad_binary[] = "a frame's binary header is malformed";
static const char too_many_fields[] = "a frame has more than the limit of 32 ext fields";

static bool add_field(mqrt_frame *frame, mqrt_str name, mqrt_str text)
{
    if (frame->field_count == MQRT_FRAME_MAX_FIELDS)
        return false;
    frame->fields[frame->field_count++] = (mqrt_field){name, text, 0};
    return true;
}

static const char *read_binary(mqrt_frame *frame, mqrt_str rest)
{
    frame->code = (int16_t)mqrt_take_be(&rest, 2);
    frame->language = (uint8_t)mqrt_take_be(&rest, 1);
    frame->version = (int16_t)mqrt_take_be(&rest, 2);
    frame->opaque = (int32_t)mqrt_take_be(&rest, 4);
    frame->flag = (int32_t)mqrt_take_be(&rest, 4);
    mqrt_str remark = mqrt_take_sized(&rest, 4);
    if (remark.size > 0)
        frame->remark = remark;
    mqrt_str fields = mqrt_take_sized(&rest, 4);
    while (fields.size > 0) {
        mqrt_str name = mqrt_take_sized(&fields, 2);
        mqrt_str text = mqrt_take_sized(&fields, 4);
        if (text.size > 0 && !add_field(frame, name, text))
            return too_many_fields;
    }
    return fields.at ? NULL : bad_binary;
}

/* Takes a scalar as text; null is absent. */
static bool take_text(mqrt_scan *scan, mqrt_str *text)
{
    mqrt_token token;
    if (!mqrt_scan_scalar(scan, &token))
        return false;
    *text = token.type == MQRT_JSON_NULL ? (mqrt_str){0} : token.text;
    if (token.escaped)
        text->size = mqrt_token_unescape(&token, (char *)token.text.at);
    return true;
}

static bool take_key(mqrt_scan *scan, mqrt_str *key)
{
    return take_text(scan, key) && key->at && mqrt_scan_mark(scan, ':');
}

static bool take_int(mqrt_scan *scan, int32_t *value)
{
    mqrt_str text;
    int64_t wide;
    if (!take_text(scan, &text) || !mqrt_str_to_int(text, &wide))
        return false;
    *value = (int32_t)wide;
    return *value == wide;
}

static bool take_language(mqrt_scan *scan, uint8_t *language)
{
    mqrt_str name;
    if (!take_text(scan, &name))
        return false;
    *language = mqrt_language_of(name);
    return true;
}

static const char *read_json_fields(mqrt_frame *frame, mqrt_scan *scan)
{
    mqrt_str name, text;
    if (!mqrt_scan_mark(scan, '{'))
        return take_text(scan, &text) && !text.at ? NULL : bad_json;
    if (mqrt_scan_mark(scan, '}'))
        return NULL;
    do {
        if (!take_key(scan, &name) || !take_text(scan, &text))
            return bad_json;
        if (text.at && !add_field(frame, name, text))
            return too_many_fields;
    } while (mqrt_scan_mark(scan, ','));
    return mqrt_scan_mark(scan, '}') ? NULL : bad_json;
}

static bool read_json_member(mqrt_frame *frame, mqrt_str key, mqrt_scan *scan)
{
    if (mqrt_str_is(key, "code"))
        return take_int(scan, &frame->code);
    if (mqrt_str_is(key, "flag"))
        return take_int(scan, &frame->flag);
    if (mqrt_str_is(key, "opaque"))
        return take_int(scan, &frame->opaque);
    if (mqrt_str_is(key, "version"))
        return take_int(scan, &frame->version);
    if (mqrt_str_is(key, "language"))
        return take_language(scan, &frame->language);
    if (mqrt_str_is(key, "remark"))
        return take_text(scan, &frame->remark);
    return mqrt_scan_value(scan, MQRT_JSON_MAX_DEPTH - 1);
}

static const char *read_json(mqrt_frame *frame, mqrt_str text)
{
    mqrt_scan scan = {text.at, text.at + text.size, 0};
    bool has_code = false;
    if (!mqrt_scan_mark(&scan, '{'))
        return bad_json;
    do {
        mqrt_str key;
        if (!take_key(&scan, &key))
            return bad_json;
        has_code |= mqrt_str_is(key, "code");
        if (mqrt_str_is(key, "extFields")) {
            const char *error = read_json_fields(frame, &scan);
            if (error)
                return error;
        } else if (!read_json_member(frame, key, &scan)) {
            return bad_json;
        }
    } while (mqrt_scan_mark(&scan, ','));
    if (!mqrt_scan_mark(&scan, '}') || mqrt_scan_peek(&scan) >= 0)
        return bad_json;
    /* The default would be 0, and a damaged header must not count as success. */
    return has_code ? NULL : "a frame's JSON header has no code";
}

const char *mqrt_header_read(mqrt_frame *frame, char *bytes, size_t size)
{
    memset(frame, 0, offsetof(mqrt_frame, fields));
    mqrt_str rest = {bytes, size};
    uint64_t encoding = mqrt_take_be(&rest, 1);
    mqrt_str header = mqrt_take_sized(&rest, 3);
    if (encoding != MQRT_HEADER_JSON && encoding != MQRT_HEADER_BINARY)
        return "a frame's header has an unknown encoding";
    if (!header.at)
        return "a frame's header is longer than the frame";
    frame->body = rest;
    frame->binary = encoding == MQRT_HEADER_BINARY;
    return frame->binary ? read_binary(frame, header) : read_json(frame, header);
}
