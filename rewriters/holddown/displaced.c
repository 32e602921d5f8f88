/* Finds the ports that a change takes from their shard.
 *
 * A port's hold-down record is on its shard's lcore, and goes with its NAT.  So a port that a
 * change gives to another shard, or takes out of the pool, is inherited like a dead rewriter's.  A
 * controller fetches these with `strays`, and passes them on to the other rewriters. */
#include <stdlib.h>

#include "carrier_nat/carrier.h"
#include "holddown/state.h"

static const struct cf_carrier_config *config_of_same_nat(const struct cf_catalog *catalog,
                                                          const struct cf_carrier_config *config)
{
    for (uint32_t n = 0; n < catalog->config_count; n++) {
        if (catalog->configs[n]->state == config->state) {
            return catalog->configs[n];
        }
    }
    return NULL;
}

static bool same_config(const struct cf_carrier_config *config,
                        const struct cf_carrier_config *other)
{
    return other && other->word_count == config->word_count &&
           memcmp(other->words, config->words, other->word_count * sizeof *other->words) == 0;
}

/* Inherits the ports that `old` has handed out and `next` puts elsewhere.  A change of block size
 * is left out, since a few scattered ports would hold down every new block. */
static bool inherit_displaced(struct cf_holddown *held, const struct cf_carrier_config *old,
                              const struct cf_carrier_config *next)
{
    struct cf_holds own = {0};
    size_t count = 0;
    if (same_config(old, next) || (next && next->settings.block != old->settings.block)) {
        return true;
    }
    bool good = cf_holddown_list_own(held, &own);
    for (size_t n = 0; n < own.count; n++) {
        struct cf_hold hold = own.all[n];
        struct cf_endpoint end = {hold.address, hold.first};
        uint32_t shard = cf_public_shard(old, hold.proto, end);
        uint32_t first = 0;
        if (hold.chain == old->allocation->chain && shard != CF_SHARDS &&
            (!next || !cf_hands_out(next, shard, end, &first))) {
            hold.chain = next ? hold.chain : CF_EVERY_CHAIN;
            own.all[count++] = hold;
        }
    }
    struct cf_hold_clock ours = {cf_holddown_now(held),
                                 (int32_t)old->settings.holddown * CF_TICKS_PER_SECOND};
    good = good && cf_holds_inherit(&held->displaced, own.all, count, ours, ours.now) &&
           cf_holddown_inherit(held, own.all, count, ours);
    free(own.all);
    return good;
}

static bool is_loaded(const struct cf_catalog *catalog, const struct cf_program *program,
                      uint32_t origins)
{
    for (uint32_t origin = 0; origin < origins; origin++) {
        if (catalog->by_origin[origin] == program) {
            return true;
        }
    }
    return false;
}

/* A staged program meets packets before it is made the active one, so it counts from the start. */
static bool find_in_staged(struct cf_holddown *held, const struct cf_program *program)
{
    for (uint32_t n = 0; n < program->config_count; n++) {
        const struct cf_carrier_config *next = program->configs[n];
        const struct cf_carrier_config *old = config_of_same_nat(held->rewriter->catalog, next);
        held->has_new_nats |= !same_config(next, old);
        if (old && !program->active && !inherit_displaced(held, old, next)) {
            return false;
        }
    }
    return true;
}

bool cf_holddown_find_displaced(struct cf_holddown *held, const struct cf_catalog *catalog)
{
    const struct cf_catalog *live = held->rewriter->catalog;
    bool good = true;
    if (!cf_holddown_expire(held)) { /* Every displaced port's hold-down is over too. */
        held->displaced.count = 0;
    }
    for (uint32_t n = 0; good && n < live->config_count; n++) {
        good = inherit_displaced(held, live->configs[n],
                                 config_of_same_nat(catalog, live->configs[n]));
    }
    for (uint32_t n = 0; n < catalog->config_count; n++) {
        held->has_new_nats |=
            !same_config(catalog->configs[n], config_of_same_nat(live, catalog->configs[n]));
    }
    for (uint32_t origin = 0; good && origin < CF_ORIGINS; origin++) {
        const struct cf_program *program = catalog->by_origin[origin];
        if (program && !is_loaded(catalog, program, origin) &&
            !is_loaded(live, program, CF_ORIGINS)) {
            good = find_in_staged(held, program);
        }
    }
    return good;
}
