/* The actions' burst handlers.  Like the fast path, they are compiled for each instruction set. */
#include "actions/arp.h"
#include "actions/route.h"
#include "carrier_nat/lookup_burst.h"

/* Addresses the frames whose next hop is known, and is not due for a new ARP request. */
CF_INLINE struct cf_burst_result address_frames(struct cf_engine *engine, struct cf_burst *burst,
                                                cf_set set, const struct cf_node *node, bool routed)
{
    const struct cf_action *action = &node->action;
    const uint32_t *words = action->words;
    bool given = !routed && action->next_hop_from <= CF_HOP_GIVEN;
    size_t at = CF_IP_ADDRESSES + (action->next_hop_from == CF_HOP_SOURCE ? 0 : 4);
    uint16_t own_front = __builtin_bswap16((uint16_t)words[CF_OWN_MAC]);
    uint32_t own_back = __builtin_bswap32(words[CF_OWN_MAC + 1]);
    uint32_t hops = node->edit.ttl;
    const struct cf_neighbour *neighbour = NULL;
    uint32_t address = 0;
    cf_set untouched = 0;
    CF_FOR_EACH (i, given || routed ? 0 : set) {
        uint64_t key = cf_neighbour_key(action, cf_load32(burst->frames[i] + at));
        __builtin_prefetch(cf_neighbour_set(engine, key));
    }
    CF_FOR_EACH (i, set) {
        uint8_t *frame = burst->frames[i];
        /* The routes of one interface mostly share a gateway. */
        if (!neighbour || (routed ? burst->next_hops[i] != address : !given)) {
            address = given ? __builtin_bswap32(action->next_hop) : cf_load32(frame + at);
            address = routed ? burst->next_hops[i] : address;
            neighbour = cf_find_neighbour(engine, cf_neighbour_key(action, address));
            neighbour = neighbour && cf_is_fresh(neighbour, words, engine->now) ? neighbour : NULL;
        }
        if (CF_UNLIKELY(!neighbour || frame[CF_IP_TTL] < cf_least_ttl(hops))) {
            untouched |= (cf_set)1 << i;
            continue;
        }
        memcpy(frame, neighbour->mac, CF_MAC);
        cf_store16(frame + CF_MAC, own_front);
        cf_store32(frame + CF_MAC + 2, own_back);
        if (hops) {
            cf_write_ttl(frame, hops, 0);
        }
    }
    return (struct cf_burst_result){set ^ untouched, untouched};
}

/* Each call compiles to a loop of its own. */
struct cf_burst_result CF_FOR_ISA(cf_next_hop_burst)(struct cf_engine *engine,
                                                     struct cf_burst *burst, cf_set set,
                                                     const struct cf_node *node)
{
    return node->action.next_hop_from == CF_HOP_ROUTED
               ? address_frames(engine, burst, set, node, true)
               : address_frames(engine, burst, set, node, false);
}

/* Makes an edit that keeps frames plain.  Returns the frames that it leaves alone, because their
 * TTL is too low. */
CF_INLINE cf_set edit_frames(struct cf_burst *burst, cf_set set, const struct cf_edit *edit)
{
    cf_set expiring = 0;
    CF_FOR_EACH (i, edit->ttl || edit->sets_ethernet ? set : 0) {
        uint8_t *frame = burst->frames[i];
        if (CF_UNLIKELY(frame[CF_IP_TTL] < cf_least_ttl(edit->ttl))) {
            expiring |= (cf_set)1 << i;
            continue;
        }
        cf_write_ethernet(frame, edit->kept, edit->ethernet);
        if (edit->ttl) {
            cf_write_ttl(frame, edit->ttl, 0);
        }
    }
    return expiring;
}

CF_INLINE uint32_t destination_of(const uint8_t *frame)
{
    return __builtin_bswap32(cf_load32(frame + CF_IP_ADDRESSES + 4));
}

/* Starts every lookup before it finishes any, and hashes the flows while it waits for the leaves.
 */
struct cf_burst_result CF_FOR_ISA(cf_route_burst)(struct cf_engine *engine, struct cf_burst *burst,
                                                  cf_set set, const struct cf_node *node)
{
    const struct cf_action *action = &node->action;
    const struct cf_table *table = engine->tables->by_id[action->state];
    cf_set untouched = engine->owned ? edit_frames(burst, set, &node->edit) : set;
    set ^= untouched;
    if (!cf_has_prefixes(table)) {
        CF_FOR_EACH (i, set) {
            burst->outputs[i] = CF_OWN_ROUTES;
            burst->next_hops[i] = 0;
        }
        return (struct cf_burst_result){set, untouched};
    }
    const uint16_t *slots[CF_MAX_BURST];
    uint32_t hashes[CF_MAX_BURST];
    CF_FOR_EACH (i, set) {
        slots[i] = cf_lookup_start(table, destination_of(burst->frames[i]));
    }
    CF_FOR_EACH (i, set) {
        hashes[i] = (uint32_t)(cf_flow_hash(cf_key_of(burst->frames[i]), false) >> 32);
    }
    cf_set dropped = 0;
    CF_FOR_EACH (i, set) {
        uint32_t destination = destination_of(burst->frames[i]);
        uint32_t group = cf_lookup_finish(table, destination, slots[i]);
        int output =
            cf_follow_route(action, table, destination, group, hashes[i], &burst->next_hops[i]);
        burst->outputs[i] = (uint32_t)output;
        if (CF_UNLIKELY(output == CF_NO_OUTPUT)) {
            dropped |= (cf_set)1 << i;
        }
    }
    cf_set_fate(burst, dropped, CF_DROP_NO_NEIGHBOUR);
    return (struct cf_burst_result){set ^ dropped, untouched};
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
    return (struct cf_burst_result){exits ? 0 : set ^ untouched, untouched};
}
