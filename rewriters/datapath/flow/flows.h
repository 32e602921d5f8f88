/* One core's flows, of every state table.  Only that core touches them, so there are no locks.
 *
 * A flow is one cache line that holds both of its keys; the tuple that a packet gets is the mirror
 * of the other direction's key.
 *
 * All memory is taken at start-up.  A lookup treats an expired flow as gone; a sweep, a few flows
 * at a time, reclaims those that nothing looks up.
 *
 * To refuse a flow costs no more than to make one, so that a host which is refused cannot slow the
 * others.  The price is that what an expired flow held may be refused until the sweep has come by,
 * which it does once a second.  Counts follow from each flow's keys, so those must never change.
 */
#pragma once

#include "datapath/flow/hash_index.h"
#include "datapath/flow/host_quota.h"
#include "datapath/flow/port_bitmaps.h"
#include "datapath/flow/reservations.h"

/* What a flow has that depends on the program, besides its keys. */
struct cf_label {
    uint16_t mapping;
    uint8_t shard, shard_skew;
};

struct cf_flow {
    struct cf_key keys[2]; /* Forward, reply.  All zero, which no lookup's is, once removed. */
    struct cf_changes changes[2]; /* By direction. */
    uint32_t expires;             /* The last tick at which it is alive. */
    union {
        uint32_t next_free;
        struct cf_label other; /* While it is live: see datapath/flow/migration/migration.h. */
    };
    uint16_t mapping;
    uint8_t progress; /* See timeouts.h. */
    uint8_t shard;    /* Of its forward key.  Whoever makes the flow sets it. */
    bool live;
    bool counted;       /* Against its host's share. */
    uint8_t shard_skew; /* Its replies come to shard `shard ^ shard_skew`.  Nearly always 0. */
    uint8_t standing;   /* An enum cf_standing of datapath/flow/migration/migration.h, or 0. */
} __attribute__((aligned(CF_CACHE_LINE)));

_Static_assert(sizeof(struct cf_flow) == CF_CACHE_LINE, "a lookup reads one line");

struct cf_flows {
    struct cf_index index;
    struct cf_flow *flows; /* From 1.  Flow 0 is never live. */
    uint32_t capacity;
    uint32_t used; /* Flows above this have never been used. */
    uint32_t free;
    uint32_t live;
    uint32_t sweep_at;
    uint64_t created, expired;
    struct cf_tracking tracking;
    uint32_t table_sizes[CF_MAX_TABLES];
    uint16_t next_ports[CF_MAX_NAT_RULES];  /* For sequential ranges. */
    uint32_t next_choice[CF_MAX_NAT_RULES]; /* For round robin, by a lookup's first mapping. */

    struct cf_crowds crowds;
    struct cf_hosts hosts;
    uint64_t version; /* Of the catalog that `room` and `limits_hosts` are for. */
    bool recounting;  /* This pass of the sweep counts flows from before their host had a limit. */
    uint32_t full_at; /* The last tick in which a sweep for room found nothing. */
    struct cf_room room;
    bool limits_hosts[CF_MAX_NAT_RULES];
};

/* Which shards this core owns, one bit each. */
typedef uint64_t cf_shard_set;

bool cf_flows_init(struct cf_flows *flows, uint32_t capacity, uint64_t seed);
void cf_flows_destroy(struct cf_flows *flows);
size_t cf_flows_bytes(const struct cf_flows *flows);

/* Takes on the shares and limits of a new catalog. */
void cf_flows_follow(struct cf_flows *flows, const struct cf_catalog *catalog);

/* Makes a flow for the absent forward key `key`.  On failure returns NULL and sets `*why`. */
struct cf_flow *cf_flows_create(struct cf_flows *flows, struct cf_key key, uint64_t hash,
                                const struct cf_nat_rule *mapping, cf_shard_set owned, uint32_t now,
                                enum cf_verdict *why);
/* Stores a copy of a flow from elsewhere, in place of any that has one of its keys.  False if there
 * is no room but what is promised to other chains. */
bool cf_flows_adopt(struct cf_flows *flows, const struct cf_flow *flow);
/* The same, but beside any that has one of its keys.  NULL if there is no room. */
struct cf_flow *cf_flows_add(struct cf_flows *flows, const struct cf_flow *flow);
/* Starts to fetch what cf_flows_create would most likely read. */
void cf_flows_prepare(const struct cf_flows *flows, struct cf_key key, uint64_t hash,
                      const struct cf_nat_rule *mapping);
void cf_flows_remove(struct cf_flows *flows, struct cf_flow *flow);

/* Looks at the next `count` flows.  Returns whether that finished a pass over them all. */
bool cf_flows_sweep(struct cf_flows *flows, uint32_t count, uint32_t now);

CF_INLINE uint64_t cf_flow_space(uint16_t table, bool reply, bool turned)
{
    return (uint64_t)(1 << 15 | table << 2 | reply << 1 | turned) << 48;
}

CF_INLINE bool cf_flow_expired(const struct cf_flow *flow, uint32_t now)
{
    return (int32_t)(now - flow->expires) > 0;
}

/* Notes an event of timeouts.h, which decides how long the flow may now idle. */
CF_INLINE void cf_flow_renew(struct cf_flow *flow, const struct cf_tracking *tracking,
                             uint32_t event, const struct cf_hit *hit, uint32_t now)
{
    struct cf_step step = tracking->steps[event][flow->progress];
    flow->progress = step.progress;
    flow->expires = now + hit->timeouts[step.timeout];
}

/* What a lookup adds to the tuple of a packet that entered by `entry`, to make a flow's key. */
CF_INLINE uint64_t cf_lookup_space(const struct cf_lookup *lookup, uint32_t entry)
{
    return lookup->space | (lookup->reply ? 0 : (uint64_t)entry << 40);
}

/* Where the flow goes on, or NULL if it has expired or this lookup has no such mapping. */
CF_INLINE const struct cf_hit *cf_hit_for(const struct cf_lookup *lookup,
                                          const struct cf_flow *flow, uint32_t now)
{
    const struct cf_hit *hit = lookup->hits_by_id[flow->mapping & lookup->id_mask];
    return CF_LIKELY(hit->id == flow->mapping && !cf_flow_expired(flow, now)) ? hit : NULL;
}

/* The flow that has `key`, expired or not, or NULL. */
struct cf_flow *cf_flows_find(const struct cf_flows *flows, struct cf_key key, uint64_t hash);
