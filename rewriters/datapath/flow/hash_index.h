/* Finds a record by either of its keys.
 *
 * Buckets are cache lines.  Each counts the keys that overflowed past it, so a miss ends at the
 * first bucket with none, and removal leaves no tombstone.
 */
#pragma once

#include "base/sets.h"
#include "datapath/flow/record.h"

enum { CF_BUCKET_SLOTS = 8, CF_HIDE_NONE = -1 };

struct cf_bucket {
    cf_lanes marks; /* Part of each key's hash.  0 is a free slot. */
    /* A reference is 2 * record number + key number.  The last is always 0, for a search that
     * finds no mark to read. */
    uint32_t refs[CF_BUCKET_SLOTS + 1];
    uint32_t overflows;
} __attribute__((aligned(CF_CACHE_LINE)));

struct cf_index {
    struct cf_bucket *buckets;
    uint64_t count;
    uint64_t seeds[2]; /* Secret in a rack, so senders cannot aim at one bucket. */
};

/* An index whose buckets the caller must allocate.  With two keys for each entry, it is at most
 * half full. */
CF_INLINE struct cf_index cf_index_for(uint32_t entries, uint64_t seed)
{
    return (struct cf_index){.count = entries / 2 + 1,
                             .seeds = {cf_mix(seed ^ 0x243f6a8885a308d3, 0x13198a2e03707345),
                                       cf_mix(seed ^ 0xa4093822299f31d0, 0x082efa98ec4e6c89)}};
}

/* A secret hash for any other use, such as the choice of a port. */
CF_INLINE uint64_t cf_secret_hash(const struct cf_index *index, struct cf_key key)
{
    return cf_mix(key.addresses ^ index->seeds[0], key.rest ^ index->seeds[1]) * 0x9e3779b97f4a7c15;
}

#define CF_MARK_FACTOR 0x9e3779b1U
#define CF_BUCKET_FACTOR 0x85ebca6bU

/* The hash by which the index places a key.  Its high word picks the bucket, and its low word the
 * mark.  It multiplies only words, because vector instructions can do that. */
CF_INLINE uint64_t cf_index_hash(const struct cf_index *index, struct cf_key key)
{
    uint64_t addresses = key.addresses ^ index->seeds[0];
    uint64_t rest = key.rest ^ index->seeds[1];
    uint64_t sum =
        (addresses & UINT32_MAX) * (addresses >> 32) + (rest & UINT32_MAX) * (rest >> 32);
    uint32_t low = (uint32_t)sum * CF_MARK_FACTOR;
    uint32_t high = (uint32_t)(sum >> 32) ^ low;
    return (uint64_t)((high ^ high >> 16) * CF_BUCKET_FACTOR) << 32 | low;
}

/* The same for eight keys.  It gives each bucket's number, and each mark in both halves of a word.
 */
CF_INLINE void cf_index_places(const struct cf_index *index, const cf_vector key[4],
                               cf_vector *buckets, cf_vector *marks)
{
    cf_vector words[4];
    CF_UNROLL
    for (size_t n = 0; n < 4; n++) {
        words[n] = key[n] ^ (uint32_t)(index->seeds[n / 2] >> n % 2 * 32);
    }
    cf_block even = cf_even_products(words[0], words[1]) + cf_even_products(words[2], words[3]);
    cf_block odd = cf_odd_products(words[0], words[1]) + cf_odd_products(words[2], words[3]);
    cf_vector low = cf_low_words(even, odd) * CF_MARK_FACTOR;
    cf_vector high = cf_high_words(even, odd) ^ low;
    high = (high ^ high >> 16) * CF_BUCKET_FACTOR;
    cf_vector count = (cf_vector){0} + (uint32_t)index->count;
    *buckets = cf_high_words(cf_even_products(high, count), cf_odd_products(high, count));
    *marks = (low & 0xffff0000) | low >> 16 | 0x10001;
}

CF_INLINE uint16_t cf_index_mark(uint64_t hash)
{
    return (uint16_t)(hash >> 16 | 1);
}

CF_INLINE struct cf_bucket *cf_index_bucket(const struct cf_index *index, uint64_t hash)
{
    return &index->buckets[(hash >> 32) * index->count >> 32];
}

CF_INLINE struct cf_bucket *cf_index_next(const struct cf_index *index, struct cf_bucket *bucket)
{
    return bucket + 1 == index->buckets + index->count ? index->buckets : bucket + 1;
}

/* One bit for each slot that has this mark. */
CF_INLINE uint32_t cf_bucket_matches(const struct cf_bucket *bucket, uint16_t mark)
{
    cf_lanes equal = (cf_lanes)(bucket->marks == mark);
#ifdef CF_AVX2
    return (uint32_t)_mm_movemask_epi8(_mm_packs_epi16((__m128i)equal, _mm_setzero_si128()));
#else
    cf_words bits = (cf_words)(equal & (cf_lanes){1, 2, 4, 8, 16, 32, 64, 128});
    return (uint32_t)((bits[0] | bits[1]) * 0x0001000100010001 >> 48);
#endif
}

/* The first reference in the bucket that has a mark from cf_index_places, or 0. */
CF_INLINE uint32_t cf_bucket_guess(const struct cf_bucket *bucket, const uint32_t *mark)
{
#ifdef CF_AVX2
    __m128i equal = _mm_cmpeq_epi16((__m128i)bucket->marks, _mm_set1_epi32((int)*mark));
    size_t twice_the_slot =
        _tzcnt_u64((uint32_t)_mm_movemask_epi8(equal) | 1U << 2 * CF_BUCKET_SLOTS);
    return cf_load32((const uint8_t *)bucket->refs + 2 * twice_the_slot);
#else
    uint32_t slots = cf_bucket_matches(bucket, (uint16_t)*mark);
    return bucket->refs[__builtin_ctz(slots | 1U << CF_BUCKET_SLOTS)];
#endif
}

/* The record that has `key`, or NULL.  Two flows may share a key during a migration, so the
 * search passes over those whose visibility is `hidden`. */
CF_INLINE struct cf_record *cf_index_find(const struct cf_index *index, struct cf_record *records,
                                          struct cf_key key, uint64_t hash, int hidden)
{
    struct cf_bucket *bucket = cf_index_bucket(index, hash);
    for (uint64_t tried = 0; tried < index->count; tried++) {
        CF_FOR_EACH (slot, cf_bucket_matches(bucket, cf_index_mark(hash))) {
            uint32_t ref = bucket->refs[slot];
            struct cf_record *record = &records[ref / 2];
            if (cf_key_equal(record->keys[ref % 2], key) && record->visibility != hidden) {
                return record;
            }
        }
        if (bucket->overflows == 0) {
            break;
        }
        bucket = cf_index_next(index, bucket);
    }
    return NULL;
}

CF_INLINE void cf_index_add(struct cf_index *index, uint64_t hash, uint32_t ref)
{
    struct cf_bucket *bucket = cf_index_bucket(index, hash);
    uint32_t vacant;
    while ((vacant = cf_bucket_matches(bucket, 0)) == 0) {
        bucket->overflows++;
        bucket = cf_index_next(index, bucket);
    }
    bucket->marks[__builtin_ctz(vacant)] = cf_index_mark(hash);
    bucket->refs[__builtin_ctz(vacant)] = ref;
}

CF_INLINE void cf_index_remove(struct cf_index *index, uint64_t hash, uint32_t ref)
{
    for (struct cf_bucket *bucket = cf_index_bucket(index, hash);;
         bucket = cf_index_next(index, bucket)) {
        CF_FOR_EACH (slot, cf_bucket_matches(bucket, cf_index_mark(hash))) {
            if (bucket->refs[slot] == ref) {
                bucket->marks[slot] = 0;
                return;
            }
        }
        bucket->overflows--;
    }
}
