/* Says whether a carrier NAT's mapping would outlive a change of program. */
#include "fates.h"

#include "carrier.h"

enum cf_fate cf_fate_of_mapping(const struct cf_engine *engine, const struct cf_record *mapping,
                                const struct cf_program *next)
{
    struct cf_endpoint public = cf_public_of(mapping);
    uint64_t geometry = cf_record_at(engine, mapping->parent)->key.addresses >> 32;
    enum cf_fate fate = CF_ENDS;
    for (uint32_t n = 0; n < next->layout_count; n++) {
        const struct cf_layout *layout = next->layouts[n];
        uint32_t shard = cf_public_shard(layout, cf_key_proto(mapping->keys[0]), public);
        if (shard == CF_SHARDS ||
            !cf_is_among(&layout->subscribers, cf_inside_of(mapping).address)) {
            continue;
        }
        if (layout->state == cf_state_of(mapping) && layout->geometry == geometry &&
            shard == mapping->shard) {
            return CF_SURVIVES;
        }
        if (public.port >= layout->is.low && public.port <= layout->is.high) {
            fate = CF_ENDS_NEEDLESSLY;
        }
    }
    return fate;
}
