/* The flow store: a fixed pool of records, their hash index, their expiry and events about them.
 *
 * Each core has one store for its flows (flows.h).  It gets another once a chain has a carrier NAT,
 * and another for a stateful firewall, so that none can take the others' memory.  Only the core
 * itself changes its stores, so there are no locks.  All memory is taken when a store is made.
 *
 * A lookup treats an expired record as gone.  A sweep, a few records at a time and once a second,
 * reclaims those that nothing looks up.  Refusing a flow costs no more than making one, so a host
 * that is refused cannot slow the others.  The price is that a port or a place that an expired
 * record holds may be refused until the sweep has come by.
 *
 * Whatever must follow the records, such as the NAT log or a count, subscribes to their events.
 */
#pragma once

#include "datapath/flow/hash_index.h"
#include "datapath/flow/record.h"
#include "datapath/flow/reservations.h"

/* A set of shards, one bit each. */
typedef uint64_t cf_shard_set;

enum cf_store_event {
    CF_CREATED, /* The record is indexed, but its first packet may have yet to set its expiry. */
    CF_UPDATED, /* Its expiry has been set by something other than a packet, such as a lease. */
    CF_DELETED, /* It is about to go, and is still whole. */
    CF_STORE_EVENTS
};

enum { CF_MAX_LISTENERS = 3 }; /* For each event and kind of record. */
enum { CF_MAX_REGIONS = 5 };

struct cf_engine;

/* A listener runs on the store's own core, and must not add or remove records. */
typedef void cf_listener(struct cf_engine *engine, struct cf_record *record,
                         enum cf_store_event event);
typedef void cf_sweep_fn(struct cf_engine *engine, struct cf_record *record);

struct cf_store {
    struct cf_index index;
    struct cf_record *all; /* By number, from 1.  Record 0 is always free. */
    uint32_t capacity, count;
    uint32_t used; /* No record with a higher number has ever been used. */
    uint32_t free; /* The first record of the free list, or 0. */
    struct cf_engine *engine;

    /* The owner sets these.  The sweep gives each dead record to `visit` to remove. */
    cf_sweep_fn *visit;
    cf_sweep_fn *prefetch;     /* Optional: starts to fetch what removing the record will read. */
    bool rechecking;           /* The sweep's current pass gives `visit` the live records too. */
    bool recheck_again;        /* The next pass will do so as well. */
    uint64_t version;          /* Of the catalog that the owner last took its settings from. */
    uint64_t created, expired; /* Flows or mappings, for the statistics. */

    uint32_t sweep_at;
    uint32_t full_until; /* No sweep for room is made before this tick: the last one found none. */
    uint32_t of_kind[CF_KINDS];
    cf_listener *listeners[CF_STORE_EVENTS][CF_KINDS][CF_MAX_LISTENERS + 1]; /* Ended by NULL. */
    uint32_t table_sizes[CF_MAX_TABLES];
    struct cf_reservations reservations;
    void *regions[CF_MAX_REGIONS]; /* The memory that cf_store_map has taken. */
    size_t region_sizes[CF_MAX_REGIONS], bytes;
};

/* Returns false if there is no memory.  The store must be destroyed in either case. */
bool cf_store_init(struct cf_store *store, struct cf_engine *engine, uint32_t capacity,
                   uint64_t seed);
void cf_store_destroy(struct cf_store *store);
/* Zeroed memory that lasts as long as the store, and counts in its `bytes`.  NULL on failure. */
void *cf_store_map(struct cf_store *store, size_t size);

/* `events` and `kinds` have one bit for each number.  Listeners are called in this order. */
void cf_store_subscribe(struct cf_store *store, cf_set events, cf_set kinds, cf_listener *listener);

/* Returns the record that has `key`, alive or not, or NULL. */
struct cf_record *cf_store_find(const struct cf_store *store, struct cf_key key);

/* Stores a copy of `draft`, and counts it among its parent's children.  There must be room. */
struct cf_record *cf_store_add(struct cf_store *store, const struct cf_record *draft);
void cf_store_remove(struct cf_store *store, struct cf_record *record);

/* Replaces a record, in its place, by one of a kind that has no key that the first one lacks.
 * Listeners see a deletion and a creation. */
void cf_store_convert(struct cf_store *store, struct cf_record *record, enum cf_kind kind,
                      uint32_t expires);

void cf_store_set_expiry(struct cf_store *store, struct cf_record *record, uint32_t tick);
/* Sets the record's expiry only if `tick` is later.  Returns whether it is. */
bool cf_store_extend(struct cf_store *store, struct cf_record *record, uint32_t tick);

/* Sweeps the next `count` records, or all from the first if there are no more than that.  Returns
 * whether that finished a pass. */
bool cf_store_sweep(struct cf_store *store, uint32_t count, uint32_t now);
/* Sweeps a few records early, but not again in this tick if that frees none. */
void cf_store_reclaim(struct cf_store *store, uint32_t now);

/* Starts a new pass of the sweep, in which the owner visits every record. */
CF_INLINE void cf_store_recheck(struct cf_store *store)
{
    store->rechecking = true;
    store->sweep_at = 0;
}

CF_INLINE uint32_t cf_number_of(const struct cf_store *store, const struct cf_record *record)
{
    return record ? (uint32_t)(record - store->all) : 0;
}

/* The state table that a record belongs to.  See cf_flow_space and cf_space for the keys' bits. */
CF_INLINE uint16_t cf_table_of(const struct cf_record *record)
{
    if (record->kind == CF_FLOW) {
        return (record->keys[1].rest >> 50) % CF_MAX_TABLES;
    }
    return (record->keys[record->kind == CF_HELD_PORT ? 1 : 0].rest >> 48) % CF_MAX_TABLES;
}

/* Whether a table may have `wanted` more records without taking what other chains have reserved.
 * This is the test for imported state, which may exceed its own chain's share. */
CF_INLINE bool cf_store_can_spare(const struct cf_store *store, uint32_t table, uint32_t wanted)
{
    uint32_t vacant = store->capacity - store->count;
    if (vacant < wanted || !store->reservations.reserved) {
        return vacant >= wanted;
    }
    uint32_t own = cf_reservation_unused(cf_reservation_of(&store->reservations, table));
    return wanted <= own || vacant - wanted >= store->reservations.unused - own;
}

/* The test for new state, which must also be within its chain's share and its table's `limit`. */
CF_INLINE bool cf_store_has_room(const struct cf_store *store, uint32_t table, uint32_t limit,
                                 uint32_t wanted)
{
    const struct cf_reservation *own = cf_reservation_of(&store->reservations, table);
    bool used_up = store->reservations.reserved && own->reserved && own->held >= own->reserved;
    return !used_up && cf_store_can_spare(store, table, wanted) &&
           store->table_sizes[table] < limit;
}

/* The most records that a table can count on, of which its hosts have shares.  A chain with no
 * reservation has what the others have not reserved. */
CF_INLINE uint64_t cf_store_room_of(const struct cf_store *store, uint32_t table, uint32_t limit)
{
    uint64_t room = cf_reservation_of(&store->reservations, table)->reserved;
    if (!room && store->reservations.reserved < store->capacity) {
        room = store->capacity - store->reservations.reserved;
    }
    room = room < store->capacity ? room : store->capacity;
    return room < limit ? room : limit;
}

CF_INLINE void cf_store_prefetch_bucket(const struct cf_store *store, struct cf_key key)
{
    __builtin_prefetch(cf_index_bucket(&store->index, cf_index_hash(&store->index, key)), 1);
}

CF_INLINE void cf_store_notify(struct cf_store *store, struct cf_record *record,
                               enum cf_store_event event)
{
    for (cf_listener **listener = store->listeners[event][record->kind]; *listener; listener++) {
        (*listener)(store->engine, record, event);
    }
}

/* Whether the index has `keys[side]` of a record of this kind. */
CF_INLINE bool cf_is_indexed(enum cf_kind kind, uint32_t side)
{
    if (side == 0) {
        return kind != CF_HELD_PORT;
    }
    return kind == CF_FLOW || kind <= CF_CONNECTION || kind == CF_HELD_PORT;
}

/* Counts a record in (1) or out (-1). */
CF_INLINE void cf_store_count(struct cf_store *store, const struct cf_record *record, int change)
{
    uint16_t table = cf_table_of(record);
    store->of_kind[record->kind] += (uint32_t)change;
    store->count += (uint32_t)change;
    store->table_sizes[table] += (uint32_t)change;
    cf_reservations_count(&store->reservations, table, change);
}

/* cf_store_add in two steps, between which the caller fills the record in where it lies.  That
 * saves a new flow about 8 ns, for which a copy would stall on the stores that made the draft. */
CF_INLINE struct cf_record *cf_store_allocate(struct cf_store *store)
{
    if (!store->free) {
        return &store->all[++store->used];
    }
    struct cf_record *record = &store->all[store->free];
    store->free = record->parent;
    return record;
}

/* `hash` is that of the record's first key. */
CF_INLINE void cf_store_insert(struct cf_store *store, struct cf_record *record, uint64_t hash)
{
    uint32_t number = (uint32_t)(record - store->all);
    enum cf_kind kind = record->kind;
    if (record->parent) {
        store->all[record->parent].children++;
    }
    cf_store_count(store, record, 1);
    if (cf_is_indexed(kind, 0)) {
        cf_index_add(&store->index, hash, 2 * number);
    }
    if (cf_is_indexed(kind, 1)) {
        cf_index_add(&store->index, cf_index_hash(&store->index, record->keys[1]), 2 * number + 1);
    }
    cf_store_notify(store, record, CF_CREATED);
}
