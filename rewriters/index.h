/* Finds a flow from either of its keys.
 *
 * Buckets are cache lines.  Each counts the keys that overflowed past it, so a miss ends at the
 * first bucket with none, and removal leaves no tombstone.
 */
#pragma once

#include "packet.h"
#include "sets.h"

enum { CF_BUCKET_SLOTS = 8 };

struct cf_bucket {
    cf_lanes marks; /* Part of each key's hash.  0 is a free slot. */
    /* 2 * flow + direction.  The last is always 0: it is what a search that finds no mark reads. */
    uint32_t refs[CF_BUCKET_SLOTS + 1];
    uint32_t overflows;
} __attribute__((aligned(CF_CACHE_LINE)));

struct cf_index {
    struct cf_bucket *buckets;
    uint64_t count;
    uint64_t seeds[2]; /* Secret in a rack, so senders cannot aim at one bucket. */
};

CF_INLINE uint64_t cf_index_hash(const struct cf_index *index, struct cf_key key)
{
    return cf_mix(key.addresses ^ index->seeds[0], key.rest ^ index->seeds[1]) * 0x9e3779b97f4a7c15;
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

/* The reference that a search for this hash will most likely end at, or 0. */
CF_INLINE uint32_t cf_index_guess(const struct cf_index *index, uint64_t hash)
{
    struct cf_bucket *bucket = cf_index_bucket(index, hash);
    uint32_t slots = cf_bucket_matches(bucket, cf_index_mark(hash));
    if (CF_UNLIKELY(!slots && bucket->overflows)) {
        bucket = cf_index_next(index, bucket);
        slots = cf_bucket_matches(bucket, cf_index_mark(hash));
    }
    return bucket->refs[__builtin_ctz(slots | 1U << CF_BUCKET_SLOTS)];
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
