/* Ends state that has idled too long, or that new settings or shards have no place for. */
#include "carrier_nat/carrier.h"
#include "carrier_nat/tunnels.h"

static void find_other_configs(struct cf_carrier *carrier, const struct cf_catalog *catalog)
{
    memset((void *)carrier->other_configs, 0, sizeof carrier->other_configs);
    memset((void *)carrier->stricter_configs, 0, sizeof carrier->stricter_configs);
    for (uint32_t origin = 0; origin < CF_ORIGINS; origin++) {
        const struct cf_program *program = catalog->by_origin[origin];
        for (uint32_t n = 0; program && n < program->config_count; n++) {
            const struct cf_carrier_config *config = program->configs[n];
            const struct cf_carrier_config *first = carrier->configs[config->state];
            if (config->allocation != first->allocation) {
                carrier->other_configs[config->state] = config;
            }
            if (config->settings.by_address != first->settings.by_address) {
                carrier->stricter_configs[config->state] =
                    config->settings.by_address ? config : first;
            }
        }
    }
}

/* A pinned catalog runs wholly on the owner of shard 0, so that shard stands for all. */
static cf_shard_set carrier_shards(const struct cf_catalog *catalog, cf_shard_set shards)
{
    if (!catalog->pinned) {
        return shards;
    }
    return shards & 1 ? ~(cf_shard_set)0 : 0;
}

static uint32_t count_tables(const struct cf_program *program)
{
    return program->config_count;
}

void cf_carrier_follow(struct cf_engine *engine)
{
    struct cf_carrier *carrier = engine->carrier;
    const struct cf_catalog *catalog = engine->catalog;
    cf_shard_set kept = carrier_shards(catalog, engine->kept);
    carrier->frozen = carrier_shards(catalog, engine->frozen);
    if (CF_LIKELY(carrier->records.version == catalog->version && carrier->kept == kept)) {
        return;
    }
    memset((void *)carrier->configs, 0, sizeof carrier->configs);
    for (uint32_t n = 0; n < catalog->config_count; n++) {
        carrier->configs[catalog->configs[n]->state] = catalog->configs[n];
    }
    cf_reservations_plan(&carrier->records.reservations, catalog, carrier->records.table_sizes,
                         count_tables);
    find_other_configs(carrier, catalog);
    if (carrier->records.version != catalog->version || carrier->kept & ~kept) {
        cf_store_recheck(&carrier->records);
    }
    carrier->records.version = catalog->version;
    carrier->kept = kept;
    carrier->in_epoch &= kept;
}

/* Each end_ function returns the record that it has let go of, which may now be dead too. */

static struct cf_record *end_session(struct cf_engine *engine, struct cf_record *session)
{
    struct cf_record *parent = cf_record_at(engine, session->parent);
    cf_ancestor(engine, parent, CF_SUBSCRIBER)->subscriber.sessions--;
    if (session->kind == CF_LEASE) {
        parent->flags &= (uint8_t)~CF_LEASED;
    }
    cf_store_extend(&engine->carrier->records, parent, session->expires);
    cf_store_remove(&engine->carrier->records, session);
    return parent;
}

static struct cf_record *end_holddown(struct cf_engine *engine, struct cf_record *port)
{
    uint32_t n = cf_protocol_number(cf_key_proto(port->keys[1]));
    struct cf_record *holder = port->holder ? cf_record_at(engine, port->holder) : NULL;
    if (holder) {
        if (!(port->flags & CF_RETIRED)) {
            holder->holds.used[n]--;
        }
        holder->children--;
        cf_store_extend(&engine->carrier->records, holder, port->expires);
    }
    if (port->parent) {
        cf_record_at(engine, port->parent)->subscriber.held[n]--;
    }
    cf_store_remove(&engine->carrier->records, port);
    return holder;
}

/* The port of a forward or a deterministic range goes to nobody else, so it is not held down. */
static struct cf_record *end_mapping(struct cf_engine *engine, struct cf_record *mapping)
{
    struct cf_carrier *carrier = engine->carrier;
    struct cf_subscriber *own = &cf_record_at(engine, mapping->parent)->subscriber;
    uint32_t n = cf_protocol_number(cf_key_proto(mapping->keys[0]));
    uint16_t state = cf_table_of(mapping);
    const struct cf_carrier_config *config = carrier->configs[state];
    if (!(mapping->flags & CF_FORWARDED)) {
        own->live[n]--;
    }
    if (mapping->flags & CF_IN_RANGE) {
        own->in_range[n]--;
    }
    own->held[n]++;
    uint32_t until = mapping->expires;
    if (mapping->holder && config && carrier->kept >> mapping->shard & 1 &&
        carrier->held_ports[state] < config->settings.max_held) {
        until += config->settings.holddown * CF_TICKS_PER_SECOND;
    }
    carrier->records.expired++;
    cf_store_convert(&carrier->records, mapping, CF_HELD_PORT, until);
    return mapping;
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
    cf_store_remove(&engine->carrier->records, block);
    return slice;
}

void cf_carrier_release(struct cf_engine *engine, struct cf_record *record)
{
    while (record && !cf_is_alive(record, engine->now)) {
        if (cf_is_logged(engine, record) && !cf_journal_has_room(&engine->carrier->journal)) {
            return;
        }
        if (record->kind == CF_MAPPING) {
            record = end_mapping(engine, record);
        } else if (record->kind == CF_BLOCK) {
            record = end_block(engine, record);
        } else if (record->kind == CF_HELD_PORT) {
            record = end_holddown(engine, record);
        } else if (record->kind <= CF_LEASE) {
            record = end_session(engine, record);
        } else {
            if (record->kind == CF_TUNNEL_REQUEST) {
                cf_record_at(engine, record->parent)->tunnels--;
            }
            cf_store_remove(&engine->carrier->records, record);
            return;
        }
    }
}

void cf_carrier_end_now(struct cf_engine *engine, struct cf_record *record)
{
    if (record->kind == CF_LEASE) { /* A new epoch tells PCP's clients that state was lost. */
        engine->carrier->in_epoch &= ~((cf_shard_set)1 << record->shard);
    }
    if (!cf_has_expired(record, engine->now)) {
        cf_store_set_expiry(&engine->carrier->records, record, engine->now - 1);
    }
    cf_carrier_release(engine, record);
}

static bool fits(const struct cf_engine *engine, const struct cf_record *record,
                 const struct cf_carrier_config *config)
{
    if (cf_is_of_tunnel(record)) {
        return cf_tunnel_fits(engine, record, config);
    }
    return cf_mapping_fits(engine, cf_ancestor(engine, record, CF_MAPPING), config);
}

static bool still_fits(const struct cf_engine *engine, const struct cf_record *record)
{
    const struct cf_carrier_config *config = engine->carrier->configs[cf_table_of(record)];
    const struct cf_carrier_config *other = engine->carrier->other_configs[cf_table_of(record)];
    return (config && fits(engine, record, config)) || (other && fits(engine, record, other));
}

/* Updates a slice's count for a held port or a block.  A slice counts only what lies within
 * `ports`, or it would seem full after that setting was narrowed. */
static void recount(struct cf_engine *engine, struct cf_record *record)
{
    bool is_block = record->kind == CF_BLOCK;
    const struct cf_carrier_config *config = engine->carrier->configs[cf_table_of(record)];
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

/* The sweep calls this for each dead record, and after a change of settings or shards, for all. */
static void visit(struct cf_engine *engine, struct cf_record *record)
{
    struct cf_store *records = &engine->carrier->records;
    if (!records->rechecking) {
        cf_carrier_release(engine, record);
        return;
    }
    bool lost = !(engine->carrier->kept >> record->shard & 1);
    bool translates = record->kind <= CF_LEASE || cf_is_of_tunnel(record);
    if (lost || (translates && !still_fits(engine, record))) {
        bool was_current = !cf_has_expired(record, engine->now);
        uint32_t before = records->count;
        cf_carrier_end_now(engine, record);
        /* Packets between two steps of this pass may revive what it has cut short. */
        records->recheck_again |= was_current || records->count < before;
    } else {
        cf_carrier_release(engine, record);
    }
    if (record->kind == CF_HELD_PORT || record->kind == CF_BLOCK) {
        recount(engine, record);
    }
}

struct cf_carrier *cf_carrier_create(struct cf_engine *engine, uint32_t capacity, uint64_t seed)
{
    struct cf_carrier *carrier = cf_pages_alloc(sizeof *carrier);
    if (!carrier || !cf_store_init(&carrier->records, engine, capacity, seed)) {
        cf_carrier_destroy(carrier);
        return NULL;
    }
    carrier->records.visit = visit;
    cf_carrier_subscribe(&carrier->records);
    return carrier;
}

void cf_carrier_destroy(struct cf_carrier *carrier)
{
    if (carrier) {
        cf_store_destroy(&carrier->records);
        cf_pages_free(carrier, sizeof *carrier);
    }
}
