/* The steps by which log_scan.c finds held ports in the logs.  A *run* is the files of one process,
 * and a *part* is one of those files. */
#pragma once

#include "holddown/list.h"
#include "io/rewriter.h"
#include "natlog/lines.h"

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
    uint32_t holddown;     /* The longest hold-down of its NATs, in seconds. */
    bool had_port_files;   /* Its release writes SOCKET.ports and SOCKET.held. */
};

struct cf_logged_runs {
    int folder;
    struct cf_logged_part *parts;
    struct cf_logged_run *runs;
    size_t part_count, part_room, count;
};

/* log_runs.c: lists a folder's runs.  A folder or a file that cannot be read counts as empty. */
struct cf_logged_runs cf_logged_runs_find(const char *folder);
void cf_logged_runs_free(struct cf_logged_runs *runs);

/* What one line of the log says about a held port or block. */
struct cf_hold_change {
    struct cf_hold hold; /* Its `chain` is its NAT's number in the log. */
    bool frees;
};

/* log_entries.c: reads the whole lines that start in the first `starts` of `size` bytes, and skips
 * any that it cannot read.  Returns how many `changes` it has filled. */
size_t cf_read_changes(const char *text, size_t starts, size_t size, const char *free_before,
                       struct cf_hold_change *changes);

/* hold_set.c: a hash set with linear probing.  It starts as zeros, and the caller frees `slots`. */
struct cf_hold_set {
    struct cf_hold *slots;
    size_t size, count;
};
void cf_hold_set_apply(struct cf_hold_set *set, const struct cf_hold_change *changes, size_t count);

struct cf_log_range {
    const struct cf_rewriter *rewriter;
    uint32_t until; /* Reading is given up after this tick, or when the rewriter stops. */
    int folder;
    const struct cf_logged_part *part, *end;
    uint64_t offset;                   /* Where to start in the first part. */
    char free_before[CF_LONGEST_LINE]; /* A port that was unmapped before this time is free. */
};

/* log_reader.c: the ports and blocks that are held at the end of the range. */
struct cf_hold_set cf_read_log_range(const struct cf_log_range *range);
