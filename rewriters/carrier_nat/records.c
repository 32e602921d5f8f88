#include "carrier_nat/records.h"

static size_t buckets_size(const struct cf_records *records)
{
    return records->index.count * sizeof *records->index.buckets;
}

static size_t records_size(const struct cf_records *records)
{
    return (records->capacity + (size_t)1) * sizeof *records->all;
}

bool cf_records_init(struct cf_records *records, uint32_t capacity, uint64_t seed)
{
    *records = (struct cf_records){.capacity = capacity, .index = cf_index_for(capacity, seed)};
    records->all = cf_pages_alloc(records_size(records));
    records->index.buckets = cf_pages_alloc(buckets_size(records));
    records->use = cf_pages_alloc(CF_MAX_TABLES * sizeof *records->use);
    return records->all && records->index.buckets && records->use;
}

void cf_records_destroy(struct cf_records *records)
{
    cf_pages_free(records->all, records_size(records));
    cf_pages_free(records->index.buckets, buckets_size(records));
    cf_pages_free(records->use, CF_MAX_TABLES * sizeof *records->use);
}

size_t cf_records_bytes(const struct cf_records *records)
{
    return records_size(records) + buckets_size(records);
}

struct cf_record *cf_records_find(const struct cf_records *records, struct cf_key key)
{
    uint32_t ref =
        cf_index_find(&records->index, records->all, key, cf_index_hash(&records->index, key));
    return ref ? &records->all[ref / 2] : NULL;
}

/* One bit for each of its keys that the index has. */
static cf_set indexed(const struct cf_record *record)
{
    if (record->kind == CF_RESTING) {
        return 2;
    }
    return record->kind <= CF_CONNECTION ? 3 : 1;
}

static void unindex(struct cf_records *records, const struct cf_record *record, cf_set keys)
{
    CF_FOR_EACH (side, keys) {
        cf_index_remove(&records->index, cf_index_hash(&records->index, record->keys[side]),
                        2 * cf_number_of(records, record) + (uint32_t)side);
    }
}

static void count(struct cf_records *records, const struct cf_record *record, int change)
{
    uint16_t state = cf_state_of(record);
    records->count += (uint32_t)change;
    records->of_kind[record->kind] += (uint32_t)change;
    records->of_state[state] += (uint32_t)change;
    cf_room_count(&records->room, state, change);
    struct cf_shard_use *use = &records->use[state][record->shard];
    if (record->kind == CF_MAPPING || record->kind == CF_RESTING) {
        uint32_t protocol = cf_protocol_number(cf_key_proto(record->keys[1]));
        cf_bump(&records->ports[state][protocol], (uint64_t)change);
        cf_bump(&use->ports[protocol], record->holder ? (uint64_t)change : 0);
    } else if (record->kind == CF_BLOCK) {
        cf_bump(&use->blocks, (uint64_t)change);
    }
}

/* Whether it stands for a port or a block in the ledger.  A block's slot covers all its ports. */
static bool is_in_ledger(const struct cf_records *records, const struct cf_record *record)
{
    if (record->kind == CF_MAPPING || record->kind == CF_RESTING) {
        return records->ledger && records->all[record->holder].kind == CF_SLICE;
    }
    return records->ledger && record->kind == CF_BLOCK;
}

static void enter_in_ledger(struct cf_records *records, const struct cf_record *record)
{
    if (!is_in_ledger(records, record)) {
        return;
    }
    struct cf_hold hold = {.chain = records->chains[cf_state_of(record)] & 0xffffff};
    if (record->kind == CF_BLOCK) {
        hold.address = (uint32_t)record->key.addresses;
        hold.first = (uint16_t)record->key.rest;
        hold.last = record->holds.last_port;
    } else {
        hold.address = __builtin_bswap32((uint32_t)(record->keys[1].addresses >> 32));
        hold.first = hold.last = __builtin_bswap16((uint16_t)(record->keys[1].rest >> 16));
        hold.proto = cf_key_proto(record->keys[1]);
    }
    if (record->kind == CF_RESTING || !record->parent) {
        hold.until = cf_resting_until(record->expires);
    }
    cf_ledger_put(records->ledger, cf_number_of(records, record), hold);
}

struct cf_record *cf_records_add(struct cf_records *records, const struct cf_record *record)
{
    uint32_t number = records->free ? records->free : ++records->used;
    records->free = records->free ? records->all[number].parent : 0;
    records->all[number] = *record;
    CF_FOR_EACH (side, indexed(record)) {
        cf_index_add(&records->index, cf_index_hash(&records->index, record->keys[side]),
                     2 * number + (uint32_t)side);
    }
    records->all[record->parent].children += record->parent != 0;
    count(records, record, 1);
    enter_in_ledger(records, &records->all[number]);
    return &records->all[number];
}

void cf_records_remove(struct cf_records *records, struct cf_record *record)
{
    unindex(records, record, indexed(record));
    records->all[record->parent].children -= record->parent != 0;
    count(records, record, -1);
    if (is_in_ledger(records, record)) {
        cf_ledger_clear(records->ledger, cf_number_of(records, record));
    }
    *record = (struct cf_record){.parent = records->free};
    records->free = cf_number_of(records, record);
}

void cf_records_retire(struct cf_records *records, struct cf_record *mapping)
{
    unindex(records, mapping, 1);
    mapping->kind = CF_RESTING;
    mapping->phase = CF_INERT;
    records->of_kind[CF_MAPPING]--;
    records->of_kind[CF_RESTING]++;
    enter_in_ledger(records, mapping);
}

void cf_records_prolong(struct cf_records *records, struct cf_record *record, uint32_t tick)
{
    bool rests = record->kind == CF_RESTING || (record->kind == CF_BLOCK && !record->parent);
    if (rests && (int32_t)(tick - record->expires) > 0) {
        record->expires = tick;
        enter_in_ledger(records, record);
    }
}
