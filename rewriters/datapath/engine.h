/* Runs packets through a program.  It takes bytes, state and the time, and does no I/O.
 *
 * fast_path.c takes plain frames in sets, as far as they need no new state.  slow_path.c takes any
 * packet from any node, one at a time, and defines what a program means.
 */
#pragma once

#include "actions/neighbour.h"
#include "datapath/catalog.h"
#include "datapath/drop_counts.h"
#include "datapath/flow/flows.h"
#include "datapath/flow/fragment_cache.h"
#include "packet/burst.h"

enum { CF_ERROR_BUCKETS = 4096 };

struct cf_engine {
    uint32_t now;  /* In ticks. */
    uint64_t time; /* The same, in milliseconds of steady time: see io/clock.h. */
    cf_shard_set owned;
    cf_shard_set frozen; /* Owned shards that are about to move, and so make no new state. */
    cf_shard_set kept;   /* Owned shards, and those whose state has arrived before their packets. */
    uint32_t core;
    const struct cf_catalog *catalog;
    uint64_t entered[CF_ORIGINS]; /* Counts tagged frames, by their origin. */
    struct cf_store flows;
    struct cf_napt napt;
    struct cf_neighbours *neighbours;
    struct cf_fragments *fragments;
    struct cf_carrier *carrier;     /* NULL until a program has had a carrier NAT. */
    struct cf_conntrack *conntrack; /* NULL until a program has tracked connections. */
    uint32_t drop_reasons;          /* Bit n is set if `drops[n]` is not 0. */
    uint32_t drops[CF_DROP_COUNT];  /* Drops of held or new packets, not yet in the statistics. */
    uint32_t icmp_ip_id;
    bool resharded; /* Shards have changed hands while programs ran, last at `resharded_at`. */
    uint32_t resharded_at;
    uint32_t round_robin[CF_MAX_TABLES]; /* Round-robin positions, by an action's state. */
    struct {
        uint32_t second, count;
    } error_buckets[CF_ERROR_BUCKETS];
    struct cf_drop_counts drop_counts;
    const struct cf_tables *tables; /* The version for this burst. */
    uint64_t step_ns; /* A finer clock, which runs only while the catalog has `steps`. */
};

CF_INLINE void cf_count_drop(struct cf_engine *engine, const struct cf_packet *packet,
                             enum cf_verdict why)
{
    cf_note_drop(&engine->drop_counts, packet, why, engine->now);
    engine->drop_reasons |= 1U << why;
    engine->drops[why]++;
}

/* Whether a packet that was held under the program with this serial number can still go on. */
CF_INLINE bool cf_is_loaded(const struct cf_engine *engine, uint64_t serial, uint32_t entry)
{
    const struct cf_program *const *at = engine->catalog->by_origin + entry;
    return (at[0] && at[0]->serial == serial) ||
           (at[cf_origin(1, 0)] && at[cf_origin(1, 0)]->serial == serial);
}

CF_INLINE void cf_count_outcome(const struct cf_engine *engine, const struct cf_decision *decision,
                                uint32_t outcome, uint64_t packets)
{
    if (CF_UNLIKELY(decision->counts)) {
        cf_bump(&decision->counts[(size_t)engine->core * decision->stride + outcome], packets);
    }
}

/* Takes a parsed packet from its `node` to a verdict. */
void cf_run_slow_path(struct cf_engine *engine, struct cf_packet *packet);

/* Gives each frame of a burst its fate.  Flows are made in the frames' order, so how they are
 * grouped into bursts changes no translation. */
typedef void cf_engine_fn(struct cf_engine *engine, struct cf_burst *burst);

/* fast_path.c is compiled once for each instruction set. */
cf_engine_fn cf_engine_portable, cf_engine_avx2;

/* The slow path alone, to check the others against. */
cf_engine_fn cf_engine_slow;

/* Gives frame `i` its fate by the slow path.  If it is `under_way`, its packet already says
 * where it is: the program, node, entry and `steered`.  Otherwise it is as it arrived. */
void cf_finish_frame(struct cf_engine *engine, struct cf_burst *burst, size_t i, bool under_way);

/* The variant called `name`, or the fastest for NULL.  NULL if this processor cannot run it. */
static inline cf_engine_fn *cf_engine_choose(const char *name)
{
#ifdef __x86_64__
    if ((!name || strcmp(name, "avx2") == 0) && __builtin_cpu_supports("avx2") &&
        __builtin_cpu_supports("bmi2")) {
        return cf_engine_avx2;
    }
#endif
    if (!name || strcmp(name, "portable") == 0) {
        return cf_engine_portable;
    }
    return strcmp(name, "general") == 0 ? cf_engine_slow : NULL;
}
