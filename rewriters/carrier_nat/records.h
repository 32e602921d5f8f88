/* All that one core's carrier NATs remember, as cache lines in one table of fixed size.
 *
 *     slice <- block <- mapping -> subscriber
 *                          ^
 *                lease ----+---- peer <- connection
 *
 * An arrow is a reference, which keeps its target alive; blocks and peers are there only in the
 * modes that need them.  A known packet reads one record: its connection for TCP, and otherwise its
 * mapping, or its peer if filtering is address-dependent.  Each of those holds the translation.
 */
#pragma once

#include "carrier_nat/ledger.h"
#include "carrier_nat/tcp_state.h"
#include "datapath/flow/hash_index.h"
#include "datapath/flow/reservations.h"

enum cf_kind {
    CF_FREE,
    CF_MAPPING,    /* An inside endpoint and its public one. */
    CF_PEER,       /* A remote address that a mapping has sent to. */
    CF_CONNECTION, /* Of TCP. */
    CF_LEASE,      /* What PCP has promised. */
    CF_RESTING,    /* A freed port.  It keeps the inbound key of its mapping. */
    CF_SUBSCRIBER,
    CF_SLICE, /* One shard's ports on one public address. */
    CF_BLOCK,
};

enum { CF_PROTOCOLS = 3, CF_NONCE = 12 };

enum { /* Flags. */
       CF_FORWARDED = 1,
       CF_IN_RANGE = 2, /* Its port is in the subscriber's deterministic range. */
       CF_LEASED = 4,
       CF_REQUESTED = 8, /* PCP made it. */
       CF_SHUT = 16,     /* PCP has closed it, and it lives on only for its connections. */
       CF_RETIRED =
           32, /* A resting port or a block that has left `ports`, and its slice's count. */
};

struct cf_subscriber {
    uint32_t address; /* Its public one. */
    uint16_t live[CF_PROTOCOLS], resting[CF_PROTOCOLS], in_range[CF_PROTOCOLS];
    uint16_t sessions;
    uint32_t credit; /* For new state, in eighths. */
    uint32_t blocks; /* The first of a list. */
};

/* A slice or a block. */
struct cf_holder {
    uint16_t used[CF_PROTOCOLS]; /* A slice that is cut into blocks counts those in the first. */
    uint16_t last_port;
    uint32_t slice, next, born;
};

struct cf_record {
    union {
        struct {
            struct cf_key keys[2]; /* All are by "inbound". */
            struct cf_changes changes[2];
            union {
                uint32_t acknowledged[2]; /* A connection's.  `flags` has a bit for each known. */
                struct {
                    uint32_t holder, born; /* A mapping's. */
                };
            };
        };
        struct {
            struct cf_key key;
            union {
                struct cf_subscriber subscriber;
                struct cf_holder holds;
                uint8_t nonce[CF_NONCE];
            };
        };
    };
    uint32_t expires; /* The last tick at which it is alive for its own sake. */
    uint32_t parent;  /* Or the next free record. */
    uint32_t children;
    uint8_t kind, phase, flags, shard;
} __attribute__((aligned(CF_CACHE_LINE)));

_Static_assert(sizeof(struct cf_record) == CF_CACHE_LINE, "a lookup reads one line");

/* What one shard has taken of a NAT's pool, in use or resting.  Forwards and deterministic ranges
 * are not counted.  The control thread reads it. */
struct cf_shard_use {
    uint64_t ports[CF_PROTOCOLS], blocks;
};

struct cf_records {
    struct cf_index index;
    struct cf_record *all; /* From 1.  Record 0 is never used. */
    uint32_t capacity;
    uint32_t used; /* Records above this have never been used. */
    uint32_t free;
    uint32_t count;
    struct cf_hold *ledger;         /* With a slot for each record, or NULL. */
    const _Atomic uint32_t *chains; /* For the ledger: each NAT's chain, by state. */
    uint32_t of_kind[CF_BLOCK + 1];
    uint32_t of_state[CF_MAX_TABLES];
    uint64_t ports[CF_MAX_TABLES][CF_PROTOCOLS]; /* In use or resting. */
    struct cf_room room;
    struct cf_shard_use (*use)[CF_SHARDS]; /* By state, then by shard. */
};

bool cf_records_init(struct cf_records *records, uint32_t capacity, uint64_t seed);
void cf_records_destroy(struct cf_records *records);
size_t cf_records_bytes(const struct cf_records *records);

/* Alive or not.  NULL if there is none. */
struct cf_record *cf_records_find(const struct cf_records *records, struct cf_key key);

/* Stores a copy of `record` under its keys, and counts it in its parent.  There must be room. */
struct cf_record *cf_records_add(struct cf_records *records, const struct cf_record *record);
void cf_records_remove(struct cf_records *records, struct cf_record *record);

/* Keeps a resting port, or a block that is nobody's, until this tick at least. */
void cf_records_prolong(struct cf_records *records, struct cf_record *record, uint32_t tick);

/* Turns a mapping into a resting port. */
void cf_records_retire(struct cf_records *records, struct cf_record *mapping);

CF_INLINE uint32_t cf_number_of(const struct cf_records *records, const struct cf_record *record)
{
    return record ? (uint32_t)(record - records->all) : 0;
}

CF_INLINE uint32_t cf_protocol_number(uint32_t proto)
{
    return (uint32_t)(proto == CF_UDP) + 2U * (proto == CF_ICMP);
}

CF_INLINE bool cf_has_expired(const struct cf_record *record, uint32_t now)
{
    return (int32_t)(now - record->expires) > 0;
}

CF_INLINE bool cf_is_alive(const struct cf_record *record, uint32_t now)
{
    return record->children || !cf_has_expired(record, now);
}

/* The top of a key. */
CF_INLINE uint64_t cf_space(uint16_t state, enum cf_kind kind, bool inbound)
{
    return (uint64_t)(1U << 15 | state) << 48 | (uint64_t)(2 * kind + inbound) << 40;
}

CF_INLINE uint16_t cf_state_of(const struct cf_record *record)
{
    return (record->keys[record->kind == CF_RESTING].rest >> 48) % CF_MAX_TABLES;
}

/* As much of a packet's tuple as a record of this kind is known by. */
CF_INLINE struct cf_key cf_part_of(struct cf_key tuple, enum cf_kind kind, bool inbound)
{
    uint64_t remote_address = inbound ? UINT32_MAX : (uint64_t)UINT32_MAX << 32;
    uint64_t remote_port = inbound ? 0xffff : 0xffff0000;
    tuple.addresses &= kind == CF_CONNECTION || kind == CF_PEER ? UINT64_MAX : ~remote_address;
    tuple.rest &= kind == CF_CONNECTION ? 0xffffffffff : 0xffffffffff ^ remote_port;
    return tuple;
}

CF_INLINE struct cf_key cf_key_for(uint16_t state, enum cf_kind kind, bool inbound,
                                   struct cf_key tuple)
{
    tuple = cf_part_of(tuple, kind, inbound);
    return (struct cf_key){tuple.addresses, tuple.rest | cf_space(state, kind, inbound)};
}

/* Takes a step, for a packet whose TCP header, if it has one, is at `transport`. */
CF_INLINE void cf_renew(struct cf_record *record, struct cf_connection_step step, bool inbound,
                        bool acknowledges, const uint8_t *transport, uint32_t now)
{
    uint32_t keep = -(uint32_t)!acknowledges;
    uint32_t *known = &record->acknowledged[inbound];
    record->phase = step.phase;
    record->expires = step.ticks ? now + step.ticks : record->expires;
    record->flags |= acknowledges ? 1 + inbound : 0;
    *known = (*known & keep) | (cf_load32(transport + CF_TCP_ACKNOWLEDGED) & ~keep);
}
