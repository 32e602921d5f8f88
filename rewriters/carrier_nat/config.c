#include "carrier_nat/config.h"

#include <stddef.h>
#include <stdlib.h>

#include "carrier_nat/records.h"

enum { MOST_SECONDS = 1 << 27, MOST_RATE = 1 << 24, MOST_RUNS = 4096, PORTS = 1 << 16 };
enum { MOST_LANES = 256, MOST_ADDRESSES = 1 << 16 };

struct reader {
    const uint32_t *at, *end;
    bool ip_valid;
};

static const uint32_t *take(struct reader *in, uint64_t count)
{
    in->ip_valid &= count <= (uint64_t)(in->end - in->at);
    in->at += in->ip_valid ? count : 0;
    return in->ip_valid ? in->at - count : NULL;
}

static uint32_t word(struct reader *in)
{
    const uint32_t *taken = take(in, 1);
    return taken ? *taken : 0;
}

static struct cf_runs read_runs(struct reader *in)
{
    struct cf_runs result = {.count = word(in)};
    result.runs = (const struct cf_run *)take(in, 2ULL * result.count);
    uint64_t total = 0;
    for (uint32_t i = 0; result.runs && i < result.count; i++) {
        total += result.runs[i].count;
    }
    in->ip_valid &= total > 0 && total <= INT32_MAX && result.count <= MOST_RUNS;
    result.total = (uint32_t)total;
    return result;
}

static uint64_t rank(uint32_t proto, struct cf_endpoint end)
{
    return (uint64_t)end.address << 32 | (proto & 0xff) << 16 | (end.port & 0xffff);
}

static int compare_statics(const void *one, const void *other, void *side)
{
    const struct cf_static *both[] = {one, other};
    uint64_t a = rank(both[0]->proto, both[0]->ends[*(const int *)side]);
    uint64_t b = rank(both[1]->proto, both[1]->ends[*(const int *)side]);
    return (a > b) - (a < b);
}

static void read_statics(struct reader *in, struct cf_carrier_config *config,
                         struct cf_arena *arena)
{
    uint32_t count = config->static_count = word(in);
    const uint32_t *words = take(in, count * (uint64_t)sizeof(struct cf_static) / sizeof *words);
    for (int side = 0; side < 2 && in->ip_valid; side++) {
        struct cf_static *sorted = cf_arena_alloc(arena, count + (size_t)1, sizeof *sorted);
        in->ip_valid = sorted != NULL;
        if (sorted && words) {
            memcpy(sorted, words, count * sizeof *sorted);
            qsort_r(sorted, count, sizeof *sorted, compare_statics, &side);
        }
        config->statics[side] = sorted;
    }
}

/* It goes into JSON as it is. */
static void read_name(struct reader *in, char *name)
{
    uint32_t length = word(in);
    in->ip_valid &= length <= CF_LONGEST_NAME;
    for (uint32_t i = 0; in->ip_valid && i < length; i++) {
        uint32_t c = word(in);
        in->ip_valid &= c == '_' || c - '0' < 10 || (c | 0x20) - 'a' < 26;
        name[i] = (char)c;
    }
}

static bool settings_are_sound(const struct cf_carrier_settings *is)
{
    bool ip_valid = __builtin_popcount(is->groups) == 1 && is->groups <= CF_SHARDS;
    ip_valid &= is->lanes > 0 && is->lanes <= MOST_LANES;
    ip_valid &= is->low > 0 && is->low <= is->high && is->high < PORTS && is->block < PORTS;
    ip_valid &= (uint64_t)is->range * is->ranges <= is->high - is->low + 1;
    ip_valid &= (is->most_ports | is->most_identifiers | is->most_sessions | is->mss) < PORTS;
    ip_valid &= is->rest <= MOST_SECONDS && is->rate <= MOST_RATE && is->by_address <= 1;
    for (int timer = 0; timer < CF_TIMERS; timer++) {
        ip_valid &= is->timeouts[timer] > 0 && is->timeouts[timer] <= MOST_SECONDS;
    }
    return ip_valid;
}

static bool division_is_sound(const struct cf_carrier_config *config)
{
    const struct cf_carrier_settings *is = &config->is;
    bool ip_valid = config->cuts[0] >= is->low + is->range * is->ranges &&
                    config->cuts[is->lanes] <= is->high + 1 && config->pool.total <= MOST_ADDRESSES;
    for (uint32_t lane = 0; lane < is->lanes; lane++) {
        ip_valid &= config->cuts[lane] <= config->cuts[lane + 1];
    }
    return ip_valid &&
           (!is->range || ((uint64_t)is->skipped + is->hosts <= config->subscribers.total &&
                           is->hosts <= (uint64_t)is->ranges * config->pool.total));
}

static uint64_t digest(uint64_t hash, const void *words, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += sizeof(uint32_t)) {
        hash = cf_mix(hash ^ cf_load32((const uint8_t *)words + at) ^ 0x243f6a8885a308d3,
                      0x9e3779b97f4a7c15);
    }
    return hash;
}

static void derive(struct cf_carrier_config *config)
{
    const struct cf_carrier_settings *is = &config->is;
    uint64_t hash = digest(0, &is->block, sizeof is->block);
    if (is->range) {
        hash = digest(hash, is, offsetof(struct cf_carrier_settings, by_address));
        hash = digest(hash, config->cuts, (is->lanes + 1) * sizeof *config->cuts);
        hash = digest(hash, config->pool.runs, config->pool.count * sizeof(struct cf_run));
        hash = digest(hash, config->subscribers.runs,
                      config->subscribers.count * sizeof(struct cf_run));
    }
    config->geometry = (uint32_t)hash;
    enum cf_kind kinds[] = {CF_CONNECTION, is->by_address ? CF_PEER : CF_MAPPING};
    const struct cf_key whole = {UINT64_MAX, 0xffffffffff};
    for (int inbound = 0; inbound < 2; inbound++) {
        for (int other = 0; other < 2; other++) {
            config->masks[inbound][other] = cf_part_of(whole, kinds[other], inbound);
            config->spaces[inbound][other] = cf_space(config->state, kinds[other], inbound);
        }
    }
    cf_connection_steps_init(&config->steps, is->timeouts, is->mss != 0);
}

const struct cf_carrier_config *cf_layout_read(const uint32_t *words, uint32_t count,
                                               uint16_t state,
                                               const struct cf_allocation *allocation,
                                               struct cf_arena *arena)
{
    struct reader in = {words, words + count, true};
    struct cf_carrier_config *config = cf_arena_alloc(arena, 1, sizeof *config);
    const uint32_t *first = take(&in, sizeof config->is / sizeof *words);
    if (!config || !first || !settings_are_sound(memcpy(&config->is, first, sizeof config->is))) {
        return NULL;
    }
    config->state = state;
    config->allocation = allocation;
    config->words = words;
    config->word_count = count;
    config->cuts = take(&in, config->is.lanes + 1);
    config->subscribers = read_runs(&in);
    config->pool = read_runs(&in);
    read_statics(&in, config, arena);
    read_name(&in, config->name);
    if (!in.ip_valid || !config->cuts || !division_is_sound(config) ||
        !cf_deal_read(config, in.at, (size_t)(in.end - in.at), arena)) {
        return NULL;
    }
    derive(config);
    return config;
}

uint32_t cf_place_of(const struct cf_runs *runs, uint32_t address)
{
    uint32_t before = 0;
    for (const struct cf_run *run = runs->runs; run < runs->runs + runs->count; run++) {
        if (address - run->first < run->count) {
            return before + address - run->first;
        }
        before += run->count;
    }
    return before;
}

uint32_t cf_address_at(const struct cf_runs *runs, uint32_t place)
{
    const struct cf_run *run = runs->runs;
    for (; place >= run->count; run++) {
        place -= run->count;
    }
    return run->first + place;
}

const struct cf_endpoint *cf_static_for(const struct cf_carrier_config *config, bool inbound,
                                        uint32_t proto, struct cf_endpoint end)
{
    const struct cf_static *sorted = config->statics[inbound];
    uint64_t wanted = rank(proto, end);
    for (uint32_t low = 0, high = config->static_count; low < high;) {
        uint32_t middle = (low + high) / 2;
        uint64_t found = rank(sorted[middle].proto, sorted[middle].ends[inbound]);
        if (found == wanted) {
            return &sorted[middle].ends[!inbound];
        }
        *(found < wanted ? &low : &high) = middle + (found < wanted);
    }
    return NULL;
}

/* Subscribers take the pool's addresses in turn, so that their low bits agree with their shards. */
bool cf_range_of(const struct cf_carrier_config *config, uint32_t subscriber,
                 struct cf_endpoint *start)
{
    uint32_t place = cf_place_of(&config->subscribers, subscriber);
    uint32_t host = place - config->is.skipped;
    if (host >= config->is.hosts) {
        return false;
    }
    start->address = cf_address_at(&config->pool, place % config->pool.total);
    start->port = config->is.low + host / config->pool.total * config->is.range;
    return true;
}

uint32_t cf_public_shard(const struct cf_carrier_config *config, uint32_t proto,
                         struct cf_endpoint end)
{
    const struct cf_carrier_settings *is = &config->is;
    const struct cf_endpoint *target = cf_static_for(config, true, proto, end);
    uint32_t group = cf_group_of(config, end.address);
    if (target || group == CF_SHARDS) {
        return target ? cf_subscriber_shard(config, target->address) : CF_SHARDS;
    }
    if (end.port - is->low < is->range * is->ranges) {
        uint32_t addresses = config->pool.total;
        uint32_t place = cf_place_of(&config->pool, end.address);
        uint64_t host = (uint64_t)((end.port - is->low) / is->range) * addresses +
                        (place + addresses - is->skipped % addresses) % addresses;
        if (host < is->hosts) {
            return cf_subscriber_shard(
                config, cf_address_at(&config->subscribers, (uint32_t)host + is->skipped));
        }
    }
    uint32_t lane = 0;
    while (lane + 1 < is->lanes && end.port >= config->cuts[lane + 1]) {
        lane++;
    }
    return group + is->groups * config->deal.lane_rows[lane];
}
