/* Remembers the searches for a port or an address that found none, so that a subscriber who is
 * refused again costs one lookup and not another search.  Any may be forgotten. */
#pragma once

#include "datapath/flow/hash_index.h"

enum { CF_DEAD_ENDS = 1024 };

struct cf_dead_end {
    struct cf_key search;
    uint64_t circumstances; /* The search is not made again for as long as these are the same. */
};

struct cf_dead_ends {
    struct cf_dead_end all[CF_DEAD_ENDS];
};

CF_INLINE struct cf_dead_end *cf_dead_end_for(struct cf_dead_ends *ends,
                                              const struct cf_index *index, struct cf_key search)
{
    return &ends->all[(cf_index_hash(index, search) >> 32) % CF_DEAD_ENDS];
}

CF_INLINE bool cf_is_dead_end(const struct cf_dead_end *known, struct cf_dead_end now)
{
    return cf_key_equal(known->search, now.search) && known->circumstances == now.circumstances;
}
