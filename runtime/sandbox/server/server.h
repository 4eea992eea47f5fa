/* What the files of the top layer share. */
#ifndef MQRT_SANDBOX_SERVER_H
#define MQRT_SANDBOX_SERVER_H

#include "sandbox/broker/request.h"

/* Finds the request's handler by its code, and runs it. */
sb_handler sb_dispatch;

/* Closes the connection from the server's side. */
void sb_connection_close(sb_connection *connection);

void sb_store_free(sb_store *store);
void sb_node_free(mqrt_node *node);

#endif
