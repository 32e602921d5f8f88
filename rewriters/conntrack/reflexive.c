#include "conntrack/reflexive.h"

enum { AFTER_BOTH_FINS = 5 * CF_TICKS_PER_SECOND };

static enum cf_message read_key(const struct cf_packet *packet, struct cf_key *key)
{
    const struct cf_conntrack_config *config = packet->node->action.tracker;
    if (packet->depth < CF_FIRST) {
        return CF_UNTRACKABLE;
    }
    return cf_read_connection_key(packet->key, packet->data + packet->transport,
                                  packet->depth - (uint32_t)CF_FIRST, config->space,
                                  config->inbound, key);
}

static uint32_t tcp_flags(const struct cf_packet *packet)
{
    bool has_flags = cf_key_proto(packet->key) == CF_TCP && packet->depth > CF_FIRST + CF_TCP_FLAGS;
    return has_flags ? packet->data[packet->transport + CF_TCP_FLAGS] : 0;
}

static void renew(struct cf_record *entry, const struct cf_packet *packet, uint32_t now)
{
    const struct cf_conntrack_config *config = packet->node->action.tracker;
    uint32_t flags = tcp_flags(packet);
    if ((flags & (CF_SYN | CF_ACK)) == CF_SYN) { /* The ports are in use again. */
        entry->phase &= 3 * CF_REFLECTED;
    }
    bool was_finished = entry->phase / CF_FINISHED == 3;
    entry->phase |= (uint8_t)((flags & CF_FIN ? CF_FINISHED : 0) << config->inbound);
    bool is_finished = entry->phase / CF_FINISHED == 3;
    if (!was_finished) {
        entry->expires = now + (is_finished ? AFTER_BOTH_FINS : config->timeouts[CF_IDLE_OTHER]);
    }
    entry->flags = (uint8_t)((entry->flags & ~CF_STEADY) | (is_finished ? 0 : CF_STEADY));
}

static void follow(struct cf_engine *engine, struct cf_record *entry,
                   const struct cf_packet *packet)
{
    if (tcp_flags(packet) & CF_RST) {
        cf_store_remove(&engine->conntrack->store, entry);
    } else {
        renew(entry, packet, engine->now);
    }
}

static bool matches(struct cf_engine *engine, const struct cf_packet *packet)
{
    bool inbound = packet->node->action.tracker->inbound;
    struct cf_key key;
    enum cf_message message = read_key(packet, &key);
    bool has_key = message == CF_MAY_OPEN || message == CF_ICMP_REPLY;
    struct cf_record *entry = has_key ? cf_connection_find(engine, key) : NULL;
    if (!entry || !(entry->phase & CF_REFLECTED << !inbound)) {
        return false;
    }
    entry->flags |= CF_REPLIED;
    cf_connection_confirm(engine->conntrack, entry);
    follow(engine, entry, packet);
    return true;
}

/* A later fragment shows no ports, so it matches if its first one has. */
int cf_evaluate(struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_conntrack_config *config = packet->node->action.tracker;
    if (!cf_owns_shard(engine, packet, cf_shard_between(config, packet->key))) {
        return CF_MUST_STEER;
    }
    cf_mark_stateful(packet);
    bool is_match = matches(engine, packet);
    struct cf_datagram *datagram =
        cf_is_fragment(packet)
            ? cf_datagram_for(engine, packet, config->inbound ? CF_COMING_IN : CF_GOING_OUT)
            : NULL;
    if (datagram) {
        datagram->result = packet->depth >= CF_FIRST ? is_match : datagram->result;
        is_match = datagram->result;
        cf_datagram_count(datagram, packet);
    }
    return is_match ? CF_IS_ESTABLISHED : CF_IS_NEW;
}

int cf_reflect(struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_conntrack_config *config = packet->node->action.tracker;
    if (!cf_owns_shard(engine, packet, cf_shard_between(config, packet->key))) {
        return CF_MUST_STEER;
    }
    cf_mark_stateful(packet);
    struct cf_record draft = {.kind = CF_TRACKED_CONNECTION,
                              .phase = (uint8_t)(CF_REFLECTED << config->inbound),
                              .flags = config->inbound};
    if (read_key(packet, &draft.key) != CF_MAY_OPEN) {
        return 0;
    }
    struct cf_record *entry = cf_connection_find(engine, draft.key);
    if (entry) {
        entry->phase |= draft.phase;
        follow(engine, entry, packet);
        return 0;
    }
    if (tcp_flags(packet) & CF_RST) {
        return 0;
    }
    renew(&draft, packet, engine->now);
    enum cf_verdict why = cf_connection_add(engine, config, &draft, &(struct cf_tcp_history){0});
    return why == CF_UNDECIDED ? 0 : cf_drop(packet, why);
}
