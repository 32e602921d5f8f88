/* What the files of this folder share. */
#pragma once

#include <limits.h>
#include <pthread.h>

#include "holddown/holddown.h"
#include "holddown/list.h"

enum {
    CF_MAX_FEEDS = 4,
    /* For how long a rewriter may have gone on after its last sign of life, in ticks. */
    CF_UNSEEN = CF_TICKS_PER_SECOND,
};

/* Which runs' logs must be read. */
enum cf_scope { CF_NO_RUNS, CF_RUNS_WITHOUT_LEDGERS, CF_ALL_RUNS };

struct cf_feed {
    struct cf_held_ports *held;
    pthread_t thread;
    int client;
    bool started;
    _Atomic bool finished;
};

struct cf_held_ports {
    struct cf_rewriter *rewriter;
    char ports_path[PATH_MAX], held_path[PATH_MAX], checkpoint_path[PATH_MAX];
    bool on_disk; /* False on a manual clock, whose ticks mean nothing to another process. */

    pthread_mutex_t lock; /* For `inherited`, which only the control thread changes. */
    struct cf_holds inherited;
    struct cf_holds strays; /* Those of them that other rewriters have yet to be told of. */
    struct cf_held_file ledgers;
    _Atomic(struct cf_held_header *) header; /* Theirs, once every core has one. */
    _Atomic uint32_t chains[CF_MAX_TABLES];  /* The chain of each NAT, by its state's number. */
    _Atomic uint32_t
        changes;       /* Counts the times that ports were held with no entry in a journal. */
    bool has_new_nats; /* The catalog that is about to go live has. */

    enum cf_scope scope;
    struct cf_holds found;  /* In the logs. */
    _Atomic bool scanned;   /* `found` is whole. */
    _Atomic bool uncertain; /* `found` has yet to be inherited. */

    struct cf_feed feeds[CF_MAX_FEEDS];
};

CF_INLINE uint32_t cf_held_now(const struct cf_held_ports *held)
{
    return cf_tick_at(held->rewriter, held->rewriter->time);
}

/* holddown.c.  False if there is no memory. */
bool cf_held_inherit(struct cf_held_ports *held, const void *given, size_t count,
                     struct cf_reckoning theirs);
/* Adds all that is in use, resting or inherited.  Any thread may ask. */
bool cf_held_list(struct cf_held_ports *held, struct cf_holds *holds);

/* Likewise for only what is in use or resting. */
bool cf_held_list_ledgers(struct cf_held_ports *held, struct cf_holds *holds);

/* strays.c: before `catalog` goes live.  False if there is no memory. */
bool cf_held_find_strays(struct cf_held_ports *held, const struct cf_catalog *catalog);

/* resting.c: the inherited ports from the `first` on, in the shards that are not on their way here.
 */
void cf_held_rest_from(struct cf_held_ports *held, size_t first);
void cf_held_pause(const struct cf_held_ports *held, bool paused);

/* scan.c: fills `found`.  It gives up once nothing that it could find would still be resting. */
void cf_held_scan(struct cf_held_ports *held);

/* feed.c */
void cf_held_end_feeds(struct cf_held_ports *held);
