/* Takes the lcores through a flow migration (datapath/flow/migration/), a few flows at a time. */
#include <stdlib.h>

#include "control/commands.h"
#include "datapath/flow/migration/migration.h"

enum {
    AT_ONCE = 4096, /* The work in one step, roughly in cache lines read. */
    REMOVAL_WORK = 16,
    MAX_LEAVING = 128,    /* In one step. */
    GUARDED_SECONDS = 30, /* A controller that has not switched over by then may be gone. */
};

struct pass {
    const struct cf_migration *migration;
    FILE *out; /* For the flows that other cores need.  NULL in the pass that renews the copies. */
    uint32_t at;
    uint32_t leaving_count;
    struct cf_export_record leaving[MAX_LEAVING + CF_MAX_LEGS];
};

static bool migrate_some(struct cf_engine *engine, void *argument)
{
    struct pass *pass = argument;
    const struct cf_site_graph *old = pass->migration->old;
    struct cf_connection connection;
    pass->leaving_count = 0;
    for (uint32_t work = 0;
         work < AT_ONCE && pass->leaving_count < MAX_LEAVING && pass->at < engine->flows.used;
         work++) {
        struct cf_record *flow = &engine->flows.all[++pass->at];
        bool due =
            flow->visibility == CF_SUPERSEDED || (flow->visibility == CF_SHARED && pass->out);
        if (flow->kind == CF_FREE || !due || !old->by_rule[flow->rule]) {
            continue;
        }
        if (cf_has_expired(flow, engine->now)) {
            flow->visibility = CF_SUPERSEDED;
        } else if (cf_find_connection(engine, old, flow, &connection)) {
            if (connection.flows[0] == flow) {
                cf_match_connection(engine, pass->migration, &connection);
                pass->leaving_count +=
                    cf_migrate_connection(engine, &connection, pass->leaving + pass->leaving_count);
            }
            work += connection.work;
        }
    }
    return pass->at < engine->flows.used;
}

static void collect_leaving(void *argument)
{
    const struct pass *pass = argument;
    if (pass->out) {
        (void)fwrite(pass->leaving, sizeof *pass->leaving, pass->leaving_count, pass->out);
    }
}

static void migrate_all(const struct cf_rewriter *rewriter, const struct cf_migration *migration,
                        FILE *out)
{
    static struct pass passes[CF_MAX_LCORES];
    for (uint32_t core = 0; core < rewriter->lcore_count; core++) {
        passes[core] = (struct pass){.migration = migration, .out = out};
    }
    if (migration->old->every.count > 0) {
        cf_all_lcores_do(rewriter, migrate_some, collect_leaving, passes, sizeof *passes);
    }
}

const char *cf_begin_flow_migration(const struct cf_request *request, struct cf_program *old,
                                    struct cf_program *new, const uint8_t *entries, FILE *attached)
{
    struct cf_rewriter *rewriter = request->rewriter;
    char *state = NULL;
    size_t size = 0;
    struct cf_migration *migration = cf_migration_create(old, new, entries);
    FILE *leaving = migration ? open_memstream(&state, &size) : NULL;
    if (!leaving) {
        cf_migration_free(migration);
        return CF_NO_MEMORY;
    }
    migration->guarded_until =
        cf_tick_at(rewriter, rewriter->time) + GUARDED_SECONDS * CF_TICKS_PER_SECOND;
    new->inherits = true;
    old->migration = migration;
    cf_write_state_header(request->names, leaving);
    long header = ftell(leaving);
    migrate_all(rewriter, migration, leaving);
    const char *error = ferror(leaving) | fclose(leaving) ? CF_NO_MEMORY : NULL;
    if (!error && size > (size_t)header) {
        struct cf_request own = *request; /* Some flows may be for this rewriter's other lcores. */
        own.body = (const uint8_t *)state;
        own.body_size = size;
        error = cf_cmd_import(&own);
        if (attached) {
            (void)fwrite(state, 1, size, attached);
        }
    }
    free(state);
    return error;
}

const char *cf_cmd_bequeath(const struct cf_request *request)
{
    struct cf_program *new = cf_named_program(request);
    if (!new) {
        return CF_NOT_LOADED;
    }
    if (request->body_size != CF_MAX_PORTS + 1) {
        return "bequeath takes a new number for each of 128 ports";
    }
    struct cf_program *old = cf_active_program(request->rewriter, new->allocation.chain);
    if (old == new) {
        return NULL;
    }
    cf_settle_flow_migration(request->rewriter, new->allocation.chain);
    return cf_begin_flow_migration(request, old, new, request->body, request->attached);
}

void cf_renew_copies(const struct cf_rewriter *rewriter, const struct cf_program *old)
{
    if (old->migration) {
        migrate_all(rewriter, old->migration, NULL);
    }
}

struct pruning {
    const struct cf_program *survivor;
    bool of_others[CF_MAX_TABLES]; /* By table: another chain uses it. */
    bool known[CF_MAX_NAT_RULES];  /* By NAT rule: a program of this chain has it. */
};

struct pruner {
    const struct pruning *pruning;
    uint32_t at;
} __attribute__((aligned(CF_CACHE_LINE)));

static bool prune_some(struct cf_engine *engine, void *argument)
{
    struct pruner *pruner = argument;
    const struct pruning *pruning = pruner->pruning;
    struct cf_store *flows = &engine->flows;
    for (uint32_t work = 0; work < AT_ONCE && pruner->at < flows->used; work += 2) {
        struct cf_record *flow = &flows->all[++pruner->at];
        if (flow->kind == CF_FREE || pruning->of_others[cf_table_of(flow)]) {
            continue;
        }
        if (pruning->survivor && cf_show_to(pruning->survivor, flow) &&
            pruning->known[flow->rule]) {
            flow->visibility = CF_SHARED;
        } else {
            cf_store_remove(flows, flow);
            work += REMOVAL_WORK;
        }
    }
    return pruner->at < flows->used;
}

static void note_names(struct pruning *pruning, const struct cf_program *program, uint32_t chain)
{
    if (program->allocation.chain != chain) {
        for (uint32_t n = 0; n < program->table_count; n++) {
            pruning->of_others[program->tables[n]] = true;
        }
        return;
    }
    for (uint32_t n = 0; n < program->rule_count; n++) {
        pruning->known[program->rules[n].id] = true;
    }
}

void cf_end_flow_migration(const struct cf_rewriter *rewriter, uint32_t chain)
{
    static struct pruning pruning;
    pruning = (struct pruning){.survivor = cf_active_program(rewriter, chain)};
    struct cf_migration *migration = NULL;
    for (uint32_t n = 0; n < CF_ORIGINS; n++) {
        struct cf_program *program = rewriter->programs[n];
        if (program) {
            note_names(&pruning, program, chain);
        }
        if (program && program->allocation.chain == chain && program->migration) {
            migration = atomic_exchange(&program->migration, NULL);
        }
    }
    struct pruner pruners[CF_MAX_LCORES];
    for (uint32_t core = 0; core < rewriter->lcore_count; core++) {
        pruners[core] = (struct pruner){.pruning = &pruning};
    }
    /* An lcore that has done a task has also finished the burst in which it used the migration. */
    cf_all_lcores_do(rewriter, prune_some, NULL, pruners, sizeof *pruners);
    cf_migration_free(rewriter->stopping ? NULL : migration);
    for (uint32_t n = 0; n < CF_ORIGINS; n++) {
        if (rewriter->programs[n] && rewriter->programs[n]->allocation.chain == chain) {
            rewriter->programs[n]->inherits = false;
        }
    }
}

void cf_settle_flow_migration(const struct cf_rewriter *rewriter, uint32_t chain)
{
    for (uint32_t n = 0; n < CF_ORIGINS; n++) {
        const struct cf_program *program = rewriter->programs[n];
        if (program && program->allocation.chain == chain && program->migration) {
            if (!program->active) {
                cf_renew_copies(rewriter, program);
            }
            cf_end_flow_migration(rewriter, chain);
        }
    }
}
