/* Describes a record for another rewriter, and makes one from such a description.
 *
 * Subscribers, slices and their blocks do not travel: each follows from the mappings that it holds.
 */
#include "carrier_nat/carrier.h"

enum { GRACE = 30 * CF_TICKS_PER_SECOND }; /* In which a record's children will have followed it. */

/* A block that is resting for an earlier rewriter has no mapping to follow from.  It travels as its
 * first port, at rest. */
static struct cf_record as_resting_port(const struct cf_record *block)
{
    struct cf_endpoint first = {(uint32_t)block->key.addresses, (uint16_t)block->key.rest};
    struct cf_key tuple = cf_with_own_end((struct cf_key){0, (uint64_t)CF_UDP << 32}, true, first);
    return (struct cf_record){.keys[1] = cf_key_for(cf_state_of(block), CF_MAPPING, true, tuple),
                              .expires = block->expires,
                              .kind = CF_RESTING,
                              .shard = block->shard};
}

bool cf_describe_record(const struct cf_engine *engine, const struct cf_record *record,
                        struct cf_moved *item)
{
    struct cf_record port;
    if (record->kind == CF_BLOCK && !record->parent) {
        port = as_resting_port(record);
        record = &port;
    }
    if (record->kind == CF_FREE || record->kind > CF_RESTING || !cf_is_alive(record, engine->now)) {
        return false;
    }
    uint32_t ticks = cf_has_expired(record, engine->now) ? 0 : record->expires - engine->now;
    *item = (struct cf_moved){.keys = {record->keys[0]},
                              .ticks = record->children && ticks < GRACE ? GRACE : ticks,
                              .id = cf_state_of(record),
                              .kind = record->kind,
                              .phase = record->phase,
                              .flags = record->flags,
                              .shard = engine->catalog->pinned ? 0 : record->shard};
    if (record->kind == CF_LEASE) {
        memcpy(item->extra, record->nonce, CF_NONCE);
    } else {
        item->keys[1] = record->keys[1];
        memcpy(item->extra, record->acknowledged, record->kind == CF_CONNECTION ? 8 : 0);
    }
    return true;
}

enum cf_verdict cf_adopt_record(struct cf_engine *engine, uint16_t state,
                                const struct cf_moved *item)
{
    const struct cf_carrier_config *config =
        engine->carrier && state < CF_MAX_TABLES ? engine->carrier->configs[state] : NULL;
    struct cf_key tuple = cf_part_of(item->keys[0], CF_CONNECTION, false);
    struct cf_endpoint public = cf_own_end(item->keys[1], true);
    enum cf_verdict why = CF_UNDECIDED;
    if (config && item->kind == CF_RESTING) {
        cf_rest_port(engine, config, cf_key_proto(item->keys[1]), public, item->ticks);
    }
    struct cf_record *record = config && item->kind != CF_RESTING
                                   ? cf_reopen(engine, config, item->kind, tuple, public, &why)
                                   : NULL;
    if (!record) {
        return why;
    }
    record->expires = engine->now + item->ticks;
    if (item->kind == CF_LEASE) {
        memcpy(record->nonce, item->extra, CF_NONCE);
    } else if (item->kind == CF_CONNECTION) {
        memcpy(record->acknowledged, item->extra, sizeof record->acknowledged);
        record->phase =
            item->phase >= CF_OPENING && item->phase < CF_PHASE_COUNT ? item->phase : CF_OPENING;
        record->flags = item->flags;
    } else if (item->kind == CF_MAPPING) {
        record->flags |= item->flags & (CF_REQUESTED | CF_SHUT);
    }
    return CF_UNDECIDED;
}
