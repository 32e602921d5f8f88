/* The fast path through a carrier NAT, in the three passes of datapath/flow/lookup_burst.h.  It
 * masks rather than branches, because a mix of TCP and UDP would be mispredicted. */
#pragma once

#include "carrier_nat/carrier.h"
#include "datapath/flow/lookup_burst.h"

CF_INLINE struct cf_key cf_carrier_key_of(const struct cf_carrier_config *config,
                                          const uint8_t *frame, bool inbound)
{
    struct cf_key key = cf_key_of(frame);
    size_t udp = frame[CF_IP_PROTO] >> 4 & 1; /* Set for UDP and clear for TCP. */
    return (struct cf_key){key.addresses & config->masks[inbound][udp].addresses,
                           (key.rest & config->masks[inbound][udp].rest) |
                               config->spaces[inbound][udp]};
}

/* Translates the known flows among `set`, and makes `edit` in the same write.  Returns the
 * frames that it leaves untouched.  A core has records only for its own shards, so a hit needs
 * no check of the shard. */
CF_INLINE cf_set cf_carrier_translate_burst(struct cf_engine *engine,
                                            const struct cf_carrier_config *config,
                                            struct cf_burst *burst, cf_set set, bool inbound,
                                            const struct cf_edit *edit, uint32_t hops)
{
    struct cf_key keys[CF_MAX_BURST];
    struct cf_guesses guesses;
    const struct cf_index index = engine->carrier->records.index;
    /* While peers are being learned, a packet to a new one must miss, and so take the slow path. */
    const struct cf_carrier_config *stricter = engine->carrier->stricter_configs[config->state];
    const struct cf_carrier_config *keyed_by = stricter && !inbound ? stricter : config;
    CF_FOR_EACH (i, set) {
        keys[i] = cf_carrier_key_of(keyed_by, burst->frames[i], inbound);
        guesses.hashes[i] = cf_index_hash(&index, keys[i]);
        __builtin_prefetch(cf_index_bucket(&index, guesses.hashes[i]));
    }
    cf_set untouched = cf_fetch_records(&engine->carrier->records, set, &guesses);
    const cf_words kept = edit->kept;
    const cf_words ethernet = edit->ethernet;
    bool edits = edit->sets_ethernet;
    uint32_t least_ttl = cf_least_ttl(hops);
    uint32_t now = engine->now;
    CF_FOR_EACH (i, set & ~untouched) {
        uint8_t *frame = burst->frames[i];
        uint8_t *transport = frame + CF_IP_OPTIONS;
        struct cf_record *record = guesses.records[i];
        uint32_t udp = frame[CF_IP_PROTO] >> 4 & 1;
        uint32_t flags = transport[CF_TCP_FLAGS] & CF_TRACKED & (udp - 1);
        const struct cf_step *step = cf_next_step(&config->tracker, record, flags, inbound);
        if (CF_UNLIKELY(!cf_key_equal(record->keys[inbound], keys[i]) || !step->fast ||
                        cf_has_expired(record, now) || frame[CF_IP_TTL] < least_ttl)) {
            untouched |= (cf_set)1 << i;
            continue;
        }
        cf_take_step(CF_TRACK_RFC7857, record, step, config->timeouts, now);
        cf_track_ack(record, flags, transport, inbound);
        struct cf_key other = record->keys[!inbound];
        struct cf_changes changes = record->changes[inbound];
        uint32_t ports = cf_load32(transport);
        ports = inbound ? (ports & 0xffff) | (uint32_t)other.rest << 16
                        : (ports & 0xffff0000) | (uint32_t)other.rest >> 16;
        if (edits) {
            cf_write_ethernet(frame, kept, ethernet);
        }
        cf_write_ttl(frame, hops, changes.header);
        cf_store32(frame + CF_IP_ADDRESSES + (inbound ? 4 : 0),
                   (uint32_t)(other.addresses >> (inbound ? 0 : 32)));
        cf_write_ports(transport, ports, changes.transport, udp);
        if (!inbound && CF_UNLIKELY(cf_may_be_fragmented(frame, burst->lengths[i]))) {
            cf_set_identification(
                frame, cf_fresh_identification(engine->carrier, config, record->shard, frame));
        }
    }
    return untouched;
}
