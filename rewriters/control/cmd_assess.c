/* The command that counts what a change of program would end.  It changes nothing. */
#include "carrier_nat/carrier.h"
#include "carrier_nat/tunnels.h"
#include "conntrack/connections.h"
#include "control/commands.h"
#include "datapath/flow/migration/migration.h"

enum { AT_ONCE = 4096, RECORD_WORK = 40 }; /* The work in one step, roughly in cache lines read. */
/* What is counted: flows and mappings by their cf_impact, and then firewalls' connections. */
enum { CONNECTIONS = CF_ENDS_NEEDLESSLY + 1, ENDED_CONNECTIONS, IMPACTS };

/* One lcore's progress and counts. */
struct assessment {
    const struct cf_program *running;
    const struct cf_program *next; /* NULL if the chain would be deleted. */
    const struct cf_migration *migration;
    const bool *of_chain; /* By table. */
    uint32_t flow_at, record_at, connection_at;
    uint32_t copies; /* The extra flows that the migration would need on this lcore. */
    uint64_t impacts[IMPACTS];
} __attribute__((aligned(CF_CACHE_LINE)));

/* Counts a connection once, at its first flow.  Returns how much work that was. */
static uint32_t count_flow(struct cf_engine *engine, struct assessment *assessment,
                           struct cf_record *flow)
{
    struct cf_connection connection;
    if (flow->kind == CF_FREE || !assessment->of_chain[cf_table_of(flow)] ||
        cf_has_expired(flow, engine->now) || !cf_show_to(assessment->running, flow) ||
        !(engine->owned >> flow->shard & 1) ||
        !cf_find_connection(engine, assessment->migration->old, flow, &connection)) {
        return 1;
    }
    if (connection.flows[0] != flow) {
        return connection.work;
    }
    connection.impact = CF_ENDS;
    if (assessment->next) {
        cf_match_connection(engine, assessment->migration, &connection);
        uint32_t copies = cf_copies_needed(engine, &connection);
        assessment->copies += copies;
        const struct cf_store *flows = &engine->flows;
        bool has_room = cf_store_can_spare(flows, cf_table_of(flow), assessment->copies);
        if (copies && !has_room && connection.impact == CF_SURVIVES) {
            connection.impact = CF_ENDS_NEEDLESSLY;
        }
    }
    assessment->impacts[connection.impact]++;
    return connection.work;
}

static void count_tunnel(const struct cf_engine *engine, struct assessment *assessment,
                         const struct cf_record *tunnel)
{
    if (assessment->of_chain[cf_table_of(tunnel)] && !cf_has_expired(tunnel, engine->now) &&
        engine->owned >> (engine->catalog->pinned ? 0 : tunnel->shard) & 1) {
        const struct cf_program *next = assessment->next;
        bool stays_here = next && engine->owned >> (next->pinned ? 0 : tunnel->shard) & 1;
        assessment
            ->impacts[stays_here ? cf_impact_on_tunnel(engine, tunnel, assessment->migration, next)
                                 : CF_ENDS]++;
    }
}

/* A mapping that has connections, peers or a lease is counted once for each of those. */
static void count_record(const struct cf_engine *engine, struct assessment *assessment,
                         const struct cf_record *record)
{
    if (record->kind == CF_TUNNEL) {
        count_tunnel(engine, assessment, record);
        return;
    }
    if (record->kind == CF_FREE || record->kind > CF_LEASE || record->children ||
        !assessment->of_chain[cf_table_of(record)] || cf_has_expired(record, engine->now)) {
        return;
    }
    const struct cf_record *mapping = cf_ancestor(engine, record, CF_MAPPING);
    if (!(engine->owned >> (engine->catalog->pinned ? 0 : record->shard) & 1)) {
        return;
    }
    const struct cf_program *next = assessment->next;
    enum cf_impact impact = next ? cf_impact_on_mapping(engine, mapping, next) : CF_ENDS;
    /* Records do not change cores when a chain comes to run on one core, or ceases to. */
    if (impact == CF_SURVIVES && !(engine->owned >> (next->pinned ? 0 : record->shard) & 1)) {
        impact = CF_ENDS_NEEDLESSLY;
    }
    if (impact == CF_SURVIVES) {
        impact = cf_impact_on_path(engine->tables, assessment->migration, record);
    }
    assessment->impacts[impact]++;
}

/* A firewall's connection lasts if the next program has its table, in the same shards. */
static void count_connection(const struct cf_engine *engine, struct assessment *assessment,
                             const struct cf_record *connection)
{
    uint16_t table = cf_table_of(connection);
    if (!assessment->of_chain[table] || !cf_serves_connection(engine, connection)) {
        return;
    }
    const struct cf_conntrack_config *next =
        assessment->next ? cf_tracker_of(assessment->next, table) : NULL;
    assessment->impacts[CONNECTIONS]++;
    assessment->impacts[ENDED_CONNECTIONS] +=
        !next || cf_shard_source_of(next->space) != cf_shard_source_of(connection->key.rest);
}

static bool count_some(struct cf_engine *engine, void *argument)
{
    struct assessment *assessment = argument;
    uint32_t records = engine->carrier ? engine->carrier->records.used : 0;
    uint32_t work = 0;
    while (work < AT_ONCE && assessment->flow_at < engine->flows.used) {
        work += count_flow(engine, assessment, &engine->flows.all[++assessment->flow_at]);
    }
    for (; work < AT_ONCE && assessment->record_at < records; work += RECORD_WORK) {
        count_record(engine, assessment, cf_record_at(engine, ++assessment->record_at));
    }
    const struct cf_store *store = assessment->running->trackers ? &engine->conntrack->store : NULL;
    for (; store && work < AT_ONCE && assessment->connection_at < store->used; work++) {
        count_connection(engine, assessment, &store->all[++assessment->connection_at]);
    }
    return work >= AT_ONCE;
}

/* Adds the counts of all cores to `impacts`. */
static const char *count_all(const struct cf_request *request, const struct cf_program *running,
                             const struct cf_program *next, uint64_t *impacts)
{
    struct cf_migration *migration = next ? cf_migration_create(running, next, request->body)
                                          : cf_migration_create(running, running, NULL);
    if (!migration) {
        return CF_NO_MEMORY;
    }
    bool of_chain[CF_MAX_TABLES] = {0};
    for (uint32_t n = 0; n < running->table_count; n++) {
        of_chain[running->tables[n]] = true;
    }
    struct assessment cores[CF_MAX_LCORES];
    for (uint32_t core = 0; core < CF_MAX_LCORES; core++) {
        cores[core] = (struct assessment){
            .running = running, .next = next, .migration = migration, .of_chain = of_chain};
    }
    bool done = cf_all_lcores_do(request->rewriter, count_some, NULL, cores, sizeof *cores);
    cf_migration_free(migration);
    for (uint32_t core = 0; core < CF_MAX_LCORES; core++) {
        for (int impact = 0; impact < IMPACTS; impact++) {
            impacts[impact] += cores[core].impacts[impact];
        }
    }
    return done ? NULL : CF_STOPPING;
}

const char *cf_cmd_assess(const struct cf_request *request)
{
    static struct cf_state_ids names; /* A copy, so that the new program reserves no id. */
    const char *error = NULL;
    struct cf_program *next = NULL;
    if (request->count != 2 || request->body_size) {
        if (request->body_size <= CF_MAX_PORTS) {
            return "assess takes a new number for each of 128 ports, and then what stage does";
        }
        struct cf_request staging = *request;
        staging.body += CF_MAX_PORTS + 1;
        staging.body_size -= CF_MAX_PORTS + 1;
        names = *request->names;
        next = cf_read_staged(&staging, &names, &error);
    }
    uint64_t impacts[IMPACTS] = {0};
    const struct cf_program *running = cf_active_program(request->rewriter, request->numbers[1]);
    if (!error && running) {
        error = count_all(request, running, next, impacts);
    }
    cf_program_free(next);
    uint64_t ended = impacts[CF_ENDS] + impacts[CF_ENDS_NEEDLESSLY];
    cf_add_found(request,
                 json_pack("{s:I, s:I, s:I, s:I, s:I}", "mappings",
                           (json_int_t)ended + (json_int_t)impacts[CF_SURVIVES], "ended",
                           (json_int_t)ended, "needless", (json_int_t)impacts[CF_ENDS_NEEDLESSLY],
                           "connections", (json_int_t)impacts[CONNECTIONS], "ended_connections",
                           (json_int_t)impacts[ENDED_CONNECTIONS]));
    return error;
}
