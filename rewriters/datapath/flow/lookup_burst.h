/* The fast path through a NAPT or a load balancer, in the steps of batch.h. */
#pragma once

#include "conntrack/links.h"

/* The frames of `set` whose shard this core owns.  It has no branch for each frame. */
CF_INLINE cf_set cf_owned_among(const struct cf_engine *engine, struct cf_burst *burst, cf_set set,
                                const struct cf_lookup *lookup)
{
    cf_shard_set owned = engine->owned;
    if (~owned == 0 || lookup->shard_byte == CF_ONE_SHARD) {
        return owned & 1 ? set : 0;
    }
    enum cf_column column = CF_COLUMN_SOURCE + lookup->shard_byte / 4;
    uint32_t shift = 24 - 8 * (lookup->shard_byte % 4U);
    const cf_vector low = (cf_vector){0} + (uint32_t)owned;
    const cf_vector high = (cf_vector){0} + (uint32_t)(owned >> 32);
    cf_set found = 0;
    cf_refresh_columns(burst, set);
    CF_FOR_EACH_VECTOR (at, set) {
        cf_vector shards = (cf_column_at(burst, column, at) >> shift) % CF_SHARDS;
        cf_vector halves = cf_select((cf_vector)((cf_flags)shards > 31), high, low);
        found |= (cf_set)cf_bits_of((cf_flags)(halves << (~shards & 31))) << at;
    }
    return set & found;
}

/* Guesses each frame's flow.  Returns the places of those that have none. */
static __attribute__((noinline)) cf_set
cf_guess_flows(const struct cf_engine *engine, const struct cf_burst *burst, struct cf_batch *batch,
               const struct cf_lookup *lookup, uint32_t entry)
{
    const struct cf_index index = engine->flows.index;
    uint64_t space = cf_lookup_space(lookup, entry);
    bool is_linked = cf_are_tracked(burst, batch->members);
    for (size_t at = 0; at < batch->padded_count; at += CF_VECTOR) {
        cf_vector words[4];
        cf_vector key[4];
        cf_batch_read(batch, at, CF_IP_TTL, words);
        cf_keys_of(words, key);
        key[3] ^= (uint32_t)(space >> 32);
        cf_batch_set_keys(batch, at, is_linked ? NULL : &index, key);
    }
    cf_set missed = is_linked ? cf_batch_follow_links(batch, &engine->flows, engine, burst)
                              : cf_batch_guess(batch, &engine->flows);
    CF_FOR_EACH (n, lookup->create ? missed : 0) {
        struct cf_key key = cf_key_of(batch->frames[n]);
        uint64_t hash = cf_index_hash(&index, (struct cf_key){key.addresses, key.rest ^ space});
        cf_flow_prefetch(engine, key, hash, lookup->hits[0].rule);
    }
    return missed;
}

/* cf_click_event_of for eight frames. */
CF_INLINE cf_vector cf_click_events_of(const struct cf_batch *batch, size_t at, cf_vector ttl_words,
                                       cf_vector flags_words)
{
    cf_vector front[4];
    cf_batch_read(batch, at, CF_IP, front);
    cf_flags ip_lengths = (cf_flags)(cf_vector_swapped(front[0]) & 0xffff);
    cf_flags headers = (cf_flags)((flags_words & 0xf0) >> 2) + CF_IP_HEADER;
    return (ttl_words >> 8 & CF_SAW_UDP) | ((cf_vector)(ip_lengths > headers) & CF_SAW_PAYLOAD) |
           (flags_words >> 8 & (CF_FIN | CF_SYN | CF_RST));
}

/* Drafts each frame's translation.  Returns the places whose guess was right, if their TTL will do.
 */
CF_INLINE cf_set cf_draft_flows(struct cf_batch *batch, bool reply, uint32_t hops,
                                uint32_t least_ttl)
{
    cf_set confirmed = 0;
    for (size_t at = 0; at < batch->padded_count; at += CF_VECTOR) {
        cf_vector words[4];
        cf_vector later[4];
        cf_vector other[4];
        cf_batch_read(batch, at, CF_IP_TTL, words);
        confirmed |= cf_batch_confirm(batch, at, reply, words[CF_TTL_WORD], least_ttl) << at;
        cf_batch_read(batch, at, CF_AFTER_PORTS, later);
        cf_vector events = cf_click_events_of(batch, at, words[CF_TTL_WORD], later[CF_FLAGS_WORD]);
        cf_store_vector(&batch->events[at], cf_step_rows(events, reply));
        cf_batch_read_key(batch, at, !reply, other);
        words[CF_SOURCE_WORD] = other[1];
        words[CF_DESTINATION_WORD] = other[0];
        words[CF_PORTS_WORD] = other[2] << 16 | other[2] >> 16;
        cf_batch_draft(batch, at, reply, hops, words, later);
    }
    return confirmed;
}

/* Renews the flows of the frames at `places`, and writes their new tuples together with `edit`,
 * which sets no tuple itself.  Returns the places that are left untouched for a wrong guess, an
 * expired flow or too low a TTL, and with `in_order`, all after such a frame. */
static __attribute__((noinline)) cf_set cf_translate(struct cf_engine *engine,
                                                     struct cf_batch *batch, cf_set places,
                                                     const struct cf_lookup *lookup,
                                                     const struct cf_edit *edit, bool in_order)
{
    const struct cf_lookup own = *lookup;
    const cf_words kept = edit->kept;
    const cf_words ethernet = edit->ethernet;
    uint32_t hops = edit->ttl;
    uint32_t least_ttl = own.least_ttl > cf_least_ttl(hops) ? own.least_ttl : cf_least_ttl(hops);
    uint32_t now = engine->now;
    cf_set untouched = places & ~cf_draft_flows(batch, own.reply, hops, least_ttl);
    if (in_order) {
        untouched = places & (untouched | -untouched);
    }
    CF_FOR_EACH (n, places ^ untouched) {
        struct cf_record *flow = batch->records[n];
        const struct cf_hit *hit = cf_hit_for(&own, flow, now);
        if (CF_UNLIKELY(!hit)) {
            untouched |= (cf_set)1 << n;
            if (in_order) {
                return places & (untouched | -untouched);
            }
            continue;
        }
        const struct cf_step *step = cf_step_in_row(&engine->napt.tracker, batch->events[n], flow);
        cf_take_step(CF_TRACK_CLICK, flow, step, hit->timeouts, now);
        cf_batch_write(batch, n, kept, ethernet);
    }
    return untouched;
}
