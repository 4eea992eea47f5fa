/* Writes frames to a connection. */
#include "sandbox/broker/state.h"

enum { VERSION_4_9_7 = 407, VERSION_5_3_3 = 479 };

void sb_connection_write(sb_connection *connection, mqrt_frame *frame)
{
    mqrt_node *node = connection->node;
    if (!node->alive)
        return;
    frame->version = sb_is_4(node) ? VERSION_4_9_7 : VERSION_5_3_3;
    frame->language = MQRT_LANGUAGE_JAVA;
    mqrt_sandbox_effect effect = {.kind = MQRT_SANDBOX_WRITE, .connection = connection->id};
    mqrt_frame_encode(frame, NULL, &effect.bytes);
    MQRT_PUSH(node->sandbox->effects, effect);
    connection->active_us = sb_now(node);
}

void sb_connection_send_request(sb_connection *connection, mqrt_frame *frame)
{
    frame->opaque = (int32_t)(++connection->node->sandbox->serial & INT32_MAX);
    sb_connection_write(connection, frame);
}
