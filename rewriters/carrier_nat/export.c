/* Exports a carrier NAT's records to another rewriter, and imports them from one.
 *
 * Subscribers, slices and blocks are not exported, because importing their mappings makes them.
 */
#include "carrier_nat/carrier.h"
#include "carrier_nat/tunnels.h"

/* An exported parent lives at least this long, so that its children can be imported under it. */
enum { GRACE = 30 * CF_TICKS_PER_SECOND };

/* A block in hold-down for an earlier rewriter has no mapping that would make it again, so it is
 * exported as its first port, in hold-down. */
static struct cf_record as_held_port(const struct cf_record *block)
{
    struct cf_endpoint first = {(uint32_t)block->key.addresses, (uint16_t)block->key.rest};
    return (struct cf_record){.keys[1] = cf_port_key(cf_table_of(block), CF_UDP, first),
                              .expires = block->expires,
                              .kind = CF_HELD_PORT,
                              .shard = block->shard};
}

bool cf_carrier_export(const struct cf_engine *engine, const struct cf_record *record,
                       struct cf_export_record *item)
{
    struct cf_record port;
    if (record->kind == CF_BLOCK && !record->parent) {
        port = as_held_port(record);
        record = &port;
    }
    if (record->kind == CF_FREE || record->kind > CF_TUNNEL || !cf_is_alive(record, engine->now)) {
        return false;
    }
    uint32_t ticks = cf_has_expired(record, engine->now) ? 0 : record->expires - engine->now;
    *item = (struct cf_export_record){.keys = {record->keys[0]},
                                      .ticks = record->children && ticks < GRACE ? GRACE : ticks,
                                      .id = cf_table_of(record),
                                      .kind = record->kind,
                                      .phase = record->phase,
                                      .flags = record->flags,
                                      .shard = engine->catalog->pinned ? 0 : record->shard};
    if (record->kind == CF_LEASE) {
        memcpy(item->extra, record->nonce, CF_NONCE);
    } else if (cf_is_of_tunnel(record)) {
        memcpy(item->extra, &record->tunnel.address, sizeof record->tunnel.address);
    } else {
        item->keys[1] = record->keys[1];
    }
    if (record->kind == CF_CONNECTION) {
        memcpy(item->extra, record->acknowledged, sizeof record->acknowledged);
    }
    return true;
}

enum cf_verdict cf_carrier_import(struct cf_engine *engine, uint16_t state,
                                  const struct cf_export_record *item)
{
    const struct cf_carrier_config *config =
        engine->carrier && state < CF_MAX_TABLES ? engine->carrier->configs[state] : NULL;
    struct cf_key tuple = cf_part_of(item->keys[0], CF_CONNECTION, false);
    struct cf_endpoint public = cf_own_end(item->keys[1], true);
    enum cf_verdict why = CF_UNDECIDED;
    if (!config) {
        return why;
    }
    if (item->kind == CF_TUNNEL || item->kind == CF_TUNNEL_REQUEST) {
        return cf_tunnel_import(engine, config, item);
    }
    if (item->kind == CF_HELD_PORT) {
        cf_hold_down_port(engine, config, cf_key_proto(item->keys[1]), public, item->ticks);
        return why;
    }
    struct cf_record *record = cf_carrier_restore(engine, config, item->kind, tuple, public, &why);
    if (!record) {
        return why;
    }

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
    cf_store_set_expiry(&engine->carrier->records, record, engine->now + item->ticks);
    return CF_UNDECIDED;
}
