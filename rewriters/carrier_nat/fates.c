/* Says whether a carrier NAT's mapping outlives a change of its settings. */
#include "datapath/flow/migration/outcomes.h"

#include "carrier_nat/carrier.h"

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

/* Whether its subscriber is still one, and its public address and port are still for handing out.
 */
static bool stays_valid(const struct cf_record *mapping, const struct cf_carrier_config *config)
{
    struct cf_endpoint public = cf_public_of(mapping);
    return cf_is_among(&config->subscribers, cf_inside_of(mapping).address) &&
           cf_is_among(&config->pool, public.address) && public.port >= config->is.low &&
           public.port <= config->is.high &&
           !cf_static_for(config, true, cf_key_proto(mapping->keys[0]), public);
}

/* A forward needs no record, so its connections go on wherever the forward does. */
static bool stays_forwarded(const struct cf_record *mapping, const struct cf_carrier_config *config)
{
    uint8_t proto = cf_key_proto(mapping->keys[0]);
    return same_end(cf_static_for(config, false, proto, cf_inside_of(mapping)),
                    cf_public_of(mapping));
}

enum cf_fate cf_fate_of_mapping(const struct cf_engine *engine, const struct cf_record *mapping,
                                const struct cf_program *next)
{
    enum cf_fate fate = CF_ENDS;
    for (uint32_t n = 0; n < next->config_count; n++) {
        const struct cf_carrier_config *config = next->configs[n];
        if (stays_forwarded(mapping, config) ||
            (config->state == cf_state_of(mapping) && cf_mapping_fits(engine, mapping, config))) {
            return CF_SURVIVES;
        }
        if (!(mapping->flags & CF_FORWARDED) && stays_valid(mapping, config)) {
            fate = CF_ENDS_NEEDLESSLY;
        }
    }
    return fate;
}
