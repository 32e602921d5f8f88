#include "actions/route.h"

const char *cf_prepare_route(struct cf_program *program, struct cf_node *node)
{
    struct cf_action *action = &node->action;
    uint64_t own_count = cf_own_prefix_count(action);
    if (action->output_count == 0 ||
        action->word_count != 1 + 2 * (own_count + action->output_count - 1)) {
        return "a route action's arguments do not fit its outputs";
    }
    const uint32_t *pair = action->words + 1;
    for (uint32_t longest = 32; own_count > 0; own_count--, pair += 2) {
        if (pair[1] > longest || pair[0] & ~cf_netmask(pair[1])) {
            return "a router's own prefixes are malformed, or are not longest first";
        }
        longest = pair[1];
    }
    struct cf_route_config *route = cf_arena_alloc(&program->arena, 1, sizeof *route);
    struct cf_route_exit *exits =
        cf_arena_alloc(&program->arena, action->output_count, sizeof *exits);
    if (!route || !exits) {
        return "there is no memory for the program";
    }
    memset(route->hints, 0xff, sizeof route->hints);
    for (uint32_t n = action->output_count - 1; n > 0; n--) {
        exits[n] = (struct cf_route_exit){pair[2 * n - 2], pair[2 * n - 1]};
        route->hints[exits[n].way % CF_WAY_HINTS] = n;
    }
    route->exits = exits;
    action->route = route;
    return NULL;
}

bool cf_own_route_wins(const struct cf_action *action, const struct cf_table *table,
                       uint32_t destination)
{
    uint32_t live_length = cf_entry_length(cf_table_search(table, destination));
    const uint32_t *end = action->words + 1 + 2 * (size_t)cf_own_prefix_count(action);
    for (const uint32_t *pair = action->words + 1; pair < end && pair[1] >= live_length;
         pair += 2) {
        if ((destination & cf_netmask(pair[1])) == pair[0]) {
            return true;
        }
    }
    return false;
}

int cf_route(struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_action *action = &packet->node->action;
    uint64_t hash = cf_flow_hash(packet->key, cf_is_fragment(packet));
    /* A core with no shard cannot use ARP, and no tag could carry the next hop to another core.  So
     * the packet moves before it is routed. */
    if (!engine->owned && !cf_owns_shard(engine, packet, hash % CF_SHARDS)) {
        return CF_MUST_STEER;
    }
    const struct cf_table *table = engine->tables->by_id[action->state];
    uint32_t destination = __builtin_bswap32((uint32_t)(packet->key.addresses >> 32));
    int output = cf_follow_route(action, table, destination, cf_table_value(table, destination),
                                 (uint32_t)(hash >> 32), &packet->next_hop);
    return output == CF_NO_OUTPUT ? cf_drop(packet, CF_DROP_NO_NEIGHBOUR) : output;
}
