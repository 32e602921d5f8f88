/* The ports and blocks that are held according to the lines of a log, as they are read in order. */
#pragma once

#include "list.h"

enum { CF_TIME_TEXT = 24 };

/* A hash table with linear probing.  A hold's `chain` is its NAT's number in the log. */
struct cf_tally {
    struct cf_hold *slots;
    size_t size, count;
    char rested[CF_TIME_TEXT + 1]; /* A port that was freed before this time has had its rest. */
};

/* Takes whole lines, and passes over any that it cannot read.  Returns the bytes that it took. */
size_t cf_tally_lines(struct cf_tally *tally, const char *text, size_t size);
