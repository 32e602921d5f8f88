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
    struct cf_records *records;
    struct cf_record *mapping, *subscriber;
    uint32_t shard, proto, wish;
    uint64_t hash;
};

static const struct cf_runs *own_ports(const struct choice *choice)
{
    return cf_ports_of(choice->config, choice->shard);
}

/* How many ports, or blocks, a slice has. */
static uint32_t slice_size(const struct choice *choice)
{
    uint32_t block = choice->config->is.block;
    return own_ports(choice)->total / (block ? block : 1);
}

static uint32_t slice_used(const struct choice *choice, const struct cf_record *slice)
{
    uint32_t n = choice->config->is.block ? 0 : cf_protocol_number(choice->proto);
    return slice ? slice->holds.used[n] : 0;
}

/* `which` is a block's first port, or a slice's shard. */
static struct cf_key holder_key(const struct choice *choice, enum cf_kind kind, uint32_t address,
                                uint32_t which)
{
    return (struct cf_key){(uint64_t)choice->config->geometry << 32 | address,
                           which | cf_space(choice->config->state, kind, false)};
}

static struct cf_record *find_slice(const struct choice *choice, uint32_t address)
{
    return cf_records_find(choice->records, holder_key(choice, CF_SLICE, address, choice->shard));
}

static struct cf_record *slice_for(const struct choice *choice, uint32_t address)
{
    struct cf_record *slice = find_slice(choice, address);
    struct cf_key key = holder_key(choice, CF_SLICE, address, choice->shard);
    return slice ? slice
                 : cf_records_add(choice->records,
                                  &(struct cf_record){.key = key,
                                                      .expires = choice->engine->now - 1,
                                                      .kind = CF_SLICE,
                                                      .shard = (uint8_t)choice->shard});
}

/* A search from this endpoint, whose result depends on `value` and on the loaded programs. */
static struct cf_dead_end search_from(const struct choice *choice, uint32_t address, uint32_t port,
                                      uint32_t value)
{
    struct cf_key key = holder_key(choice, CF_SLICE, address, port);
    key.rest |= (uint64_t)choice->proto << 32;
    return (struct cf_dead_end){key, choice->engine->carrier->version << 32 | value};
}

static struct cf_dead_end *note_for(const struct choice *choice, struct cf_dead_end search)
{
    return cf_dead_end_for(&choice->engine->carrier->dead_ends, &choice->records->index,
                           search.search);
}

/* The same address each time while that is under half full, and otherwise the emptiest.  0 if all
 * are full. */
static uint32_t pair(const struct choice *choice)
{
    const struct cf_deal *deal = &choice->config->deal;
    const uint32_t *group = &deal->group_starts[choice->shard % choice->config->is.groups];
    uint32_t count = group[1] - group[0];
    uint64_t start = cf_index_hash(&choice->records->index, choice->subscriber->key) >> 32;
    uint32_t least = slice_size(choice);
    uint32_t best = 0;
    struct cf_dead_end search = search_from(choice, 0, choice->shard, choice->engine->now);
    if (cf_is_dead_end(note_for(choice, search), search)) {
        return 0;
    }
    for (uint32_t n = 0; n < count && (!best || 2 * least >= slice_size(choice)); n++) {
        uint32_t address = deal->addresses[group[0] + (start + n) % count];
        uint32_t used = slice_used(choice, find_slice(choice, address));
        best = used < least ? address : best;
        least = used < least ? used : least;
    }
    if (!best) { /* Until the next tick. */
        *note_for(choice, search) = search;
    }
    return best;
}

/* Whether it must stay on its address: it holds a port there, and that is still its shard's. */
static bool is_paired(const struct choice *choice)
{
    const struct cf_subscriber *own = &choice->subscriber->subscriber;
    return (own->live[0] || own->live[1] || own->live[2] || own->blocks) &&
           cf_group_of(choice->config, own->address) == choice->shard % choice->config->is.groups;
}

/* Attempt `n` of RANDOM_TRIES + `count`.  The later ones pass over every place. */
static uint32_t place_to_try(const struct choice *choice, uint32_t n, uint32_t count)
{
    uint32_t draw = n < RANDOM_TRIES ? n : RANDOM_TRIES;
    uint64_t random = cf_index_hash(&choice->records->index, (struct cf_key){choice->hash, draw});
    return (uint32_t)(((random >> 32) + n - draw) % count);
}

static struct cf_key port_key(const struct choice *choice, struct cf_endpoint end)
{
    struct cf_key tuple = {0, (uint64_t)choice->proto << 32};
    return cf_key_for(choice->config->state, CF_MAPPING, true, cf_with_own_end(tuple, true, end));
}

static bool take(struct choice *choice, uint32_t port)
{
    struct cf_endpoint end = {choice->subscriber->subscriber.address, port};
    struct cf_key key = port_key(choice, end);
    if (cf_records_find(choice->records, key) ||
        cf_static_for(choice->config, true, choice->proto, end)) {
        return false;
    }
    choice->mapping->keys[1] = key;
    return true;
}

/* `used` of the ports are counted as taken.  Forwards are not, so the rest may be taken too. */
static bool take_among(struct choice *choice, const struct cf_runs *ports, uint32_t used)
{
    if (cf_is_among(ports, choice->wish) && take(choice, choice->wish)) {
        return true;
    }
    uint32_t second = choice->engine->now / CF_TICKS_PER_SECOND; /* A note lasts one at most. */
    struct cf_dead_end search = search_from(choice, choice->subscriber->subscriber.address,
                                            cf_address_at(ports, 0), second << 17 | used);
    if (cf_is_dead_end(note_for(choice, search), search)) {
        return false;
    }
    for (uint32_t n = 0; n < RANDOM_TRIES + ports->total; n++) {
        if (take(choice, cf_address_at(ports, place_to_try(choice, n, ports->total)))) {
            return true;
        }
    }
    *note_for(choice, search) = search;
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

static struct cf_entry entry_for(const struct choice *choice, enum cf_news news, uint32_t port)
{
    struct cf_endpoint inside = cf_inside_of(choice->mapping);
    return (struct cf_entry){.time = choice->engine->time,
                             .inside = inside.address,
                             .inside_port = (uint16_t)inside.port,
                             .public = choice->subscriber->subscriber.address,
                             .port = (uint16_t)port,
                             .last_port = (uint16_t)(port + choice->config->is.block - 1),
                             .state = choice->config->state,
                             .news = (uint8_t)news,
                             .proto = (uint8_t)choice->proto};
}

static struct cf_record *add_block(const struct choice *choice, uint32_t address, uint32_t first)
{
    struct cf_record *slice = slice_for(choice, address);
    struct cf_record block = {.key = holder_key(choice, CF_BLOCK, address, first),
                              .expires = choice->engine->now - 1,
                              .parent = cf_number_of(choice->records, choice->subscriber),
                              .kind = CF_BLOCK,
                              .shard = (uint8_t)choice->shard};
    block.holds.last_port = (uint16_t)(first + choice->config->is.block - 1);
    block.holds.slice = cf_number_of(choice->records, slice);
    block.holds.born = choice->engine->now;
    slice->holds.used[0]++;
    slice->children++;
    return cf_records_add(choice->records, &block);
}

static bool hold_in_new_block(struct choice *choice, uint32_t first)
{
    struct cf_subscriber *own = &choice->subscriber->subscriber;
    struct cf_record *block = add_block(choice, own->address, first);
    block->holds.next = own->blocks;
    own->blocks = cf_number_of(choice->records, block);
    hold(choice, block);
    return cf_journal_add(&choice->engine->carrier->journal,
                          entry_for(choice, CF_NEWS_BLOCK, first));
}

static bool take_in_new_block(struct choice *choice)
{
    const struct cf_subscriber *own = &choice->subscriber->subscriber;
    uint32_t size = choice->config->is.block;
    uint32_t count = slice_size(choice);
    for (uint32_t n = 0; n < RANDOM_TRIES + count; n++) {
        uint32_t first = cf_address_at(own_ports(choice), size * place_to_try(choice, n, count));
        if (!cf_records_find(choice->records, holder_key(choice, CF_BLOCK, own->address, first)) &&
            take_from(choice, first, size, 0)) {
            return hold_in_new_block(choice, first);
        }
    }
    return false;
}

static bool take_in_own_blocks(struct choice *choice)
{
    const struct cf_subscriber *own = &choice->subscriber->subscriber;
    uint32_t size = choice->config->is.block;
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

static bool hold_singly(struct choice *choice)
{
    hold(choice, slice_for(choice, choice->subscriber->subscriber.address));
    return cf_journal_add(&choice->engine->carrier->journal,
                          entry_for(choice, CF_NEWS_MAP, cf_public_of(choice->mapping).port));
}

enum cf_verdict cf_choose_port(struct cf_engine *engine, const struct cf_carrier_config *config,
                               struct cf_record *mapping, uint32_t wish)
{
    struct cf_records *records = &engine->carrier->records;
    struct cf_key salted = mapping->keys[0];
    salted.addresses |= (uint64_t)(engine->now / RESHUFFLE_TICKS) << 32;
    struct choice choice = {.engine = engine,
                            .config = config,
                            .records = records,
                            .mapping = mapping,
                            .subscriber = cf_record_at(engine, mapping->parent),
                            .shard = mapping->shard,
                            .proto = cf_key_proto(salted),
                            .wish = wish,
                            .hash = cf_index_hash(&records->index, salted)};
    struct cf_subscriber *own = &choice.subscriber->subscriber;
    struct cf_endpoint start = {0};
    if (engine->carrier->paused) {
        return CF_DROP_RATE;
    }
    if (config->is.range) {
        uint16_t *used = &own->in_range[cf_protocol_number(choice.proto)];
        cf_range_of(config, cf_inside_of(mapping).address, &start);
        own->address = start.address;
        if (own->address && *used < config->is.range &&
            take_from(&choice, start.port, config->is.range, *used)) {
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
    uint32_t in_slice = slice_used(&choice, find_slice(&choice, own->address));
    if (!own->address || in_slice >= slice_size(&choice)) {
        return CF_DROP_NO_PORT;
    }
    if (!cf_journal_has_room(&engine->carrier->journal)) {
        return CF_DROP_LOG_FULL;
    }
    bool taken = config->is.block
                     ? take_in_new_block(&choice)
                     : take_among(&choice, own_ports(&choice), in_slice) && hold_singly(&choice);
    return taken ? CF_UNDECIDED : CF_DROP_NO_PORT;
}

enum cf_verdict cf_claim_port(struct cf_engine *engine, const struct cf_carrier_config *config,
                              struct cf_record *mapping, struct cf_endpoint end)
{
    struct cf_record *subscriber = cf_record_at(engine, mapping->parent);
    uint8_t proto = cf_key_proto(mapping->keys[0]);
    struct choice choice = {engine,  config,     &engine->carrier->records,
                            mapping, subscriber, mapping->shard,
                            proto,   0,          0};
    struct cf_endpoint start = {0};
    uint32_t first = 0;
    if (!cf_journal_has_room(&engine->carrier->journal)) {
        return CF_DROP_LOG_FULL;
    }
    subscriber->subscriber.address = end.address;
    if (cf_public_shard(config, proto, end) != mapping->shard || !take(&choice, end.port)) {
        return CF_DROP_NO_PORT;
    }
    if (config->is.range && cf_range_of(config, cf_inside_of(mapping).address, &start) &&
        start.address == end.address && end.port - start.port < config->is.range) {
        mapping->flags = CF_IN_RANGE;
        subscriber->subscriber.in_range[cf_protocol_number(proto)]++;
        return CF_UNDECIDED;
    }
    if (!cf_hands_out(config, mapping->shard, end, &first)) {
        return CF_DROP_NO_PORT;
    }
    if (!config->is.block) {
        return hold_singly(&choice) ? CF_UNDECIDED : CF_DROP_LOG_FULL;
    }
    struct cf_record *held =
        cf_records_find(choice.records, holder_key(&choice, CF_BLOCK, end.address, first));
    if (held && held->parent != mapping->parent) {
        return CF_DROP_NO_PORT;
    }
    if (held) {
        hold(&choice, held);
    }
    return held || hold_in_new_block(&choice, first) ? CF_UNDECIDED : CF_DROP_LOG_FULL;
}

void cf_rest_port(struct cf_engine *engine, const struct cf_carrier_config *config, uint32_t proto,
                  struct cf_endpoint end, uint32_t ticks)
{
    struct cf_carrier *carrier = engine->carrier;
    uint32_t shard = cf_public_shard(config, proto, end);
    struct cf_record port = {.expires = engine->now + ticks, .kind = CF_RESTING};
    struct choice choice = {engine, config, &carrier->records, &port, NULL, shard, proto, 0, 0};
    if (shard == CF_SHARDS || !(carrier->kept >> shard & 1) ||
        !cf_room_can_spare(&carrier->records.room, config->state,
                           carrier->records.capacity - carrier->records.count, 2)) {
        return;
    }
    uint32_t first = 0;
    if (!cf_hands_out(config, shard, end, &first)) {
        return;
    }
    port.shard = (uint8_t)shard;
    port.keys[1] = port_key(&choice, end);
    if (config->is.block) {
        struct cf_record *held =
            cf_records_find(choice.records, holder_key(&choice, CF_BLOCK, end.address, first));
        held = held ? held : add_block(&choice, end.address, first);
        cf_records_prolong(choice.records, held, port.expires);
        return;
    }
    struct cf_record *taken = cf_records_find(choice.records, port.keys[1]);
    if (taken) {
        cf_records_prolong(choice.records, taken, port.expires);
    } else {
        hold(&choice, slice_for(&choice, end.address));
        cf_records_add(choice.records, &port);
        carrier->resting[config->state]++;
    }
}
