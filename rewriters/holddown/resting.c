/* Turns inherited ports into resting records, before a core can hand them out. */
#include <stdlib.h>

#include "carrier_nat/carrier.h"
#include "control/commands.h"
#include "holddown/state.h"

enum { AT_ONCE = 2048 };

struct resting {
    const struct cf_hold *at, *end;
    cf_shard_set shards;
};

/* Returns how many ports it looked at.  One port of a block is enough to rest all of it. */
static uint32_t rest_in(struct cf_engine *engine, const struct cf_carrier_config *config,
                        const struct cf_hold *hold, cf_shard_set shards)
{
    static const uint8_t protocols[] = {CF_TCP, CF_UDP, CF_ICMP};
    uint32_t looked = 0;
    uint32_t count = hold->proto == CF_EVERY_PROTOCOL && !config->is.block ? CF_PROTOCOLS : 1;
    uint32_t stride = config->is.block ? config->is.block : 1;
    for (uint32_t port = hold->first; port < hold->last + stride; port += stride) {
        struct cf_endpoint end = {hold->address, RTE_MIN(port, (uint32_t)hold->last)};
        for (uint32_t n = 0; n < count; n++, looked++) {
            uint32_t proto = hold->proto == CF_EVERY_PROTOCOL ? protocols[n] : hold->proto;
            uint32_t shard = cf_public_shard(config, proto, end);
            if (shard < CF_SHARDS && shards >> shard & 1) {
                cf_rest_port(engine, config, proto, end, hold->until - engine->now);
            }
        }
    }
    return looked;
}

static void rest_some(struct cf_engine *engine, struct cf_sink *sink, void *argument)
{
    (void)sink;
    struct resting *resting = argument;
    const struct cf_catalog *catalog = engine->catalog;
    cf_shard_set shards = catalog->pinned ? -(resting->shards & 1) : resting->shards;
    for (uint32_t looked = 0; looked < AT_ONCE && resting->at < resting->end; looked++) {
        const struct cf_hold *hold = resting->at++;
        for (uint32_t n = 0; n < catalog->config_count; n++) {
            uint32_t chain = catalog->configs[n]->allocation->chain;
            bool is_its = hold->chain == chain || hold->chain == CF_EVERY_CHAIN || !chain;
            if (is_its && (int32_t)(hold->until - engine->now) >= 0) {
                const struct cf_carrier_config *config = catalog->configs[n];
                const struct cf_carrier_config *other =
                    engine->carrier->other_layouts[config->state];
                looked += rest_in(engine, config, hold, shards);
                looked += other ? rest_in(engine, other, hold, shards) : 0;
            }
        }
    }
}

static void rest(struct cf_held_ports *held, size_t first, cf_shard_set shards)
{
    const struct cf_rewriter *rewriter = held->rewriter;
    const struct cf_holds *list = &held->inherited;
    for (uint32_t i = 0; held->header && first < list->count && i < rewriter->worker_count; i++) {
        struct resting resting = {list->all + first, list->all + list->count,
                                  shards & cf_kept_shards(rewriter, i)};
        while (resting.shards && resting.at < resting.end &&
               cf_worker_do(rewriter->workers[i], rest_some, &resting)) {
        }
    }
    held->changes++;
}

void cf_held_rest(struct cf_held_ports *held, cf_shard_set shards)
{
    if (held) {
        rest(held, 0, shards);
    }
}

/* A shard that is on its way here must first get its live mappings, whose ports may be in the list:
 * a resting record would keep them out. */
void cf_held_rest_from(struct cf_held_ports *held, size_t first)
{
    cf_shard_set owned = 0;
    for (uint32_t shard = 0; shard < CF_SHARDS; shard++) {
        owned |= (cf_shard_set)(held->rewriter->roles[shard] < CF_ARRIVING) << shard;
    }
    rest(held, first, owned);
}

void cf_held_pause(const struct cf_held_ports *held, bool paused)
{
    for (uint32_t i = 0; held->header && i < held->rewriter->worker_count; i++) {
        held->rewriter->workers[i]->carrier->paused = paused || held->uncertain;
    }
}

void cf_before_change(const struct cf_rewriter *rewriter)
{
    struct cf_held_ports *held = rewriter->held;
    if (held) {
        cf_held_pause(held, held->has_new_nats && cf_held_any(held));
    }
}

void cf_after_change(struct cf_rewriter *rewriter)
{
    struct cf_held_ports *held = rewriter->held;
    if (held && held->has_new_nats) {
        cf_held_rest_from(held, 0);
        cf_held_pause(held, false);
        held->has_new_nats = false;
    }
}

const char *cf_hold_ports(const struct cf_request *request)
{
    struct cf_held_ports *held = request->rewriter->held;
    struct cf_reckoning theirs = {request->numbers[0], (int32_t)request->numbers[1]};
    size_t count = request->body_size / sizeof(struct cf_hold);
    if (request->count != 2 || request->body_size % sizeof(struct cf_hold)) {
        return "hold takes two numbers of ticks, and four words for each run of ports";
    }
    return !held || cf_held_inherit(held, request->body, count, theirs) ? NULL : CF_NO_MEMORY;
}

const char *cf_rest_ports(const struct cf_request *request)
{
    struct {
        uint32_t address, proto, first, last, seconds, chain;
    } run;
    if (request->body_size % sizeof run) {
        return "rest takes six words for each run of ports";
    }
    struct cf_held_ports *held = request->rewriter->held;
    struct cf_holds holds = {0};
    bool good = true;
    for (size_t at = 0; good && at < request->body_size; at += sizeof run) {
        memcpy(&run, request->body + at, sizeof run);
        struct cf_hold hold = {.address = run.address,
                               .first = (uint16_t)run.first,
                               .last = (uint16_t)run.last,
                               .until = run.seconds % (1 << 27) * CF_TICKS_PER_SECOND,
                               .proto = (uint8_t)run.proto,
                               .chain = run.chain == UINT32_MAX ? CF_EVERY_CHAIN : run.chain};
        good = cf_holds_add(&holds, hold);
    }
    good =
        good && (!held || cf_held_inherit(held, holds.all, holds.count, (struct cf_reckoning){0}));
    free(holds.all);
    return good ? NULL : CF_NO_MEMORY;
}
