/* The hold-down's state, which this folder shares with control/cmd_holddown.c. */
#pragma once

#include <limits.h>
#include <pthread.h>

#include "holddown/holddown.h"
#include "holddown/list.h"

enum {
    CF_MAX_FEEDS = 4,
    /* For how long a rewriter may have gone on after its last sign of life, in ticks. */
    CF_GRACE_TICKS = CF_TICKS_PER_SECOND,
};

/* Which runs' logs must be read. */
enum cf_scan_scope { CF_NO_RUNS, CF_RUNS_WITHOUT_PORT_FILES, CF_ALL_RUNS };

struct cf_feed {
    struct cf_holddown *held;
    pthread_t thread;
    int client;
    bool started;
    _Atomic bool finished;
};

struct cf_holddown {
    struct cf_rewriter *rewriter;
    char ports_path[PATH_MAX], held_path[PATH_MAX], checkpoint_path[PATH_MAX];
    bool on_disk; /* False on a manual clock, whose ticks mean nothing to another process. */

    pthread_mutex_t lock; /* For `inherited`, which only the control thread changes. */
    struct cf_holds inherited;
    /* Inherited from a change here; other rewriters have yet to be told. */
    struct cf_holds displaced;
    struct cf_held_file tables;
    _Atomic(struct cf_held_header *) header; /* Of `tables`, once every lcore has one. */
    _Atomic uint32_t chains[CF_MAX_TABLES];  /* The chain of each NAT, by its state's number. */
    _Atomic uint32_t changes; /* How often ports were held down with no entry in a journal. */
    bool has_new_nats;        /* The catalog that is about to go live adds or changes a NAT. */

    enum cf_scan_scope scope;
    struct cf_holds found;    /* The held ports that the scan found in the logs. */
    _Atomic bool scanned;     /* `found` is whole. */
    _Atomic bool awaits_scan; /* `found` has yet to be inherited. */

    struct cf_feed feeds[CF_MAX_FEEDS];
};

CF_INLINE uint32_t cf_holddown_now(const struct cf_holddown *held)
{
    return cf_tick_at(held->rewriter, held->rewriter->time);
}

/* holddown.c: adds to the inherited list, and applies that.  These three return false if there is
 * no memory. */
bool cf_holddown_inherit(struct cf_holddown *held, const void *given, size_t count,
                         struct cf_hold_clock theirs);
/* Adds this process's own held ports and the inherited ones to `holds`.  Any thread may ask. */
bool cf_holddown_list_all(struct cf_holddown *held, struct cf_holds *holds);

/* Adds only this process's own held ports. */
bool cf_holddown_list_own(struct cf_holddown *held, struct cf_holds *holds);

/* displaced.c: inherits the ports that `catalog` takes from their shard.  False without memory. */
bool cf_holddown_find_displaced(struct cf_holddown *held, const struct cf_catalog *catalog);

/* apply.c: holds down the inherited ports from index `first` on, except in arriving shards. */
void cf_holddown_apply_from(struct cf_holddown *held, size_t first);
void cf_holddown_pause(const struct cf_holddown *held, bool paused);

/* log_scan.c: fills `found`.  It gives up once any hold-down that it could find is over. */
void cf_holddown_scan_logs(struct cf_holddown *held);

/* feed.c */
void cf_holddown_end_feeds(struct cf_holddown *held);
