/* Lua's coroutine library, adapted so that a script's own coroutines work inside a fiber.
 *
 * - A wait inside such a coroutine passes up through each `resume` to the scheduler, and later
 *   down again. The script does not see it.
 * - The fiber knows which coroutine is running. Hooks belong to one coroutine, so the guard needs
 *   that to end a late call.
 * - The fiber itself looks like Lua's main thread, from which a script cannot yield.
 *
 * While no task is current, as in a spec's own code, the functions behave as Lua's do. */
#ifndef MQRT_COROUTINE_H
#define MQRT_COROUTINE_H

#include <lua.h>

/* Replaces functions in the state's `coroutine` table. A second call does nothing. May raise. */
void mqrt_coroutine_install(lua_State *L);

#endif
