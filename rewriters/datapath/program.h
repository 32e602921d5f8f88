/* A plan as the rewriter runs it: a graph of nodes, loaded from the synthesizer's program file.
 *
 * docs/formats.md describes the file.  All cores share a loaded program, and its nodes never
 * change.
 */
#pragma once

#include <stdatomic.h>

#include "datapath/classifier/classifier.h"
#include "datapath/flow/tracking.h"
#include "packet/edit.h"

enum {
    CF_SHARDS = 64,
    CF_MAX_PORTS = 127,
    CF_MAX_NAT_RULES = 16384,
    CF_MAX_CARRIERS = 64,
    CF_LONGEST_NAME = 64,
    CF_LONGEST_TABLE_NAME = 128,
    CF_LONGEST_WORKER = 31,
    CF_TICKS_PER_SECOND = 8,
    CF_ONE_SHARD = 15, /* As a lookup's shard byte: one that is always 0. */
};

enum cf_port_order { CF_SAME_FIRST, CF_RANDOM, CF_SEQUENTIAL };

/* Gives each state table and NAT rule a small number that it keeps from program to program, so that
 * flow entries outlive the program that made them.  Only the thread that loads programs uses it. */
struct cf_state_ids {
    uint64_t programs_loaded;
    uint32_t table_count, rule_count;
    uint64_t tables[CF_MAX_TABLES];
    uint64_t rules[CF_MAX_NAT_RULES];
};

/* What `tables` above holds for a chain's run-time table. */
uint64_t cf_table_identity(uint32_t chain, const uint8_t *name, size_t length);

/* How a new flow is translated on one path through the chain's NATs and load balancers. */
struct cf_nat_rule {
    struct cf_key tuple, kept; /* Constants, and a mask of what the flow keeps. */
    uint16_t id, table;        /* From cf_state_ids.  The table is that of the reply key. */
    uint16_t low_port;
    uint32_t port_count; /* More than 1 if the source port is allocated. */
    uint32_t order;
    bool shard_by_port;             /* The new port must lead replies to this core. */
    uint32_t capacity;              /* The most flows that its table may hold on each core. */
    uint32_t timeouts[CF_TIMEOUTS]; /* In ticks. */
    uint32_t host_share; /* The percentage of ports and room that one host may hold.  0 is all. */

    /* The rest is for actions/related/related.h. */
    bool looked_up;     /* Some lookup of the program finds its flows, in the shard of... */
    uint8_t shard_byte; /* ...this byte of their forward key. */
    bool announces;     /* Some hop must be told how its first fragments were translated. */
    uint32_t hop_count;
    const struct cf_nat_rule **hops;    /* Each folded function's own rule, or just this one. */
    const struct cf_node *followers[2]; /* The action for its later fragments, by direction. */
};

/* Where to go on, indexed by cf_packet.plain. */
struct cf_link {
    const struct cf_node *to[2];
};

struct cf_hit {
    uint16_t id; /* Copied from the NAT rule, like the timeouts, to save a cache miss. */
    uint32_t timeouts[CF_TIMEOUTS];
    const struct cf_nat_rule *rule;
    struct cf_link next;
};

struct cf_lookup {
    uint64_t space;     /* The top of the flow key: table and direction. */
    uint16_t least_ttl; /* A packet with a lower TTL is dropped before the lookup. */
    uint16_t id_mask;
    bool reply, create;
    bool by_source;     /* A new flow's rule is picked by its source address, not in turn. */
    bool hits_diverge;  /* Plain packets go on to different nodes, by their NAT rules. */
    uint8_t shard_byte; /* The byte of the key whose low bits are the shard. */
    const struct cf_hit **hits_by_id; /* By the masked id.  A slot may hold another id's hit. */
    const struct cf_hit *hits;
    uint32_t hit_count;
    struct cf_link miss;
};

struct cf_decision {
    const struct cf_classifier *classifier;
    const struct cf_node **targets; /* By outcome. */
    uint64_t *counts; /* Packets by core, then by outcome.  NULL unless rules are counted. */
    uint32_t stride, target_count;
};

/* A fragmenter: where a packet's first piece goes, and where the later ones do. */
struct cf_split {
    uint32_t mtu;
    struct cf_link first, later;
};

enum cf_hop { CF_HOP_UNREAD, CF_HOP_GIVEN, CF_HOP_SOURCE, CF_HOP_DESTINATION, CF_HOP_ROUTED };

/* One use of an action, with its arguments. */
struct cf_action {
    const struct cf_action_type *type; /* See actions/table.h. */
    uint8_t next_hop_from;             /* Where the destination annotation is. */
    uint16_t state; /* From cf_state_ids, like a table.  For ROUTE, its run-time table. */
    bool in_bursts; /* It has a burst handler, and the node's edit leaves a plain frame plain. */
    uint32_t next_hop;
    uint32_t word_count, rule_count, output_count;
    const uint32_t *words;
    const struct cf_nat_rule **rules;
    const struct cf_link *outputs;
    union {
        const struct cf_carrier_config *config; /* A carrier NAT's. */
        const struct cf_route_config *route;
        const struct cf_conntrack_config *tracker;
        const struct cf_step_need *need; /* With CF_STEP_STATE. */
    };
};

enum cf_node_kind {
    CF_NODE_DROP,
    CF_NODE_EMIT,
    CF_NODE_APPLY,
    CF_NODE_SPLIT,
    CF_NODE_LOOKUP,
    CF_NODE_INVOKE,
    CF_NODE_DECISION
};

struct cf_node {
    uint8_t kind;
    bool sharded; /* Its state is split over the cores, so a tag may name it. */
    /* If most packets go on to TRACK: 1 + the byte of their addresses that gives the shard. */
    uint8_t tracked_by;
    uint32_t number;                      /* Its index in the program, by which tags name it. */
    const struct cf_lookup *usual_lookup; /* A guess at where most packets go next, or NULL. */
    union {
        uint8_t port;        /* EMIT */
        struct cf_link next; /* APPLY */
        struct cf_split split;
        struct cf_lookup lookup;
        struct cf_action action;
        struct cf_decision decision;
    };
    struct cf_edit edit;
} __attribute__((aligned(CF_CACHE_LINE)));

CF_INLINE bool cf_is_simple_exit(const struct cf_node *node)
{
    return node->kind == CF_NODE_EMIT && !node->edit.sets_tuple;
}

/* A program's place among those of other chains and generations. */
struct cf_allocation {
    uint32_t generation;
    uint32_t chain;              /* Two chains share no state, whatever their tables are called. */
    uint32_t mark;               /* The controller's identifier for this version. */
    uint32_t capacity;           /* The most flows in any one table, on each core. */
    uint32_t counting_cores;     /* 0, unless each rule is to be counted. */
    uint32_t port_count;         /* 0 leaves the program's own numbers. */
    uint8_t ports[CF_MAX_PORTS]; /* The rack's number for each port.  Tags and entries use it. */
    char name[CF_LONGEST_NAME + 1];
};

/* An opaque function that runs as a worker on a shared ring. */
struct cf_attachment {
    char name[CF_LONGEST_WORKER + 1];
    uint8_t ports[2]; /* The ports of its inside and its outside.  They have no device. */
    bool fails_open;
    uint32_t threshold, timeout_us, stall_ms;
    uint32_t growth;  /* Bytes by which the worker may lengthen a frame. */
    uint32_t channel; /* Set before the program goes live. */
};

struct cf_program {
    struct cf_allocation allocation;
    bool active;     /* It is its chain's current generation.  For the control thread only. */
    uint64_t serial; /* No two that a process loads have the same. */
    struct cf_plain_limits plain;
    bool pinned;       /* Its actions have state, so every frame must go to the owner of shard 0. */
    bool evicts;       /* Some new flow may take the place of a live one. */
    uint32_t port_end; /* One more than its highest port number. */
    uint32_t node_count, config_count, table_count, rule_count;
    struct cf_nat_rule *rules;
    const uint16_t *tables; /* From cf_state_ids. */
    const struct cf_carrier_config *configs[CF_MAX_CARRIERS];
    const struct cf_conntrack_config *trackers; /* The first of a list, or NULL. */
    struct cf_node *nodes;
    struct cf_link entries[CF_MAX_PORTS + 1]; /* NULL for a port that is no entry. */
    struct cf_arena arena;
    uint32_t step_count; /* Its nodes with CF_STEP_STATE. */
    uint32_t function_count;
    uint32_t device_end; /* One more than the highest port that leads to no worker. */
    struct cf_attachment *functions;
    const struct cf_attachment *leads_to[CF_MAX_PORTS + 1]; /* By port. */
    /* While flows migrate (datapath/flow/migration/migration.h): set in the old program,
     * and in the new one. */
    _Atomic(struct cf_migration *) migration;
    _Atomic bool inherits;
};

/* Checks everything that the engine relies on, so a damaged file is refused, not run.  Returns NULL
 * and sets `*error` on failure.  `data` need not outlive the call. */
struct cf_program *cf_program_load(const uint8_t *data, size_t size,
                                   const struct cf_allocation *allocation,
                                   struct cf_state_ids *names, const char **error);
void cf_program_free(struct cf_program *program);
