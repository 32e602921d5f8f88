/* The command that says which core has each shard. */
#include "actions/filter/states.h"
#include "carrier_nat/carrier.h"
#include "conntrack/connections.h"
#include "control/commands.h"
#include "datapath/flow/migration/migration.h"
#include "holddown/holddown.h"
#include "natlog/log.h"

enum { AT_ONCE = 2048 };

cf_shard_set cf_kept_shards(const struct cf_rewriter *rewriter, uint32_t core)
{
    cf_shard_set kept = 0;
    for (uint32_t shard = 0; shard < CF_SHARDS; shard++) {
        uint32_t role = rewriter->roles[shard];
        if (role != CF_ELSEWHERE && (core == CF_ANY_LCORE || role % CF_MAX_LCORES == core)) {
            kept |= (cf_shard_set)1 << shard;
        }
    }
    return kept;
}

/* Returns whether the store has more to recheck. */
static bool recheck_some(struct cf_store *store, uint32_t now)
{
    if (store->rechecking) {
        cf_store_sweep(store, AT_ONCE, now);
    }
    return store->rechecking;
}

/* Ends the state of shards that the lcore has lost, so that it is gone if they come back. */
static bool purge_some(struct cf_engine *engine, void *argument)
{
    uint32_t *at = argument;
    struct cf_store *flows = &engine->flows;
    for (uint32_t n = 0; n < AT_ONCE && *at < flows->used; n++) {
        struct cf_record *flow = &flows->all[++*at];
        if (flow->kind == CF_FLOW &&
            !(engine->kept & cf_shards_of(flow->shard, flow->shard_skew))) {
            cf_store_remove(flows, flow);
        }
    }
    bool has_more = *at < flows->used;
    has_more |= engine->carrier && recheck_some(&engine->carrier->records, engine->now);
    has_more |= engine->conntrack && recheck_some(&engine->conntrack->store, engine->now);
    return has_more;
}

static bool is_role(const struct cf_rewriter *rewriter, uint32_t role)
{
    return role == CF_ELSEWHERE
               ? !rewriter->settings.software
               : role < CF_ARRIVING + CF_MAX_LCORES && role % CF_MAX_LCORES < rewriter->lcore_count;
}

static void set_role(struct cf_rewriter *rewriter, uint32_t shard, uint32_t role)
{
    rewriter->roles[shard] = (uint8_t)role;
    rewriter->owners[shard] = (uint8_t)(role < CF_ARRIVING ? role % CF_MAX_LCORES : CF_ELSEWHERE);
}

/* An lcore holds down the inherited ports of a new shard before it takes that shard's packets.  So
 * the shards that it already has need not pause. */
static void hold_down_gained_shards(struct cf_rewriter *rewriter, const uint32_t *roles)
{
    cf_shard_set gained = 0;
    bool any = cf_holddown_expire(rewriter->holddown);
    for (uint32_t shard = 0; any && shard < CF_SHARDS; shard++) {
        uint32_t core = roles[shard] % CF_MAX_LCORES;
        if (roles[shard] < CF_ARRIVING && rewriter->owners[shard] != core) {
            set_role(rewriter, shard, CF_ARRIVING + core);
            gained |= (cf_shard_set)1 << shard;
        }
    }
    if (gained) {
        rewriter->owners_version++;
        cf_await_new_rounds(rewriter);
    }
    if (rewriter->holddown) {
        cf_holddown_apply(rewriter->holddown, 0, gained);
    }
}

const char *cf_cmd_shards(const struct cf_request *request)
{
    struct cf_rewriter *rewriter = request->rewriter;
    cf_shard_set kept = 0;
    for (uint32_t shard = 0; shard < CF_SHARDS; shard++) {
        if (request->count != CF_SHARDS || !is_role(rewriter, request->numbers[shard])) {
            return "shards takes 64 cores, with 255 for a shard of another server";
        }
        if (request->numbers[shard] != CF_ELSEWHERE) {
            kept |= (cf_shard_set)1 << shard;
        }
    }
    cf_shard_set before[CF_MAX_LCORES] = {0};
    for (uint32_t core = 0; core < rewriter->lcore_count; core++) {
        before[core] = cf_kept_shards(rewriter, core);
    }
    uint32_t epoch = request->body_size >= 4 ? cf_load32(request->body) : rewriter->epoch;
    const char *error = cf_log_settings(rewriter->log, rewriter->catalog, kept, epoch);
    if (error) {
        return error;
    }
    cf_shard_set lost = cf_kept_shards(rewriter, CF_ANY_LCORE) & ~kept;
    hold_down_gained_shards(rewriter, request->numbers);
    rewriter->epoch = epoch;
    for (uint32_t shard = 0; shard < CF_SHARDS; shard++) {
        set_role(rewriter, shard, request->numbers[shard]);
    }
    rewriter->owners_version++;
    cf_steering_update(rewriter);
    cf_await_new_rounds(rewriter);
    cf_step_states_forget(rewriter->catalog->steps, lost);
    for (uint32_t core = 0; core < rewriter->lcore_count; core++) {
        uint32_t at = 0;
        if (before[core] & ~cf_kept_shards(rewriter, core)) {
            cf_lcore_do(rewriter->lcores[core], purge_some, NULL, &at);
        }
    }
    return NULL;
}
