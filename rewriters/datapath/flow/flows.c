#include "datapath/flow/flows.h"

#include <assert.h>

enum { SWEEP_WHEN_FULL = 64, SWEEP_RUN = 16 };
enum { BLIND_TRIES = 8 }; /* Ports that a search tries before it starts to keep notes. */

static uint32_t smallest(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static void prefetch_bucket(const struct cf_flows *flows, struct cf_key key)
{
    __builtin_prefetch(cf_index_bucket(&flows->index, cf_index_hash(&flows->index, key)), 1);
}

bool cf_flows_init(struct cf_flows *flows, uint32_t capacity, uint64_t seed)
{
    struct cf_index *index = &flows->index;
    memset(flows, 0, sizeof *flows);
    cf_tracking_init(&flows->tracking);
    flows->capacity = capacity;
    flows->flows = cf_pages_alloc((capacity + (size_t)1) * sizeof *flows->flows);
    *index = cf_index_for(capacity, seed);
    index->buckets = cf_pages_alloc(index->count * sizeof *index->buckets);
    flows->full_at = UINT32_MAX;
    return index->buckets && flows->flows && cf_crowds_init(&flows->crowds, capacity, index) &&
           cf_hosts_init(&flows->hosts, capacity);
}

void cf_flows_destroy(struct cf_flows *flows)
{
    cf_crowds_destroy(&flows->crowds);
    cf_hosts_destroy(&flows->hosts);
    cf_pages_free(flows->index.buckets, flows->index.count * sizeof *flows->index.buckets);
    cf_pages_free(flows->flows, (flows->capacity + (size_t)1) * sizeof *flows->flows);
}

size_t cf_flows_bytes(const struct cf_flows *flows)
{
    return sizeof *flows + flows->index.count * sizeof *flows->index.buckets +
           (flows->capacity + (size_t)1) * sizeof *flows->flows + cf_crowds_bytes(&flows->crowds) +
           cf_hosts_bytes(&flows->hosts);
}

void cf_flows_follow(struct cf_flows *flows, const struct cf_catalog *catalog)
{
    flows->version = catalog->version;
    cf_room_plan(&flows->room, catalog, CF_STORE_FLOWS, flows->table_sizes);
    memset(flows->limits_hosts, 0, sizeof flows->limits_hosts);
    for (uint32_t origin = 0; origin < CF_ORIGINS; origin++) {
        const struct cf_program *program = catalog->by_origin[origin];
        if (!program || (origin && program == catalog->by_origin[origin - 1])) {
            continue;
        }
        for (uint32_t n = 0; n < program->mapping_count; n++) {
            if (program->mappings[n].host_share) {
                flows->limits_hosts[program->mappings[n].id] = true;
                flows->recounting = true;
                flows->sweep_at = 0;
            }
        }
    }
}

static uint32_t table_of(struct cf_key reply)
{
    return (reply.rest >> 50) % CF_MAX_TABLES;
}

static uint32_t port_of(struct cf_key reply)
{
    return __builtin_bswap16((uint16_t)(reply.rest >> 16));
}

/* The names of the two counts that a flow is in. */
struct tallies {
    uint64_t host, towards_peer;
};

/* A host is a source address behind one of the chain's ports, in one table. */
CF_INLINE struct tallies tallies_of(const struct cf_flows *flows, struct cf_key forward,
                                    struct cf_key reply)
{
    const uint64_t entry = (uint64_t)0xff << 40;
    const uint64_t space = (uint64_t)0xffff << 48;
    const uint64_t protocol_and_peer_port = 0xff0000ffff;
    struct cf_key host = {(uint32_t)forward.addresses,
                          (forward.rest & entry) | (reply.rest & space)};
    struct cf_key both = {host.addresses | reply.addresses << 32,
                          host.rest | (reply.rest & protocol_and_peer_port)};
    return (struct tallies){cf_index_hash(&flows->index, host), cf_index_hash(&flows->index, both)};
}

static __attribute__((noinline)) void count_for_host(struct cf_flows *flows, struct cf_flow *flow)
{
    struct tallies names = tallies_of(flows, flow->keys[0], flow->keys[1]);
    cf_hosts_add(&flows->hosts, names.host);
    cf_hosts_add(&flows->hosts, names.towards_peer);
    flow->counted = true;
}

struct cf_flow *cf_flows_find(const struct cf_flows *flows, struct cf_key key, uint64_t hash)
{
    uint32_t ref = cf_index_find(&flows->index, flows->flows, key, hash);
    return ref ? &flows->flows[ref / 2] : NULL;
}

void cf_flows_remove(struct cf_flows *flows, struct cf_flow *flow)
{
    uint32_t number = (uint32_t)(flow - flows->flows);
    for (uint32_t direction = 0; direction < 2; direction++) {
        uint64_t hash = cf_index_hash(&flows->index, flow->keys[direction]);
        cf_index_remove(&flows->index, hash, 2 * number + direction);
    }
    if (flow->counted) {
        struct tallies names = tallies_of(flows, flow->keys[0], flow->keys[1]);
        cf_hosts_subtract(&flows->hosts, names.host);
        cf_hosts_subtract(&flows->hosts, names.towards_peer);
    }
    if (CF_UNLIKELY(flows->crowds.used)) {
        cf_crowds_note_free(&flows->crowds, flow->keys[1], port_of(flow->keys[1]));
    }
    flows->table_sizes[table_of(flow->keys[1])]--;
    cf_room_count(&flows->room, table_of(flow->keys[1]), -1);
    flows->live--;
    *flow = (struct cf_flow){.next_free = flows->free};
    flows->free = number;
}

static void prefetch_tallies(const struct cf_flows *flows, struct cf_key forward,
                             struct cf_key reply)
{
    struct tallies names = tallies_of(flows, forward, reply);
    __builtin_prefetch(&flows->hosts.slots[cf_hosts_home(&flows->hosts, names.host)], 1);
    __builtin_prefetch(&flows->hosts.slots[cf_hosts_home(&flows->hosts, names.towards_peer)], 1);
}

static void recount(struct cf_flows *flows, struct cf_flow *run, uint32_t length)
{
    for (struct cf_flow *flow = run; flow < run + length; flow++) {
        if (flow->live && !flow->counted && flows->limits_hosts[flow->mapping]) {
            count_for_host(flows, flow);
        }
    }
}

bool cf_flows_sweep(struct cf_flows *flows, uint32_t count, uint32_t now)
{
    while (count > 0 && flows->sweep_at < flows->used) {
        struct cf_flow *run = &flows->flows[flows->sweep_at + 1];
        uint32_t length = smallest(smallest(count, SWEEP_RUN), flows->used - flows->sweep_at);
        cf_set stale = 0;
        for (uint32_t i = 0; i < length; i++) {
            if (run[i].live && cf_flow_expired(&run[i], now)) {
                prefetch_bucket(flows, run[i].keys[0]);
                prefetch_bucket(flows, run[i].keys[1]);
                if (run[i].counted) {
                    prefetch_tallies(flows, run[i].keys[0], run[i].keys[1]);
                }
                stale |= (cf_set)1 << i;
            }
            __builtin_prefetch(&run[i] + length); /* For the next call. */
        }
        CF_FOR_EACH (i, stale) {
            cf_flows_remove(flows, &run[i]);
            flows->expired++;
        }
        if (CF_UNLIKELY(flows->recounting)) {
            recount(flows, run, length);
        }
        flows->sweep_at += length;
        count -= length;
    }
    if (flows->sweep_at < flows->used) {
        return false;
    }
    flows->sweep_at = 0;
    flows->recounting = false;
    return true;
}

/* Whether `key` is unused, once an expired holder has been removed. */
static bool vacate(struct cf_flows *flows, struct cf_key key, uint32_t now)
{
    struct cf_flow *holder = cf_flows_find(flows, key, cf_index_hash(&flows->index, key));
    if (holder && cf_flow_expired(holder, now)) {
        cf_flows_remove(flows, holder);
        flows->expired++;
        return true;
    }
    return holder == NULL;
}

static struct cf_key reply_key(struct cf_key key, const struct cf_nat_rule *mapping)
{
    struct cf_key reply = cf_key_mirror((struct cf_key){
        (key.addresses & mapping->kept.addresses) | mapping->tuple.addresses,
        (key.rest & mapping->kept.rest) | mapping->tuple.rest,
    });
    reply.rest |= cf_flow_space(mapping->table, true, false);
    return reply;
}

static void set_port(struct cf_key *reply, uint32_t port)
{
    reply->rest =
        (reply->rest & ~(uint64_t)0xffff0000) | (uint64_t)__builtin_bswap16((uint16_t)port) << 16;
}

/* Gives the reply key `port`, and returns whether that is free. */
CF_INLINE bool take_port(struct cf_flows *flows, struct cf_key *reply, uint32_t port, uint32_t now)
{
    set_port(reply, port);
    return vacate(flows, *reply, now);
}

static bool may_keep(uint32_t own, const struct cf_nat_rule *mapping)
{
    return mapping->order == CF_SAME_FIRST && own - mapping->low_port < mapping->port_count;
}

static uint32_t first_offset(const struct cf_flows *flows, uint64_t hash,
                             const struct cf_nat_rule *mapping)
{
    bool in_turn = mapping->order == CF_SEQUENTIAL;
    return (in_turn ? flows->next_ports[mapping->id] : (uint32_t)(hash >> 24)) %
           mapping->port_count;
}

void cf_flows_prepare(const struct cf_flows *flows, struct cf_key key, uint64_t hash,
                      const struct cf_nat_rule *mapping)
{
    struct cf_key reply = reply_key(key, mapping);
    uint32_t own = __builtin_bswap16((uint16_t)key.rest);
    if (mapping->port_count > 1) {
        set_port(&reply, may_keep(own, mapping)
                             ? own
                             : mapping->low_port + first_offset(flows, hash, mapping));
    }
    prefetch_bucket(flows, reply);
    if (mapping->host_share) {
        prefetch_tallies(flows, key, reply);
    }
}

/* Takes the lowest free port of a set, and notes those that it finds taken. */
static bool take_lowest(struct cf_flows *flows, struct cf_key *reply, struct cf_port_set ports,
                        uint32_t now)
{
    while ((ports.low = cf_crowds_next(&flows->crowds, *reply, ports)) <= ports.high) {
        if (take_port(flows, reply, ports.low, now)) {
            return true;
        }
        cf_crowds_note_taken(&flows->crowds, *reply, ports.low++);
    }
    return false;
}

/* Takes the first free port of a set from `start` upwards, and then from its lowest. */
static bool take_next(struct cf_flows *flows, struct cf_key *reply, struct cf_port_set ports,
                      uint32_t start, uint32_t now)
{
    return take_lowest(flows, reply, (struct cf_port_set){start, ports.high, ports.shards}, now) ||
           take_lowest(flows, reply, (struct cf_port_set){ports.low, start - 1, ports.shards}, now);
}

/* The same, for the first few ports only, and with no notes. */
CF_INLINE bool take_near(struct cf_flows *flows, struct cf_key *reply, struct cf_port_set ports,
                         uint32_t start, uint32_t now)
{
    uint32_t step = 1;
    if (ports.shards != ~(cf_shard_set)0) { /* Then it is one shard. */
        step = CF_SHARDS;
        start += ((uint32_t)__builtin_ctzll(ports.shards) - start) % CF_SHARDS;
    }
    for (uint32_t n = 0; n < BLIND_TRIES && start <= ports.high; n++, start += step) {
        if (take_port(flows, reply, start, now)) {
            return true;
        }
    }
    return false;
}

/* The search starts at a point that the flow's hash picks, which makes it independent of the order
 * of other flows. */
static __attribute__((noinline)) bool search_for_port(struct cf_flows *flows, struct cf_key *reply,
                                                      uint32_t own, uint64_t hash,
                                                      const struct cf_nat_rule *mapping,
                                                      cf_shard_set owned, uint32_t now)
{
    uint32_t low = mapping->low_port;
    struct cf_port_set preferred = {low, low + mapping->port_count - 1, ~(cf_shard_set)0};
    struct cf_port_set all = preferred;
    /* Where the port is the shard key: first in the flow's own shard, so that it can move whole. */
    if (mapping->shard_by_port) {
        preferred.shards = (cf_shard_set)1 << own % CF_SHARDS;
        all.shards = preferred.shards | owned;
    }
    if (CF_UNLIKELY(flows->crowds.used) && cf_crowds_is_exhausted(&flows->crowds, *reply, all)) {
        return false;
    }
    uint32_t start = low + first_offset(flows, hash, mapping);
    if (take_near(flows, reply, preferred, start, now) ||
        take_next(flows, reply, preferred, start, now) ||
        (all.shards != preferred.shards && take_next(flows, reply, all, start, now))) {
        flows->next_ports[mapping->id] = (uint16_t)(port_of(*reply) + 1 - low);
        return true;
    }
    cf_crowds_note_exhausted(&flows->crowds, *reply, all);
    return false;
}

/* A port is free if the whole reply key is, so one port serves many peers. */
CF_INLINE bool allocate_port(struct cf_flows *flows, struct cf_key *reply, uint32_t own,
                             uint64_t hash, const struct cf_nat_rule *mapping, cf_shard_set owned,
                             uint32_t now)
{
    if (may_keep(own, mapping) && take_port(flows, reply, own, now)) {
        return true;
    }
    struct cf_key found = *reply; /* A copy, so that the caller's can stay in registers. */
    bool success = search_for_port(flows, &found, own, hash, mapping, owned, now);
    *reply = found;
    return success;
}

CF_INLINE bool has_room(const struct cf_flows *flows, const struct cf_nat_rule *mapping)
{
    return cf_room_allows(&flows->room, mapping->table, flows->capacity - flows->live, 1) &&
           flows->table_sizes[mapping->table] < mapping->capacity;
}

/* Hurries the sweep along, but not again in this tick once that has found nothing. */
static __attribute__((noinline)) bool make_room(struct cf_flows *flows,
                                                const struct cf_nat_rule *mapping, uint32_t now)
{
    if (flows->full_at == now) {
        return false;
    }
    uint32_t before = flows->live;
    cf_flows_sweep(flows, SWEEP_WHEN_FULL, now);
    if (flows->live == before) {
        flows->full_at = now;
    }
    return has_room(flows, mapping);
}

/* Whether `held` is the mapping's percentage of `whole`.  A host may always have one flow. */
static bool is_share_of(uint32_t held, uint64_t whole, const struct cf_nat_rule *mapping)
{
    return held && (held + (uint64_t)1) * 100 > whole * mapping->host_share;
}

/* The shares are of what this core has, so a host whose flows are spread gets no more in all. */
static __attribute__((noinline)) bool has_its_share(const struct cf_flows *flows, struct cf_key key,
                                                    struct cf_key reply,
                                                    const struct cf_nat_rule *mapping,
                                                    cf_shard_set owned)
{
    struct tallies names = tallies_of(flows, key, reply);
    uint32_t room = smallest(cf_room_most(&flows->room, mapping->table, flows->capacity),
                             smallest(mapping->capacity, CF_MAX_TALLY));
    uint32_t ports = mapping->port_count;
    if (mapping->shard_by_port) {
        ports = ports * (uint32_t)__builtin_popcountll(owned) / CF_SHARDS;
    }
    return is_share_of(cf_hosts_tally(&flows->hosts, names.host), room, mapping) ||
           (mapping->port_count > 1 &&
            is_share_of(cf_hosts_tally(&flows->hosts, names.towards_peer), ports, mapping));
}

/* The flow is all zero. */
CF_INLINE struct cf_flow *take_vacant(struct cf_flows *flows)
{
    struct cf_flow *flow = &flows->flows[flows->free ? flows->free : ++flows->used];
    flows->free = flows->free ? flow->next_free : 0;
    *flow = (struct cf_flow){0};
    return flow;
}

/* Fills in the rest of a flow where it lies.  Building it elsewhere and copying it would stall on
 * the stores, which costs a new flow about 8 ns. */
CF_INLINE void insert(struct cf_flows *flows, struct cf_flow *flow, struct cf_key key,
                      struct cf_key reply, uint64_t hash)
{
    uint32_t number = (uint32_t)(flow - flows->flows);
    flow->keys[0] = key;
    flow->keys[1] = reply;
    flow->live = true;
    flow->counted = false;
    flow->changes[0] = cf_changes_of(key, cf_key_mirror(reply));
    flow->changes[1] = cf_changes_of(reply, cf_key_mirror(key));
    cf_index_add(&flows->index, hash, 2 * number);
    cf_index_add(&flows->index, cf_index_hash(&flows->index, reply), 2 * number + 1);
    flows->table_sizes[table_of(reply)]++;
    cf_room_count(&flows->room, table_of(reply), 1);
    flows->live++;
}

struct cf_flow *cf_flows_create(struct cf_flows *flows, struct cf_key key, uint64_t hash,
                                const struct cf_nat_rule *mapping, cf_shard_set owned, uint32_t now,
                                enum cf_verdict *why)
{
    if (CF_UNLIKELY(!has_room(flows, mapping)) && !make_room(flows, mapping, now)) {
        *why = CF_DROP_TABLE_FULL;
        return NULL;
    }
    struct cf_key reply = reply_key(key, mapping);
    if (mapping->host_share && has_its_share(flows, key, reply, mapping, owned)) {
        *why = CF_DROP_HOST_SHARE;
        return NULL;
    }
    if (mapping->port_count > 1) {
        if (!allocate_port(flows, &reply, __builtin_bswap16((uint16_t)key.rest), hash, mapping,
                           owned, now)) {
            *why = CF_DROP_NO_PORT;
            return NULL;
        }
    } else if (!vacate(flows, reply, now)) { /* With no port to choose, the newer flow wins. */
        cf_flows_remove(flows, cf_flows_find(flows, reply, cf_index_hash(&flows->index, reply)));
    }
    flows->created++;
    struct cf_flow *flow = take_vacant(flows);
    flow->mapping = mapping->id;
    insert(flows, flow, key, reply, hash);
    if (mapping->host_share) {
        count_for_host(flows, flow);
    }
    return flow;
}

struct cf_flow *cf_flows_add(struct cf_flows *flows, const struct cf_flow *flow)
{
    uint32_t vacant = flows->capacity - flows->live;
    if (!cf_room_can_spare(&flows->room, table_of(flow->keys[1]), vacant, 1)) {
        return NULL;
    }
    struct cf_flow *copy = take_vacant(flows);
    *copy = *flow;
    insert(flows, copy, flow->keys[0], flow->keys[1], cf_index_hash(&flows->index, flow->keys[0]));
    if (flows->limits_hosts[copy->mapping]) {
        count_for_host(flows, copy);
    }
    return copy;
}

bool cf_flows_adopt(struct cf_flows *flows, const struct cf_flow *flow)
{
    for (int side = 0; side < 2; side++) {
        struct cf_key key = flow->keys[side];
        struct cf_flow *holder = cf_flows_find(flows, key, cf_index_hash(&flows->index, key));
        if (holder) {
            cf_flows_remove(flows, holder);
        }
    }
    assert(flows->flows); /* Or the analyzer takes a miss above for a null table. */
    return cf_flows_add(flows, flow) != NULL;
}
