/* Token buckets.  Each is just the time at which it will be full again, so nothing refills it. */
#pragma once

#include "actions/filter/states.h"

#define CF_NS_PER_SECOND UINT64_C(1000000000)

/* In nanoseconds. */
struct cf_rate {
    uint64_t cost; /* How long one token takes to come back. */
    uint64_t span; /* How long the whole burst does. */
};

/* A full bucket is as good as none, so its place is free for another key. */
struct cf_keyed_bucket {
    uint64_t key, full_at;
};

enum { CF_BUCKET_SETS = 128, CF_BUCKET_WAYS = 8 };

/* One shard's buckets.  A key may be in either of two sets, so that few fill before all do. */
struct cf_bucket_table {
    struct cf_keyed_bucket sets[CF_BUCKET_SETS][CF_BUCKET_WAYS];
};

/* How long the bucket still needs to fill.  A time that has passed wraps to more than any span. */
CF_INLINE uint64_t cf_bucket_debt(uint64_t full_at, struct cf_rate rate, uint64_t now)
{
    return full_at - now <= rate.span ? full_at - now : 0;
}

CF_INLINE bool cf_has_token(uint64_t full_at, struct cf_rate rate, uint64_t now)
{
    return cf_bucket_debt(full_at, rate, now) + rate.cost <= rate.span;
}

CF_INLINE bool cf_take_token(uint64_t *full_at, struct cf_rate rate, uint64_t now)
{
    uint64_t debt = cf_bucket_debt(*full_at, rate, now) + rate.cost;
    if (debt > rate.span) {
        return false;
    }
    *full_at = now + debt;
    return true;
}

/* The bucket of `key`, which is a full one if the key had none.  NULL if there is no room. */
uint64_t *cf_bucket_for(struct cf_bucket_table *table, uint64_t key, struct cf_rate rate,
                        uint64_t now, uint64_t seed);
