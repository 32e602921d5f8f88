/* The fast path through NEXT_HOP: plain frames whose next hop is known and not due to be asked. */
#pragma once

#include "actions/arp.h"

/* Makes the node's edit, and addresses the frames.  Returns those that it leaves untouched. */
CF_INLINE cf_set cf_address_known(const struct cf_engine *engine, struct cf_burst *burst,
                                  cf_set set, const struct cf_node *node)
{
    const struct cf_action *action = &node->action;
    const uint32_t *words = action->words;
    bool given = action->next_hop_from <= CF_HOP_GIVEN;
    size_t at = CF_IP_ADDRESSES + (action->next_hop_from == CF_HOP_SOURCE ? 0 : 4);
    uint16_t own_front = __builtin_bswap16((uint16_t)words[CF_OWN_MAC]);
    uint32_t own_back = __builtin_bswap32(words[CF_OWN_MAC + 1]);
    uint32_t hops = node->edit.ttl;
    const struct cf_neighbour *neighbour = NULL;
    cf_set untouched = 0;
    CF_FOR_EACH (i, given ? 0 : set) {
        uint64_t key = cf_neighbour_key(action, cf_load32(burst->frames[i] + at));
        __builtin_prefetch(cf_neighbour_set(engine, key));
    }
    CF_FOR_EACH (i, set) {
        uint8_t *frame = burst->frames[i];
        if (!given || !neighbour) {
            uint32_t address = given ? __builtin_bswap32(action->next_hop) : cf_load32(frame + at);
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
    return untouched;
}
