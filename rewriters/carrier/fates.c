/* Says whether a carrier NAT's mapping outlives a change of its settings. */
#include "fates.h"

#include "carrier.h"

static bool same_end(const struct cf_endpoint *one, struct cf_endpoint other)
{
    return one && one->address == other.address && one->port == other.port;
}

bool cf_mapping_fits(const struct cf_engine *engine, const struct cf_record *mapping,
                     const struct cf_layout *layout)
{
    struct cf_endpoint inside = cf_inside_of(mapping);
    struct cf_endpoint public = cf_public_of(mapping);
    uint8_t proto = cf_key_proto(mapping->keys[0]);
    if (cf_record_at(engine, mapping->parent)->key.addresses >> 32 != layout->geometry ||
        cf_subscriber_shard(layout, inside.address) != mapping->shard ||
        !cf_is_among(&layout->subscribers, inside.address) ||
        cf_one_to_one(layout, false, inside.address)) {
        return false;
    }
    const struct cf_endpoint *forward = cf_static_for(layout, false, proto, inside);
    if (mapping->flags & CF_FORWARDED) {
        return same_end(forward, public);
    }
    if (forward || cf_static_for(layout, true, proto, public)) {
        return false;
    }
    if (mapping->flags & CF_IN_RANGE) { /* The geometry covers all that decides the ranges. */
        return true;
    }
    const struct cf_record *holder = cf_record_at(engine, mapping->holder);
    uint32_t first = 0;
    return cf_hands_out(layout, mapping->shard, public, &first) &&
           (holder->kind != CF_BLOCK || (uint16_t)holder->key.rest == first);
}

/* Whether its subscriber is still one, and its public address and port are still for handing out.
 */
static bool stays_valid(const struct cf_record *mapping, const struct cf_layout *layout)
{
    struct cf_endpoint public = cf_public_of(mapping);
    return cf_is_among(&layout->subscribers, cf_inside_of(mapping).address) &&
           cf_is_among(&layout->pool, public.address) && public.port >= layout->is.low &&
           public.port <= layout->is.high &&
           !cf_static_for(layout, true, cf_key_proto(mapping->keys[0]), public);
}

/* A forward needs no record, so its connections go on wherever the forward does. */
static bool stays_forwarded(const struct cf_record *mapping, const struct cf_layout *layout)
{
    uint8_t proto = cf_key_proto(mapping->keys[0]);
    return same_end(cf_static_for(layout, false, proto, cf_inside_of(mapping)),
                    cf_public_of(mapping));
}

enum cf_fate cf_fate_of_mapping(const struct cf_engine *engine, const struct cf_record *mapping,
                                const struct cf_program *next)
{
    enum cf_fate fate = CF_ENDS;
    for (uint32_t n = 0; n < next->layout_count; n++) {
        const struct cf_layout *layout = next->layouts[n];
        if (stays_forwarded(mapping, layout) ||
            (layout->state == cf_state_of(mapping) && cf_mapping_fits(engine, mapping, layout))) {
            return CF_SURVIVES;
        }
        if (!(mapping->flags & CF_FORWARDED) && stays_valid(mapping, layout)) {
            fate = CF_ENDS_NEEDLESSLY;
        }
    }
    return fate;
}
