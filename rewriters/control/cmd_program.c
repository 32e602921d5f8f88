/* The commands that change which programs run. */
#include <linux/mempolicy.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "actions/filter/states.h"
#include "carrier_nat/carrier.h"
#include "conntrack/connections.h"
#include "control/commands.h"
#include "datapath/flow/migration/migration.h"
#include "holddown/holddown.h"
#include "natlog/log.h"
#include "opaque/opaque.h"

enum { GENERATION, CHAIN, MARK, CAPACITY, COUNTS, FIRST_PORT }; /* The numbers of `stage`. */

/* Puts new tables on the lcore's NUMA node, though the control thread touches them first.  NULL
 * ends that. */
static void prefer_memory_of(const struct cf_lcore *lcore)
{
    unsigned long nodes = lcore ? 1UL << lcore->socket % (8 * sizeof nodes) : 0;
    syscall(SYS_set_mempolicy, lcore ? MPOL_PREFERRED : MPOL_DEFAULT, lcore ? &nodes : NULL,
            lcore ? 8 * sizeof nodes : 0);
}

/* Before a catalog goes live: gives each lcore a table of connections if it needs one. */
static const char *prepare_conntracks(struct cf_rewriter *rewriter,
                                      const struct cf_catalog *catalog)
{
    const struct cf_settings *settings = &rewriter->settings;
    for (uint32_t i = 0; i < rewriter->lcore_count && catalog->tracks; i++) {
        struct cf_lcore *lcore = rewriter->lcores[i];
        if (!lcore->conntrack) {
            prefer_memory_of(lcore);
            lcore->conntrack = cf_conntrack_create(&lcore->engine, settings->flows, settings->seed);
            prefer_memory_of(NULL);
            if (!lcore->conntrack) {
                return "there is no memory for a firewall's connections; lower --flows";
            }
            lcore->counters.table_bytes +=
                sizeof(struct cf_conntrack) + lcore->conntrack->store.bytes;
        }
    }
    return NULL;
}

/* Before a catalog goes live: gives each lcore a table if it needs one, and logs the settings. */
static const char *prepare_carriers(struct cf_rewriter *rewriter, const struct cf_catalog *catalog)
{
    if (catalog->config_count && !rewriter->log) {
        return "a carrier NAT must log who has each port; start the rewriter with --log FOLDER";
    }
    for (uint32_t i = 0; i < rewriter->lcore_count && catalog->config_count; i++) {
        struct cf_lcore *lcore = rewriter->lcores[i];
        if (!lcore->carrier) {
            prefer_memory_of(lcore);
            lcore->carrier = cf_carrier_create(&lcore->engine, rewriter->settings.flows,
                                               rewriter->settings.seed);
            prefer_memory_of(NULL);
            if (!lcore->carrier) {
                return "there is no memory for a carrier NAT's table; lower --flows";
            }
            lcore->counters.table_bytes +=
                sizeof(struct cf_carrier) + lcore->carrier->records.bytes;
        }
    }
    if (!cf_holddown_prepare(rewriter->holddown, catalog)) {
        return "there is no memory for a carrier NAT's table; lower --flows";
    }
    return cf_log_settings(rewriter->log, catalog, cf_kept_shards(rewriter, CF_ANY_LCORE),
                           rewriter->epoch);
}

/* Makes `programs` the loaded ones, and frees those that they replace. */
static const char *publish(struct cf_rewriter *rewriter, struct cf_program *const *programs)
{
    struct cf_catalog *old = rewriter->catalog;
    struct cf_catalog *catalog = calloc(1, sizeof *catalog);
    const char *error = catalog ? cf_catalog_fill(catalog, programs, CF_ORIGINS) : CF_NO_MEMORY;
    error = error ? error : cf_open_channels(rewriter, programs);
    error = error ? error : prepare_conntracks(rewriter, catalog);
    error = error ? error
                  : cf_step_states_make(&catalog->steps, programs, CF_ORIGINS, old->steps,
                                        rewriter->settings.seed);
    error = error ? error : prepare_carriers(rewriter, catalog);
    if (error) {
        cf_step_states_free(catalog ? catalog->steps : NULL);
        free(catalog);
        return error;
    }
    catalog->version = old->version + 1;
    cf_holddown_before_change(rewriter->holddown);
    rewriter->catalog = catalog;
    cf_steering_update(rewriter);
    cf_await_new_rounds(rewriter);
    cf_holddown_after_change(rewriter->holddown);
    bool unused = !rewriter->stopping; /* While stopping, an lcore may still use the old ones. */
    for (uint32_t n = 0; n < CF_ORIGINS; n++) {
        struct cf_program *replaced = rewriter->programs[n];
        if (unused && replaced && replaced != programs[n]) {
            cf_migration_free(replaced->migration);
            cf_program_free(replaced);
        }
        rewriter->programs[n] = programs[n];
    }
    if (unused) {
        cf_step_states_free(old->steps);
        free(old);
    }
    return NULL;
}

/* The index of this generation of a chain among the loaded programs, or CF_ORIGINS. */
static uint32_t place_of(const struct cf_rewriter *rewriter, uint32_t chain, uint32_t generation)
{
    uint32_t n = 0;
    for (; n < CF_ORIGINS; n++) {
        const struct cf_program *program = rewriter->programs[n];
        if (program && program->allocation.chain == chain &&
            program->allocation.generation == generation) {
            break;
        }
    }
    return n;
}

struct cf_program *cf_named_program(const struct cf_request *request)
{
    uint32_t n = place_of(request->rewriter, request->numbers[CHAIN], request->numbers[GENERATION]);
    return request->count >= 1 && n < CF_ORIGINS ? request->rewriter->programs[n] : NULL;
}

struct cf_program *cf_active_program(const struct cf_rewriter *rewriter, uint32_t chain)
{
    for (uint32_t n = 0; n < CF_ORIGINS; n++) {
        struct cf_program *program = rewriter->programs[n];
        if (program && program->allocation.chain == chain && program->active) {
            return program;
        }
    }
    return NULL;
}

/* Puts `program`, or nothing, in the place of this generation of a chain. */
static const char *change(struct cf_rewriter *rewriter, uint32_t chain, uint32_t generation,
                          struct cf_program *program, bool activates)
{
    struct cf_program *programs[CF_ORIGINS + 1] = {0}; /* The last stays NULL. */
    memcpy((void *)programs, (void *)rewriter->programs, sizeof rewriter->programs);
    struct cf_program *other = programs[place_of(rewriter, chain, !generation)];
    uint32_t at = place_of(rewriter, chain, generation);
    if (at == CF_ORIGINS) { /* It is new, and takes the first free place. */
        at = 0;
        while (programs[at]) {
            at++;
        }
    }
    if (at == CF_ORIGINS) {
        return "there are too many programs";
    }
    programs[at] = program;
    bool other_was_active = other && other->active;
    bool was_active = program && program->active;
    if (other) {
        other->active = !program || (other->active && !activates);
    }
    if (program) {
        program->active = !other || !other->active;
    }
    const char *error = publish(rewriter, programs);
    cf_close_channels(rewriter);
    if (error && other) {
        other->active = other_was_active;
    }
    if (error && program) {
        program->active = was_active;
    }
    return error;
}

/* Migrates the running program's flows to `program`, and activates that at once. */
static const char *replace_running(const struct cf_request *request, struct cf_program *running,
                                   struct cf_program *program)
{
    uint32_t chain = program->allocation.chain;
    uint32_t generation = program->allocation.generation;
    bool in_place = running->allocation.generation == generation;
    const char *error = cf_begin_flow_migration(request, running, program, NULL, NULL);
    error = error ? error : change(request->rewriter, chain, generation, program, true);
    if (error || in_place) {
        cf_end_flow_migration(request->rewriter, chain);
    }
    return error;
}

/* Loads `program`, and frees it if that fails. */
static const char *add(const struct cf_request *request, struct cf_program *program, bool activates)
{
    struct cf_rewriter *rewriter = request->rewriter;
    const struct cf_allocation *allocation = &program->allocation;
    if (rewriter->settings.software && program->device_end > rewriter->device_count) {
        cf_program_free(program);
        return "the chain has more ports than the rewriter has devices";
    }
    cf_settle_flow_migration(rewriter, allocation->chain);
    struct cf_program *running = cf_active_program(rewriter, allocation->chain);
    const char *error = NULL;
    if (running && (activates || running->allocation.generation == allocation->generation)) {
        error = replace_running(request, running, program);
    } else {
        error = change(rewriter, allocation->chain, allocation->generation, program, activates);
    }
    if (error) {
        cf_program_free(program);
    }
    return error;
}

const char *cf_cmd_load(const struct cf_request *request)
{
    if (request->count != 1 || request->numbers[GENERATION] > 1) {
        return "load takes a generation, 0 or 1";
    }
    struct cf_allocation allocation = {.generation = request->numbers[GENERATION],
                                       .capacity = UINT32_MAX};
    const char *error = NULL;
    struct cf_program *program =
        cf_program_load(request->body, request->body_size, &allocation, request->names, &error);
    return program ? add(request, program, true) : error;
}

struct cf_program *cf_read_staged(const struct cf_request *request, struct cf_state_ids *names,
                                  const char **error)
{
    const uint32_t *numbers = request->numbers;
    struct cf_allocation allocation = {.generation = numbers[GENERATION],
                                       .chain = numbers[CHAIN],
                                       .mark = numbers[MARK],
                                       .capacity = numbers[CAPACITY],
                                       .counting_cores =
                                           numbers[COUNTS] ? request->rewriter->lcore_count : 0,
                                       .port_count = request->count - FIRST_PORT};
    size_t length = strspn((const char *)request->body, "abcdefghijklmnopqrstuvwxyz0123456789_-");
    bool valid = request->count > FIRST_PORT && allocation.port_count <= CF_MAX_PORTS &&
                 allocation.generation <= 1 && length < sizeof allocation.name &&
                 request->body[length] == '\n';
    for (uint32_t n = 0; valid && n < allocation.port_count; n++) {
        valid = numbers[FIRST_PORT + n] < CF_MAX_PORTS;
        allocation.ports[n] = (uint8_t)numbers[FIRST_PORT + n];
    }
    if (!valid) {
        *error = "stage takes a generation, chain, mark, capacity, flag and ports, and a named "
                 "program";
        return NULL;
    }
    memcpy(allocation.name, request->body, length);
    return cf_program_load(request->body + length + 1, request->body_size - length - 1, &allocation,
                           names, error);
}

const char *cf_cmd_stage(const struct cf_request *request)
{
    const char *error = NULL;
    struct cf_program *program = cf_read_staged(request, request->names, &error);
    return program ? add(request, program, false) : error;
}

/* Starts the migration of flows to `program`, unless a `bequeath` command already has. */
static const char *migrate_flows_to(const struct cf_request *request, struct cf_program *program)
{
    struct cf_program *running = cf_active_program(request->rewriter, program->allocation.chain);
    if (running == program || running->migration || program->migration) {
        return NULL;
    }
    return cf_begin_flow_migration(request, running, program, NULL, NULL);
}

const char *cf_cmd_activate(const struct cf_request *request)
{
    struct cf_program *program = cf_named_program(request);
    if (!program) {
        return CF_NOT_LOADED;
    }
    const struct cf_allocation *allocation = &program->allocation;
    const char *error = migrate_flows_to(request, program);
    return error ? error
                 : change(request->rewriter, allocation->chain, allocation->generation, program,
                          true);
}

const char *cf_cmd_unload(const struct cf_request *request)
{
    struct cf_rewriter *rewriter = request->rewriter;
    const struct cf_program *program = cf_named_program(request);
    if (!program) {
        return CF_NOT_LOADED;
    }
    uint32_t chain = program->allocation.chain;
    uint32_t generation = program->allocation.generation;
    uint32_t other = place_of(rewriter, chain, !generation);
    const char *error = NULL;
    struct cf_migration *abandoned = NULL;
    if (other < CF_ORIGINS) {
        error = migrate_flows_to(request, rewriter->programs[other]);
        cf_renew_copies(rewriter, program);
        /* The migration points into the program, so the lcores must let go of both together. */
        abandoned = atomic_exchange(&rewriter->programs[other]->migration, NULL);
    }
    error = error ? error : change(rewriter, chain, generation, NULL, false);
    if (!error || abandoned) {
        cf_end_flow_migration(rewriter, chain);
    }
    cf_migration_free(rewriter->stopping ? NULL : abandoned);
    return error;
}

/* The counts are read as the cores write them, so each may be a burst behind. */
const char *cf_cmd_hits(const struct cf_request *request)
{
    const struct cf_program *program = cf_named_program(request);
    for (uint32_t n = 0; program && n < program->node_count; n++) {
        const struct cf_decision *decision = &program->nodes[n].decision;
        bool counts = program->nodes[n].kind == CF_NODE_DECISION && decision->counts;
        for (uint32_t outcome = 0; counts && outcome < decision->stride; outcome++) {
            uint64_t sum = 0;
            for (uint32_t core = 0; core < program->allocation.counting_cores; core++) {
                sum += decision->counts[(size_t)core * decision->stride + outcome];
            }
            if (sum) {
                cf_add_found(request, json_pack("{s:I, s:I, s:I}", "node", (json_int_t)n, "outcome",
                                                (json_int_t)outcome, "packets", (json_int_t)sum));
            }
        }
    }
    return program ? NULL : CF_NOT_LOADED;
}
