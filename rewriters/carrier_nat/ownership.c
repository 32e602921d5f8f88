/* Reads which shard owns each subscriber, public address and port.  They are assigned in order,
 * unless the compiler has rearranged them so that mappings outlive a change of the pool. */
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

static bool assign_in_order(struct cf_carrier_config *config, struct cf_arena *arena)
{
    const struct cf_carrier_settings *settings = &config->settings;
    uint32_t *first_groups = cf_arena_alloc(arena, config->pool.count, sizeof *first_groups);
    uint32_t *identity = cf_arena_alloc(arena, CF_SHARDS, sizeof *identity);
    if (!first_groups || !identity || __builtin_popcount(settings->lanes) != 1 ||
        settings->groups * settings->lanes > CF_SHARDS) {
        return false;
    }
    for (uint32_t n = 0, before = 0; n < config->pool.count; n++) {
        first_groups[n] = before % settings->groups;
        before += config->pool.runs[n].count;
    }
    config->ownership = (struct cf_ownership){.row_count = settings->lanes,
                                              .first_groups = first_groups,
                                              .serving_groups = identity,
                                              .lane_rows = identity};
    for (uint32_t n = 0; n < CF_SHARDS; n++) {
        identity[n] = n;
        config->ownership.subscribers[n] = (uint8_t)(n % (settings->groups * settings->lanes));
    }
    return true;
}

static bool assign_as_given(struct cf_carrier_config *config, const uint32_t *words, size_t count)
{
    const struct cf_carrier_settings *settings = &config->settings;
    size_t before_shards = (size_t)config->pool.count + settings->groups + settings->lanes;
    uint32_t shards = count > before_shards ? words[before_shards] : 0;
    if (!shards || shards & (shards - 1) || shards > CF_SHARDS || shards < settings->groups ||
        count != before_shards + 1 + shards || settings->range) {
        return false;
    }
    const uint32_t *subscribers = words + before_shards + 1;
    struct cf_ownership *ownership = &config->ownership;
    *ownership = (struct cf_ownership){.rearranged = true,
                                       .row_count = shards >> __builtin_ctz(settings->groups),
                                       .first_groups = words,
                                       .serving_groups = words + config->pool.count,
                                       .lane_rows = words + config->pool.count + settings->groups};
    for (uint32_t n = 0; n < CF_SHARDS; n++) {
        ownership->subscribers[n] = (uint8_t)subscribers[n % shards];
    }
    return all_below(ownership->first_groups, config->pool.count, settings->groups) &&
           all_below(ownership->serving_groups, settings->groups, settings->groups) &&
           all_below(ownership->lane_rows, settings->lanes, ownership->row_count) &&
           all_below(subscribers, shards, shards);
}

static uint32_t group_at(const struct cf_carrier_config *config, uint32_t run, uint32_t offset)
{
    return config->ownership.serving_groups[(config->ownership.first_groups[run] + offset) &
                                            (config->settings.groups - 1)];
}

static bool list_addresses(struct cf_carrier_config *config, struct cf_arena *arena)
{
    const struct cf_runs *pool = &config->pool;
    uint32_t *addresses = cf_arena_alloc(arena, pool->total, sizeof *addresses);
    uint32_t *starts = config->ownership.group_starts;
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
    config->ownership.addresses = addresses;
    return true;
}

static bool list_ports(struct cf_carrier_config *config, struct cf_arena *arena)
{
    struct cf_run *next = cf_arena_alloc(arena, config->settings.lanes, sizeof *next);
    uint32_t unit = config->settings.block ? config->settings.block : 1;
    if (!next) {
        return false;
    }
    for (uint32_t row = 0; row < config->ownership.row_count; row++) {
        struct cf_runs *ports = &config->ownership.row_ports[row];
        ports->runs = next;
        for (uint32_t lane = 0; lane < config->settings.lanes; lane++) {
            uint32_t width = (config->cuts[lane + 1] - config->cuts[lane]) / unit * unit;
            if (config->ownership.lane_rows[lane] == row) {
                *next++ = (struct cf_run){config->cuts[lane], width};
                ports->count++;
                ports->total += width;
            }
        }
    }
    return true;
}

bool cf_ownership_read(struct cf_carrier_config *config, const uint32_t *words, size_t count,
                       struct cf_arena *arena)
{
    bool valid = count ? assign_as_given(config, words, count) : assign_in_order(config, arena);
    return valid && list_addresses(config, arena) && list_ports(config, arena);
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
    const uint32_t *start = &config->ownership.group_starts[shard % config->settings.groups];
    return (start[1] - start[0]) * cf_ports_of(config, shard)->total;
}

bool cf_hands_out(const struct cf_carrier_config *config, uint32_t shard, struct cf_endpoint end,
                  uint32_t *first)
{
    const struct cf_runs *ports = cf_ports_of(config, shard);
    uint32_t place = cf_place_of(ports, end.port);
    *first = config->settings.block ? end.port - place % config->settings.block : end.port;
    return place < ports->total &&
           cf_group_of(config, end.address) == shard % config->settings.groups;
}
