/* A frame's fields. header.c, encode.c and reader.c handle its bytes. */
#include "remoting/wire/frame.h"

#include <stdlib.h>

static const char *const languages[] = {"JAVA",   "CPP",  "DOTNET", "PYTHON", "DELPHI",
                                        "ERLANG", "RUBY", "OTHER",  "HTTP",   "GO",
                                        "PHP",    "OMS",  "RUST",   "NODE_JS"};

const char *mqrt_language_name(uint8_t language)
{
    return languages[language < MQRT_COUNT(languages) ? language : MQRT_LANGUAGE_OTHER];
}

uint8_t mqrt_language_of(mqrt_str name)
{
    for (size_t i = 0; i < MQRT_COUNT(languages); i++)
        if (mqrt_str_is(name, languages[i]))
            return (uint8_t)i;
    return MQRT_LANGUAGE_OTHER;
}

static void add_field(mqrt_frame *frame, const char *name, mqrt_str text, int64_t number)
{
    MQRT_CHECK(frame->field_count < MQRT_FRAME_MAX_FIELDS);
    frame->fields[frame->field_count++] = (mqrt_field){mqrt_str_of(name), text, number};
}

void mqrt_frame_set(mqrt_frame *frame, const char *name, const char *text)
{
    mqrt_frame_set_str(frame, name, mqrt_str_of(text));
}

void mqrt_frame_set_str(mqrt_frame *frame, const char *name, mqrt_str text)
{
    if (text.size > 0)
        add_field(frame, name, text, 0);
}

void mqrt_frame_set_int(mqrt_frame *frame, const char *name, int64_t number)
{
    add_field(frame, name, (mqrt_str){0}, number);
}

static const mqrt_field *find_field(const mqrt_frame *frame, const char *name)
{
    mqrt_str wanted = mqrt_str_of(name);
    for (size_t i = 0; i < frame->field_count; i++)
        if (mqrt_str_equal(frame->fields[i].name, wanted))
            return &frame->fields[i];
    return NULL;
}

mqrt_str mqrt_frame_get(const mqrt_frame *frame, const char *name)
{
    const mqrt_field *field = find_field(frame, name);
    return field ? field->text : (mqrt_str){0};
}

int64_t mqrt_frame_get_int(const mqrt_frame *frame, const char *name, int64_t otherwise)
{
    const mqrt_field *field = find_field(frame, name);
    if (field && !field->text.at)
        return field->number;
    if (field)
        mqrt_str_to_int(field->text, &otherwise);
    return otherwise;
}

mqrt_frame *mqrt_frame_copy(const mqrt_frame *frame)
{
    mqrt_frame copy = *frame;
    mqrt_str *parts[2 + 2 * MQRT_FRAME_MAX_FIELDS] = {&copy.remark, &copy.body};
    size_t count = 2, bytes = sizeof copy;
    for (size_t i = 0; i < copy.field_count; i++) {
        parts[count++] = &copy.fields[i].name;
        parts[count++] = &copy.fields[i].text;
    }
    for (size_t i = 0; i < count; i++)
        bytes += parts[i]->size;

    mqrt_frame *block = mqrt_alloc(bytes);
    char *next = (char *)(block + 1);
    for (size_t i = 0; i < count; i++) {
        if (parts[i]->at)
            parts[i]->at = memcpy(next, parts[i]->at, parts[i]->size);
        next += parts[i]->size;
    }
    *block = copy;
    return block;
}

void mqrt_frame_free(mqrt_frame *frame)
{
    free(frame);
}
