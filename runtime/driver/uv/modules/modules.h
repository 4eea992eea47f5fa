/* The native Lua modules that only the command has. lua/types/mqrt/native dethreads them. */
#ifndef MQRT_MODULES_H
#define MQRT_MODULES_H

#include "driver/uv/loop/loop.h"

int luaopen_mqrt_native_disk(lua_State *L);
int luaopen_mqrt_native_notify(lua_State *L);
int luaopen_mqrt_native_services(lua_State *L);
int luaopen_mqrt_native_system(lua_State *L);

/* What the I/O thread does for the main task, besides running the core. */
typedef struct mqrt_services mqrt_services;

/* Only the Lua state `L` can use them. */
mqrt_services *mqrt_services_new(mqrt_host *host, mqrt_loop *loop, lua_State *L);
void mqrt_services_free(mqrt_services *services);

#endif
