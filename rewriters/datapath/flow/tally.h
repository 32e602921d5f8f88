/* Counts things by a hash of each, such as a host's flows, in a table that never fills.
 *
 * A slot holds 36 bits of a seeded hash, and below them its count.  Two things whose hashes agree
 * in those share a count; with a million counts, that happens to one in 65,000.
 */
#pragma once

#include "datapath/flow/store.h"

enum { CF_TALLY_COUNT_BITS = 28, CF_TALLY_MOST = (1 << CF_TALLY_COUNT_BITS) - 1 };

struct cf_tally {
    uint64_t *slots;
    uint64_t slot_count;
};

/* It has room for two counts for each of the store's records, and lasts as long as the store. */
CF_INLINE bool cf_tally_init(struct cf_tally *tally, struct cf_store *store)
{
    tally->slot_count = (uint64_t)store->capacity * 5 / 2 + 2; /* A fifth is always empty. */
    tally->slots = cf_store_map(store, tally->slot_count * sizeof *tally->slots);
    return tally->slots;
}

CF_INLINE uint64_t cf_tally_home(const struct cf_tally *tally, uint64_t hash)
{
    return (hash >> 32) * tally->slot_count >> 32;
}

CF_INLINE void cf_tally_prefetch(const struct cf_tally *tally, uint64_t hash)
{
    __builtin_prefetch(&tally->slots[cf_tally_home(tally, hash)], 1);
}

/* The slot that has the hash, or the empty one that would take it. */
CF_INLINE uint64_t *cf_tally_slot(const struct cf_tally *tally, uint64_t hash)
{
    uint64_t at = cf_tally_home(tally, hash);
    while (tally->slots[at] && (tally->slots[at] ^ hash) >> CF_TALLY_COUNT_BITS) {
        at = at + 1 == tally->slot_count ? 0 : at + 1;
    }
    return &tally->slots[at];
}

CF_INLINE void cf_tally_increment(struct cf_tally *tally, uint64_t hash)
{
    uint64_t *slot = cf_tally_slot(tally, hash);
    *slot = (*slot | hash >> CF_TALLY_COUNT_BITS << CF_TALLY_COUNT_BITS) + 1;
}

CF_INLINE uint64_t cf_tally_distance(const struct cf_tally *tally, uint64_t from, uint64_t to)
{
    return to >= from ? to - from : to + tally->slot_count - from;
}

/* A search ends at an empty slot, so each later hash whose search passes the gap moves into it. */
static inline void cf_tally_close_gap(struct cf_tally *tally, uint64_t gap)
{
    for (uint64_t at = gap;;) {
        at = at + 1 == tally->slot_count ? 0 : at + 1;
        uint64_t slot = tally->slots[at];
        if (!slot) {
            break;
        }
        uint64_t home = cf_tally_home(tally, slot);
        if (cf_tally_distance(tally, home, at) >= cf_tally_distance(tally, gap, at)) {
            tally->slots[gap] = slot;
            gap = at;
        }
    }
    tally->slots[gap] = 0;
}

CF_INLINE void cf_tally_decrement(struct cf_tally *tally, uint64_t hash)
{
    uint64_t *slot = cf_tally_slot(tally, hash);
    if ((--*slot & CF_TALLY_MOST) == 0) {
        cf_tally_close_gap(tally, (uint64_t)(slot - tally->slots));
    }
}

/* Whether one more would take a count past `percent` of `whole`.  A first one never does. */
CF_INLINE bool cf_tally_has_share(const struct cf_tally *tally, uint64_t hash, uint64_t whole,
                                  uint32_t percent)
{
    uint64_t held = *cf_tally_slot(tally, hash) & CF_TALLY_MOST;
    whole = whole < CF_TALLY_MOST ? whole : CF_TALLY_MOST;
    return held && (held + 1) * 100 > whole * percent;
}
