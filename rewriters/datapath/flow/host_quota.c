#include "datapath/flow/host_quota.h"

#include "datapath/engine.h"

enum { COUNT_BITS = 28, MAX_COUNT = (1 << COUNT_BITS) - 1 };

bool cf_host_quota_init(struct cf_host_quota *hosts, struct cf_store *flows)
{
    hosts->slot_count = (uint64_t)flows->capacity * 5 / 2 + 2; /* A fifth is always empty. */
    hosts->slots = cf_store_map(flows, hosts->slot_count * sizeof *hosts->slots);
    cf_store_subscribe(flows, 1 << CF_CREATED | 1 << CF_DELETED, 1 << CF_FLOW, cf_host_quota_count);
    return hosts->slots;
}

bool cf_host_quota_follow(struct cf_host_quota *hosts, const struct cf_catalog *catalog)
{
    bool any = false;
    memset(hosts->limited, 0, sizeof hosts->limited);
    for (uint32_t origin = 0; origin < CF_ORIGINS; origin++) {
        const struct cf_program *program = catalog->by_origin[origin];
        if (!program || (origin && program == catalog->by_origin[origin - 1])) {
            continue;
        }
        for (uint32_t n = 0; n < program->rule_count; n++) {
            if (program->rules[n].host_share) {
                hosts->limited[program->rules[n].id] = true;
                any = true;
            }
        }
    }
    return any;
}

/* The hashes of the two counts that a flow is in. */
struct hashes {
    uint64_t host, host_and_peer;
};

/* A host is a source address behind one of the chain's ports, in one table. */
CF_INLINE struct hashes hashes_of(const struct cf_engine *engine, struct cf_key forward,
                                  struct cf_key reply)
{
    const struct cf_index *index = &engine->flows.index;
    const uint64_t entry = (uint64_t)0xff << 40;
    const uint64_t space = (uint64_t)0xffff << 48;
    const uint64_t protocol_and_peer_port = 0xff0000ffff;
    struct cf_key host = {(uint32_t)forward.addresses,
                          (forward.rest & entry) | (reply.rest & space)};
    struct cf_key both = {host.addresses | reply.addresses << 32,
                          host.rest | (reply.rest & protocol_and_peer_port)};
    return (struct hashes){cf_secret_hash(index, host), cf_secret_hash(index, both)};
}

CF_INLINE uint64_t home_of(const struct cf_host_quota *hosts, uint64_t hash)
{
    return (hash >> 32) * hosts->slot_count >> 32;
}

/* The slot that has the hash, or the empty one that would take it. */
CF_INLINE uint64_t *slot_of(const struct cf_host_quota *hosts, uint64_t hash)
{
    uint64_t at = home_of(hosts, hash);
    while (hosts->slots[at] && (hosts->slots[at] ^ hash) >> COUNT_BITS) {
        at = at + 1 == hosts->slot_count ? 0 : at + 1;
    }
    return &hosts->slots[at];
}

CF_INLINE void increment(struct cf_host_quota *hosts, uint64_t hash)
{
    uint64_t *slot = slot_of(hosts, hash);
    *slot = (*slot | hash >> COUNT_BITS << COUNT_BITS) + 1;
}

static uint64_t distance(const struct cf_host_quota *hosts, uint64_t from, uint64_t to)
{
    return to >= from ? to - from : to + hosts->slot_count - from;
}

/* A search ends at an empty slot, so each later hash whose search passes the gap moves into it. */
static void close_gap(struct cf_host_quota *hosts, uint64_t gap)
{
    for (uint64_t at = gap;;) {
        at = at + 1 == hosts->slot_count ? 0 : at + 1;
        uint64_t slot = hosts->slots[at];
        if (!slot) {
            break;
        }
        if (distance(hosts, home_of(hosts, slot), at) >= distance(hosts, gap, at)) {
            hosts->slots[gap] = slot;
            gap = at;
        }
    }
    hosts->slots[gap] = 0;
}

CF_INLINE void decrement(struct cf_host_quota *hosts, uint64_t hash)
{
    uint64_t *slot = slot_of(hosts, hash);
    if ((--*slot & MAX_COUNT) == 0) {
        close_gap(hosts, (uint64_t)(slot - hosts->slots));
    }
}

void cf_host_quota_count(struct cf_engine *engine, struct cf_record *flow,
                         enum cf_store_event event)
{
    struct cf_host_quota *hosts = &engine->napt.hosts;
    bool counted = flow->flags & CF_HOST_COUNTED;
    if (event == CF_DELETED && counted) {
        struct hashes hashes = hashes_of(engine, flow->keys[0], flow->keys[1]);
        decrement(hosts, hashes.host);
        decrement(hosts, hashes.host_and_peer);
    } else if (event != CF_DELETED && !counted && hosts->limited[flow->rule]) {
        struct hashes hashes = hashes_of(engine, flow->keys[0], flow->keys[1]);
        increment(hosts, hashes.host);
        increment(hosts, hashes.host_and_peer);
        flow->flags |= CF_HOST_COUNTED;
    }
}

void cf_host_quota_prefetch(const struct cf_engine *engine, struct cf_key forward,
                            struct cf_key reply)
{
    const struct cf_host_quota *hosts = &engine->napt.hosts;
    struct hashes hashes = hashes_of(engine, forward, reply);
    __builtin_prefetch(&hosts->slots[home_of(hosts, hashes.host)], 1);
    __builtin_prefetch(&hosts->slots[home_of(hosts, hashes.host_and_peer)], 1);
}

/* Whether another flow would take a count past `percent` of `whole`.  A first flow never does. */
CF_INLINE bool has_share(const struct cf_host_quota *hosts, uint64_t hash, uint64_t whole,
                         uint32_t percent)
{
    uint64_t held = *slot_of(hosts, hash) & MAX_COUNT;
    return held && (held + 1) * 100 > whole * percent;
}

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* The shares are of what this core has, so a host whose flows are spread gets no more in all. */
bool cf_host_quota_reached(const struct cf_engine *engine, struct cf_key forward,
                           struct cf_key reply, const struct cf_nat_rule *rule)
{
    const struct cf_store *flows = &engine->flows;
    const struct cf_host_quota *hosts = &engine->napt.hosts;
    struct hashes hashes = hashes_of(engine, forward, reply);
    uint64_t records = cf_reservation_of(&flows->reservations, rule->table)->reserved;
    if (!records) { /* A chain with no share has what the others have not reserved. */
        records = flows->capacity - smaller(flows->reservations.reserved, flows->capacity);
    }
    records = smaller(smaller(records, flows->capacity), smaller(rule->capacity, MAX_COUNT));
    uint32_t ports = rule->port_count;
    if (rule->shard_by_port) {
        ports = ports * (uint32_t)__builtin_popcountll(engine->owned) / CF_SHARDS;
    }
    return has_share(hosts, hashes.host, records, rule->host_share) ||
           (rule->port_count > 1 &&
            has_share(hosts, hashes.host_and_peer, ports, rule->host_share));
}
