/* Ends state that has idled too long, or that new settings or shards have no place for. */
#include "carrier_nat/carrier.h"

struct cf_carrier *cf_carrier_create(uint32_t capacity, uint64_t seed)
{
    struct cf_carrier *carrier = cf_pages_alloc(sizeof *carrier);
    if (carrier && !cf_records_init(&carrier->records, capacity, seed)) {
        cf_carrier_destroy(carrier);
        return NULL;
    }
    return carrier;
}

void cf_carrier_destroy(struct cf_carrier *carrier)
{
    if (carrier) {
        cf_records_destroy(&carrier->records);
        cf_pages_free(carrier, sizeof *carrier);
    }
}

static void find_other_layouts(struct cf_carrier *carrier, const struct cf_catalog *catalog)
{
    memset((void *)carrier->other_layouts, 0, sizeof carrier->other_layouts);
    for (uint32_t origin = 0; origin < CF_ORIGINS; origin++) {
        const struct cf_program *program = catalog->by_origin[origin];
        for (uint32_t n = 0; program && n < program->config_count; n++) {
            const struct cf_carrier_config *config = program->configs[n];
            if (config->allocation != carrier->configs[config->state]->allocation) {
                carrier->other_layouts[config->state] = config;
            }
        }
    }
}

void cf_carrier_follow(struct cf_engine *engine)
{
    struct cf_carrier *carrier = engine->carrier;
    const struct cf_catalog *catalog = engine->catalog;
    cf_shard_set kept = catalog->pinned ? -(engine->kept & 1) : engine->kept;
    carrier->frozen = catalog->pinned ? -(engine->frozen & 1) : engine->frozen;
    if (CF_LIKELY(carrier->version == catalog->version && carrier->kept == kept)) {
        return;
    }
    memset((void *)carrier->configs, 0, sizeof carrier->configs);
    for (uint32_t n = 0; n < catalog->config_count; n++) {
        carrier->configs[catalog->configs[n]->state] = catalog->configs[n];
    }
    cf_room_plan(&carrier->records.room, catalog, CF_STORE_RECORDS, carrier->records.of_state);
    find_other_layouts(carrier, catalog);
    if (carrier->version != catalog->version || carrier->kept & ~kept) {
        carrier->rechecking = true;
        carrier->sweep_at = 0;
    }
    carrier->version = catalog->version;
    carrier->kept = kept;
    carrier->in_epoch &= kept;
}

static struct cf_entry end_of(const struct cf_engine *engine, const struct cf_record *record,
                              enum cf_news news, uint32_t born)
{
    return (struct cf_entry){.time = cf_time_of(engine, record->expires + 1),
                             .since = cf_time_of(engine, born),
                             .state = cf_state_of(record),
                             .news = (uint8_t)news};
}

static void keep_until(struct cf_record *record, uint32_t tick)
{
    record->expires = (int32_t)(tick - record->expires) > 0 ? tick : record->expires;
}

/* Each of these returns the record that it has let go of, which may have to end too. */

static struct cf_record *end_session(struct cf_engine *engine, struct cf_record *session)
{
    struct cf_record *parent = cf_record_at(engine, session->parent);
    struct cf_record *subscriber = parent;
    while (subscriber->kind != CF_SUBSCRIBER) {
        subscriber = cf_record_at(engine, subscriber->parent);
    }
    subscriber->subscriber.sessions--;
    parent->flags &= (uint8_t) ~(session->kind == CF_LEASE ? CF_LEASED : 0);
    keep_until(parent, session->expires);
    cf_records_remove(&engine->carrier->records, session);
    return parent;
}

static struct cf_record *end_rest(struct cf_engine *engine, struct cf_record *port)
{
    uint32_t n = cf_protocol_number(cf_key_proto(port->keys[1]));
    struct cf_record *holder = port->holder ? cf_record_at(engine, port->holder) : NULL;
    if (holder) {
        if (!(port->flags & CF_RETIRED)) {
            holder->holds.used[n]--;
        }
        holder->children--;
        keep_until(holder, port->expires);
    }
    if (port->parent) {
        cf_record_at(engine, port->parent)->subscriber.resting[n]--;
    }
    engine->carrier->resting[cf_state_of(port)]--;
    cf_records_remove(&engine->carrier->records, port);
    return holder;
}

static bool log_unmapping(struct cf_engine *engine, const struct cf_record *mapping)
{
    struct cf_entry entry = end_of(engine, mapping, CF_NEWS_UNMAP, mapping->born);
    entry.inside = cf_inside_of(mapping).address;
    entry.inside_port = (uint16_t)cf_inside_of(mapping).port;
    entry.public = cf_public_of(mapping).address;
    entry.port = (uint16_t)cf_public_of(mapping).port;
    entry.proto = cf_key_proto(mapping->keys[0]);
    return cf_record_at(engine, mapping->holder)->kind != CF_SLICE ||
           cf_journal_add(&engine->carrier->journal, entry);
}

/* A port that is the subscriber's own for good needs no rest. */
static struct cf_record *end_mapping(struct cf_engine *engine, struct cf_record *mapping)
{
    struct cf_carrier *carrier = engine->carrier;
    struct cf_subscriber *own = &cf_record_at(engine, mapping->parent)->subscriber;
    uint32_t n = cf_protocol_number(cf_key_proto(mapping->keys[0]));
    uint16_t state = cf_state_of(mapping);
    const struct cf_carrier_config *config = carrier->configs[state];
    if (!(mapping->flags & CF_FORWARDED)) {
        own->live[n]--;
    }
    if (mapping->flags & CF_IN_RANGE) {
        own->in_range[n]--;
    }
    own->resting[n]++;
    if (mapping->holder && config && carrier->kept >> mapping->shard & 1 &&
        carrier->resting[state] < config->is.most_resting) {
        mapping->expires += config->is.rest * CF_TICKS_PER_SECOND;
    }
    carrier->resting[state]++;
    carrier->expired++;
    cf_records_retire(&carrier->records, mapping);
    return mapping;
}

static bool log_unblocking(struct cf_engine *engine, const struct cf_record *block)
{
    struct cf_entry entry = end_of(engine, block, CF_NEWS_UNBLOCK, block->holds.born);
    entry.inside = (uint32_t)cf_record_at(engine, block->parent)->key.addresses;
    entry.public = (uint32_t)block->key.addresses;
    entry.port = (uint16_t)block->key.rest;
    entry.last_port = block->holds.last_port;
    return !block->parent || cf_journal_add(&engine->carrier->journal, entry);
}

static struct cf_record *end_block(struct cf_engine *engine, struct cf_record *block)
{
    struct cf_record *slice = cf_record_at(engine, block->holds.slice);
    if (block->parent) {
        uint32_t *link = &cf_record_at(engine, block->parent)->subscriber.blocks;
        while (cf_record_at(engine, *link) != block) {
            link = &cf_record_at(engine, *link)->holds.next;
        }
        *link = block->holds.next;
    }
    if (!(block->flags & CF_RETIRED)) {
        slice->holds.used[0]--;
    }
    slice->children--;
    cf_records_remove(&engine->carrier->records, block);
    return slice;
}

bool cf_release(struct cf_engine *engine, struct cf_record *record)
{
    while (record && !cf_is_alive(record, engine->now)) {
        if (record->kind == CF_MAPPING) {
            if (!log_unmapping(engine, record)) {
                return false;
            }
            record = end_mapping(engine, record);
        } else if (record->kind == CF_BLOCK) {
            if (!log_unblocking(engine, record)) {
                return false;
            }
            record = end_block(engine, record);
        } else if (record->kind == CF_RESTING) {
            record = end_rest(engine, record);
        } else if (record->kind <= CF_LEASE) {
            record = end_session(engine, record);
        } else {
            cf_records_remove(&engine->carrier->records, record);
            break;
        }
    }
    return true;
}

void cf_cut_short(struct cf_engine *engine, struct cf_record *record)
{
    if (record->kind == CF_LEASE) { /* So that PCP's clients see that state was lost. */
        engine->carrier->in_epoch &= ~((cf_shard_set)1 << record->shard);
    }
    if (!cf_has_expired(record, engine->now)) {
        record->expires = engine->now - 1;
    }
    cf_release(engine, record);
}

static bool still_fits(const struct cf_engine *engine, const struct cf_record *record)
{
    while (record->kind != CF_MAPPING) {
        record = cf_record_at(engine, record->parent);
    }
    const struct cf_carrier_config *config = engine->carrier->configs[cf_state_of(record)];
    const struct cf_carrier_config *other = engine->carrier->other_layouts[cf_state_of(record)];
    return (config && cf_mapping_fits(engine, record, config)) ||
           (other && cf_mapping_fits(engine, record, other));
}

/* A slice counts only what lies within `ports`, or it would seem full after those were narrowed. */
static void recount(struct cf_engine *engine, struct cf_record *record)
{
    bool is_block = record->kind == CF_BLOCK;
    const struct cf_carrier_config *config = engine->carrier->configs[cf_state_of(record)];
    struct cf_record *slice = cf_record_at(engine, is_block ? record->holds.slice : record->holder);
    if (!config || slice->kind != CF_SLICE) {
        return;
    }
    uint32_t port = is_block ? (uint16_t)record->key.rest : cf_public_of(record).port;
    bool retired = !cf_is_among(cf_ports_of(config, record->shard), port);
    if (retired != !!(record->flags & CF_RETIRED)) {
        uint32_t n = is_block ? 0 : cf_protocol_number(cf_key_proto(record->keys[1]));
        slice->holds.used[n] = (uint16_t)(slice->holds.used[n] + (retired ? -1 : 1));
        record->flags ^= CF_RETIRED;
    }
}

bool cf_carrier_sweep(struct cf_engine *engine, uint32_t count)
{
    struct cf_carrier *carrier = engine->carrier;
    carrier->sweep_at = count < carrier->records.used ? carrier->sweep_at : 0;
    for (; count > 0 && carrier->sweep_at < carrier->records.used; count--) {
        struct cf_record *record = cf_record_at(engine, ++carrier->sweep_at);
        __builtin_prefetch(record + 8);
        bool translates = record->kind != CF_FREE && record->kind <= CF_LEASE;
        bool lost = record->kind != CF_FREE && !(carrier->kept >> record->shard & 1);
        if (carrier->rechecking && (lost || (translates && !still_fits(engine, record)))) {
            carrier->found_misfits |= !cf_has_expired(record, engine->now);
            uint32_t before = carrier->records.count;
            cf_cut_short(engine, record);
            carrier->found_misfits |= carrier->records.count < before;
        } else if (record->kind != CF_FREE && !cf_is_alive(record, engine->now)) {
            cf_release(engine, record);
        }
        if (carrier->rechecking && (record->kind == CF_RESTING || record->kind == CF_BLOCK)) {
            recount(engine, record);
        }
    }
    if (carrier->sweep_at < carrier->records.used) {
        return false;
    }
    carrier->sweep_at = 0;
    carrier->rechecking = carrier->found_misfits;
    carrier->found_misfits = false;
    return true;
}
