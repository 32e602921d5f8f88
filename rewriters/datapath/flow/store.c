#include "datapath/flow/store.h"

#include <assert.h>

enum {
    SWEEP_RUN = 16,       /* Records whose removals are prefetched together. */
    SWEEP_WHEN_FULL = 64, /* Records that cf_store_reclaim looks at. */
};

bool cf_store_init(struct cf_store *store, struct cf_engine *engine, uint32_t capacity,
                   uint64_t seed)
{
    *store = (struct cf_store){
        .index = cf_index_for(capacity, seed), .capacity = capacity, .engine = engine};
    store->all = cf_store_map(store, (capacity + (size_t)1) * sizeof *store->all);
    store->index.buckets = cf_store_map(store, store->index.count * sizeof(struct cf_bucket));
    return store->all && store->index.buckets;
}

void *cf_store_map(struct cf_store *store, size_t size)
{
    for (int n = 0; n < CF_MAX_REGIONS; n++) {
        if (!store->regions[n]) {
            store->bytes += size;
            store->region_sizes[n] = size;
            return store->regions[n] = cf_pages_alloc(size);
        }
    }
    return NULL;
}

void cf_store_destroy(struct cf_store *store)
{
    for (int n = 0; n < CF_MAX_REGIONS && store->regions[n]; n++) {
        cf_pages_free(store->regions[n], store->region_sizes[n]);
    }
}

void cf_store_subscribe(struct cf_store *store, cf_set events, cf_set kinds, cf_listener *listener)
{
    CF_FOR_EACH (event, events) {
        CF_FOR_EACH (kind, kinds) {
            cf_listener **place = store->listeners[event][kind];
            assert(!place[CF_MAX_LISTENERS - 1]);
            while (*place) {
                place++;
            }
            *place = listener;
        }
    }
}

struct cf_record *cf_store_find(const struct cf_store *store, struct cf_key key)
{
    uint64_t hash = cf_index_hash(&store->index, key);
    return cf_index_find(&store->index, store->all, key, hash, CF_HIDE_NONE);
}

struct cf_record *cf_store_add(struct cf_store *store, const struct cf_record *draft)
{
    struct cf_record *record = cf_store_allocate(store);
    *record = *draft;
    cf_store_insert(store, record, cf_index_hash(&store->index, record->keys[0]));
    return record;
}

CF_INLINE void unindex(struct cf_store *store, const struct cf_record *record, uint32_t side)
{
    cf_index_remove(&store->index, cf_index_hash(&store->index, record->keys[side]),
                    2 * (uint32_t)(record - store->all) + side);
}

void cf_store_remove(struct cf_store *store, struct cf_record *record)
{
    cf_store_notify(store, record, CF_DELETED);
    for (uint32_t side = 0; side < 2; side++) {
        if (cf_is_indexed(record->kind, side)) {
            unindex(store, record, side);
        }
    }
    cf_store_count(store, record, -1);
    if (record->parent) {
        store->all[record->parent].children--;
    }
    *record = (struct cf_record){.parent = store->free};
    store->free = (uint32_t)(record - store->all);
}

void cf_store_convert(struct cf_store *store, struct cf_record *record, enum cf_kind kind,
                      uint32_t expires)
{
    cf_store_notify(store, record, CF_DELETED);
    for (uint32_t side = 0; side < 2; side++) {
        if (cf_is_indexed(record->kind, side) && !cf_is_indexed(kind, side)) {
            unindex(store, record, side);
        }
    }
    store->of_kind[record->kind]--;
    store->of_kind[kind]++;
    record->kind = (uint8_t)kind;
    record->phase = CF_INERT;
    record->expires = expires;
    cf_store_notify(store, record, CF_CREATED);
}

void cf_store_set_expiry(struct cf_store *store, struct cf_record *record, uint32_t tick)
{
    record->expires = tick;
    cf_store_notify(store, record, CF_UPDATED);
}

bool cf_store_extend(struct cf_store *store, struct cf_record *record, uint32_t tick)
{
    bool later = (int32_t)(tick - record->expires) > 0;
    if (later) {
        cf_store_set_expiry(store, record, tick);
    }
    return later;
}

CF_INLINE bool is_dead(const struct cf_record *record, uint32_t now)
{
    return !cf_is_alive(record, now) && record->kind != CF_FREE;
}

/* Starts to fetch what removing a run's dead records will read.  Returns whether it has any. */
CF_INLINE bool prefetch_dead(const struct cf_store *store, struct cf_record *run, uint32_t length,
                             uint32_t now)
{
    bool found = false;
    for (struct cf_record *record = run; record < run + length; record++) {
        __builtin_prefetch(record + length); /* For the next run. */
        if (is_dead(record, now)) {
            cf_store_prefetch_bucket(store, record->keys[0]);
            cf_store_prefetch_bucket(store, record->keys[1]);
            if (store->prefetch) {
                store->prefetch(store->engine, record);
            }
            found = true;
        }
    }
    return found;
}

bool cf_store_sweep(struct cf_store *store, uint32_t count, uint32_t now)
{
    if (count >= store->used) {
        store->sweep_at = 0;
    }
    uint32_t end = count < store->used - store->sweep_at ? store->sweep_at + count : store->used;
    while (store->sweep_at < end) {
        struct cf_record *run = &store->all[store->sweep_at + 1];
        uint32_t length = end - store->sweep_at < SWEEP_RUN ? end - store->sweep_at : SWEEP_RUN;
        store->sweep_at += length;
        if (!prefetch_dead(store, run, length, now) && !store->rechecking) {
            continue;
        }
        /* Each record is tested again, because ending one may end or release others of the run. */
        for (struct cf_record *record = run; record < run + length; record++) {
            if (is_dead(record, now) || (store->rechecking && record->kind != CF_FREE)) {
                store->visit(store->engine, record);
            }
        }
    }
    if (store->sweep_at < store->used) {
        return false;
    }
    store->sweep_at = 0;
    store->rechecking = store->recheck_again;
    store->recheck_again = false;
    return true;
}

void cf_store_reclaim(struct cf_store *store, uint32_t now)
{
    if (store->full_until == now + 1) {
        return;
    }
    uint32_t before = store->count;
    cf_store_sweep(store, SWEEP_WHEN_FULL, now);
    if (store->count == before) {
        store->full_until = now + 1;
    }
}
