/* A carrier NAT's settings, and what follows from them alone: who owns each public port.
 *
 * synthesizer/model/carrier_nat.py writes the words, and docs/carrier-nat.md explains the division.
 * Addresses and ports are in host order here.
 */
#pragma once

#include "base/arena.h"
#include "datapath/flow/tracking.h"
#include "datapath/program.h"

enum { CF_MAX_TUNNELS = UINT8_MAX }; /* The greatest quota. */

struct cf_endpoint {
    uint32_t address, port;
};

struct cf_run {
    uint32_t first, count;
};

struct cf_runs {
    const struct cf_run *runs;
    uint32_t count, total;
};

/* A port forward, or with protocol and ports 0, a one-to-one mapping.  `ends` has the inside
 * endpoint, then the public one. */
struct cf_static {
    uint32_t proto;
    struct cf_endpoint ends[2];
};

/* The first words of the action, in their order. */
struct cf_carrier_settings {
    uint32_t groups, lanes;  /* A shard has a row of lanes on each address of one group. */
    uint32_t low, high;      /* The lowest and highest public port. */
    uint32_t block;          /* Ports in a block, or 0 to hand them out singly. */
    uint32_t range;          /* Ports in a deterministic range, or 0. */
    uint32_t ranges;         /* Deterministic ranges on each public address. */
    uint32_t skipped, hosts; /* After `skipped` addresses, `hosts` have a range. */
    uint32_t by_address;     /* Filtering is address-dependent. */
    uint32_t answers_syn;
    uint32_t mss;
    uint32_t timeouts[CF_TIMERS];                            /* In seconds. */
    uint32_t max_ports, max_identifiers, max_sessions, rate; /* For each subscriber. */
    uint32_t holddown, max_held; /* In seconds, and the most ports in hold-down on one core. */
    uint32_t icmp_rate;
};

/* Which shard owns each subscriber, address and port; NAT logs call this the `deal`.  Shard n is
 * in group n % groups and row n / groups.  Until a change rearranges the pool, everything is
 * assigned in order, and row n is lane n. */
struct cf_ownership {
    bool rearranged;
    uint32_t row_count;
    const uint32_t *first_groups;   /* The group of the first address of each run of the pool. */
    const uint32_t *serving_groups; /* The group that serves each group. */
    const uint32_t *lane_rows;      /* The row that owns each lane. */
    uint8_t subscribers[CF_SHARDS]; /* The shard for each value of an address's low bits. */

    /* These follow from the rest. */
    const uint32_t *addresses;            /* The pool, sorted by the group that serves it. */
    uint32_t group_starts[CF_SHARDS + 1]; /* Where each group starts in `addresses`. */
    struct cf_runs row_ports[CF_SHARDS];  /* What each row hands out: whole blocks, if any. */
};

struct cf_carrier_config {
    /* A tuple joined with a space is a record's key, but UDP's is masked first.  Both are indexed
     * by "inbound", and the spaces then by 0 for TCP and 1 for UDP. */
    struct cf_key datagram_masks[2];
    uint64_t spaces[2][2];
    struct cf_tracker tracker;
    uint32_t timeouts[CF_TIMERS + 1]; /* In ticks, and 0 for CF_NO_TIMER. */
    struct cf_carrier_settings settings;
    uint32_t max_tunnels, tunnel_ticks; /* With no tunnels allowed, ESP and GRE are dropped. */
    uint16_t state;
    const struct cf_allocation *allocation; /* That of the NAT's program. */
    uint32_t geometry;    /* A hash of the settings whose change ends every mapping. */
    const uint32_t *cuts; /* Where each lane starts, and the last one ends. */
    struct cf_runs subscribers, pool;
    struct cf_ownership ownership;
    uint32_t static_count;
    const struct cf_static *statics[2]; /* Sorted by the end that a packet shows each way. */
    char name[CF_LONGEST_NAME + 1];
    const uint32_t *words;
    uint32_t word_count;
};

/* An address's place among the runs, or `total` if it is in none. */
uint32_t cf_place_of(const struct cf_runs *runs, uint32_t address);
uint32_t cf_address_at(const struct cf_runs *runs, uint32_t place);

CF_INLINE bool cf_is_among(const struct cf_runs *runs, uint32_t address)
{
    return cf_place_of(runs, address) < runs->total;
}

CF_INLINE uint32_t cf_subscriber_shard(const struct cf_carrier_config *config, uint32_t address)
{
    return config->ownership.subscribers[address % CF_SHARDS];
}

CF_INLINE uint32_t cf_row_of(const struct cf_carrier_config *config, uint32_t shard)
{
    return shard >> __builtin_ctz(config->settings.groups);
}

/* The ports that a shard hands out on each of its addresses, besides deterministic ranges. */
CF_INLINE const struct cf_runs *cf_ports_of(const struct cf_carrier_config *config, uint32_t shard)
{
    return &config->ownership.row_ports[cf_row_of(config, shard)];
}

/* How many ports a shard hands out on all of its addresses, for each protocol. */
uint32_t cf_shard_ports(const struct cf_carrier_config *config, uint32_t shard);

/* The group that serves an address, or CF_SHARDS if that is not in the pool. */
uint32_t cf_group_of(const struct cf_carrier_config *config, uint32_t address);

/* Whether a shard hands out this port.  If so, `*first` is where its block starts, or the port. */
bool cf_hands_out(const struct cf_carrier_config *config, uint32_t shard, struct cf_endpoint end,
                  uint32_t *first);

/* ownership.c.  Fills in `config->ownership` from the action's last words, of which there
 * may be none.  Returns false if they are not valid. */
bool cf_ownership_read(struct cf_carrier_config *config, const uint32_t *words, size_t count,
                       struct cf_arena *arena);

/* The other end of the static mapping that has this end, or NULL. */
const struct cf_endpoint *cf_static_for(const struct cf_carrier_config *config, bool inbound,
                                        uint32_t proto, struct cf_endpoint end);

CF_INLINE const struct cf_endpoint *cf_one_to_one(const struct cf_carrier_config *config,
                                                  bool inbound, uint32_t address)
{
    return cf_static_for(config, inbound, 0, (struct cf_endpoint){address, 0});
}

/* The shard that holds the state of a public endpoint, or CF_SHARDS if it is not in the pool. */
uint32_t cf_public_shard(const struct cf_carrier_config *config, uint32_t proto,
                         struct cf_endpoint end);

/* The address and the first port of a subscriber's deterministic range.  False if it has none. */
bool cf_range_of(const struct cf_carrier_config *config, uint32_t subscriber,
                 struct cf_endpoint *start);
