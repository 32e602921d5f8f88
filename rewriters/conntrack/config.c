#include "conntrack/keys.h"

/* The action's words. */
enum { INBOUND, BY_INSIDE, LOOSE, LIBERAL, REFLEXIVE, CAPACITY, HOST_SHARE, TIMEOUTS };
enum { LONGEST_TIMEOUT = 2592000 }; /* Seconds. */

const char *cf_prepare_conntrack(struct cf_program *program, struct cf_node *node)
{
    struct cf_action *action = &node->action;
    const uint32_t *words = action->words;
    if (action->word_count != TIMEOUTS + CF_IDLE_TIMERS || words[HOST_SHARE] > 100) {
        return "a connection table's settings are malformed";
    }
    struct cf_conntrack_config *config = cf_arena_alloc(&program->arena, 1, sizeof *config);
    if (!config) {
        return "there is no memory for the program";
    }
    enum cf_shard_source source = words[BY_INSIDE] ? CF_BY_INSIDE : CF_BY_OUTSIDE;
    uint32_t share = program->allocation.capacity;
    *config = (struct cf_conntrack_config){
        .space = cf_connection_space(action->state, program->pinned ? CF_BY_NOTHING : source),
        .state = action->state,
        .inbound = words[INBOUND],
        .loose = words[LOOSE],
        .liberal = words[LIBERAL],
        .is_reflexive = words[REFLEXIVE],
        .capacity = words[CAPACITY] && words[CAPACITY] < share ? words[CAPACITY] : share,
        .host_share = words[HOST_SHARE],
        .next = program->trackers};
    for (uint32_t timer = 0; timer < CF_IDLE_TIMERS; timer++) {
        if (words[TIMEOUTS + timer] > LONGEST_TIMEOUT) {
            return "a connection's timeout is too long";
        }
        config->timeouts[timer] = words[TIMEOUTS + timer] * CF_TICKS_PER_SECOND;
    }
    if (!program->pinned) { /* The last byte of the source, or of the destination. */
        node->tracked_by = 1 + (config->inbound == (source == CF_BY_INSIDE) ? 7 : 3);
    }
    action->tracker = program->trackers = config;
    return NULL;
}
