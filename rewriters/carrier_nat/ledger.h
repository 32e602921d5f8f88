/* One core's account of the public ports and blocks that are in use or resting.
 *
 * It has a slot for each record, in memory that outlives the process.  A slot is filled before the
 * first packet leaves with that port, so it is exact after any crash.  holddown/holddown.h says who
 * reads it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    CF_IN_USE = 0, /* In place of a tick. */
    CF_EVERY_PROTOCOL = 0,
    CF_EVERY_CHAIN = 0,
};

/* A run of public ports that no other subscriber may have yet.  It is also the form that they take
 * in files and on the control socket: see docs/formats.md. */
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
            uint32_t until; /* The last tick of its rest, or CF_IN_USE. */
            uint32_t proto : 8, chain : 24;
        };
        uint64_t terms;
    };
};

/* Rounds up past CF_IN_USE, since ticks wrap. */
static inline uint32_t cf_resting_until(uint32_t tick)
{
    return tick == CF_IN_USE ? tick + 1 : tick;
}

/* Slot 0 belongs to no record.  Its `until` is the number of the last slot that was ever filled. */
static inline void cf_ledger_put(struct cf_hold *ledger, uint32_t number, struct cf_hold hold)
{
    if (number > ledger[0].until) {
        __atomic_store_n(&ledger[0].until, number, __ATOMIC_RELAXED);
    }
    __atomic_store_n(&ledger[number].terms, hold.terms, __ATOMIC_RELAXED);
    __atomic_store_n(&ledger[number].ports, hold.ports, __ATOMIC_RELEASE);
}

static inline void cf_ledger_clear(struct cf_hold *ledger, uint32_t number)
{
    __atomic_store_n(&ledger[number].ports, 0, __ATOMIC_RELAXED);
}

/* From any thread. */
static inline struct cf_hold cf_ledger_get(const struct cf_hold *ledger, uint32_t number)
{
    struct cf_hold hold;
    hold.ports = __atomic_load_n(&ledger[number].ports, __ATOMIC_ACQUIRE);
    hold.terms = __atomic_load_n(&ledger[number].terms, __ATOMIC_RELAXED);
    return hold;
}
