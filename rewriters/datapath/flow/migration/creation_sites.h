/* The places at which a program makes flows, and the order in which a packet can come to them.
 *
 * migration.h uses two such atlases to hand flows from one program to the next.
 */
#pragma once

#include "datapath/flow/flows.h"

/* What a flow translates.  Each kind has makers of its own. */
enum cf_flow_kind { CF_OF_PORTS, CF_OF_PINGS, CF_OF_ADDRESSES, CF_FLOW_KINDS };

/* The words of an action in actions/icmp_and_address_nat.c: which of its mappings make flows, and
 * from CF_WORD_OUTPUTS on each mapping's forward and reply output. */
enum { CF_WORD_FIRST_OWN, CF_WORD_OWN_COUNT, CF_WORD_OUTPUTS };

struct cf_makers {
    const struct cf_maker **all;
    uint32_t count;
};

/* One mapping of one lookup or action that makes flows. */
struct cf_maker {
    const struct cf_nat_rule *mapping;
    const struct cf_node *node;
    uint64_t space;              /* The top of its forward keys, without the entry port. */
    uint8_t kind;                /* An enum cf_flow_kind. */
    uint8_t shard_byte;          /* Of the forward tuple. */
    bool answered;               /* The program looks up replies to its flows. */
    bool follows;                /* A packet may come to it from another maker. */
    struct cf_makers then;       /* Those that its packets may come to next. */
    const struct cf_maker *twin; /* The next that has the same mapping, or NULL. */
};

struct cf_atlas {
    const struct cf_program *program;
    struct cf_makers every, followers;
    struct cf_makers first[CF_MAX_PORTS + 1][CF_FLOW_KINDS]; /* By entry port. */
    const struct cf_maker *by_mapping[CF_MAX_NAT_RULES];
    uint32_t leading_count;
    uint16_t leading[CF_MAX_TABLES]; /* The reply tables of the makers that others follow. */
};

/* NULL if there is no memory. */
const struct cf_atlas *cf_atlas_make(const struct cf_program *program, struct cf_arena *arena);

/* A key without its table, direction and entry port. */
CF_INLINE struct cf_key cf_bare_tuple(struct cf_key key)
{
    return (struct cf_key){key.addresses, key.rest & 0xffffffffff};
}

CF_INLINE uint8_t cf_entry_of(const struct cf_flow *flow)
{
    return flow->keys[0].rest >> 40 & CF_MAX_PORTS;
}

CF_INLINE uint16_t cf_table_of(const struct cf_flow *flow)
{
    return (flow->keys[1].rest >> 50) % CF_MAX_TABLES;
}

CF_INLINE enum cf_flow_kind cf_kind_of(struct cf_key tuple)
{
    if (cf_key_proto(tuple) == 0) {
        return CF_OF_ADDRESSES;
    }
    return cf_key_proto(tuple) == CF_ICMP ? CF_OF_PINGS : CF_OF_PORTS;
}
