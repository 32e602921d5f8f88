/* The action ROUTE, which looks the destination up in a router's run-time table.
 *
 * Its arguments are a count, an address and a length for each of that many own prefixes, and then a
 * way and a neighbour for each output from 1 on.  Output 0 is for the router's own routes.
 */
#pragma once

#include "actions/actions.h"
#include "packet/flow_hash.h"

enum { CF_OWN_ROUTES = 0, CF_WAY_HINTS = 256 };

struct cf_route_exit {
    uint32_t way;
    uint32_t neighbour; /* In host order.  0 stands for any. */
};

struct cf_route_config {
    const struct cf_route_exit *exits; /* By output. */
    uint32_t hints[CF_WAY_HINTS];      /* By a way's low bits: no earlier output has that way. */
};

CF_INLINE uint32_t cf_own_prefix_count(const struct cf_action *action)
{
    return action->words[0];
}

/* The first output that takes this next hop, which is in host order. */
CF_INLINE uint32_t cf_route_output(const struct cf_action *action, uint32_t way, uint32_t next_hop)
{
    const struct cf_route_config *route = action->route;
    for (uint32_t n = route->hints[way % CF_WAY_HINTS]; n < action->output_count; n++) {
        struct cf_route_exit exit = route->exits[n];
        if (CF_LIKELY(exit.way == way && (!exit.neighbour || exit.neighbour == next_hop))) {
            return n;
        }
    }
    return CF_OWN_ROUTES;
}

/* Whether one of the own prefixes covers the address, and is as long as its live route. */
bool cf_own_route_wins(const struct cf_action *action, const struct cf_table *table,
                       uint32_t destination);

/* Finishes a route whose lookup has given `group`.  Returns the output, or CF_NO_OUTPUT if the
 * group has no bucket.  Sets `*next_hop`, in network order. */
CF_INLINE int cf_follow_route(const struct cf_action *action, const struct cf_table *table,
                              uint32_t destination, uint32_t group, uint32_t hash,
                              uint32_t *next_hop)
{
    *next_hop = 0;
    if (!group || (cf_own_prefix_count(action) && cf_own_route_wins(action, table, destination))) {
        return CF_OWN_ROUTES;
    }
    const struct cf_hop_bucket *bucket = cf_pick_bucket(table->groups, group, hash);
    if (CF_UNLIKELY(!bucket)) {
        return CF_NO_OUTPUT;
    }
    uint32_t address = bucket->gateway ? bucket->gateway : destination;
    *next_hop = __builtin_bswap32(address);
    return (int)cf_route_output(action, bucket->way, address);
}

cf_prepare_fn cf_prepare_route;
cf_apply_fn cf_route;
