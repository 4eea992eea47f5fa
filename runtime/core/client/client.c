#include "core/client/client.h"

/* A replica goes on listing a member for this long after it has moved to the master. So one of the
 * two servers always lists it, and no other member takes it for gone. */
enum { LEAVE_REPLICA_MS = 5000 };

void mqrt_client_init(mqrt_client *client, const mqrt_settings *settings, mqrt_clock clock,
                      const mqrt_remoting_events *events, mqrt_routed_fn *routed)
{
    client->env.log_level = settings->log_level;
    mqrt_env_set_clock(&client->env, clock);
    mqrt_remoting_init(&client->remoting, &client->env, events, settings->namesrv,
                       settings->namesrv_count);
    client->id = mqrt_strdup(settings->id);
    client->routed = routed;

    uint64_t seed = settings->seed ^ mqrt_str_hash(mqrt_str_of(client->id));
    client->random[0] = mqrt_random(&seed);
    client->random[1] = mqrt_random(&seed);
}

void mqrt_client_deinit(mqrt_client *client)
{
    MQRT_EACH (broker, client->brokers) {
        free(broker->name);
        free(broker);
    }
    free(client->brokers.at);
    free(client->id);
    mqrt_remoting_deinit(&client->remoting);
    mqrt_env_deinit(&client->env);
}

mqrt_broker *mqrt_broker_named(mqrt_client *client, const char *name)
{
    MQRT_EACH (broker, client->brokers)
        if (strcmp(broker->name, name) == 0)
            return broker;
    mqrt_broker *broker = MQRT_NEW(mqrt_broker);
    broker->name = mqrt_strdup(name);
    MQRT_PUSH(client->brokers, broker);
    return broker;
}

mqrt_broker *mqrt_broker_update(mqrt_client *client, const mqrt_broker_data *data)
{
    mqrt_broker *broker = mqrt_broker_named(client, data->name);
    mqrt_peer *old = broker->peer;
    broker->replica = data->replica ? mqrt_peer_at(&client->remoting, data->replica) : NULL;
    /* A name server that has just started may hear from the replica before the master. */
    if (!data->master && broker->is_master && old->open)
        return broker;

    bool leaves_replica = data->master && !broker->is_master;
    broker->is_master = data->master != NULL;
    broker->peer = mqrt_peer_of_broker(&client->remoting,
                                       data->master ? data->master : data->replica, data->name);
    if (old && old != broker->peer) {
        mqrt_log(&client->env, MQRT_INFO, "%s is now served by %s at %s", broker->name,
                 broker->is_master ? "its master" : "a replica", broker->peer->address);
        mqrt_peer_close_later(old, leaves_replica ? LEAVE_REPLICA_MS : 0,
                              "another address serves it now");
    }
    return broker;
}
