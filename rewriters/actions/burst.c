/* The actions' burst handlers.  Like the fast path, they are compiled for each instruction set. */
#include "actions/arp.h"
#include "actions/route.h"
#include "carrier_nat/lookup_burst.h"

/* Addresses frames to one next hop, which is in network order, if that is known and is not due for
 * a new ARP request.  Returns the frames that it leaves alone. */
CF_INLINE cf_set address_frames(struct cf_engine *engine, struct cf_burst *burst, cf_set set,
                                const struct cf_node *node, uint32_t next_hop)
{
    const uint32_t *words = node->action.words;
    const struct cf_neighbour *neighbour =
        cf_find_neighbour(engine, cf_neighbour_key(&node->action, next_hop));
    if (CF_UNLIKELY(!neighbour || !cf_is_fresh(neighbour, words, engine->now))) {
        return set;
    }
    uint64_t theirs = cf_load32(neighbour->mac) | (uint64_t)cf_load16(neighbour->mac + 4) << 32;
    uint64_t own_front = __builtin_bswap16((uint16_t)words[CF_OWN_MAC]);
    const struct cf_edit edit = {
        .ethernet = {theirs | own_front << 48, __builtin_bswap32(words[CF_OWN_MAC + 1])},
        .kept = {0, (uint64_t)UINT32_MAX << 32},
        .sets_ethernet = true,
        .ttl = node->edit.ttl};
    return cf_edit_frames(burst, set, &edit);
}

struct cf_burst_result CF_FOR_ISA(cf_next_hop_burst)(struct cf_engine *engine,
                                                     struct cf_burst *burst, cf_set set,
                                                     const struct cf_node *node)
{
    const struct cf_action *action = &node->action;
    cf_set untouched = 0;
    if (action->next_hop_from <= CF_HOP_GIVEN) {
        untouched = address_frames(engine, burst, set, node, __builtin_bswap32(action->next_hop));
    } else if (action->next_hop_from == CF_HOP_ROUTED) {
        uint32_t next_hop;
        for (cf_set left = set; left;) {
            cf_set alike = cf_set_take_alike(&left, burst->next_hops, &next_hop);
            untouched |= address_frames(engine, burst, alike, node, next_hop);
        }
    } else {
        size_t at = CF_IP_ADDRESSES + (action->next_hop_from == CF_HOP_SOURCE ? 0 : 4);
        CF_FOR_EACH (i, set) {
            uint64_t key = cf_neighbour_key(action, cf_load32(burst->frames[i] + at));
            __builtin_prefetch(cf_neighbour_set(engine, key));
        }
        CF_FOR_EACH (i, set) {
            uint32_t host = cf_load32(burst->frames[i] + at);
            untouched |= address_frames(engine, burst, (cf_set)1 << i, node, host);
        }
    }
    return (struct cf_burst_result){set ^ untouched, untouched, 0};
}

/* Whether every packet whose lookup gives this group gets the same output and next hop. */
CF_INLINE bool has_one_way(const struct cf_action *action, const struct cf_table *table,
                           uint32_t group)
{
    const struct cf_hop_bucket *first = group ? cf_pick_bucket(table->groups, group, 0) : NULL;
    return !group || (first && first->gateway && !cf_own_prefix_count(action) &&
                      first == cf_pick_bucket(table->groups, group, UINT32_MAX));
}

/* Routes frames whose lookups have given one group.  Returns those that it has no next hop for. */
CF_INLINE cf_set follow_group(const struct cf_action *action, const struct cf_table *table,
                              struct cf_burst *burst, cf_set set, uint32_t group)
{
    if (has_one_way(action, table, group)) {
        uint32_t next_hop;
        uint32_t output = (uint32_t)cf_follow_route(action, table, 0, group, 0, &next_hop);
        CF_FOR_EACH (i, set) {
            burst->outputs[i] = output;
            burst->next_hops[i] = next_hop;
        }
        return 0;
    }
    cf_set dropped = 0;
    CF_FOR_EACH (i, set) {
        uint32_t hash = (uint32_t)(cf_flow_hash(cf_key_of(burst->frames[i]), false) >> 32);
        int output = cf_follow_route(action, table, burst->columns[CF_COLUMN_DESTINATION][i], group,
                                     hash, &burst->next_hops[i]);
        burst->outputs[i] = (uint32_t)output;
        dropped |= (cf_set)(output == CF_NO_OUTPUT) << i;
    }
    return dropped;
}

struct cf_burst_result CF_FOR_ISA(cf_route_burst)(struct cf_engine *engine, struct cf_burst *burst,
                                                  cf_set set, const struct cf_node *node)
{
    const struct cf_action *action = &node->action;
    const struct cf_table *table = engine->tables->by_id[action->state];
    cf_refresh_columns(burst, set);
    cf_set untouched = engine->owned ? cf_edit_frames(burst, set, &node->edit) : set;
    set ^= untouched;
    uint32_t groups[CF_MAX_BURST];
    cf_table_values(table, burst->columns[CF_COLUMN_DESTINATION], set, groups);
    cf_set dropped = 0;
    uint32_t group;
    for (cf_set left = set; left;) {
        cf_set alike = cf_set_take_alike(&left, groups, &group);
        dropped |= follow_group(action, table, burst, alike, group);
    }
    cf_set_fate(burst, dropped, CF_DROP_NO_NEIGHBOUR);
    return (struct cf_burst_result){set ^ dropped, untouched, 0};
}

/* Where the NAT's output is an exit, the exit's edit is made in the same write. */
struct cf_burst_result CF_FOR_ISA(cf_carrier_nat_burst)(struct cf_engine *engine,
                                                        struct cf_burst *burst, cf_set set,
                                                        const struct cf_node *node)
{
    const struct cf_node *next = node->action.outputs[0].to[true];
    const struct cf_carrier_config *config = cf_carrier_config_at(engine, node);
    struct cf_edit edit = node->edit;
    uint32_t hops = edit.ttl;
    bool exits = cf_is_simple_exit(next);
    if (!config) {
        return (struct cf_burst_result){.untouched = set};
    }
    if (exits) {
        edit.ethernet = (edit.ethernet & next->edit.kept) | next->edit.ethernet;
        edit.kept &= next->edit.kept;
        edit.sets_ethernet |= next->edit.sets_ethernet;
        hops += next->edit.ttl;
    }
    /* With a constant direction, each call compiles to a loop of its own. */
    cf_set untouched =
        cf_action_has(&node->action, CF_INBOUND)
            ? cf_carrier_translate_burst(engine, config, burst, set, true, &edit, hops)
            : cf_carrier_translate_burst(engine, config, burst, set, false, &edit, hops);
    if (exits) {
        cf_set_fate(burst, set ^ untouched, CF_EXIT + next->port);
    }
    return (struct cf_burst_result){exits ? 0 : set ^ untouched, untouched, 0};
}
