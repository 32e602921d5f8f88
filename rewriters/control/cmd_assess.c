/* The command that counts what a change of program would end.  It changes nothing. */
#include <inttypes.h>

#include "carrier_nat/carrier.h"
#include "control/commands.h"
#include "datapath/flow/migration/migration.h"

enum { AT_ONCE = 4096, RECORD_WORK = 40 }; /* Of work, as a prospect counts it. */

/* One core's. */
struct census {
    const struct cf_program *running;
    const struct cf_program *next; /* NULL if the chain would be deleted. */
    const struct cf_succession *succession;
    const bool *of_chain; /* By table. */
    uint32_t flow_at, record_at;
    uint32_t copies; /* That the flows counted on this core would need. */
    bool more;
    uint64_t fates[CF_ENDS_NEEDLESSLY + 1];
} __attribute__((aligned(CF_CACHE_LINE)));

/* Counts a connection once, at its first flow.  Returns how much work that was. */
static uint32_t count_flow(struct cf_engine *engine, struct census *census, struct cf_flow *flow)
{
    struct cf_prospect prospect;
    if (!flow->live || !census->of_chain[cf_table_of(flow)] || cf_flow_expired(flow, engine->now) ||
        !cf_show_to(census->running, flow) || !(engine->owned >> flow->shard & 1) ||
        !cf_gather(engine, census->succession->old, flow, &prospect)) {
        return 1;
    }
    if (prospect.flows[0] != flow) {
        return prospect.work;
    }
    prospect.fate = CF_ENDS;
    if (census->next) {
        cf_match(engine, census->succession, &prospect);
        uint32_t copies = cf_copies_needed(engine, &prospect);
        census->copies += copies;
        const struct cf_flows *flows = &engine->flows;
        bool has_room = cf_room_can_spare(&flows->room, cf_table_of(flow),
                                          flows->capacity - flows->live, census->copies);
        if (copies && !has_room && prospect.fate == CF_SURVIVES) {
            prospect.fate = CF_ENDS_NEEDLESSLY;
        }
    }
    census->fates[prospect.fate]++;
    return prospect.work;
}

/* A mapping that has connections, peers or a lease is counted once for each of those. */
static void count_record(const struct cf_engine *engine, struct census *census,
                         const struct cf_record *record)
{
    if (record->kind == CF_FREE || record->kind > CF_LEASE || record->children ||
        !census->of_chain[cf_state_of(record)] || cf_has_expired(record, engine->now)) {
        return;
    }
    const struct cf_record *mapping = record;
    while (mapping->kind != CF_MAPPING) {
        mapping = cf_record_at(engine, mapping->parent);
    }
    if (!(engine->owned >> (engine->catalog->pinned ? 0 : record->shard) & 1)) {
        return;
    }
    const struct cf_program *next = census->next;
    enum cf_fate fate = next ? cf_fate_of_mapping(engine, mapping, next) : CF_ENDS;
    /* Records do not change cores when a chain comes to run on one core, or ceases to. */
    if (fate == CF_SURVIVES && !(engine->owned >> (next->pinned ? 0 : record->shard) & 1)) {
        fate = CF_ENDS_NEEDLESSLY;
    }
    if (fate == CF_SURVIVES) {
        fate = cf_fate_of_path(census->succession, record);
    }
    census->fates[fate]++;
}

static void count_some(struct cf_engine *engine, struct cf_sink *sink, void *argument)
{
    (void)sink;
    struct census *census = argument;
    uint32_t records = engine->carrier ? engine->carrier->records.used : 0;
    uint32_t work = 0;
    while (work < AT_ONCE && census->flow_at < engine->flows.used) {
        work += count_flow(engine, census, &engine->flows.flows[++census->flow_at]);
    }
    for (; work < AT_ONCE && census->record_at < records; work += RECORD_WORK) {
        count_record(engine, census, cf_record_at(engine, ++census->record_at));
    }
    census->more = work >= AT_ONCE;
}

static bool has_more_to_count(void *census)
{
    return ((const struct census *)census)->more;
}

/* Adds the counts of all cores to `fates`. */
static const char *count_all(const struct cf_request *request, const struct cf_program *running,
                             const struct cf_program *next, uint64_t *fates)
{
    struct cf_succession *succession = next ? cf_succession_make(running, next, request->body)
                                            : cf_succession_make(running, running, NULL);
    if (!succession) {
        return CF_NO_MEMORY;
    }
    bool of_chain[CF_MAX_TABLES] = {0};
    for (uint32_t n = 0; n < running->table_count; n++) {
        of_chain[running->tables[n]] = true;
    }
    struct census cores[CF_MAX_WORKERS];
    for (uint32_t core = 0; core < CF_MAX_WORKERS; core++) {
        cores[core] = (struct census){
            .running = running, .next = next, .succession = succession, .of_chain = of_chain};
    }
    bool done =
        cf_sweep_cores(request->rewriter, count_some, has_more_to_count, cores, sizeof *cores);
    cf_succession_free(succession);
    for (uint32_t core = 0; core < CF_MAX_WORKERS; core++) {
        for (int fate = 0; fate <= CF_ENDS_NEEDLESSLY; fate++) {
            fates[fate] += cores[core].fates[fate];
        }
    }
    return done ? NULL : CF_STOPPING;
}

const char *cf_assess(const struct cf_request *request)
{
    static struct cf_state_ids names; /* A copy, so that the new program takes none for good. */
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
    uint64_t fates[CF_ENDS_NEEDLESSLY + 1] = {0};
    const struct cf_program *running = cf_active_program(request->rewriter, request->numbers[1]);
    if (!error && running) {
        error = count_all(request, running, next, fates);
    }
    cf_program_free(next);
    uint64_t ended = fates[CF_ENDS] + fates[CF_ENDS_NEEDLESSLY];
    (void)fprintf(request->found,
                  ",{\"mappings\":%" PRIu64 ",\"ended\":%" PRIu64 ",\"needless\":%" PRIu64 "}",
                  ended + fates[CF_SURVIVES], ended, fates[CF_ENDS_NEEDLESSLY]);
    return error;
}
