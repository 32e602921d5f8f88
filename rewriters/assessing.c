/* The command that counts what a change of program would end.  It changes nothing. */
#include <inttypes.h>

#include "carrier/carrier.h"
#include "commands.h"
#include "fates.h"

enum { AT_ONCE = 512 };

struct census {
    const struct cf_program *running;
    const struct cf_program *next; /* NULL if the chain would be deleted. */
    bool of_chain[CF_MOST_TABLES];
    uint32_t flow_at, record_at;
    bool more;
    uint64_t fates[CF_ENDS_NEEDLESSLY + 1];
};

static enum cf_fate fate_of_flow(const struct cf_flow *flow, const struct cf_program *next)
{
    for (uint32_t n = 0; next && n < next->mapping_count; n++) {
        if (next->mappings[n].id == flow->mapping) {
            return CF_SURVIVES;
        }
    }
    return CF_ENDS;
}

static void count_record(const struct cf_engine *engine, struct census *census,
                         const struct cf_record *record)
{
    if (record->kind != CF_MAPPING || !census->of_chain[cf_state_of(record)] ||
        !cf_is_alive(record, engine->now)) {
        return;
    }
    if (engine->owned >> (engine->catalog->pinned ? 0 : record->shard) & 1) {
        census->fates[census->next ? cf_fate_of_mapping(engine, record, census->next) : CF_ENDS]++;
    }
}

static void count_some(struct cf_engine *engine, struct cf_sink *sink, void *argument)
{
    (void)sink;
    struct census *census = argument;
    uint32_t records = engine->carrier ? engine->carrier->records.used : 0;
    uint32_t work = 0;
    for (; work < AT_ONCE && census->flow_at < engine->flows.used; work++) {
        const struct cf_flow *flow = &engine->flows.flows[++census->flow_at];
        if (flow->live && census->of_chain[(flow->keys[1].rest >> 50) % CF_MOST_TABLES] &&
            engine->owned >> flow->shard & 1 && !cf_flow_expired(flow, engine->now)) {
            census->fates[fate_of_flow(flow, census->next)]++;
        }
    }
    for (; work < AT_ONCE && census->record_at < records; work++) {
        count_record(engine, census, cf_record_at(engine, ++census->record_at));
    }
    census->more = work >= AT_ONCE;
}

static const char *count_all(const struct cf_rewriter *rewriter, struct census *census)
{
    for (uint32_t n = 0; n < census->running->table_count; n++) {
        census->of_chain[census->running->tables[n]] = true;
    }
    for (uint32_t core = 0; core < rewriter->worker_count; core++) {
        census->flow_at = census->record_at = 0;
        for (census->more = true; census->more;) {
            if (!cf_worker_do(rewriter->workers[core], count_some, census)) {
                return CF_STOPPING;
            }
        }
    }
    return NULL;
}

const char *cf_assess(const struct cf_request *request)
{
    static struct census census;
    static struct cf_names names; /* A copy, so that the new program takes none for good. */
    const char *error = NULL;
    struct cf_program *next = NULL;
    if (request->count != 2 || request->body_size) {
        names = *request->names;
        next = cf_read_staged(request, &names, &error);
    }
    census = (struct census){.running = cf_active_program(request->rewriter, request->numbers[1]),
                             .next = next};
    if (!error && census.running) {
        error = count_all(request->rewriter, &census);
    }
    cf_program_free(next);
    uint64_t ended = census.fates[CF_ENDS] + census.fates[CF_ENDS_NEEDLESSLY];
    (void)fprintf(request->found,
                  ",{\"mappings\":%" PRIu64 ",\"ended\":%" PRIu64 ",\"needless\":%" PRIu64 "}",
                  ended + census.fates[CF_SURVIVES], ended, census.fates[CF_ENDS_NEEDLESSLY]);
    return error;
}
