/* A core's events for the NAT log: a ring that the core fills and the log's thread empties.
 *
 * Nothing that must be logged happens unless the ring has room for its event.
 */
#pragma once

#include <stdatomic.h>

#include "carrier_nat/config.h"

enum { CF_JOURNAL_SIZE = 1 << 18 };

/* Each type of event, with its name in the log and its number in RFC 8158. */
#define CF_NAT_EVENTS(X)                                                                           \
    X(MAP, "map", 8)                                                                               \
    X(UNMAP, "unmap", 9)                                                                           \
    X(BLOCK, "block", 16)                                                                          \
    X(UNBLOCK, "unblock", 17)                                                                      \
    X(TUNNEL, "tunnel", 4)                                                                         \
    X(UNTUNNEL, "untunnel", 5)                                                                     \
    X(NO_ADDRESS, "addresses_exhausted", 3)                                                        \
    X(NO_PORT, "ports_exhausted", 12)                                                              \
    X(QUOTA, "quota_exceeded", 13)                                                                 \
    X(FULL, "table_full", 13)

enum cf_nat_event_type {
#define CF_AS_NAT_EVENT(name, text, number) CF_NAT_EVENT_##name,
    CF_NAT_EVENTS(CF_AS_NAT_EVENT)
#undef CF_AS_NAT_EVENT
};

struct cf_nat_event {
    uint64_t time, since; /* In milliseconds of steady time: see io/clock.h. */
    uint32_t inside, public;
    union {
        uint32_t limit;
        uint32_t remote; /* Of a tunnel. */
    };
    uint16_t inside_port, port, last_port;
    uint16_t state;
    uint8_t type, proto;
};

/* With `added` first, GCC 14 takes a store to `entries` for an overflow of it, and warns. */
struct cf_journal {
    _Alignas(CF_CACHE_LINE) struct cf_nat_event entries[CF_JOURNAL_SIZE];
    _Alignas(CF_CACHE_LINE) _Atomic uint32_t added;
    _Alignas(CF_CACHE_LINE) _Atomic uint32_t taken;
};

CF_INLINE bool cf_journal_has_room(const struct cf_journal *journal)
{
    return journal->added - journal->taken < CF_JOURNAL_SIZE;
}

/* The entry is lost if the ring is full. */
CF_INLINE void cf_journal_add(struct cf_journal *journal, struct cf_nat_event entry)
{
    uint32_t added = atomic_load_explicit(&journal->added, memory_order_relaxed);
    if (!cf_journal_has_room(journal)) {
        return;
    }
    journal->entries[added % CF_JOURNAL_SIZE] = entry;
    atomic_store_explicit(&journal->added, added + 1, memory_order_release);
}
