/* Reads one run's files on several threads.  Each parses a chunk, and tallies it in its turn. */
#pragma once

#include "holddown/runs.h"
#include "holddown/tally.h"
#include "io/rewriter.h"

struct cf_reading {
    const struct cf_rewriter *rewriter;
    uint32_t until; /* It gives up after this tick, or when the rewriter stops. */
    int folder;
    const struct cf_logged_part *part, *end;
    uint64_t offset;               /* In the first. */
    char rested[CF_TIME_TEXT + 1]; /* A port that was unmapped before this time is free. */
};

struct cf_tally cf_read_parts(const struct cf_reading *reading);
