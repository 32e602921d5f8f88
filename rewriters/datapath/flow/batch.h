/* Finds the records of a set of plain frames, and rewrites the frames by them.
 *
 * The frames are lined up with no gaps, and their headers and records are turned into columns, so
 * that keys, hashes and checksums are worked out for eight frames at once.  Each step goes over all
 * the frames, so that the cache misses of one step overlap.  A set here is of places in the line,
 * not in the burst.  Words are as they lie in memory.
 */
#pragma once

#include "datapath/flow/store.h"
#include "packet/columns.h"

enum { CF_TTL_WORD, CF_SOURCE_WORD, CF_DESTINATION_WORD, CF_PORTS_WORD }; /* From the TTL on. */
enum { CF_AFTER_PORTS = CF_IP_OPTIONS + 4 };
enum { CF_UDP_SUM_WORD, CF_ACK_WORD, CF_FLAGS_WORD, CF_TCP_SUM_WORD }; /* From CF_AFTER_PORTS. */

struct cf_batch {
    _Alignas(CF_CACHE_LINE) uint8_t *frames[CF_MAX_BURST];
    struct cf_record *records[CF_MAX_BURST]; /* Each is a guess, until its key has been compared. */
    cf_vector keys[CF_MAX_BURST / CF_VECTOR][4];
    uint32_t buckets[CF_MAX_BURST], marks[CF_MAX_BURST];
    uint32_t events[CF_MAX_BURST];
    cf_half_vector headers[CF_MAX_BURST]; /* The new words from the TTL on. */
    uint32_t checksums[CF_MAX_BURST], checksum_offsets[CF_MAX_BURST]; /* Of TCP or UDP. */
    cf_set members;                                                   /* As places in the burst. */
    size_t count, padded_count;
};

/* The set must not be empty.  Its last frame fills up the last vector, to be read only. */
CF_INLINE void cf_batch_start(struct cf_batch *batch, const struct cf_burst *burst, cf_set set)
{
    size_t count = 0;
    if (set == cf_set_of_first(CF_MAX_BURST)) {
        memcpy(batch->frames, burst->frames, sizeof batch->frames);
        count = CF_MAX_BURST;
    } else {
        CF_FOR_EACH (i, set) {
            batch->frames[count++] = burst->frames[i];
        }
    }
    batch->members = set;
    batch->count = count;
    for (; count % CF_VECTOR; count++) {
        batch->frames[count] = batch->frames[count - 1];
    }
    batch->padded_count = count;
}

/* Turns places in the line into places in the burst. */
CF_INLINE cf_set cf_batch_in_burst(const struct cf_batch *batch, cf_set places)
{
    cf_set found = 0;
    for (cf_set left = batch->members; places; places >>= 1, left &= left - 1) {
        found |= left & -left & -(places & 1);
    }
    return found;
}

/* The place in the line of the burst's frame `i`. */
CF_INLINE size_t cf_batch_place(const struct cf_batch *batch, size_t i)
{
    return (size_t)__builtin_popcountll(batch->members & (((cf_set)1 << i) - 1));
}

CF_INLINE void cf_batch_read(const struct cf_batch *batch, size_t at, size_t offset,
                             cf_vector words[4])
{
    cf_read_words((const uint8_t *const *)&batch->frames[at], offset, words);
}

CF_INLINE void cf_batch_read_records(const struct cf_batch *batch, size_t at, size_t offset,
                                     cf_vector words[4])
{
    const uint8_t *records[CF_VECTOR];
    CF_UNROLL
    for (size_t n = 0; n < CF_VECTOR; n++) {
        records[n] = (const uint8_t *)batch->records[at + n];
    }
    cf_read_words(records, offset, words);
}

CF_INLINE void cf_batch_read_key(const struct cf_batch *batch, size_t at, bool side,
                                 cf_vector key[4])
{
    cf_batch_read_records(batch, at, side * sizeof(struct cf_key), key);
}

/* All ones for UDP, and zeros for TCP.  Any other protocol finds no record. */
CF_INLINE cf_vector cf_udp_flags(cf_vector ttl_words)
{
    _Static_assert((CF_UDP & 16) && !(CF_TCP & 16), "one bit tells them apart");
    return (cf_vector)((cf_flags)(ttl_words << 19) >> 31);
}

/* The keys that cf_key_of would give for eight frames, from their words from the TTL on. */
CF_INLINE void cf_keys_of(const cf_vector words[4], cf_vector key[4])
{
    key[0] = words[CF_SOURCE_WORD];
    key[1] = words[CF_DESTINATION_WORD];
    key[2] = words[CF_PORTS_WORD];
    key[3] = words[CF_TTL_WORD] >> 8 & 0xff;
}

/* Notes the keys of the eight frames from `at`, and starts to fetch their buckets in any index. */
CF_INLINE void cf_batch_set_keys(struct cf_batch *batch, size_t at, const struct cf_index *index,
                                 const cf_vector key[4])
{
    cf_vector buckets;
    cf_vector marks;
    memcpy(batch->keys[at / CF_VECTOR], key, sizeof *batch->keys);
    if (!index) {
        return;
    }
    cf_index_places(index, key, &buckets, &marks);
    cf_store_vector(&batch->buckets[at], buckets);
    cf_store_vector(&batch->marks[at], marks);
    CF_UNROLL
    for (size_t n = 0; n < CF_VECTOR; n++) {
        __builtin_prefetch(&index->buckets[batch->buckets[at + n]]);
    }
}

CF_INLINE struct cf_key cf_batch_key(const struct cf_batch *batch, size_t n)
{
    const cf_vector *key = batch->keys[n / CF_VECTOR];
    size_t lane = n % CF_VECTOR;
    return (struct cf_key){key[0][lane] | (uint64_t)key[1][lane] << 32,
                           key[2][lane] | (uint64_t)key[3][lane] << 32};
}

/* Guesses each frame's record, and starts to fetch it.  Returns the frames that have none, and are
 * given record 0. */
CF_INLINE cf_set cf_batch_guess(struct cf_batch *batch, const struct cf_store *store)
{
    const struct cf_index index = store->index;
    struct cf_record *all = store->all;
    uint32_t refs[CF_MAX_BURST];
    for (size_t at = 0; at < batch->padded_count; at += CF_VECTOR) {
        CF_UNROLL
        for (size_t n = at; n < at + CF_VECTOR; n++) {
            refs[n] = cf_bucket_guess(&index.buckets[batch->buckets[n]], &batch->marks[n]);
            batch->records[n] = &all[refs[n] / 2];
            __builtin_prefetch(batch->records[n], 1);
        }
    }
    cf_set missed =
        cf_set_in_range(cf_set_of_first((uint32_t)batch->count), refs, UINT32_MAX, 0, 0);
    CF_FOR_EACH (n, missed) {
        struct cf_bucket *bucket = &index.buckets[batch->buckets[n]];
        if (bucket->overflows) {
            uint32_t ref = cf_bucket_guess(cf_index_next(&index, bucket), &batch->marks[n]);
            batch->records[n] = &all[ref / 2];
            missed ^= (cf_set)(ref != 0) << n;
        }
    }
    return missed;
}

/* One bit for each of eight frames whose record has its key on this side, and whose TTL will do. */
CF_INLINE cf_set cf_batch_confirm(const struct cf_batch *batch, size_t at, bool side,
                                  cf_vector ttl_words, uint32_t least_ttl)
{
    const cf_vector *wanted = batch->keys[at / CF_VECTOR];
    cf_vector key[4];
    cf_batch_read_key(batch, at, side, key);
    cf_vector differs =
        (key[0] ^ wanted[0]) | (key[1] ^ wanted[1]) | (key[2] ^ wanted[2]) | (key[3] ^ wanted[3]);
    return cf_bits_of((differs == 0) & ((cf_flags)(ttl_words & 0xff) > (int32_t)least_ttl - 1));
}

/* cf_checksum_patch for eight checksums. */
CF_INLINE cf_vector cf_checksums_patched(cf_vector checksums, cf_vector changes)
{
    cf_vector sums = (checksums ^ 0xffff) + changes;
    return ~(sums + (sums << 16 | sums >> 16)) >> 16;
}

/* Works out the new headers of eight frames, but writes nothing to them yet.  `words` are those
 * from the TTL on, with the new tuple, and `later` those after the ports. */
CF_INLINE void cf_batch_draft(struct cf_batch *batch, size_t at, bool side, uint32_t hops,
                              cf_vector words[4], const cf_vector later[4])
{
    cf_vector rest[4];
    cf_batch_read_records(batch, at, offsetof(struct cf_record, changes), rest);
    cf_vector changes = side ? rest[1] : rest[0];
    cf_vector udp = cf_udp_flags(words[CF_TTL_WORD]);
    cf_vector old = cf_select(udp, later[CF_UDP_SUM_WORD] >> 16, later[CF_TCP_SUM_WORD] & 0xffff);
    cf_vector sums = cf_checksums_patched(old, changes >> 16);
    /* RFC 768: in UDP, zero means no checksum, and a computed zero is sent as all ones. */
    sums = (sums | (udp & (cf_vector)(sums == 0))) & ~(udp & (cf_vector)(old == 0));
    cf_store_vector(&batch->checksums[at], sums);
    cf_store_vector(&batch->checksum_offsets[at],
                    CF_IP_OPTIONS + CF_TCP_CHECKSUM - (udp & (CF_TCP_CHECKSUM - CF_UDP_CHECKSUM)));
    cf_vector header_sums =
        cf_checksums_patched(words[CF_TTL_WORD] >> 16, (changes & 0xffff) + (0xffff - hops));
    words[CF_TTL_WORD] = ((words[CF_TTL_WORD] - hops) & 0xffff) | header_sums << 16;
    cf_transpose(words);
    CF_UNROLL
    for (size_t n = 0; n < 4; n++) {
        batch->headers[at + n] = __builtin_shufflevector(words[n], words[n], 0, 1, 2, 3);
        batch->headers[at + n + 4] = __builtin_shufflevector(words[n], words[n], 4, 5, 6, 7);
    }
}

/* The one write of a frame: its draft, and the MAC addresses of an edit. */
CF_INLINE void cf_batch_write(const struct cf_batch *batch, size_t n, cf_words kept,
                              cf_words ethernet)
{
    uint8_t *frame = batch->frames[n];
    cf_write_ethernet(frame, kept, ethernet);
    memcpy(frame + CF_IP_TTL, &batch->headers[n], sizeof *batch->headers);
    cf_store16(frame + batch->checksum_offsets[n], (uint16_t)batch->checksums[n]);
}
