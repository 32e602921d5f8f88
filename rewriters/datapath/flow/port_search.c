#include "datapath/flow/port_search.h"

enum { BLIND_TRIES = 8 }; /* Ports that a search tries before it starts to use the bitmaps. */

/* Takes the lowest free port of a set, and notes in the bitmaps those that it finds taken. */
static bool take_lowest(struct cf_engine *engine, struct cf_key *reply, struct cf_port_set ports)
{
    struct cf_port_bitmaps *bitmaps = &engine->napt.bitmaps;
    while ((ports.low = cf_bitmaps_next(bitmaps, *reply, ports)) <= ports.high) {
        if (cf_try_port(engine, reply, ports.low)) {
            return true;
        }
        cf_bitmaps_note_taken(bitmaps, *reply, ports.low++);
    }
    return false;
}

/* Takes the first free port of a set from `start` upwards, and then from its lowest. */
static bool take_next(struct cf_engine *engine, struct cf_key *reply, struct cf_port_set ports,
                      uint32_t start)
{
    return take_lowest(engine, reply, (struct cf_port_set){start, ports.high, ports.shards}) ||
           take_lowest(engine, reply, (struct cf_port_set){ports.low, start - 1, ports.shards});
}

/* Tries the first few ports from `start` upwards.  The set must have all shards or just one. */
CF_INLINE bool take_near(struct cf_engine *engine, struct cf_key *reply, struct cf_port_set ports,
                         uint32_t start)
{
    uint32_t step = 1;
    if (ports.shards != ~(cf_shard_set)0) {
        step = CF_SHARDS;
        start += ((uint32_t)__builtin_ctzll(ports.shards) - start) % CF_SHARDS;
    }
    for (uint32_t n = 0; n < BLIND_TRIES && start <= ports.high; n++, start += step) {
        if (cf_try_port(engine, reply, start)) {
            return true;
        }
    }
    return false;
}

bool cf_search_for_port(struct cf_engine *engine, struct cf_key *reply, uint32_t own, uint64_t hash,
                        const struct cf_nat_rule *rule)
{
    struct cf_port_bitmaps *bitmaps = &engine->napt.bitmaps;
    uint32_t low = rule->low_port;
    struct cf_port_set preferred = {low, low + rule->port_count - 1, ~(cf_shard_set)0};
    struct cf_port_set all = preferred;
    /* If the port picks the shard, prefer the flow's own shard, so that the flow can move whole. */
    if (rule->shard_by_port) {
        preferred.shards = (cf_shard_set)1 << own % CF_SHARDS;
        all.shards = preferred.shards | engine->owned;
    }
    if (CF_UNLIKELY(bitmaps->used) && cf_bitmaps_is_exhausted(bitmaps, *reply, all)) {
        return false;
    }
    uint32_t start = cf_search_start(engine, hash, rule);
    if (take_near(engine, reply, preferred, start) || take_next(engine, reply, preferred, start) ||
        (all.shards != preferred.shards && take_next(engine, reply, all, start))) {
        engine->napt.next_ports[rule->id] = (uint16_t)(cf_public_port(*reply) + 1 - low);
        return true;
    }
    cf_bitmaps_note_exhausted(bitmaps, *reply, all);
    return false;
}
