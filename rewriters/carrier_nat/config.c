#include "carrier_nat/config.h"

#include <stddef.h>
#include <stdlib.h>

#include "carrier_nat/carrier.h"

enum { MAX_SECONDS = 1 << 27, MAX_RATE = 1 << 24, MAX_RUNS = 4096, PORTS = 1 << 16 };
enum { MAX_LANES = 256, MAX_ADDRESSES = 1 << 16 };

struct reader {
    const uint32_t *at, *end;
    bool valid;
};

static const uint32_t *take(struct reader *in, uint64_t count)
{
    if (!in->valid || count > (uint64_t)(in->end - in->at)) {
        in->valid = false;
        return NULL;
    }
    in->at += count;
    return in->at - count;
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
    in->valid &= total > 0 && total <= INT32_MAX && result.count <= MAX_RUNS;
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
    for (int side = 0; side < 2 && in->valid; side++) {
        struct cf_static *sorted = cf_arena_alloc(arena, count + (size_t)1, sizeof *sorted);
        in->valid = sorted != NULL;
        if (sorted && words) {
            memcpy(sorted, words, count * sizeof *sorted);
            qsort_r(sorted, count, sizeof *sorted, compare_statics, &side);
        }
        config->statics[side] = sorted;
    }
}

/* The name may have only letters, digits and underscores, so that logs need not escape it. */
static void read_name(struct reader *in, char *name)
{
    uint32_t length = word(in);
    in->valid &= length <= CF_LONGEST_NAME;
    for (uint32_t i = 0; in->valid && i < length; i++) {
        uint32_t c = word(in);
        in->valid &= c == '_' || c - '0' < 10 || (c | 0x20) - 'a' < 26;
        name[i] = (char)c;
    }
}

/* This word after a NAT's name brings in the tunnels' quota and timeout.  The usual ones are left
 * out, since a rack's controller is upgraded first, and its programs must load on the rewriters. */
static const uint32_t TUNNELS_FOLLOW = UINT32_MAX;
enum { USUAL_TUNNELS = 16, USUAL_TUNNEL_SECONDS = 600 };

static void read_tunnels(struct reader *in, struct cf_carrier_config *config)
{
    bool given = in->at < in->end && *in->at == TUNNELS_FOLLOW && take(in, 1);
    config->max_tunnels = given ? word(in) : USUAL_TUNNELS;
    uint32_t seconds = given ? word(in) : USUAL_TUNNEL_SECONDS;
    config->tunnel_ticks = seconds * CF_TICKS_PER_SECOND;
    in->valid &= config->max_tunnels <= CF_MAX_TUNNELS && seconds > 0 && seconds <= MAX_SECONDS;
}

static bool settings_are_valid(const struct cf_carrier_settings *settings)
{
    bool valid = __builtin_popcount(settings->groups) == 1 && settings->groups <= CF_SHARDS;
    valid &= settings->lanes > 0 && settings->lanes <= MAX_LANES;
    valid &= settings->low > 0 && settings->low <= settings->high && settings->high < PORTS &&
             settings->block < PORTS;
    valid &= (uint64_t)settings->range * settings->ranges <= settings->high - settings->low + 1;
    valid &= (settings->max_ports | settings->max_identifiers | settings->max_sessions |
              settings->mss) < PORTS;
    valid &= settings->holddown <= MAX_SECONDS && settings->rate <= MAX_RATE &&
             settings->by_address <= 1;
    for (int timer = 0; timer < CF_TIMERS; timer++) {
        valid &= settings->timeouts[timer] > 0 && settings->timeouts[timer] <= MAX_SECONDS;
    }
    return valid;
}

static bool division_is_valid(const struct cf_carrier_config *config)
{
    const struct cf_carrier_settings *settings = &config->settings;
    bool valid = config->cuts[0] >= settings->low + settings->range * settings->ranges &&
                 config->cuts[settings->lanes] <= settings->high + 1 &&
                 config->pool.total <= MAX_ADDRESSES;
    for (uint32_t lane = 0; lane < settings->lanes; lane++) {
        valid &= config->cuts[lane] <= config->cuts[lane + 1];
    }
    return valid && (!settings->range ||
                     ((uint64_t)settings->skipped + settings->hosts <= config->subscribers.total &&
                      settings->hosts <= (uint64_t)settings->ranges * config->pool.total));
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
    const struct cf_carrier_settings *settings = &config->settings;
    uint64_t hash = digest(0, &settings->block, sizeof settings->block);
    if (settings->range) {
        hash = digest(hash, settings, offsetof(struct cf_carrier_settings, by_address));
        hash = digest(hash, config->cuts, (settings->lanes + 1) * sizeof *config->cuts);
        hash = digest(hash, config->pool.runs, config->pool.count * sizeof(struct cf_run));
        hash = digest(hash, config->subscribers.runs,
                      config->subscribers.count * sizeof(struct cf_run));
    }
    config->geometry = (uint32_t)hash;
    enum cf_kind kinds[] = {CF_CONNECTION, settings->by_address ? CF_PEER : CF_MAPPING};
    const struct cf_key whole = {UINT64_MAX, 0xffffffffff};
    for (int inbound = 0; inbound < 2; inbound++) {
        config->datagram_masks[inbound] = cf_part_of(whole, kinds[1], inbound);
        for (int other = 0; other < 2; other++) {
            config->spaces[inbound][other] = cf_space(config->state, kinds[other], inbound);
        }
    }
    for (int timer = 0; timer < CF_TIMERS; timer++) {
        config->timeouts[timer] = settings->timeouts[timer] * CF_TICKS_PER_SECOND;
    }
    /* Only the slow path checks a reset's sequence number, and clamps a SYN's segment size. */
    cf_tracker_init(&config->tracker, CF_TRACK_RFC7857, settings->mss ? CF_RST | CF_SYN : CF_RST);
}

/* Returns NULL if the words are not valid.  They must outlive the result. */
static const struct cf_carrier_config *read_config(const uint32_t *words, uint32_t count,
                                                   uint16_t state,
                                                   const struct cf_allocation *allocation,
                                                   struct cf_arena *arena)
{
    struct reader in = {words, words + count, true};
    struct cf_carrier_config *config = cf_arena_alloc(arena, 1, sizeof *config);
    const uint32_t *first = take(&in, sizeof config->settings / sizeof *words);
    if (!config || !first ||
        !settings_are_valid(memcpy(&config->settings, first, sizeof config->settings))) {
        return NULL;
    }
    config->state = state;
    config->allocation = allocation;
    config->words = words;
    config->word_count = count;
    config->cuts = take(&in, config->settings.lanes + 1);
    config->subscribers = read_runs(&in);
    config->pool = read_runs(&in);
    read_statics(&in, config, arena);
    read_name(&in, config->name);
    read_tunnels(&in, config);
    if (!in.valid || !config->cuts || !division_is_valid(config) ||
        !cf_ownership_read(config, in.at, (size_t)(in.end - in.at), arena)) {
        return NULL;
    }
    derive(config);
    return config;
}

/* Every action of one carrier NAT repeats all of its settings, so they are parsed only once. */
const char *cf_prepare_carrier_nat(struct cf_program *program, struct cf_node *node)
{
    struct cf_action *action = &node->action;
    uint32_t at = 0;
    while (at < program->config_count && program->configs[at]->state != action->state) {
        at++;
    }
    if (at == CF_MAX_CARRIERS) {
        return "there are too many carrier NATs";
    }
    if (at == program->config_count) {
        program->configs[program->config_count++] =
            read_config(action->words, action->word_count, action->state, &program->allocation,
                        &program->arena);
    }
    const struct cf_carrier_config *config = action->config = program->configs[at];
    bool valid = config && config->word_count == action->word_count &&
                 memcmp(config->words, action->words, action->word_count * sizeof(uint32_t)) == 0;
    return valid ? NULL : "a carrier NAT's settings are not sound";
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
        if (found < wanted) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return NULL;
}

/* Subscribers take the pool's addresses in turn, so that their low bits agree with their shards. */
bool cf_range_of(const struct cf_carrier_config *config, uint32_t subscriber,
                 struct cf_endpoint *start)
{
    uint32_t place = cf_place_of(&config->subscribers, subscriber);
    uint32_t host = place - config->settings.skipped;
    if (host >= config->settings.hosts) {
        return false;
    }
    start->address = cf_address_at(&config->pool, place % config->pool.total);
    start->port = config->settings.low + host / config->pool.total * config->settings.range;
    return true;
}

uint32_t cf_public_shard(const struct cf_carrier_config *config, uint32_t proto,
                         struct cf_endpoint end)
{
    const struct cf_carrier_settings *settings = &config->settings;
    const struct cf_endpoint *target = cf_static_for(config, true, proto, end);
    uint32_t group = cf_group_of(config, end.address);
    if (target || group == CF_SHARDS) {
        return target ? cf_subscriber_shard(config, target->address) : CF_SHARDS;
    }
    if (end.port - settings->low < settings->range * settings->ranges) {
        uint32_t addresses = config->pool.total;
        uint32_t place = cf_place_of(&config->pool, end.address);
        uint64_t host = (uint64_t)((end.port - settings->low) / settings->range) * addresses +
                        (place + addresses - settings->skipped % addresses) % addresses;
        if (host < settings->hosts) {
            return cf_subscriber_shard(
                config, cf_address_at(&config->subscribers, (uint32_t)host + settings->skipped));
        }
    }
    uint32_t lane = 0;
    while (lane + 1 < settings->lanes && end.port >= config->cuts[lane + 1]) {
        lane++;
    }
    return group + settings->groups * config->ownership.lane_rows[lane];
}
