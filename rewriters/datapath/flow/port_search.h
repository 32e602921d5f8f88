/* Chooses the public port of a new flow.
 *
 * A port is free if no flow has the whole reply key, so one port serves many peers.
 */
#pragma once

#include "datapath/engine.h"

/* Puts a free port of the rule's range into `*reply`, or returns false.  `own` is the flow's
 * source port, and `hash` that of its forward key. */
bool cf_search_for_port(struct cf_engine *engine, struct cf_key *reply, uint32_t own, uint64_t hash,
                        const struct cf_nat_rule *rule);

CF_INLINE uint32_t cf_source_port(struct cf_key tuple)
{
    return __builtin_bswap16((uint16_t)tuple.rest);
}

CF_INLINE uint32_t cf_public_port(struct cf_key reply)
{
    return __builtin_bswap16((uint16_t)(reply.rest >> 16));
}

CF_INLINE void cf_set_public_port(struct cf_key *reply, uint32_t port)
{
    reply->rest =
        (reply->rest & ~(uint64_t)0xffff0000) | (uint64_t)__builtin_bswap16((uint16_t)port) << 16;
}

/* Removes the flow that has `key` if it has expired.  Returns whether the key is then unused. */
CF_INLINE bool cf_vacate(struct cf_engine *engine, struct cf_key key)
{
    struct cf_record *holder = cf_store_find(&engine->flows, key);
    if (holder && cf_has_expired(holder, engine->now)) {
        cf_flow_expire(engine, holder);
        return true;
    }
    return holder == NULL;
}

/* Puts `port` into the reply key, and returns whether that key is free. */
CF_INLINE bool cf_try_port(struct cf_engine *engine, struct cf_key *reply, uint32_t port)
{
    cf_set_public_port(reply, port);
    return cf_vacate(engine, *reply);
}

CF_INLINE bool cf_may_keep_port(uint32_t own, const struct cf_nat_rule *rule)
{
    return rule->order == CF_SAME_FIRST && own - rule->low_port < rule->port_count;
}

/* The port at which a search starts.  Unless the rule is sequential, the flow's hash picks it, so
 * that it does not depend on the order of other flows. */
CF_INLINE uint32_t cf_search_start(const struct cf_engine *engine, uint64_t hash,
                                   const struct cf_nat_rule *rule)
{
    bool in_turn = rule->order == CF_SEQUENTIAL;
    uint32_t offset = in_turn ? engine->napt.next_ports[rule->id] : (uint32_t)(hash >> 24);
    return rule->low_port + offset % rule->port_count;
}

/* As cf_search_for_port, but the flow keeps its own port if it may. */
CF_INLINE bool cf_allocate_port(struct cf_engine *engine, struct cf_key *reply, uint32_t own,
                                uint64_t hash, const struct cf_nat_rule *rule)
{
    if (cf_may_keep_port(own, rule) && cf_try_port(engine, reply, own)) {
        return true;
    }
    struct cf_key found = *reply; /* A copy, so that the caller's key can stay in registers. */
    bool success = cf_search_for_port(engine, &found, own, hash, rule);
    *reply = found;
    return success;
}
