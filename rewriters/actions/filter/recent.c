/* Lists of addresses, each with the times at which it was last seen, as Linux's `recent` has them.
 */
#include "actions/filter/buckets.h"
#include "actions/filter/filter.h"

enum { COMMAND = 2, BY_DESTINATION, MASK, SECONDS, HIT_COUNT, INVERTED }; /* RECENT's arguments. */
enum { SET, CHECK, UPDATE, REMOVE };

/* One shard alone has more entries than Linux's 100, so no address is forgotten sooner than there.
 */
enum { ENTRIES = 128, FEWEST_TIMES = 32, NOWHERE = ENTRIES };

/* One shard of a list. */
struct list {
    uint32_t addresses[ENTRIES];
    uint64_t turns[ENTRIES]; /* When each was last noted, by `notes`.  0 is a free entry. */
    uint64_t hits[ENTRIES];  /* How often each was noted. */
    uint64_t notes;
    uint64_t times[]; /* A ring for each entry, whose size is a power of two. */
};

const char *cf_prepare_recent(struct cf_program *program, struct cf_node *node)
{
    const uint32_t *words = node->action.words;
    if (words[COMMAND] > REMOVE || node->action.output_count != 2) {
        return "a use of a recent list is malformed";
    }
    size_t ring = FEWEST_TIMES;
    while (ring < words[HIT_COUNT]) {
        ring *= 2;
    }
    size_t size = sizeof(struct list) + ENTRIES * ring * sizeof(uint64_t);
    return cf_need_step_state(program, node, CF_RECENT_LIST, cf_step_name(&node->action), size);
}

static uint32_t find(const struct list *list, uint32_t address)
{
    uint32_t at = 0;
    while (at < ENTRIES && (list->addresses[at] != address || !list->turns[at])) {
        at++;
    }
    return at;
}

/* Takes a free entry, or else the one that was noted longest ago. */
static uint32_t add(struct list *list, uint32_t address)
{
    uint32_t oldest = 0;
    for (uint32_t at = 1; at < ENTRIES; at++) {
        oldest = list->turns[at] < list->turns[oldest] ? at : oldest;
    }
    list->addresses[oldest] = address;
    list->hits[oldest] = 0;
    return oldest;
}

static void note(struct list *list, size_t ring, uint32_t at, uint64_t now)
{
    list->times[at * ring + (list->hits[at]++ & (ring - 1))] = now;
    list->turns[at] = ++list->notes;
}

/* Times are noted in order, so there are enough recent hits if the earliest of them is recent. */
static bool has_enough_hits(const struct list *list, size_t ring, uint32_t at,
                            const uint32_t *words, uint64_t now)
{
    uint64_t wanted = words[HIT_COUNT] ? words[HIT_COUNT] : 1;
    if (list->hits[at] < wanted) {
        return false;
    }
    uint64_t earliest = list->times[at * ring + ((list->hits[at] - wanted) & (ring - 1))];
    return !words[SECONDS] ||
           (int64_t)(now - earliest) <= (int64_t)(words[SECONDS] * CF_NS_PER_SECOND);
}

int cf_test_recent(struct cf_engine *engine, struct cf_packet *packet)
{
    const uint32_t *words = packet->node->action.words;
    uint32_t address = cf_address_in(packet->data, words[BY_DESTINATION]) & words[MASK];
    uint32_t shard = cf_shard_under(address, words[MASK]);
    if (!cf_owns_shard(engine, packet, shard)) {
        return CF_MUST_STEER;
    }
    struct cf_step_state *state = cf_step_state_of(engine->catalog->steps, packet->node);
    struct list *list = cf_step_part(state, shard);
    size_t ring = (state->need.part_size - sizeof *list) / (ENTRIES * sizeof *list->times);
    uint32_t at = find(list, address);
    bool matches = at != NOWHERE;
    if (words[COMMAND] == SET) {
        note(list, ring, matches ? at : add(list, address), engine->step_ns);
        matches = true;
    } else if (matches && words[COMMAND] == REMOVE) {
        list->turns[at] = 0;
    } else if (matches) {
        matches = has_enough_hits(list, ring, at, words, engine->step_ns);
        if (words[COMMAND] == UPDATE && matches != words[INVERTED]) {
            note(list, ring, at, engine->step_ns);
        }
    }
    return matches != words[INVERTED] ? CF_HOLDS : CF_FAILS;
}
