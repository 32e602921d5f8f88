#include "layout.h"

#include <stddef.h>
#include <stdlib.h>

#include "records.h"

enum { MOST_SECONDS = 1 << 27, MOST_RATE = 1 << 24, MOST_RUNS = 4096, PORTS = 1 << 16 };
enum { MOST_LANES = 256, MOST_ADDRESSES = 1 << 16 };

struct reader {
    const uint32_t *at, *end;
    bool sound;
};

static const uint32_t *take(struct reader *in, uint64_t count)
{
    in->sound &= count <= (uint64_t)(in->end - in->at);
    in->at += in->sound ? count : 0;
    return in->sound ? in->at - count : NULL;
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
    in->sound &= total > 0 && total <= INT32_MAX && result.count <= MOST_RUNS;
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

static void read_statics(struct reader *in, struct cf_layout *layout, struct cf_arena *arena)
{
    uint32_t count = layout->static_count = word(in);
    const uint32_t *words = take(in, count * (uint64_t)sizeof(struct cf_static) / sizeof *words);
    for (int side = 0; side < 2 && in->sound; side++) {
        struct cf_static *sorted = cf_arena_alloc(arena, count + (size_t)1, sizeof *sorted);
        in->sound = sorted != NULL;
        if (sorted && words) {
            memcpy(sorted, words, count * sizeof *sorted);
            qsort_r(sorted, count, sizeof *sorted, compare_statics, &side);
        }
        layout->statics[side] = sorted;
    }
}

/* It goes into JSON as it is. */
static void read_name(struct reader *in, char *name)
{
    uint32_t length = word(in);
    in->sound &= length <= CF_LONGEST_NAME;
    for (uint32_t i = 0; in->sound && i < length; i++) {
        uint32_t c = word(in);
        in->sound &= c == '_' || c - '0' < 10 || (c | 0x20) - 'a' < 26;
        name[i] = (char)c;
    }
}

static bool settings_are_sound(const struct cf_carrier_settings *is)
{
    bool sound = __builtin_popcount(is->groups) == 1 && is->groups <= CF_SHARDS;
    sound &= is->lanes > 0 && is->lanes <= MOST_LANES;
    sound &= is->low > 0 && is->low <= is->high && is->high < PORTS && is->block < PORTS;
    sound &= (uint64_t)is->range * is->ranges <= is->high - is->low + 1;
    sound &= (is->most_ports | is->most_identifiers | is->most_sessions | is->mss) < PORTS;
    sound &= is->rest <= MOST_SECONDS && is->rate <= MOST_RATE && is->by_address <= 1;
    for (int timer = 0; timer < CF_TIMERS; timer++) {
        sound &= is->timeouts[timer] > 0 && is->timeouts[timer] <= MOST_SECONDS;
    }
    return sound;
}

static bool division_is_sound(const struct cf_layout *layout)
{
    const struct cf_carrier_settings *is = &layout->is;
    bool sound = layout->cuts[0] >= is->low + is->range * is->ranges &&
                 layout->cuts[is->lanes] <= is->high + 1 && layout->pool.total <= MOST_ADDRESSES;
    for (uint32_t lane = 0; lane < is->lanes; lane++) {
        sound &= layout->cuts[lane] <= layout->cuts[lane + 1];
    }
    return sound &&
           (!is->range || ((uint64_t)is->skipped + is->hosts <= layout->subscribers.total &&
                           is->hosts <= (uint64_t)is->ranges * layout->pool.total));
}

static uint64_t digest(uint64_t hash, const void *words, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += sizeof(uint32_t)) {
        hash = cf_mix(hash ^ cf_load32((const uint8_t *)words + at) ^ 0x243f6a8885a308d3,
                      0x9e3779b97f4a7c15);
    }
    return hash;
}

static void derive(struct cf_layout *layout)
{
    const struct cf_carrier_settings *is = &layout->is;
    uint64_t hash = digest(0, &is->block, sizeof is->block);
    if (is->range) {
        hash = digest(hash, is, offsetof(struct cf_carrier_settings, by_address));
        hash = digest(hash, layout->cuts, (is->lanes + 1) * sizeof *layout->cuts);
        hash = digest(hash, layout->pool.runs, layout->pool.count * sizeof(struct cf_run));
        hash = digest(hash, layout->subscribers.runs,
                      layout->subscribers.count * sizeof(struct cf_run));
    }
    layout->geometry = (uint32_t)hash;
    enum cf_kind kinds[] = {CF_CONNECTION, is->by_address ? CF_PEER : CF_MAPPING};
    const struct cf_key whole = {UINT64_MAX, 0xffffffffff};
    for (int inbound = 0; inbound < 2; inbound++) {
        for (int other = 0; other < 2; other++) {
            layout->masks[inbound][other] = cf_part_of(whole, kinds[other], inbound);
            layout->spaces[inbound][other] = cf_space(layout->state, kinds[other], inbound);
        }
    }
    cf_connection_steps_init(&layout->steps, is->timeouts, is->mss != 0);
}

const struct cf_layout *cf_layout_read(const uint32_t *words, uint32_t count, uint16_t state,
                                       const struct cf_berth *berth, struct cf_arena *arena)
{
    struct reader in = {words, words + count, true};
    struct cf_layout *layout = cf_arena_alloc(arena, 1, sizeof *layout);
    const uint32_t *first = take(&in, sizeof layout->is / sizeof *words);
    if (!layout || !first || !settings_are_sound(memcpy(&layout->is, first, sizeof layout->is))) {
        return NULL;
    }
    layout->state = state;
    layout->berth = berth;
    layout->words = words;
    layout->word_count = count;
    layout->cuts = take(&in, layout->is.lanes + 1);
    layout->subscribers = read_runs(&in);
    layout->pool = read_runs(&in);
    read_statics(&in, layout, arena);
    read_name(&in, layout->name);
    if (!in.sound || !layout->cuts || !division_is_sound(layout) ||
        !cf_deal_read(layout, in.at, (size_t)(in.end - in.at), arena)) {
        return NULL;
    }
    derive(layout);
    return layout;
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

const struct cf_endpoint *cf_static_for(const struct cf_layout *layout, bool inbound,
                                        uint32_t proto, struct cf_endpoint end)
{
    const struct cf_static *sorted = layout->statics[inbound];
    uint64_t wanted = rank(proto, end);
    for (uint32_t low = 0, high = layout->static_count; low < high;) {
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
bool cf_range_of(const struct cf_layout *layout, uint32_t subscriber, struct cf_endpoint *start)
{
    uint32_t place = cf_place_of(&layout->subscribers, subscriber);
    uint32_t host = place - layout->is.skipped;
    if (host >= layout->is.hosts) {
        return false;
    }
    start->address = cf_address_at(&layout->pool, place % layout->pool.total);
    start->port = layout->is.low + host / layout->pool.total * layout->is.range;
    return true;
}

uint32_t cf_public_shard(const struct cf_layout *layout, uint32_t proto, struct cf_endpoint end)
{
    const struct cf_carrier_settings *is = &layout->is;
    const struct cf_endpoint *target = cf_static_for(layout, true, proto, end);
    uint32_t group = cf_group_of(layout, end.address);
    if (target || group == CF_SHARDS) {
        return target ? cf_subscriber_shard(layout, target->address) : CF_SHARDS;
    }
    if (end.port - is->low < is->range * is->ranges) {
        uint32_t addresses = layout->pool.total;
        uint32_t place = cf_place_of(&layout->pool, end.address);
        uint64_t host = (uint64_t)((end.port - is->low) / is->range) * addresses +
                        (place + addresses - is->skipped % addresses) % addresses;
        if (host < is->hosts) {
            return cf_subscriber_shard(
                layout, cf_address_at(&layout->subscribers, (uint32_t)host + is->skipped));
        }
    }
    uint32_t lane = 0;
    while (lane + 1 < is->lanes && end.port >= layout->cuts[lane + 1]) {
        lane++;
    }
    return group + is->groups * layout->deal.lane_rows[lane];
}
