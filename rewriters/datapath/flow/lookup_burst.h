/* Finds and rewrites the live flows of a set of plain frames.  It takes three passes, so that the
 * cache misses of each pass overlap: fetch buckets, fetch flows, then check and write. */
#pragma once

#include "datapath/engine.h"

/* Each frame's hash, and the record that its lookup will most likely find. */
struct cf_guesses {
    uint64_t hashes[CF_MAX_BURST];
    struct cf_record *records[CF_MAX_BURST];
};

CF_INLINE struct cf_key cf_flow_key_of(const uint8_t *frame, uint64_t space)
{
    struct cf_key key = cf_key_of(frame);
    return (struct cf_key){key.addresses, key.rest ^ space};
}

/* The frames of `set` whose shard this core owns.  It has no branch for each frame. */
CF_INLINE cf_set cf_owned_among(const struct cf_engine *engine, const struct cf_burst *burst,
                                cf_set set, const struct cf_lookup *lookup)
{
    cf_shard_set owned = engine->owned;
    if (~owned == 0 || lookup->shard_byte == CF_ONE_SHARD) {
        return owned & 1 ? set : 0;
    }
    size_t at = CF_IP_ADDRESSES + (size_t)lookup->shard_byte;
    cf_set found = 0;
    CF_FOR_EACH (i, set) {
        found |= (owned >> burst->frames[i][at] % CF_SHARDS & 1) << i;
    }
    return found;
}

CF_INLINE void cf_fetch_buckets(const struct cf_engine *engine, const struct cf_burst *burst,
                                cf_set set, uint64_t space, struct cf_guesses *guesses)
{
    const struct cf_index index = engine->flows.index;
    CF_FOR_EACH (i, set) {
        guesses->hashes[i] = cf_index_hash(&index, cf_flow_key_of(burst->frames[i], space));
        __builtin_prefetch(cf_index_bucket(&index, guesses->hashes[i]));
    }
}

/* Starts to fetch each frame's likely record.  Returns the frames that have none. */
CF_INLINE cf_set cf_fetch_records(const struct cf_store *store, cf_set set,
                                  struct cf_guesses *guesses)
{
    const struct cf_index index = store->index;
    struct cf_record *all = store->all;
    cf_set missed = 0;
    CF_FOR_EACH (i, set) {
        uint32_t ref = cf_index_guess(&index, guesses->hashes[i]);
        if (CF_UNLIKELY(ref == 0)) {
            missed |= (cf_set)1 << i;
        }
        guesses->records[i] = &all[ref / 2];
        __builtin_prefetch(guesses->records[i], 1);
    }
    return missed;
}

/* Writes each frame's new tuple together with `edit`, which sets no tuple itself.  If `onward`
 * is given, it gets the number of each frame's next node.  Returns the frames that are left
 * untouched for a wrong guess, an expired flow or too low a TTL, and with `in_order`, all after
 * such a frame. */
CF_INLINE cf_set cf_translate(struct cf_engine *engine, struct cf_burst *burst, cf_set set,
                              const struct cf_lookup *lookup, uint64_t space, bool reply,
                              const struct cf_guesses *guesses, const struct cf_edit *edit,
                              uint32_t *onward, bool in_order)
{
    const struct cf_lookup own = *lookup;
    const cf_words kept = edit->kept;
    const cf_words ethernet = edit->ethernet;
    uint32_t hops = edit->ttl;
    uint32_t least_ttl = own.least_ttl > cf_least_ttl(hops) ? own.least_ttl : cf_least_ttl(hops);
    uint32_t now = engine->now;
    cf_set untouched = 0;
    CF_FOR_EACH (i, set) {
        uint8_t *frame = burst->frames[i];
        struct cf_record *flow = guesses->records[i];
        const struct cf_hit *hit = cf_hit_for(&own, flow, now);
        if (CF_UNLIKELY(!hit || frame[CF_IP_TTL] < least_ttl ||
                        !cf_key_equal(flow->keys[reply], cf_flow_key_of(frame, space)))) {
            untouched |= (cf_set)1 << i;
            if (in_order) {
                return set & -untouched;
            }
            continue;
        }
        uint32_t event = cf_click_event_of(frame, CF_IP_OPTIONS);
        cf_flow_renew(flow, &engine->napt.tracker, event, reply, hit, now);
        struct cf_key key = cf_key_mirror(flow->keys[!reply]);
        struct cf_changes changes = flow->changes[reply];
        cf_write_ethernet(frame, kept, ethernet);
        cf_write_ttl(frame, hops, changes.header);
        cf_store64(frame + CF_IP_ADDRESSES, key.addresses);
        cf_write_ports(frame + CF_IP_OPTIONS, (uint32_t)key.rest, changes.transport,
                       event & CF_SAW_UDP);
        if (onward) {
            onward[i] = hit->next.to[true]->number;
        }
    }
    return untouched;
}
