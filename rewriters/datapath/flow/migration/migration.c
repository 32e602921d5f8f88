#include "datapath/flow/migration/migration.h"

#include <stdlib.h>

#include "actions/related/related.h"

struct cf_migration *cf_migration_create(const struct cf_program *old, const struct cf_program *new,
                                         const uint8_t *entries)
{
    struct cf_migration *migration = calloc(1, sizeof *migration);
    if (!migration) {
        return NULL;
    }
    for (uint32_t port = 0; port <= CF_MAX_PORTS; port++) {
        migration->entries[port] = entries ? entries[port] : (uint8_t)port;
    }
    migration->old = cf_site_graph_build(old, &migration->arena);
    migration->new = cf_site_graph_build(new, &migration->arena);
    if (!migration->old || !migration->new) {
        cf_migration_free(migration);
        return NULL;
    }
    return migration;
}

void cf_migration_free(struct cf_migration *migration)
{
    if (migration) {
        cf_arena_free(&migration->arena);
        free(migration);
    }
}

static struct cf_label label_of(const struct cf_record *flow)
{
    return (struct cf_label){flow->rule, flow->shard, flow->shard_skew};
}

bool cf_show_to(const struct cf_program *program, struct cf_record *flow)
{
    bool is_new = program->inherits;
    if (flow->visibility == (is_new ? CF_SHOWS_OLD : CF_SHOWS_NEW)) {
        struct cf_label other = flow->other;
        flow->other = label_of(flow);
        flow->rule = other.rule;
        flow->shard = other.shard;
        flow->shard_skew = other.shard_skew;
        flow->visibility = is_new ? CF_SHOWS_NEW : CF_SHOWS_OLD;
    }
    return flow->visibility != (is_new ? CF_SUPERSEDED : CF_PROVISIONAL);
}

struct cf_record *cf_find_shown(const struct cf_store *flows, const struct cf_program *program,
                                struct cf_key key, uint64_t hash)
{
    int hidden = program->inherits ? CF_SUPERSEDED : CF_PROVISIONAL;
    struct cf_record *flow = cf_index_find(&flows->index, flows->all, key, hash, hidden);
    return flow && cf_show_to(program, flow) ? flow : NULL;
}

struct cf_record *cf_find_live_flow(const struct cf_engine *engine,
                                    const struct cf_program *program, struct cf_key key)
{
    uint64_t hash = cf_index_hash(&engine->flows.index, key);
    struct cf_record *flow = cf_flow_for(&engine->flows, program, key, hash);
    return flow && !cf_has_expired(flow, engine->now) ? flow : NULL;
}

struct cf_record *cf_replace_flow(struct cf_engine *engine, const struct cf_program *program,
                                  struct cf_key key, const struct cf_nat_rule *rule, uint8_t shard,
                                  enum cf_verdict *why)
{
    uint64_t hash = cf_index_hash(&engine->flows.index, key);
    struct cf_record *stale = cf_flow_for(&engine->flows, program, key, hash);
    if (stale) {
        cf_flow_expire(engine, stale);
    }
    return cf_flow_create(engine, key, hash, rule, shard, why);
}

static bool has_keys_of(const struct cf_record *one, const struct cf_record *other)
{
    return cf_key_equal(one->keys[0], other->keys[0]) && cf_key_equal(one->keys[1], other->keys[1]);
}

bool cf_inherit(struct cf_store *flows, const struct cf_record *copy)
{
    for (int side = 0; side < 2; side++) {
        struct cf_key key = copy->keys[side];
        uint64_t hash = cf_index_hash(&flows->index, key);
        struct cf_record *holder =
            cf_index_find(&flows->index, flows->all, key, hash, CF_SUPERSEDED);
        if (holder && has_keys_of(holder, copy)) {
            if (cf_store_extend(flows, holder, copy->expires)) {
                holder->phase = copy->phase;
            }
            return true;
        }
        if (holder && holder->visibility == CF_PROVISIONAL) {
            cf_store_remove(flows, holder);
        } else if (holder && holder->visibility != CF_SHOWS_NEW) {
            holder->visibility = CF_SUPERSEDED;
        }
    }
    return cf_flow_add(flows, *copy);
}

/* The flow that the new program needs for leg `n`. */
static struct cf_record flow_of_leg(const struct cf_connection *connection, uint32_t n)
{
    const struct cf_leg *leg = &connection->after.legs[n];
    const struct cf_site *site = leg->site;
    struct cf_record flow = {.keys = {leg->in, cf_key_mirror(leg->out)},
                             .expires = connection->flows[0]->expires,
                             .rule = site->rule->id,
                             .phase = connection->flows[0]->phase,
                             .shard = (uint8_t)cf_shard_of(leg->in, false, site->shard_byte),
                             .visibility = CF_PROVISIONAL};
    flow.keys[0].rest |= site->space | (uint64_t)connection->after.entry << 40;
    flow.keys[1].rest |= cf_flow_space(site->rule->table, true, false);
    /* A port that was handed out before ports chose the shard may lead its replies to another. */
    if (site->answered) {
        flow.shard_skew = flow.shard ^ (uint8_t)cf_shard_of(leg->out, false, site->shard_byte);
    }
    return flow;
}

/* The index of the old flow that can serve as `wanted` on this core, or CF_MAX_LEGS. */
static uint32_t reusable(const struct cf_engine *engine, const struct cf_connection *connection,
                         const struct cf_record *wanted)
{
    bool here = engine->kept & cf_shards_of(wanted->shard, wanted->shard_skew);
    for (uint32_t n = 0; here && n < connection->before.count; n++) {
        if (has_keys_of(connection->flows[n], wanted)) {
            return n;
        }
    }
    return CF_MAX_LEGS;
}

uint32_t cf_copies_needed(const struct cf_engine *engine, const struct cf_connection *connection)
{
    uint32_t count = 0;
    for (uint32_t n = 0; n < connection->after.count; n++) {
        struct cf_record wanted = flow_of_leg(connection, n);
        if (reusable(engine, connection, &wanted) == CF_MAX_LEGS) {
            count++;
        }
    }
    return count;
}

static void relabel(struct cf_record *flow, struct cf_label label)
{
    bool same = flow->rule == label.rule && flow->shard == label.shard &&
                flow->shard_skew == label.shard_skew;
    flow->other = label;
    flow->visibility = same ? CF_SHARED : CF_SHOWS_OLD;
}

uint32_t cf_migrate_connection(struct cf_engine *engine, const struct cf_connection *connection,
                               struct cf_export_record *elsewhere)
{
    uint32_t count = 0;
    for (uint32_t n = 0; n < connection->before.count; n++) {
        connection->flows[n]->visibility = CF_SUPERSEDED;
    }
    for (uint32_t n = 0; n < connection->after.count; n++) {
        struct cf_record wanted = flow_of_leg(connection, n);
        cf_shard_set shards = cf_shards_of(wanted.shard, wanted.shard_skew);
        uint32_t old = reusable(engine, connection, &wanted);
        if (old < CF_MAX_LEGS) {
            relabel(connection->flows[old], label_of(&wanted));
        } else if (shards & engine->kept) {
            cf_inherit(&engine->flows, &wanted); /* If there is no room, `assess` has said so. */
        }
        if (shards & ~engine->kept) {
            elsewhere[count] = cf_export_flow(&wanted, engine->now);
            elsewhere[count++].flags = CF_FOR_NEXT_PROGRAM;
        }
    }
    return count;
}

bool cf_migrate_new_flow(struct cf_engine *engine, const struct cf_migration *migration,
                         struct cf_record *flow)
{
    struct cf_connection connection;
    struct cf_export_record elsewhere[CF_MAX_LEGS];
    if (!cf_find_connection(engine, migration->old, flow, &connection)) {
        return true;
    }
    cf_match_connection(engine, migration, &connection);
    bool guarded = (int32_t)(migration->guarded_until - engine->now) > 0;
    for (uint32_t n = 0; guarded && n < connection.after.count; n++) {
        struct cf_record wanted = flow_of_leg(&connection, n);
        if (cf_shards_of(wanted.shard, wanted.shard_skew) & ~engine->kept) {
            cf_store_remove(&engine->flows, flow);
            return false;
        }
    }
    cf_migrate_connection(engine, &connection, elsewhere);
    return true;
}
