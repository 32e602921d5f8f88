/* The ports and blocks that are held according to a log, as its entries are applied in order. */
#pragma once

#include "holddown/entries.h"

/* A hash table with linear probing.  It starts as all zeros, and the caller frees `slots`. */
struct cf_tally {
    struct cf_hold *slots;
    size_t size, count;
};

void cf_tally_apply(struct cf_tally *tally, const struct cf_hold_change *changes, size_t count);
