/* Makes hold-down records of the inherited ports, before an lcore can hand them out. */
#include "carrier_nat/carrier.h"
#include "holddown/state.h"

enum { AT_ONCE = 2048 };

struct progress {
    const struct cf_hold *at, *end;
    cf_shard_set shards;
};

/* Returns how many ports it looked at.  One port of a block is enough to hold down all of it. */
static uint32_t apply_in_nat(struct cf_engine *engine, const struct cf_carrier_config *config,
                             const struct cf_hold *hold, cf_shard_set shards)
{
    static const uint8_t protocols[] = {CF_TCP, CF_UDP, CF_ICMP};
    uint32_t looked = 0;
    uint32_t count = hold->proto == CF_EVERY_PROTOCOL && !config->settings.block ? CF_PROTOCOLS : 1;
    uint32_t stride = config->settings.block ? config->settings.block : 1;
    for (uint32_t port = hold->first; port < hold->last + stride; port += stride) {
        struct cf_endpoint end = {hold->address, RTE_MIN(port, (uint32_t)hold->last)};
        for (uint32_t n = 0; n < count; n++, looked++) {
            uint32_t proto = hold->proto == CF_EVERY_PROTOCOL ? protocols[n] : hold->proto;
            uint32_t shard = cf_public_shard(config, proto, end);
            if (shard < CF_SHARDS && shards >> shard & 1) {
                cf_hold_down_port(engine, config, proto, end, hold->until - engine->now);
            }
        }
    }
    return looked;
}

static bool apply_some(struct cf_engine *engine, void *argument)
{
    struct progress *progress = argument;
    const struct cf_catalog *catalog = engine->catalog;
    cf_shard_set shards = cf_nat_shards(catalog, progress->shards);
    for (uint32_t looked = 0; looked < AT_ONCE && progress->at < progress->end; looked++) {
        const struct cf_hold *hold = progress->at++;
        for (uint32_t n = 0; n < catalog->config_count; n++) {
            const struct cf_carrier_config *config = catalog->configs[n];
            uint32_t chain = config->allocation->chain;
            bool applies = hold->chain == chain || hold->chain == CF_EVERY_CHAIN || !chain;
            if (applies && (int32_t)(hold->until - engine->now) >= 0) {
                const struct cf_carrier_config *other =
                    engine->carrier->other_configs[config->state];
                looked += apply_in_nat(engine, config, hold, shards);
                looked += other ? apply_in_nat(engine, other, hold, shards) : 0;
            }
        }
    }
    return progress->at < progress->end;
}

void cf_holddown_apply(struct cf_holddown *held, size_t first, cf_shard_set shards)
{
    const struct cf_rewriter *rewriter = held->rewriter;
    const struct cf_holds *list = &held->inherited;
    for (uint32_t i = 0; held->header && first < list->count && i < rewriter->lcore_count; i++) {
        struct progress progress = {list->all + first, list->all + list->count,
                                    shards & cf_kept_shards(rewriter, i)};
        if (progress.shards) {
            cf_lcore_do(rewriter->lcores[i], apply_some, NULL, &progress);
        }
    }
    held->changes++;
}

/* An arriving shard must first get its live mappings.  Their ports may be in the list, and a
 * hold-down record would keep them out. */
void cf_holddown_apply_from(struct cf_holddown *held, size_t first)
{
    cf_shard_set owned = 0;
    for (uint32_t shard = 0; shard < CF_SHARDS; shard++) {
        if (held->rewriter->roles[shard] < CF_ARRIVING) {
            owned |= (cf_shard_set)1 << shard;
        }
    }
    cf_holddown_apply(held, first, owned);
}

void cf_holddown_pause(const struct cf_holddown *held, bool paused)
{
    for (uint32_t i = 0; held->header && i < held->rewriter->lcore_count; i++) {
        held->rewriter->lcores[i]->carrier->paused = paused || held->awaits_scan;
    }
}

void cf_holddown_before_change(struct cf_holddown *held)
{
    if (held) {
        cf_holddown_pause(held, held->has_new_nats && cf_holddown_expire(held));
    }
}

void cf_holddown_after_change(struct cf_holddown *held)
{
    if (held && held->has_new_nats) {
        cf_holddown_apply_from(held, 0);
        cf_holddown_pause(held, false);
        held->has_new_nats = false;
    }
}
