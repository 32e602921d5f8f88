/* One core's table of the public ports and blocks that are in use or in hold-down.
 *
 * It has a slot for each record, in memory that outlives the process.  A slot is filled before
 * the first packet leaves with that port, so the table is exact after any crash.
 * holddown/holddown.h says who reads it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    CF_IN_USE = 0, /* In place of a tick. */
    CF_EVERY_PROTOCOL = 0,
    CF_EVERY_CHAIN = 0,
};

/* A run of public ports that no other subscriber may have yet.  Files and the control socket
 * carry the same bytes: see docs/formats.md. */
struct cf_hold {
    union {
        struct {
            uint32_t address; /* 0 in an empty slot. */
            uint16_t first, last;
        };
        uint64_t ports;
    };
    union {
        struct {
            uint32_t until; /* The last tick of its hold-down, or CF_IN_USE. */
            uint32_t proto : 8, chain : 24;
        };
        uint64_t terms;
    };
};

/* A tick as a value of `until`.  Ticks wrap, so one may equal CF_IN_USE, and is then rounded up. */
static inline uint32_t cf_holddown_until(uint32_t tick)
{
    return tick == CF_IN_USE ? tick + 1 : tick;
}

/* Slot 0 belongs to no record.  Its `until` is the number of the last slot that was ever filled. */
static inline void cf_held_table_put(struct cf_hold *table, uint32_t number, struct cf_hold hold)
{
    if (number > table[0].until) {
        __atomic_store_n(&table[0].until, number, __ATOMIC_RELAXED);
    }
    __atomic_store_n(&table[number].terms, hold.terms, __ATOMIC_RELAXED);
    __atomic_store_n(&table[number].ports, hold.ports, __ATOMIC_RELEASE);
}

static inline void cf_held_table_clear(struct cf_hold *table, uint32_t number)
{
    __atomic_store_n(&table[number].ports, 0, __ATOMIC_RELAXED);
}

/* Any thread may call this. */
static inline struct cf_hold cf_held_table_get(const struct cf_hold *table, uint32_t number)
{
    struct cf_hold hold;
    hold.ports = __atomic_load_n(&table[number].ports, __ATOMIC_ACQUIRE);
    hold.terms = __atomic_load_n(&table[number].terms, __ATOMIC_RELAXED);
    return hold;
}
