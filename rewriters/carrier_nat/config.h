/* A carrier NAT's settings, and what follows from them alone: who owns each public port.
 *
 * synthesizer/carrier.py writes the words, and docs/carrier-nat.md explains the division.
 * Addresses and ports are in host order here.
 */
#pragma once

#include "base/arena.h"
#include "carrier_nat/tcp_state.h"
#include "datapath/program.h"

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

/* A forward, or with protocol and ports 0, a one-to-one mapping.  Indexed by "inbound". */
struct cf_static {
    uint32_t proto;
    struct cf_endpoint ends[2];
};

/* The first words, in their order. */
struct cf_carrier_settings {
    uint32_t groups, lanes;  /* A shard has a row of lanes on each address of one group. */
    uint32_t low, high;      /* Of the ports. */
    uint32_t block;          /* Ports in a block, or 0 to hand them out singly. */
    uint32_t range;          /* Ports in a deterministic range, or 0. */
    uint32_t ranges;         /* On each address. */
    uint32_t skipped, hosts; /* Of the subscribers' addresses, those that have a range. */
    uint32_t by_address;     /* Filtering is address-dependent. */
    uint32_t answers_syn;
    uint32_t mss;
    uint32_t timeouts[CF_TIMERS];                               /* In seconds. */
    uint32_t most_ports, most_identifiers, most_sessions, rate; /* For each subscriber. */
    uint32_t rest, most_resting;
    uint32_t icmp_rate;
};

/* Who owns what.  Shard n is in group n % groups and row n / groups.  A NAT that has never been
 * rearranged deals everything in order, and its row n is lane n. */
struct cf_deal {
    bool rearranged;
    uint32_t row_count;
    const uint32_t *turns;          /* The group of the first address of each run of the pool. */
    const uint32_t *heirs;          /* The group that serves each group. */
    const uint32_t *lane_rows;      /* The row that owns each lane. */
    uint8_t subscribers[CF_SHARDS]; /* The shard for each value of an address's low bits. */

    /* These follow from the rest. */
    const uint32_t *addresses;            /* The pool, by the group that serves it... */
    uint32_t group_starts[CF_SHARDS + 1]; /* ...and where each group starts there. */
    struct cf_runs row_ports[CF_SHARDS];  /* What each row hands out: whole blocks, if any. */
};

struct cf_carrier_config {
    /* Both by direction, then by whether it is not TCP: what makes a tuple a record's key. */
    struct cf_key masks[2][2];
    uint64_t spaces[2][2];
    struct cf_connection_steps steps;
    struct cf_carrier_settings is;
    uint16_t state;
    const struct cf_allocation *allocation; /* Its program's. */
    uint32_t geometry;    /* A hash of the settings that no mapping can outlive. */
    const uint32_t *cuts; /* Where each lane starts, and the last one ends. */
    struct cf_runs subscribers, pool;
    struct cf_deal deal;
    uint32_t static_count;
    const struct cf_static *statics[2]; /* Sorted by the end that a packet shows each way. */
    char name[CF_LONGEST_NAME + 1];
    const uint32_t *words;
    uint32_t word_count;
};

/* NULL if the words are not sound.  They must outlive the result. */
const struct cf_carrier_config *cf_layout_read(const uint32_t *words, uint32_t count,
                                               uint16_t state,
                                               const struct cf_allocation *allocation,
                                               struct cf_arena *arena);

/* An address's place among the runs, or `total` if it is in none. */
uint32_t cf_place_of(const struct cf_runs *runs, uint32_t address);
uint32_t cf_address_at(const struct cf_runs *runs, uint32_t place);

CF_INLINE bool cf_is_among(const struct cf_runs *runs, uint32_t address)
{
    return cf_place_of(runs, address) < runs->total;
}

CF_INLINE uint32_t cf_subscriber_shard(const struct cf_carrier_config *config, uint32_t address)
{
    return config->deal.subscribers[address % CF_SHARDS];
}

CF_INLINE uint32_t cf_row_of(const struct cf_carrier_config *config, uint32_t shard)
{
    return shard >> __builtin_ctz(config->is.groups);
}

/* The ports that a shard hands out on each of its addresses, besides deterministic ranges. */
CF_INLINE const struct cf_runs *cf_ports_of(const struct cf_carrier_config *config, uint32_t shard)
{
    return &config->deal.row_ports[cf_row_of(config, shard)];
}

/* How many that makes on all of its addresses, for each protocol. */
uint32_t cf_shard_ports(const struct cf_carrier_config *config, uint32_t shard);

/* The group that serves an address, or CF_SHARDS if that is not in the pool. */
uint32_t cf_group_of(const struct cf_carrier_config *config, uint32_t address);

/* Whether a shard hands out this port.  If so, `*first` is where its block starts, or the port. */
bool cf_hands_out(const struct cf_carrier_config *config, uint32_t shard, struct cf_endpoint end,
                  uint32_t *first);

/* deal.c: fills in `layout->deal` from the words after the NAT's name, of which there may be none.
 * False if they are not sound. */
bool cf_deal_read(struct cf_carrier_config *config, const uint32_t *words, size_t count,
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
