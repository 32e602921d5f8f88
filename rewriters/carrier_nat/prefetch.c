/* Starts to fetch what opening a burst's new flows will read.
 *
 * One new flow reads half a dozen cache lines, each of which says where the next one is.  Taking a
 * step for all the frames before the next lets their misses overlap.  It changes no state, and a
 * wrong guess costs only time.
 */
#include "carrier_nat/carrier.h"

/* One frame's way from its subscriber to its port. */
struct trail {
    struct cf_key tuple;
    uint64_t hash; /* Of the key that was asked for last. */
    struct cf_record *record;
};

static void ask_for(const struct cf_store *records, struct trail *trail, struct cf_key key)
{
    trail->hash = cf_index_hash(&records->index, key);
    __builtin_prefetch(cf_index_bucket(&records->index, trail->hash));
}

/* The record that was asked for, most likely, or record 0. */
static struct cf_record *fetch(const struct cf_store *records, const struct trail *trail)
{
    uint32_t mark = cf_index_mark(trail->hash) * 0x10001U;
    uint32_t ref = cf_bucket_guess(cf_index_bucket(&records->index, trail->hash), &mark);
    __builtin_prefetch(&records->all[ref / 2], 1);
    return &records->all[ref / 2];
}

static void prefetch_port(struct cf_engine *engine, const struct cf_carrier_config *config,
                          const struct trail *trail)
{
    const struct cf_store *records = &engine->carrier->records;
    uint8_t proto = cf_key_proto(trail->tuple);
    struct cf_key key = cf_key_for(config->state, CF_MAPPING, false, trail->tuple);
    struct cf_endpoint end = cf_likely_port(engine, config, trail->record, key);
    cf_store_prefetch_bucket(records, cf_port_key(config->state, proto, end));
    if (proto == CF_TCP || config->settings.by_address) {
        struct cf_key reply = cf_key_mirror(cf_with_own_end(trail->tuple, false, end));
        enum cf_kind kind = proto == CF_TCP ? CF_CONNECTION : CF_PEER;
        cf_store_prefetch_bucket(records, key);
        cf_store_prefetch_bucket(records, cf_key_for(config->state, kind, true, reply));
    }
}

void cf_carrier_prefetch(struct cf_engine *engine, const struct cf_carrier_config *config,
                         uint8_t *const *frames, cf_set set)
{
    const struct cf_store *records = &engine->carrier->records;
    struct trail trails[CF_MAX_BURST];
    CF_FOR_EACH (i, set) {
        trails[i].tuple = cf_key_of(frames[i]);
        uint32_t address = cf_own_end(trails[i].tuple, false).address;
        uint32_t shard = cf_subscriber_shard(config, address);
        ask_for(records, &trails[i], cf_address_key(config, CF_SUBSCRIBER, address, shard));
    }
    CF_FOR_EACH (i, set) {
        trails[i].record = fetch(records, &trails[i]);
    }
    CF_FOR_EACH (i, set) {
        const struct cf_record *subscriber = trails[i].record;
        if (subscriber->kind != CF_SUBSCRIBER) {
            set ^= (cf_set)1 << i;
            continue;
        }
        const struct cf_subscriber *own = &subscriber->subscriber;
        ask_for(records, &trails[i],
                cf_address_key(config, CF_SLICE, own->address, subscriber->shard));
        __builtin_prefetch(&records->all[own->blocks], 1);
    }
    CF_FOR_EACH (i, set) {
        fetch(records, &trails[i]);
        prefetch_port(engine, config, &trails[i]);
    }
}
