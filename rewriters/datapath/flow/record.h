/* The unit of the flow store: one cache line, so that a known packet reads only one.
 *
 * A NAPT, a load balancer and Click's rewriters keep one record of kind CF_FLOW for each flow.  It
 * holds both keys, and the tuple that a packet gets is the mirror of the other direction's key.
 *
 * A stateful firewall keeps one record for each connection: see conntrack/connections.h.
 *
 * A carrier NAT keeps a tree of records:
 *
 *     slice <- block <- mapping -> subscriber
 *                          ^
 *                lease ----+---- peer <- connection
 *
 * An arrow is a reference, which keeps its target alive.  Blocks and peers exist only in the modes
 * that need them.  A TCP packet is translated by its connection.  Any other is translated by its
 * mapping, or by its peer if filtering is address-dependent.
 */
#pragma once

#include "packet/edit.h"

/* Rewriters exchange the numbers up to CF_TUNNEL when shards move, so those must not change. */
enum cf_kind {
    CF_FREE,
    CF_MAPPING,    /* An inside endpoint and its public one. */
    CF_PEER,       /* A remote address that a mapping has sent to. */
    CF_CONNECTION, /* A TCP connection through a mapping. */
    CF_LEASE,      /* A mapping's lifetime, as granted by PCP. */
    CF_HELD_PORT,  /* A freed port in hold-down.  It keeps only the inbound key of its mapping. */
    CF_TUNNEL_REQUEST, /* A subscriber sends ESP or GRE to a remote address. */
    CF_TUNNEL,         /* Who has ESP or GRE between a public and a remote address. */
    CF_SUBSCRIBER,
    CF_SLICE, /* One shard's ports on one public address. */
    CF_BLOCK, /* Consecutive ports that one subscriber has been given at once. */
    CF_FLOW,
    CF_TRACKED_CONNECTION, /* A firewall's.  Its number is exchanged too. */
    CF_KINDS
};

enum { CF_PROTOCOLS = 3, CF_NONCE = 12 };

/* Bits of a record's `flags`.  A connection has those of tracking.h instead. */
enum {
    CF_FORWARDED = 1,     /* The mapping is that of a static port forward. */
    CF_IN_RANGE = 2,      /* The mapping's port is in the subscriber's deterministic range. */
    CF_LEASED = 4,        /* The mapping has a lease. */
    CF_REQUESTED = 8,     /* A PCP request made the mapping. */
    CF_SHUT = 16,         /* PCP has closed the mapping, which lives on only for its children. */
    CF_RETIRED = 32,      /* The held port or block is outside `ports`, so its slice omits it. */
    CF_HOST_COUNTED = 64, /* The flow counts against its host's share. */
};

/* The fields of a flow that depend on the program, besides its keys. */
struct cf_label {
    uint16_t rule;
    uint8_t shard, shard_skew;
};

struct cf_subscriber {
    uint32_t address; /* The public address that the subscriber is paired with. */
    uint16_t live[CF_PROTOCOLS], held[CF_PROTOCOLS], in_range[CF_PROTOCOLS]; /* Port counts. */
    uint16_t sessions;
    uint32_t credit; /* Tokens for new state, of which one new flow takes CF_TICKS_PER_SECOND. */
    uint32_t blocks; /* The record number of its first block. */
};

/* A slice or a block, from which mappings take their ports. */
struct cf_holder {
    uint16_t used[CF_PROTOCOLS]; /* A slice that is cut into blocks counts those in used[0]. */
    uint16_t last_port;
    uint32_t slice, next; /* Record numbers: a block's slice, and its subscriber's next block. */
    uint32_t born;
};

/* One end of a firewall's TCP connection, as its segments show it. */
struct cf_tcp_side {
    uint32_t sent;    /* The end of the data that it has sent. */
    uint32_t allowed; /* How far the other end's windows have allowed it to send. */
    uint32_t widest;  /* The widest window that it has offered, or 0 if it has not been seen. */
    uint32_t acknowledged; /* Its highest acknowledgement. */
};

/* A tunnel or a request for one.  See carrier_nat/tunnels.c. */
struct cf_tunnel {
    uint32_t address; /* A tunnel's subscriber, or a request's public address. */
    uint32_t born;
};

/* A free record is zero but for `parent`, and no lookup has a key of zero. */
struct cf_record {
    union {
        struct {
            struct cf_key keys[2];        /* Forward or outbound, then reply or inbound. */
            struct cf_changes changes[2]; /* To the checksums, in the same order. */
            union {
                struct {                   /* In a flow: */
                    uint16_t rule;         /* The id of the NAT rule that made it. */
                    uint8_t shard_skew;    /* Replies come to `shard ^ shard_skew`.  Usually 0. */
                    uint8_t visibility;    /* An enum cf_visibility of migration/migration.h. */
                    struct cf_label other; /* Its label in the other program of a migration. */
                };
                struct {                   /* In a mapping or a held port: */
                    uint32_t holder, born; /* Its slice's or block's number, and its first tick. */
                };
                uint32_t acknowledged[2]; /* In a connection: each direction's last TCP ACK. */
            };
        };
        struct {
            struct cf_key key;
            union {
                struct cf_subscriber subscriber;
                struct cf_holder holds;
                uint8_t nonce[CF_NONCE];     /* In a lease. */
                struct cf_tcp_side sides[2]; /* In a firewall's TCP connection, by direction. */
                uint32_t opened; /* In its other connections: the tick of the first packet. */
                struct cf_tunnel tunnel;
            };
        };
    };
    uint32_t expires; /* The last tick at which it is alive without children. */
    uint32_t parent;  /* A record number, or 0.  In a free record, the next free one. */
    uint32_t children;
    uint8_t kind;
    union {
        uint8_t phase;   /* See tracking.h. */
        uint8_t tunnels; /* In a subscriber: how many tunnel requests it has. */
    };
    uint8_t flags;
    union {
        uint8_t shard;
        uint8_t
            scales; /* A firewall's connection has its shard in its key, and its windows' here. */
    };
} __attribute__((aligned(CF_CACHE_LINE)));

_Static_assert(sizeof(struct cf_record) == CF_CACHE_LINE, "a lookup reads one line");

CF_INLINE bool cf_has_expired(const struct cf_record *record, uint32_t now)
{
    return (int32_t)(now - record->expires) > 0;
}

CF_INLINE bool cf_is_alive(const struct cf_record *record, uint32_t now)
{
    return !cf_has_expired(record, now) || record->children;
}
