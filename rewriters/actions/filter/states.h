/* The buckets and lists of filters' rules.
 *
 * Each has memory of its own, so a flood through one rule takes nothing from another.  That memory
 * has a part for each shard, which only the shard's owner uses, so a shard that moves to another
 * core of this process keeps its state.  The two cores may overlap for one burst.  A part therefore
 * holds no pointers, and each index in it is masked as it is used.
 *
 * A catalog has the states that its programs name.  It shares them with the catalog before it,
 * which is how they outlive a program.
 */
#pragma once

#include "datapath/flow/store.h"
#include "datapath/program.h"

enum cf_step_kind { CF_ONE_BUCKET, CF_KEYED_BUCKETS, CF_RECENT_LIST, CF_ERROR_LIMITS };

/* What a node needs.  Nodes with the same identity share a state. */
struct cf_step_need {
    uint64_t identity;
    uint32_t part_size;  /* In bytes. */
    uint32_t part_count; /* CF_SHARDS, or 1 for a lone bucket, which is in shard 0. */
    bool pinned;         /* The owner of shard 0 uses every part. */
};

struct cf_step_state {
    struct cf_step_need need;
    uint32_t users; /* Counts catalogs.  For the control thread only. */
    _Alignas(16) uint8_t parts[];
};

struct cf_step_states {
    uint64_t seed; /* Of the hash that places buckets. */
    uint32_t count;
    struct cf_step_state *all[]; /* By rising identity. */
};

/* For an action's `prepare` handler.  `name` tells the state from the function's others.  Of nodes
 * with one name, the one that asks for the largest parts decides. */
const char *cf_need_step_state(struct cf_program *program, struct cf_node *node,
                               enum cf_step_kind kind, uint64_t name, size_t part_size);

/* Sets `*states` to those of the programs, some of which may be NULL, or to NULL if they have none.
 * Any that `earlier` has are kept.  Returns NULL, or why that failed. */
const char *cf_step_states_make(struct cf_step_states **states, struct cf_program *const *programs,
                                uint32_t count, const struct cf_step_states *earlier,
                                uint64_t seed);
void cf_step_states_free(struct cf_step_states *states);

/* Forgets all about shards that no core of this process has any longer.  What they remembered would
 * be out of date if they came back. */
void cf_step_states_forget(const struct cf_step_states *states, cf_shard_set lost);

/* The first place in `all` whose identity is not lower. */
CF_INLINE uint32_t cf_step_state_place(const struct cf_step_states *states, uint64_t identity)
{
    uint32_t low = 0;
    for (uint32_t high = states->count; low < high;) {
        uint32_t middle = (low + high) / 2;
        if (states->all[middle]->need.identity < identity) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* The state of a node whose program is among those that `states` was made for. */
CF_INLINE struct cf_step_state *cf_step_state_of(const struct cf_step_states *states,
                                                 const struct cf_node *node)
{
    return states->all[cf_step_state_place(states, node->action.need->identity)];
}

CF_INLINE void *cf_step_part(struct cf_step_state *state, uint32_t shard)
{
    return state->parts + (size_t)(shard & (state->need.part_count - 1)) * state->need.part_size;
}

/* The lowest bits of an address that its mask leaves.  Both are in host order. */
CF_INLINE uint32_t cf_shard_under(uint32_t address, uint32_t mask)
{
    return mask ? ((address & mask) >> __builtin_ctz(mask)) % CF_SHARDS : 0;
}
