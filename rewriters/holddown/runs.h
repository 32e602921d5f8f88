/* Finds the runs in a log folder, and when each ended, from names and the ends of files alone. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct cf_logged_part {
    char *name;
    uint64_t run;
    uint32_t number;
};

struct cf_logged_run {
    const struct cf_logged_part *parts; /* In order. */
    size_t count;
    uint64_t ended;        /* Its last line's time, in milliseconds of Unix time. */
    uint64_t ended_uptime; /* The same instant since boot, or 0 if it was in another boot. */
    uint32_t rest;         /* In seconds: the longest of its NATs'. */
    bool kept_ledgers;
};

struct cf_logged_runs {
    int folder;
    struct cf_logged_part *parts;
    struct cf_logged_run *runs;
    size_t part_count, count;
};

/* A folder or a file that cannot be read counts as empty. */
struct cf_logged_runs cf_logged_runs_find(const char *folder);
void cf_logged_runs_free(struct cf_logged_runs *runs);
