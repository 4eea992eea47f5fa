/* Edits a message's properties. */
#include "sandbox/broker/state.h"

#include <inttypes.h>

void sb_property_set(mqrt_buf *properties, const char *name, mqrt_str value)
{
    mqrt_str old;
    while ((old = mqrt_properties_get(mqrt_buf_str(properties), name)).at) {
        size_t at = (size_t)(old.at - properties->at);
        size_t start = at - strlen(name) - 1, end = MQRT_MIN(at + old.size + 1, properties->size);
        memmove(properties->at + start, properties->at + end, properties->size - end);
        properties->size -= end - start;
    }
    mqrt_properties_add(properties, name, value);
}

void sb_property_default(mqrt_buf *properties, const char *name, mqrt_str value)
{
    if (!mqrt_properties_get(mqrt_buf_str(properties), name).at)
        mqrt_properties_add(properties, name, value);
}

void sb_property_add_id(mqrt_sandbox *sandbox, mqrt_buf *properties)
{
    if (mqrt_properties_get(mqrt_buf_str(properties), "UNIQ_KEY").at)
        return;
    char *id = mqrt_format("7F000001%08" PRIX32 "%016" PRIX64, (uint32_t)sandbox->options.seed,
                           ++sandbox->serial);
    mqrt_properties_add(properties, "UNIQ_KEY", mqrt_str_of(id));
    free(id);
}
