/* The programs that are loaded, as the cores see them.  A change makes a new catalog. */
#pragma once

#include "datapath/program.h"

enum { CF_ORIGINS = 2 * (CF_MAX_PORTS + 1) };

struct cf_catalog {
    uint64_t version;
    const struct cf_program *by_origin[CF_ORIGINS];
    const struct cf_program *current; /* The program that untagged frames enter. */
    bool pinned;                      /* Some program is pinned to shard 0. */
    bool tracks;                      /* Some program tracks connections. */
    bool offloads;                    /* Some program has a worker on a ring. */
    struct cf_step_states *steps;     /* NULL if no filter has a bucket or a list. */
    /* One for each carrier NAT.  If two generations have it, the active one's settings decide which
     * state stays. */
    uint32_t config_count;
    const struct cf_carrier_config *configs[CF_MAX_CARRIERS];
};

/* What a tag says of where a frame came from. */
CF_INLINE uint32_t cf_origin(uint32_t generation, uint32_t entry)
{
    return generation << 7 | entry;
}

/* Fills in an empty catalog from up to CF_ORIGINS programs, some of which may be NULL.  Returns
 * NULL, or why they cannot run together. */
const char *cf_catalog_fill(struct cf_catalog *catalog, struct cf_program *const *programs,
                            uint32_t count);
