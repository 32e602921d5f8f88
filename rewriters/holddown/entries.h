/* Reads what the lines of a log say about held ports. */
#pragma once

#include <stddef.h>

#include "carrier_nat/ledger.h"

enum { CF_TIME_TEXT = 24, CF_SHORTEST_ENTRY = 64 }; /* In bytes. */

struct cf_hold_change {
    struct cf_hold hold; /* Its `chain` is its NAT's number in the log. */
    bool frees;
};

/* Reads the whole lines that start in the first `starts` of `size` bytes, and passes over any that
 * it cannot read.  A port that was unmapped before the time `rested` is free.  Returns the count.
 */
size_t cf_read_changes(const char *text, size_t starts, size_t size, const char *rested,
                       struct cf_hold_change *changes);
