/* Hands a chain's flows from the running program to the next.
 *
 * A flow's keys and label name tables, a mapping, an entry port and a shard, and an edit can change
 * any of those without concerning the flow.  So a connection is known by what it translates: it
 * lives on if the next program has makers that could turn the tuple that it enters with into the
 * one that it leaves with (matching.c).  One flow may so become several, or several one.
 *
 * Both programs run for a while, and the change may yet be given up, so nothing is destroyed until
 * one of them is unloaded.  Until then each flow has a *standing*, which says who may see it.  The
 * fast path ignores standings: it takes a flow only if the keys and the mapping are its program's.
 */
#pragma once

#include "datapath/flow/export_record.h"
#include "datapath/flow/migration/dry_run.h"
#include "datapath/flow/migration/outcomes.h"

enum cf_standing {
    CF_SHARED,      /* Both programs use it as it is. */
    CF_SHOWS_OLD,   /* Both use its keys.  It has the old program's label, and `other` the new. */
    CF_SHOWS_NEW,   /* The other way round. */
    CF_SUPERSEDED,  /* Only the old program sees it.  It ends, or has been copied. */
    CF_PROVISIONAL, /* Only the new program sees it. */
};

/* In a port's place in `entries`. */
enum {
    CF_REWIRED = 128,   /* Added to the number: its wire now leads to another port of the chain. */
    CF_PORT_GONE = 255, /* The chain has lost it. */
};

struct cf_succession {
    const struct cf_atlas *old, *new;
    uint8_t entries[CF_MAX_PORTS + 1]; /* The new number of each entry port, by the old. */
    /* Until this tick, the old program opens no flow that another core would have to be told of. */
    uint32_t guarded_until;
    struct cf_arena arena;
};

/* A connection, as far as one core knows it, and what would become of it. */
struct cf_prospect {
    struct cf_flow *flows[CF_MAX_LEGS]; /* Of the legs `before`. */
    struct cf_passage before, after;    /* The second has no legs if it ends. */
    enum cf_fate fate;
    uint32_t work; /* Roughly, in cache lines read. */
};

/* matching.c */

/* Fills in the connection that a live flow belongs to.  False if `old` did not make the flow. */
bool cf_gather(struct cf_engine *engine, const struct cf_atlas *old, struct cf_flow *flow,
               struct cf_prospect *prospect);
/* Fills in the rest.  A connection that a rule of the new program drops counts as ended, but keeps
 * its legs if it can, so that taking the rule back in time restores it. */
void cf_match(struct cf_engine *engine, const struct cf_succession *succession,
              struct cf_prospect *prospect);

/* migration.c */

/* With `entries` NULL, the ports keep their numbers.  NULL if there is no memory. */
struct cf_succession *cf_succession_make(const struct cf_program *old, const struct cf_program *new,
                                         const uint8_t *entries);
void cf_succession_free(struct cf_succession *succession);

/* Whether `program` may use the flow.  If so, gives it that program's label. */
bool cf_show_to(const struct cf_program *program, struct cf_flow *flow);
/* Of the flows with this key, the one that `program` may use, or NULL. */
struct cf_flow *cf_find_shown(const struct cf_flows *flows, const struct cf_program *program,
                              struct cf_key key, uint64_t hash);

/* As cf_flows_find, for a packet of `program`. */
CF_INLINE struct cf_flow *cf_flow_for(const struct cf_flows *flows,
                                      const struct cf_program *program, struct cf_key key,
                                      uint64_t hash)
{
    struct cf_flow *flow = cf_flows_find(flows, key, hash);
    return CF_UNLIKELY(flow && flow->standing) ? cf_find_shown(flows, program, key, hash) : flow;
}

/* The shards in which its packets are looked up. */
CF_INLINE cf_shard_set cf_shards_of(uint8_t shard, uint8_t skew)
{
    return (cf_shard_set)1 << shard % CF_SHARDS | (cf_shard_set)1 << (shard ^ skew) % CF_SHARDS;
}

CF_INLINE struct cf_moved cf_describe_flow(const struct cf_flow *flow, uint32_t now)
{
    return (struct cf_moved){.keys = {flow->keys[0], flow->keys[1]},
                             .ticks = flow->expires - now,
                             .id = flow->mapping,
                             .phase = flow->progress,
                             .shard = flow->shard,
                             .shard_skew = flow->shard_skew};
}

/* How many more flows the connection needs while both programs run. */
uint32_t cf_copies_needed(const struct cf_engine *engine, const struct cf_prospect *prospect);

/* Readies a matched connection for the new program.  It is safe to repeat.  Returns how many flows
 * it has put in `elsewhere`, for other cores: at most CF_MAX_LEGS. */
uint32_t cf_bequeath(struct cf_engine *engine, const struct cf_prospect *prospect,
                     struct cf_moved *elsewhere);

/* Stores a flow that is meant for the new program, or renews the same one.  False if it is full. */
bool cf_inherit(struct cf_flows *flows, const struct cf_flow *copy);

/* For a flow that a program with a successor has just made.  False if it has had to be removed. */
bool cf_bequeath_fresh(struct cf_engine *engine, const struct cf_succession *succession,
                       struct cf_flow *flow);

/* Call it for every flow that a packet makes, once its shard and expiry are set.  If it returns
 * false, the flow is gone, and the packet must be dropped as CF_DROP_MOVING. */
CF_INLINE bool cf_note_new_flow(struct cf_engine *engine, const struct cf_program *program,
                                struct cf_flow *flow)
{
    const struct cf_succession *succession = program->succession;
    return CF_LIKELY(!succession) || cf_bequeath_fresh(engine, succession, flow);
}
