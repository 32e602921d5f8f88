/* One core's recent drops, by address and reason, for `chainfold why`.
 *
 * It is a direct-mapped cache of counters, so that a drop costs one cache line and no search.  A
 * counter displaces any other in its place, which makes every count a lower bound.
 */
#pragma once

#include "datapath/program.h"

enum { CF_DROP_COUNTER_BITS = 14, CF_DROP_MEMORY_TICKS = 300 * CF_TICKS_PER_SECOND };

struct cf_drop_counter {
    uint32_t address; /* In network order. */
    uint8_t entry;    /* The port that the packets came in by, which tells chains apart. */
    uint8_t reason;
    uint32_t packets;
    uint32_t first, last; /* In ticks. */
};

struct cf_drop_counts {
    struct cf_drop_counter all[1 << CF_DROP_COUNTER_BITS];
};

CF_INLINE struct cf_drop_counter *cf_drop_counter_for(struct cf_drop_counts *counts,
                                                      uint32_t address, uint32_t reason)
{
    uint64_t hash =
        ((uint64_t)reason << 32 | address) * 0x9e3779b97f4a7c15; /* Fibonacci hashing. */
    return &counts->all[hash >> (64 - CF_DROP_COUNTER_BITS)];
}

/* Whether the counter is this address's and this reason's, and is recent. */
CF_INLINE bool cf_counts_drops_of(const struct cf_drop_counter *counter, uint32_t address,
                                  uint32_t reason, uint32_t now)
{
    return counter->packets && counter->address == address && counter->reason == reason &&
           now - counter->last <= CF_DROP_MEMORY_TICKS;
}

/* Counts a drop under the packet's source.  Drops that the chain itself asks for are left out: they
 * can come in floods, and the chain's own lines explain them. */
void cf_note_drop(struct cf_drop_counts *counts, const struct cf_packet *packet,
                  enum cf_verdict reason, uint32_t now);
