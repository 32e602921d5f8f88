/* Chooses a subscriber's public address, and a port for each new mapping.
 *
 * A port is taken if the table has its inbound key, so there is no bitmap to keep.  Counts say
 * which ranges are worth a search.
 */
#include "carrier_nat/carrier.h"

enum { RANDOM_TRIES = 8, RESHUFFLE_TICKS = 1024 };

struct choice {
    struct cf_engine *engine;
    const struct cf_carrier_config *config;
    struct cf_store *records;
    struct cf_record *mapping, *subscriber;
    uint32_t shard, proto, wish;
    uint64_t hash;
};

/* The choice of a port for `mapping`, a draft whose second key has the protocol. */
static struct choice choice_for(struct cf_engine *engine, const struct cf_carrier_config *config,
                                struct cf_record *mapping)
{
    return (struct choice){.engine = engine,
                           .config = config,
                           .records = &engine->carrier->records,
                           .mapping = mapping,
                           .subscriber = cf_record_at(engine, mapping->parent),
                           .shard = mapping->shard,
                           .proto = cf_key_proto(mapping->keys[1])};
}

static const struct cf_runs *own_ports(const struct choice *choice)
{
    return cf_ports_of(choice->config, choice->shard);
}

/* How many ports, or blocks, a slice has. */
static uint32_t slice_size(const struct choice *choice)
{
    uint32_t block = choice->config->settings.block;
    return own_ports(choice)->total / (block ? block : 1);
}

/* How many of those are taken on this address. */
static uint32_t slice_used(const struct choice *choice, uint32_t address)
{
    struct cf_key key = cf_address_key(choice->config, CF_SLICE, address, choice->shard);
    const struct cf_record *slice = cf_store_find(choice->records, key);
    uint32_t n = choice->config->settings.block ? 0 : cf_protocol_number(choice->proto);
    return slice ? slice->holds.used[n] : 0;
}

struct cf_record *cf_find_or_add(struct cf_store *records, struct cf_key key, enum cf_kind kind,
                                 uint32_t shard, uint32_t expires)
{
    struct cf_record *found = cf_store_find(records, key);
    if (found) {
        return found;
    }
    struct cf_record draft = {
        .key = key, .expires = expires, .kind = (uint8_t)kind, .shard = (uint8_t)shard};
    return cf_store_add(records, &draft);
}

static struct cf_record *slice_for(const struct choice *choice, uint32_t address)
{
    struct cf_key key = cf_address_key(choice->config, CF_SLICE, address, choice->shard);
    return cf_find_or_add(choice->records, key, CF_SLICE, choice->shard, choice->engine->now - 1);
}

/* A search from this endpoint, whose result depends on `value` and on the loaded programs. */
static struct cf_failed_search search_from(const struct choice *choice, uint32_t address,
                                           uint32_t port, uint32_t value)
{
    struct cf_key key = cf_address_key(choice->config, CF_SLICE, address, port);
    key.rest |= (uint64_t)choice->proto << 32;
    return (struct cf_failed_search){key, choice->records->version << 32 | value};
}

static struct cf_failed_search *cache_slot(const struct choice *choice,
                                           struct cf_failed_search search)
{
    uint64_t hash = cf_secret_hash(&choice->records->index, search.search);
    return &choice->engine->carrier->failed_searches[(hash >> 32) % CF_FAILED_SEARCHES];
}

static bool has_failed(const struct choice *choice, struct cf_failed_search search)
{
    const struct cf_failed_search *known = cache_slot(choice, search);
    return cf_key_equal(known->search, search.search) && known->conditions == search.conditions;
}

/* Picks a subscriber's public address: always the same one while that is under half full, and
 * otherwise the emptiest.  Returns 0 if all are full. */
static uint32_t pair(const struct choice *choice)
{
    const struct cf_ownership *ownership = &choice->config->ownership;
    const uint32_t *group =
        &ownership->group_starts[choice->shard % choice->config->settings.groups];
    uint32_t count = group[1] - group[0];
    uint64_t start = cf_secret_hash(&choice->records->index, choice->subscriber->key) >> 32;
    uint32_t least = slice_size(choice);
    uint32_t best = 0;
    struct cf_failed_search search = search_from(choice, 0, choice->shard, choice->engine->now);
    if (has_failed(choice, search)) {
        return 0;
    }
    for (uint32_t n = 0; n < count && (!best || 2 * least >= slice_size(choice)); n++) {
        uint32_t address = ownership->addresses[group[0] + (start + n) % count];
        uint32_t used = slice_used(choice, address);
        if (used < least) {
            best = address;
            least = used;
        }
    }
    if (!best) { /* The failure is remembered until the next tick. */
        *cache_slot(choice, search) = search;
    }
    return best;
}

/* Whether the subscriber must stay on its address: it has a port or a tunnel there, and its shard
 * still serves that address. */
static bool is_paired(const struct choice *choice)
{
    const struct cf_subscriber *own = &choice->subscriber->subscriber;
    return (own->live[0] || own->live[1] || own->live[2] || own->blocks ||
            choice->subscriber->tunnels) &&
           cf_group_of(choice->config, own->address) ==
               choice->shard % choice->config->settings.groups;
}

bool cf_pair_subscriber(struct cf_engine *engine, const struct cf_carrier_config *config,
                        struct cf_record *subscriber)
{
    const struct choice choice = {.engine = engine,
                                  .config = config,
                                  .records = &engine->carrier->records,
                                  .subscriber = subscriber,
                                  .shard = subscriber->shard,
                                  .proto = CF_UDP};
    if (config->settings.range) {
        struct cf_endpoint start = {0};
        cf_range_of(config, (uint32_t)subscriber->key.addresses, &start);
        subscriber->subscriber.address = start.address;
    } else if (!is_paired(&choice)) {
        subscriber->subscriber.address = pair(&choice);
    }
    return subscriber->subscriber.address != 0;
}

/* The place for attempt `n` of RANDOM_TRIES + `count`.  The first attempts are random, and the
 * rest go through every place in turn. */
static uint32_t place_to_try(const struct choice *choice, uint32_t n, uint32_t count)
{
    uint32_t draw = n < RANDOM_TRIES ? n : RANDOM_TRIES;
    uint64_t random = cf_secret_hash(&choice->records->index, (struct cf_key){choice->hash, draw});
    return (uint32_t)(((random >> 32) + n - draw) % count);
}

static bool take(struct choice *choice, uint32_t port)
{
    struct cf_endpoint end = {choice->subscriber->subscriber.address, port};
    struct cf_key key = cf_port_key(choice->config->state, choice->proto, end);
    if (cf_store_find(choice->records, key) ||
        cf_static_for(choice->config, true, choice->proto, end)) {
        return false;
    }
    choice->mapping->keys[1] = key;
    return true;
}

/* Takes a free one of `ports`, of which `used` are counted as taken.  That count omits forwards,
 * so the search may still fail. */
static bool take_among(struct choice *choice, const struct cf_runs *ports, uint32_t used)
{
    if (cf_is_among(ports, choice->wish) && take(choice, choice->wish)) {
        return true;
    }
    /* A failure is remembered for a second at most. */
    uint32_t second = choice->engine->now / CF_TICKS_PER_SECOND;
    struct cf_failed_search search = search_from(choice, choice->subscriber->subscriber.address,
                                                 cf_address_at(ports, 0), second << 17 | used);
    if (has_failed(choice, search)) {
        return false;
    }
    for (uint32_t n = 0; n < RANDOM_TRIES + ports->total; n++) {
        if (take(choice, cf_address_at(ports, place_to_try(choice, n, ports->total)))) {
            return true;
        }
    }
    *cache_slot(choice, search) = search;
    return false;
}

static bool take_from(struct choice *choice, uint32_t first, uint32_t count, uint32_t used)
{
    return take_among(choice, &(struct cf_runs){&(struct cf_run){first, count}, 1, count}, used);
}

static void hold(const struct choice *choice, struct cf_record *holder)
{
    holder->holds.used[cf_protocol_number(choice->proto)]++;
    holder->children++;
    choice->mapping->holder = cf_number_of(choice->records, holder);
}

static struct cf_record *add_block(const struct choice *choice, uint32_t address, uint32_t first)
{
    struct cf_record *slice = slice_for(choice, address);
    struct cf_record block = {.key = cf_address_key(choice->config, CF_BLOCK, address, first),
                              .expires = choice->engine->now - 1,
                              .parent = cf_number_of(choice->records, choice->subscriber),
                              .kind = CF_BLOCK,
                              .shard = (uint8_t)choice->shard};
    block.holds.last_port = (uint16_t)(first + choice->config->settings.block - 1);
    block.holds.slice = cf_number_of(choice->records, slice);
    block.holds.born = choice->engine->now;
    slice->holds.used[0]++;
    slice->children++;
    return cf_store_add(choice->records, &block);
}

static void hold_in_new_block(struct choice *choice, uint32_t first)
{
    struct cf_subscriber *own = &choice->subscriber->subscriber;
    struct cf_record *block = add_block(choice, own->address, first);
    block->holds.next = own->blocks;
    own->blocks = cf_number_of(choice->records, block);
    hold(choice, block);
}

static bool take_in_new_block(struct choice *choice)
{
    const struct cf_subscriber *own = &choice->subscriber->subscriber;
    uint32_t size = choice->config->settings.block;
    uint32_t count = slice_size(choice);
    for (uint32_t n = 0; n < RANDOM_TRIES + count; n++) {
        uint32_t first = cf_address_at(own_ports(choice), size * place_to_try(choice, n, count));
        if (!cf_store_find(choice->records,
                           cf_address_key(choice->config, CF_BLOCK, own->address, first)) &&
            take_from(choice, first, size, 0)) {
            hold_in_new_block(choice, first);
            return true;
        }
    }
    return false;
}

static bool take_in_own_blocks(struct choice *choice)
{
    const struct cf_subscriber *own = &choice->subscriber->subscriber;
    uint32_t size = choice->config->settings.block;
    for (uint32_t number = own->blocks; number;) {
        struct cf_record *block = cf_record_at(choice->engine, number);
        uint32_t first = (uint16_t)block->key.rest;
        uint32_t used = block->holds.used[cf_protocol_number(choice->proto)];
        if ((uint32_t)block->key.addresses == own->address && used < size &&
            cf_place_of(own_ports(choice), first) % size == 0 &&
            cf_is_among(own_ports(choice), first) && take_from(choice, first, size, used)) {
            hold(choice, block);
            return true;
        }
        number = block->holds.next;
    }
    return false;
}

/* What a mapping's random tries follow from.  It changes now and then. */
static uint64_t hash_of(const struct cf_engine *engine, struct cf_key key)
{
    key.addresses |= (uint64_t)(engine->now / RESHUFFLE_TICKS) << 32;
    return cf_secret_hash(&engine->carrier->records.index, key);
}

struct cf_endpoint cf_likely_port(struct cf_engine *engine, const struct cf_carrier_config *config,
                                  const struct cf_record *subscriber, struct cf_key key)
{
    const struct choice choice = {.records = &engine->carrier->records,
                                  .hash = hash_of(engine, key)};
    const struct cf_runs *ports = cf_ports_of(config, subscriber->shard);
    struct cf_endpoint end = {subscriber->subscriber.address, 0};
    if (config->settings.range) {
        cf_range_of(config, cf_own_end(key, false).address, &end);
        end.port += place_to_try(&choice, 0, config->settings.range);
    } else if (config->settings.block) {
        uint32_t first = (uint16_t)cf_record_at(engine, subscriber->subscriber.blocks)->key.rest;
        end.port = first + place_to_try(&choice, 0, config->settings.block);
    } else if (ports->total) {
        end.port = cf_address_at(ports, place_to_try(&choice, 0, ports->total));
    }
    return end;
}

enum cf_verdict cf_choose_port(struct cf_engine *engine, const struct cf_carrier_config *config,
                               struct cf_record *mapping, uint32_t wish)
{
    struct choice choice = choice_for(engine, config, mapping);
    choice.wish = wish;
    choice.hash = hash_of(engine, mapping->keys[0]);
    struct cf_subscriber *own = &choice.subscriber->subscriber;
    struct cf_endpoint start = {0};
    if (engine->carrier->paused) {
        return CF_DROP_RATE;
    }
    if (config->settings.range) {
        uint16_t *used = &own->in_range[cf_protocol_number(choice.proto)];
        cf_range_of(config, cf_inside_of(mapping).address, &start);
        own->address = start.address;
        if (own->address && *used < config->settings.range &&
            take_from(&choice, start.port, config->settings.range, *used)) {
            mapping->flags = CF_IN_RANGE;
            ++*used;
            return CF_UNDECIDED;
        }
    } else if (!is_paired(&choice)) {
        own->address = pair(&choice);
    }
    if (own->address && take_in_own_blocks(&choice)) {
        return CF_UNDECIDED;
    }
    uint32_t in_slice = slice_used(&choice, own->address);
    if (!own->address || in_slice >= slice_size(&choice)) {
        return CF_DROP_NO_PORT;
    }
    if (!cf_journal_has_room(&engine->carrier->journal)) {
        return CF_DROP_LOG_FULL;
    }
    if (config->settings.block) {
        return take_in_new_block(&choice) ? CF_UNDECIDED : CF_DROP_NO_PORT;
    }
    if (!take_among(&choice, own_ports(&choice), in_slice)) {
        return CF_DROP_NO_PORT;
    }
    hold(&choice, slice_for(&choice, own->address));
    return CF_UNDECIDED;
}

enum cf_verdict cf_claim_port(struct cf_engine *engine, const struct cf_carrier_config *config,
                              struct cf_record *mapping, struct cf_endpoint end)
{
    struct choice choice = choice_for(engine, config, mapping);
    struct cf_subscriber *own = &choice.subscriber->subscriber;
    struct cf_endpoint start = {0};
    uint32_t first = 0;
    if (!cf_journal_has_room(&engine->carrier->journal)) {
        return CF_DROP_LOG_FULL;
    }
    own->address = end.address;
    if (cf_public_shard(config, choice.proto, end) != mapping->shard || !take(&choice, end.port)) {
        return CF_DROP_NO_PORT;
    }
    if (config->settings.range && cf_range_of(config, cf_inside_of(mapping).address, &start) &&
        start.address == end.address && end.port - start.port < config->settings.range) {
        mapping->flags = CF_IN_RANGE;
        own->in_range[cf_protocol_number(choice.proto)]++;
        return CF_UNDECIDED;
    }
    if (!cf_hands_out(config, mapping->shard, end, &first)) {
        return CF_DROP_NO_PORT;
    }
    if (!config->settings.block) {
        hold(&choice, slice_for(&choice, end.address));
        return CF_UNDECIDED;
    }
    struct cf_record *held =
        cf_store_find(choice.records, cf_address_key(config, CF_BLOCK, end.address, first));
    if (held && held->parent != mapping->parent) {
        return CF_DROP_NO_PORT;
    }
    if (held) {
        hold(&choice, held);
    } else {
        hold_in_new_block(&choice, first);
    }
    return CF_UNDECIDED;
}

void cf_hold_down_port(struct cf_engine *engine, const struct cf_carrier_config *config,
                       uint32_t proto, struct cf_endpoint end, uint32_t ticks)
{
    struct cf_carrier *carrier = engine->carrier;
    uint32_t shard = cf_public_shard(config, proto, end);
    uint32_t first = 0;
    if (shard == CF_SHARDS || !(carrier->kept >> shard & 1) ||
        !cf_store_can_spare(&carrier->records, config->state, 2) ||
        !cf_hands_out(config, shard, end, &first)) {
        return;
    }
    struct cf_record port = {.keys[1] = cf_port_key(config->state, proto, end),
                             .expires = engine->now + ticks,
                             .kind = CF_HELD_PORT,
                             .shard = (uint8_t)shard};
    struct choice choice = choice_for(engine, config, &port);
    struct cf_key key = config->settings.block
                            ? cf_address_key(config, CF_BLOCK, end.address, first)
                            : port.keys[1];
    struct cf_record *held = cf_store_find(choice.records, key);
    if (!held && config->settings.block) {
        held = add_block(&choice, end.address, first);
    }
    if (!held) {
        hold(&choice, slice_for(&choice, end.address));
        cf_store_add(choice.records, &port);
    } else if (cf_is_held_down(held)) {
        cf_store_extend(choice.records, held, port.expires);
    }
}
