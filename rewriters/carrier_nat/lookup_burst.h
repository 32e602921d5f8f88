/* The fast path through a carrier NAT, in the steps of datapath/flow/batch.h.  It masks rather than
 * branches, because a mix of TCP and UDP would be mispredicted. */
#pragma once

#include "carrier_nat/carrier.h"
#include "conntrack/links.h"

/* TCP is looked up by its whole tuple.  Anything else loses the remote port, and mostly the remote
 * address too. */
CF_INLINE void cf_carrier_set_keys(struct cf_batch *batch, const struct cf_index *index,
                                   const struct cf_carrier_config *config, bool inbound)
{
    const struct cf_key kept = config->datagram_masks[inbound];
    const uint32_t spaces[] = {(uint32_t)(config->spaces[inbound][0] >> 32),
                               (uint32_t)(config->spaces[inbound][1] >> 32)};
    for (size_t at = 0; at < batch->padded_count; at += CF_VECTOR) {
        cf_vector words[4];
        cf_vector key[4];
        cf_batch_read(batch, at, CF_IP_TTL, words);
        cf_keys_of(words, key);
        cf_vector udp = cf_udp_flags(words[CF_TTL_WORD]);
        key[!inbound] &= ~(udp & ~(uint32_t)(kept.addresses >> (inbound ? 0 : 32)));
        key[2] &= ~(udp & ~(uint32_t)kept.rest);
        key[3] |= spaces[0] ^ (udp & (spaces[0] ^ spaces[1]));
        cf_batch_set_keys(batch, at, index, key);
    }
}

/* Drafts each frame's translation.  Returns the places whose guess was right, if their TTL will do.
 */
CF_INLINE cf_set cf_carrier_draft(struct cf_batch *batch, bool inbound, uint32_t hops)
{
    cf_set confirmed = 0;
    for (size_t at = 0; at < batch->padded_count; at += CF_VECTOR) {
        cf_vector words[4];
        cf_vector later[4];
        cf_vector other[4];
        cf_batch_read(batch, at, CF_IP_TTL, words);
        confirmed |= cf_batch_confirm(batch, at, inbound, words[CF_TTL_WORD], cf_least_ttl(hops))
                     << at;
        cf_batch_read(batch, at, CF_AFTER_PORTS, later);
        cf_vector events =
            later[CF_FLAGS_WORD] >> 8 & CF_TRACKED & ~cf_udp_flags(words[CF_TTL_WORD]);
        cf_store_vector(&batch->events[at], cf_step_rows(events, inbound));
        cf_batch_read_key(batch, at, !inbound, other);
        if (inbound) {
            words[CF_DESTINATION_WORD] = other[0];
            words[CF_PORTS_WORD] = (words[CF_PORTS_WORD] & 0xffff) | other[2] << 16;
        } else {
            words[CF_SOURCE_WORD] = other[1];
            words[CF_PORTS_WORD] = (words[CF_PORTS_WORD] & 0xffff0000) | other[2] >> 16;
        }
        cf_batch_draft(batch, at, inbound, hops, words, later);
    }
    return confirmed;
}

/* Renews and writes the frames at `places`.  Returns those of them that need the slow path. */
CF_INLINE cf_set cf_carrier_write(const struct cf_batch *batch, cf_set places,
                                  const struct cf_carrier_config *config, uint32_t now,
                                  const struct cf_edit *edit)
{
    const cf_words kept = edit->kept;
    const cf_words ethernet = edit->ethernet;
    cf_set untouched = 0;
    CF_FOR_EACH (n, places) {
        struct cf_record *record = batch->records[n];
        const struct cf_step *step = cf_step_in_row(&config->tracker, batch->events[n], record);
        if (CF_UNLIKELY(!step->fast || cf_has_expired(record, now))) {
            untouched |= (cf_set)1 << n;
            continue;
        }
        cf_take_step(CF_TRACK_RFC7857, record, step, config->timeouts, now);
        cf_batch_write(batch, n, kept, ethernet);
    }
    return untouched;
}

/* Translates the known flows among `set`, and makes `edit` in the same write.  Returns the
 * frames that it leaves untouched.  A core has records only for its own shards, so a hit needs
 * no check of the shard. */
CF_INLINE cf_set cf_carrier_translate_burst(struct cf_engine *engine,
                                            const struct cf_carrier_config *config,
                                            struct cf_burst *burst, cf_set set, bool inbound,
                                            const struct cf_edit *edit, uint32_t hops)
{
    struct cf_carrier *carrier = engine->carrier;
    struct cf_batch batch;
    /* While peers are being learned, a packet to a new one must miss, and so take the slow path. */
    const struct cf_carrier_config *stricter = carrier->stricter_configs[config->state];
    cf_batch_start(&batch, burst, set);
    const struct cf_index index = carrier->records.index;
    bool is_linked = cf_are_tracked(burst, set);
    cf_carrier_set_keys(&batch, is_linked ? NULL : &index, stricter && !inbound ? stricter : config,
                        inbound);
    cf_set missed = is_linked ? cf_batch_follow_links(&batch, &carrier->records, engine, burst)
                              : cf_batch_guess(&batch, &carrier->records);
    cf_set all = cf_set_of_first((uint32_t)batch.count);
    cf_set done = all & cf_carrier_draft(&batch, inbound, hops);
    done ^= cf_carrier_write(&batch, done, config, engine->now, edit);
    CF_FOR_EACH (
        n, cf_set_in_range(done, batch.events, CF_ACK * CF_STEP_ROW, CF_ACK * CF_STEP_ROW, 0)) {
        cf_track_ack(batch.records[n], batch.frames[n] + CF_IP_OPTIONS, inbound);
    }
    cf_set untouched = cf_batch_in_burst(&batch, all ^ done);
    if (burst->links) {
        cf_note_translations(&batch, &carrier->records, engine, burst, set ^ untouched);
    }
    if (inbound) {
        return untouched;
    }
    if (missed) {
        cf_carrier_prefetch(engine, config, batch.frames, missed);
    }
    cf_set short_ones = cf_set_in_range(set, burst->lengths, UINT32_MAX, 0, CF_NEVER_FRAGMENTED);
    CF_FOR_EACH (i, set & ~untouched & ~short_ones) {
        uint8_t *frame = burst->frames[i];
        if (cf_may_be_fragmented(frame, burst->lengths[i])) {
            uint32_t shard = batch.records[cf_batch_place(&batch, i)]->shard;
            cf_set_identification(frame, cf_fresh_identification(carrier, config, shard, frame));
        }
    }
    return untouched;
}
