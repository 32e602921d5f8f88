/* Finds the ports that a change takes from their shard.
 *
 * A port's resting record is on its shard's core, and goes with its NAT.  So a port that a change
 * gives to another shard, or takes out of the pool, is inherited like a dead rewriter's.  A
 * controller passes these strays on to the other rewriters.
 */
#include <stdlib.h>

#include "carrier_nat/carrier.h"
#include "control/commands.h"
#include "holddown/state.h"

static const struct cf_carrier_config *successor(const struct cf_catalog *catalog,
                                                 const struct cf_carrier_config *config)
{
    for (uint32_t n = 0; n < catalog->config_count; n++) {
        if (catalog->configs[n]->state == config->state) {
            return catalog->configs[n];
        }
    }
    return NULL;
}

static bool are_twins(const struct cf_carrier_config *config, const struct cf_carrier_config *other)
{
    return other && other->word_count == config->word_count &&
           memcmp(other->words, config->words, other->word_count * sizeof *other->words) == 0;
}

/* Not if the change also cuts new blocks: a few scattered ports would hold every one of them down.
 */
static bool inherit_strays(struct cf_held_ports *held, const struct cf_carrier_config *old,
                           const struct cf_carrier_config *next)
{
    struct cf_holds own = {0};
    size_t count = 0;
    if (are_twins(old, next) || (next && next->is.block != old->is.block)) {
        return true;
    }
    bool good = cf_held_list_ledgers(held, &own);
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
    struct cf_reckoning ours = {cf_held_now(held), (int32_t)old->is.rest * CF_TICKS_PER_SECOND};
    good = good && cf_holds_inherit(&held->strays, own.all, count, ours, ours.now) &&
           cf_held_inherit(held, own.all, count, ours);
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
static bool look_at_staged(struct cf_held_ports *held, const struct cf_program *program)
{
    for (uint32_t n = 0; n < program->config_count; n++) {
        const struct cf_carrier_config *next = program->configs[n];
        const struct cf_carrier_config *old = successor(held->rewriter->catalog, next);
        held->has_new_nats |= !are_twins(next, old);
        if (old && !program->active && !inherit_strays(held, old, next)) {
            return false;
        }
    }
    return true;
}

bool cf_held_find_strays(struct cf_held_ports *held, const struct cf_catalog *catalog)
{
    const struct cf_catalog *live = held->rewriter->catalog;
    bool good = true;
    if (!cf_held_any(held)) { /* Those that nobody has asked for have rested by now. */
        held->strays.count = 0;
    }
    for (uint32_t n = 0; good && n < live->config_count; n++) {
        good = inherit_strays(held, live->configs[n], successor(catalog, live->configs[n]));
    }
    for (uint32_t n = 0; n < catalog->config_count; n++) {
        held->has_new_nats |= !are_twins(catalog->configs[n], successor(live, catalog->configs[n]));
    }
    for (uint32_t origin = 0; good && origin < CF_ORIGINS; origin++) {
        const struct cf_program *program = catalog->by_origin[origin];
        if (program && !is_loaded(catalog, program, origin) &&
            !is_loaded(live, program, CF_ORIGINS)) {
            good = look_at_staged(held, program);
        }
    }
    return good;
}

const char *cf_take_strays(const struct cf_request *request)
{
    struct cf_held_ports *held = request->rewriter->held;
    if (held && held->strays.count) {
        (void)fprintf(request->found, ",{\"now\":%u}", cf_held_now(held));
        (void)fwrite(held->strays.all, sizeof *held->strays.all, held->strays.count,
                     request->attached);
        held->strays.count = 0;
    }
    return NULL;
}
