/* Migrates a chain's flows from the running program to the next.
 *
 * A flow's keys and label name tables, a NAT rule, an entry port and a shard, and an edit can
 * change any of those without concerning the flow.  So a connection is identified by its
 * translation: it survives if the next program's creation sites could turn the tuple that it
 * enters with into the one that it leaves with (matching.c).  One flow may thus become several,
 * or several one.
 *
 * Both programs run for a while, and the change may still be abandoned, so nothing is destroyed
 * until one of them is unloaded.  Until then each flow's visibility says which program may use
 * it.  The fast path ignores visibility: it takes a flow only if the keys and the rule are its
 * program's.
 */
#pragma once

#include "datapath/engine.h"
#include "datapath/flow/export_record.h"
#include "datapath/flow/migration/dry_run.h"

/* What a change of program would do to a connection. */
enum cf_impact {
    CF_SURVIVES,
    CF_ENDS,
    CF_ENDS_NEEDLESSLY, /* The new program could still hand out its public address and port. */
};

enum cf_visibility {
    CF_SHARED,      /* Both programs use it as it is. */
    CF_SHOWS_OLD,   /* Both use its keys.  It has the old program's label, and `other` the new. */
    CF_SHOWS_NEW,   /* As CF_SHOWS_OLD, with the two labels swapped. */
    CF_SUPERSEDED,  /* Only the old program sees it.  It ends, or has been copied. */
    CF_PROVISIONAL, /* Only the new program sees it. */
};

/* Special values in `cf_migration.entries`. */
enum {
    CF_REWIRED = 128,   /* Added to the number: its wire now leads to another port of the chain. */
    CF_PORT_GONE = 255, /* The chain has lost it. */
};

struct cf_migration {
    const struct cf_site_graph *old, *new;
    uint8_t entries[CF_MAX_PORTS + 1]; /* The new number of each entry port, by the old. */
    /* Until this tick, the old program opens no flow that another core would have to be told of. */
    uint32_t guarded_until;
    struct cf_arena arena;
};

/* The flows of one connection that a core has, and what the new program would make of them. */
struct cf_connection {
    struct cf_record *flows[CF_MAX_LEGS]; /* One for each leg of `before`. */
    struct cf_flow_path before, after;    /* `after` has no legs if the connection ends. */
    enum cf_impact impact;
    uint32_t work; /* The effort so far, roughly in cache lines read. */
};

/* matching.c */

/* Fills in the connection that a live flow belongs to.  False if `old` did not make the flow. */
bool cf_find_connection(struct cf_engine *engine, const struct cf_site_graph *old,
                        struct cf_record *flow, struct cf_connection *connection);
/* Fills in `after` and `impact`.  A connection that a rule of the new program drops counts as
 * ended, but keeps its legs if it can, so that taking the rule back in time restores it. */
void cf_match_connection(struct cf_engine *engine, const struct cf_migration *migration,
                         struct cf_connection *connection);

/* carrier_nat/impact.c.  For a live record of kind CF_MAPPING.  `next` is not in the catalog, but
 * its tables have the numbers that they would get there.  It changes nothing. */
enum cf_impact cf_impact_on_mapping(const struct cf_engine *engine, const struct cf_record *mapping,
                                    const struct cf_program *next);
/* For a mapping that would survive, or one of its peers or connections. */
enum cf_impact cf_impact_on_path(const struct cf_tables *tables,
                                 const struct cf_migration *migration,
                                 const struct cf_record *record);

/* migration.c */

/* With `entries` NULL, the ports keep their numbers.  NULL if there is no memory. */
struct cf_migration *cf_migration_create(const struct cf_program *old, const struct cf_program *new,
                                         const uint8_t *entries);
void cf_migration_free(struct cf_migration *migration);

/* Whether `program` may use the flow.  If so, gives it that program's label. */
bool cf_show_to(const struct cf_program *program, struct cf_record *flow);
/* Of the flows with this key, the one that `program` may use, or NULL. */
struct cf_record *cf_find_shown(const struct cf_store *flows, const struct cf_program *program,
                                struct cf_key key, uint64_t hash);

/* As cf_store_find, for a packet of `program`.  `hash` is that of the key. */
CF_INLINE struct cf_record *cf_flow_for(const struct cf_store *flows,
                                        const struct cf_program *program, struct cf_key key,
                                        uint64_t hash)
{
    struct cf_record *flow = cf_index_find(&flows->index, flows->all, key, hash, CF_HIDE_NONE);
    return CF_UNLIKELY(flow && flow->visibility) ? cf_find_shown(flows, program, key, hash) : flow;
}

/* The flow with this key that `program` may use, unless it has expired.  Otherwise NULL. */
struct cf_record *cf_find_live_flow(const struct cf_engine *engine,
                                    const struct cf_program *program, struct cf_key key);
/* As cf_flow_create, in place of any flow with this key that has expired or whose rule is gone. */
struct cf_record *cf_replace_flow(struct cf_engine *engine, const struct cf_program *program,
                                  struct cf_key key, const struct cf_nat_rule *rule, uint8_t shard,
                                  enum cf_verdict *why);

/* The shards in which a flow's packets are looked up. */
CF_INLINE cf_shard_set cf_shards_of(uint8_t shard, uint8_t skew)
{
    return (cf_shard_set)1 << shard % CF_SHARDS | (cf_shard_set)1 << (shard ^ skew) % CF_SHARDS;
}

CF_INLINE struct cf_export_record cf_export_flow(const struct cf_record *flow, uint32_t now)
{
    return (struct cf_export_record){.keys = {flow->keys[0], flow->keys[1]},
                                     .ticks = flow->expires - now,
                                     .id = flow->rule,
                                     .phase = flow->phase,
                                     .shard = flow->shard,
                                     .shard_skew = flow->shard_skew};
}

/* How many more flows the connection needs while both programs run. */
uint32_t cf_copies_needed(const struct cf_engine *engine, const struct cf_connection *connection);

/* Readies a matched connection for the new program.  It is safe to repeat.  Returns how many flows
 * it has put in `elsewhere`, for other cores: at most CF_MAX_LEGS. */
uint32_t cf_migrate_connection(struct cf_engine *engine, const struct cf_connection *connection,
                               struct cf_export_record *elsewhere);

/* Stores a flow that is meant for the new program, or renews an equal one.  Returns false if the
 * store is full. */
bool cf_inherit(struct cf_store *flows, const struct cf_record *copy);

/* Migrates a flow that the old program has just made.  Returns false if the flow had to be
 * removed, because another core would need a copy. */
bool cf_migrate_new_flow(struct cf_engine *engine, const struct cf_migration *migration,
                         struct cf_record *flow);

/* Call it for every flow that a packet makes, once its shard and expiry are set.  If it returns
 * false, the flow is gone, and the packet must be dropped as CF_DROP_MOVING. */
CF_INLINE bool cf_migrate_if_needed(struct cf_engine *engine, const struct cf_program *program,
                                    struct cf_record *flow)
{
    const struct cf_migration *migration = program->migration;
    return CF_LIKELY(!migration) || cf_migrate_new_flow(engine, migration, flow);
}
