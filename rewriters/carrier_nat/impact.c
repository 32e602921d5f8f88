/* Says whether a carrier NAT's state would outlive a change of the NAT's settings, or of the chain
 * that leads packets to it. */
#include "carrier_nat/carrier.h"
#include "datapath/flow/migration/migration.h"

static bool same_end(const struct cf_endpoint *one, struct cf_endpoint other)
{
    return one && one->address == other.address && one->port == other.port;
}

bool cf_mapping_fits(const struct cf_engine *engine, const struct cf_record *mapping,
                     const struct cf_carrier_config *config)
{
    struct cf_endpoint inside = cf_inside_of(mapping);
    struct cf_endpoint public = cf_public_of(mapping);
    uint8_t proto = cf_key_proto(mapping->keys[0]);
    if (cf_record_at(engine, mapping->parent)->key.addresses >> 32 != config->geometry ||
        cf_subscriber_shard(config, inside.address) != mapping->shard ||
        !cf_is_among(&config->subscribers, inside.address) ||
        cf_one_to_one(config, false, inside.address)) {
        return false;
    }
    const struct cf_endpoint *forward = cf_static_for(config, false, proto, inside);
    if (mapping->flags & CF_FORWARDED) {
        return same_end(forward, public);
    }
    if (forward || cf_static_for(config, true, proto, public)) {
        return false;
    }
    if (mapping->flags & CF_IN_RANGE) { /* The geometry covers all that decides the ranges. */
        return true;
    }
    const struct cf_record *holder = cf_record_at(engine, mapping->holder);
    uint32_t first = 0;
    return cf_hands_out(config, mapping->shard, public, &first) &&
           (holder->kind != CF_BLOCK || (uint16_t)holder->key.rest == first);
}

/* Whether the new settings still have the mapping's subscriber, and could hand out its endpoint. */
static bool stays_valid(const struct cf_record *mapping, const struct cf_carrier_config *config)
{
    struct cf_endpoint public = cf_public_of(mapping);
    return cf_is_among(&config->subscribers, cf_inside_of(mapping).address) &&
           cf_is_among(&config->pool, public.address) && public.port >= config->settings.low &&
           public.port <= config->settings.high &&
           !cf_static_for(config, true, cf_key_proto(mapping->keys[0]), public);
}

/* A forward needs no record, so its connections go on wherever the forward does. */
static bool stays_forwarded(const struct cf_record *mapping, const struct cf_carrier_config *config)
{
    uint8_t proto = cf_key_proto(mapping->keys[0]);
    return same_end(cf_static_for(config, false, proto, cf_inside_of(mapping)),
                    cf_public_of(mapping));
}

enum cf_impact cf_impact_on_mapping(const struct cf_engine *engine, const struct cf_record *mapping,
                                    const struct cf_program *next)
{
    enum cf_impact impact = CF_ENDS;
    for (uint32_t n = 0; n < next->config_count; n++) {
        const struct cf_carrier_config *config = next->configs[n];
        if (stays_forwarded(mapping, config) ||
            (config->state == cf_table_of(mapping) && cf_mapping_fits(engine, mapping, config))) {
            return CF_SURVIVES;
        }
        if (!(mapping->flags & CF_FORWARDED) && stays_valid(mapping, config)) {
            impact = CF_ENDS_NEEDLESSLY;
        }
    }
    return impact;
}

/* Stands in for the peers of a mapping that has no record of them: 198.18.0.1, port 443. */
static const struct cf_endpoint ANY_PEER = {0xc6120001, 443};

static struct cf_dry_run try_entry(const struct cf_tables *tables, const struct cf_program *program,
                                   uint8_t entry, struct cf_key tuple)
{
    struct cf_flow_path path = {.entry = entry, .legs = {{.in = tuple}}};
    return cf_dry_run_request(tables, program, &path);
}

/* Whether a dry run came to the record's NAT with its tuple unchanged. */
static bool reaches(struct cf_dry_run run, const struct cf_record *record, struct cf_key tuple)
{
    return run.carrier && run.carrier->state == cf_table_of(record) &&
           cf_key_equal(run.tuple, tuple);
}

/* Tries every entry port, because adding or removing an opaque function changes the one by which
 * packets come to the NAT. */
static enum cf_impact impact_from_elsewhere(const struct cf_tables *tables,
                                            const struct cf_program *new,
                                            const struct cf_record *record, struct cf_key tuple)
{
    for (uint8_t entry = 0; entry < new->port_end; entry++) {
        if (reaches(try_entry(tables, new, entry, tuple), record, tuple)) {
            return CF_SURVIVES;
        }
    }
    return CF_ENDS_NEEDLESSLY;
}

/* `entry` is the new number of the packets' entry port, as in `struct cf_migration`. */
static enum cf_impact impact_from(const struct cf_tables *tables, const struct cf_program *new,
                                  uint8_t entry, const struct cf_record *record,
                                  struct cf_key tuple)
{
    if (entry == CF_PORT_GONE) {
        return impact_from_elsewhere(tables, new, record, tuple);
    }
    struct cf_dry_run run = try_entry(tables, new, entry & CF_MAX_PORTS, tuple);
    if (reaches(run, record, tuple) || run.outcome == CF_UNPREDICTABLE) {
        return CF_SURVIVES;
    }
    if (entry & CF_REWIRED) {
        return CF_ENDS_NEEDLESSLY;
    }
    if (run.outcome != CF_STOPPED) {
        return impact_from_elsewhere(tables, new, record, tuple);
    }
    /* A rule drops the packet.  That is conclusive only for a connection, since the other
     * records' packets have a made-up peer. */
    return record->kind == CF_CONNECTION ? CF_ENDS : CF_SURVIVES;
}

enum cf_impact cf_impact_on_path(const struct cf_tables *tables,
                                 const struct cf_migration *migration,
                                 const struct cf_record *record)
{
    const struct cf_program *old = migration->old->program;
    struct cf_key tuple = cf_part_of(record->keys[0], CF_CONNECTION, false);
    if (cf_key_proto(tuple) == CF_ICMP) {
        return CF_SURVIVES;
    }
    if (record->kind != CF_CONNECTION) {
        uint32_t known = record->kind == CF_PEER ? cf_own_end(tuple, true).address : 0;
        struct cf_endpoint peer = {known ? known : ANY_PEER.address, ANY_PEER.port};
        tuple = cf_with_own_end(tuple, true, peer);
    }
    /* A record does not store its entry port, so it gets the best result of those that lead to
     * the NAT.  None does if another NAT rewrites the packets first. */
    bool is_traced = false;
    enum cf_impact best = CF_ENDS_NEEDLESSLY;
    for (uint8_t entry = 0; entry < old->port_end; entry++) {
        if (reaches(try_entry(tables, old, entry, tuple), record, tuple)) {
            enum cf_impact impact = impact_from(tables, migration->new->program,
                                                migration->entries[entry], record, tuple);
            best = impact < best ? impact : best;
            is_traced = true;
        }
    }
    return is_traced ? best : CF_SURVIVES;
}
