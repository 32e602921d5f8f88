/* Which shard owns each subscriber, public address and port.  synthesizer/redealing.py says why
 * that can be other than in order. */
#include "carrier_nat/config.h"

static bool all_below(const uint32_t *values, uint32_t count, uint32_t limit)
{
    for (uint32_t n = 0; n < count; n++) {
        if (values[n] >= limit) {
            return false;
        }
    }
    return true;
}

static bool deal_in_order(struct cf_carrier_config *config, struct cf_arena *arena)
{
    const struct cf_carrier_settings *is = &config->is;
    uint32_t *turns = cf_arena_alloc(arena, config->pool.count, sizeof *turns);
    uint32_t *counting = cf_arena_alloc(arena, CF_SHARDS, sizeof *counting);
    if (!turns || !counting || __builtin_popcount(is->lanes) != 1 ||
        is->groups * is->lanes > CF_SHARDS) {
        return false;
    }
    for (uint32_t n = 0, before = 0; n < config->pool.count; n++) {
        turns[n] = before % is->groups;
        before += config->pool.runs[n].count;
    }
    config->deal = (struct cf_deal){
        .row_count = is->lanes, .turns = turns, .heirs = counting, .lane_rows = counting};
    for (uint32_t n = 0; n < CF_SHARDS; n++) {
        counting[n] = n;
        config->deal.subscribers[n] = (uint8_t)(n % (is->groups * is->lanes));
    }
    return true;
}

static bool deal_as_given(struct cf_carrier_config *config, const uint32_t *words, size_t count)
{
    const struct cf_carrier_settings *is = &config->is;
    size_t before_shards = (size_t)config->pool.count + is->groups + is->lanes;
    uint32_t shards = count > before_shards ? words[before_shards] : 0;
    if (!shards || shards & (shards - 1) || shards > CF_SHARDS || shards < is->groups ||
        count != before_shards + 1 + shards || is->range) {
        return false;
    }
    const uint32_t *subscribers = words + before_shards + 1;
    struct cf_deal *deal = &config->deal;
    *deal = (struct cf_deal){.rearranged = true,
                             .row_count = shards >> __builtin_ctz(is->groups),
                             .turns = words,
                             .heirs = words + config->pool.count,
                             .lane_rows = words + config->pool.count + is->groups};
    for (uint32_t n = 0; n < CF_SHARDS; n++) {
        deal->subscribers[n] = (uint8_t)subscribers[n % shards];
    }
    return all_below(deal->turns, config->pool.count, is->groups) &&
           all_below(deal->heirs, is->groups, is->groups) &&
           all_below(deal->lane_rows, is->lanes, deal->row_count) &&
           all_below(subscribers, shards, shards);
}

static uint32_t group_at(const struct cf_carrier_config *config, uint32_t run, uint32_t offset)
{
    return config->deal.heirs[(config->deal.turns[run] + offset) & (config->is.groups - 1)];
}

static bool list_addresses(struct cf_carrier_config *config, struct cf_arena *arena)
{
    const struct cf_runs *pool = &config->pool;
    uint32_t *addresses = cf_arena_alloc(arena, pool->total, sizeof *addresses);
    uint32_t *starts = config->deal.group_starts;
    uint32_t next[CF_SHARDS] = {0};
    if (!addresses) {
        return false;
    }
    for (uint32_t run = 0; run < pool->count; run++) {
        for (uint32_t offset = 0; offset < pool->runs[run].count; offset++) {
            starts[group_at(config, run, offset) + 1]++;
        }
    }
    for (uint32_t group = 0; group < CF_SHARDS; group++) {
        next[group] = starts[group];
        starts[group + 1] += starts[group];
    }
    for (uint32_t run = 0; run < pool->count; run++) {
        for (uint32_t offset = 0; offset < pool->runs[run].count; offset++) {
            addresses[next[group_at(config, run, offset)]++] = pool->runs[run].first + offset;
        }
    }
    config->deal.addresses = addresses;
    return true;
}

static bool list_ports(struct cf_carrier_config *config, struct cf_arena *arena)
{
    struct cf_run *next = cf_arena_alloc(arena, config->is.lanes, sizeof *next);
    uint32_t unit = config->is.block ? config->is.block : 1;
    if (!next) {
        return false;
    }
    for (uint32_t row = 0; row < config->deal.row_count; row++) {
        struct cf_runs *ports = &config->deal.row_ports[row];
        ports->runs = next;
        for (uint32_t lane = 0; lane < config->is.lanes; lane++) {
            uint32_t width = (config->cuts[lane + 1] - config->cuts[lane]) / unit * unit;
            if (config->deal.lane_rows[lane] == row) {
                *next++ = (struct cf_run){config->cuts[lane], width};
                ports->count++;
                ports->total += width;
            }
        }
    }
    return true;
}

bool cf_deal_read(struct cf_carrier_config *config, const uint32_t *words, size_t count,
                  struct cf_arena *arena)
{
    bool ip_valid = count ? deal_as_given(config, words, count) : deal_in_order(config, arena);
    return ip_valid && list_addresses(config, arena) && list_ports(config, arena);
}

uint32_t cf_group_of(const struct cf_carrier_config *config, uint32_t address)
{
    for (uint32_t run = 0; run < config->pool.count; run++) {
        uint32_t offset = address - config->pool.runs[run].first;
        if (offset < config->pool.runs[run].count) {
            return group_at(config, run, offset);
        }
    }
    return CF_SHARDS;
}

uint32_t cf_shard_ports(const struct cf_carrier_config *config, uint32_t shard)
{
    const uint32_t *start = &config->deal.group_starts[shard % config->is.groups];
    return (start[1] - start[0]) * cf_ports_of(config, shard)->total;
}

bool cf_hands_out(const struct cf_carrier_config *config, uint32_t shard, struct cf_endpoint end,
                  uint32_t *first)
{
    const struct cf_runs *ports = cf_ports_of(config, shard);
    uint32_t place = cf_place_of(ports, end.port);
    *first = config->is.block ? end.port - place % config->is.block : end.port;
    return place < ports->total && cf_group_of(config, end.address) == shard % config->is.groups;
}
