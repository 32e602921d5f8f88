/* The sites at which a program creates flows, and the order in which a packet can reach them.  A
 * migration compares the graphs of the old and the new program. */
#pragma once

#include "datapath/flow/flows.h"

/* What a flow translates.  Each kind is created at its own sites. */
enum cf_flow_kind { CF_OF_PORTS, CF_OF_PINGS, CF_OF_ADDRESSES, CF_FLOW_KINDS };

/* The words of an action in icmp_and_address_nat.c: which of its rules create flows, and from
 * CF_WORD_OUTPUTS on, each rule's forward and reply output. */
enum { CF_WORD_FIRST_OWN, CF_WORD_OWN_COUNT, CF_WORD_OUTPUTS };

struct cf_site_list {
    const struct cf_site **all;
    uint32_t count;
};

/* One NAT rule of one lookup or action that creates flows. */
struct cf_site {
    const struct cf_nat_rule *rule;
    const struct cf_node *node;
    uint64_t space;                  /* The top of its forward keys, without the entry port. */
    uint8_t kind;                    /* An enum cf_flow_kind. */
    uint8_t shard_byte;              /* The byte of the forward tuple that picks the shard. */
    bool answered;                   /* The program looks up replies to its flows. */
    bool follows;                    /* A packet may come to it from another site. */
    struct cf_site_list next;        /* The sites that its packets may reach next. */
    const struct cf_site *same_rule; /* The next site with the same rule, or NULL. */
};

struct cf_site_graph {
    const struct cf_program *program;
    struct cf_site_list every, followers;
    struct cf_site_list first[CF_MAX_PORTS + 1][CF_FLOW_KINDS]; /* By entry port. */
    const struct cf_site *by_rule[CF_MAX_NAT_RULES];
    uint32_t leading_count;
    uint16_t leading[CF_MAX_TABLES]; /* The reply tables of the sites that others follow. */
};

/* NULL if there is no memory. */
const struct cf_site_graph *cf_site_graph_build(const struct cf_program *program,
                                                struct cf_arena *arena);

/* A key without its table, direction and entry port. */
CF_INLINE struct cf_key cf_bare_tuple(struct cf_key key)
{
    return (struct cf_key){key.addresses, key.rest & 0xffffffffff};
}

CF_INLINE uint8_t cf_entry_of(const struct cf_record *flow)
{
    return flow->keys[0].rest >> 40 & CF_MAX_PORTS;
}

CF_INLINE enum cf_flow_kind cf_kind_of(struct cf_key tuple)
{
    if (cf_key_proto(tuple) == 0) {
        return CF_OF_ADDRESSES;
    }
    /* A protocol with no ports, such as GRE, goes the way that pings do. */
    bool has_ports = cf_key_proto(tuple) == CF_TCP || cf_key_proto(tuple) == CF_UDP;
    return has_ports ? CF_OF_PORTS : CF_OF_PINGS;
}
