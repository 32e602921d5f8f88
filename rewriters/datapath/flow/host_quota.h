/* Counts each host's flows, so that one host cannot take all of a NAPT's ports or room.
 *
 * A flow is counted twice: for its host, and for its host and remote endpoint together.  Each count
 * is named by a seeded hash, of which 36 bits are kept.  Two names that agree in those would share
 * a limit; with a million names, that befalls one in 65,000.
 */
#pragma once

#include "datapath/flow/hash_index.h"

enum { CF_TALLY_BITS = 28, CF_MAX_TALLY = (1 << CF_TALLY_BITS) - 1 };

/* Open addressing.  A slot has a name's top bits above its count, or is 0. */
struct cf_hosts {
    uint64_t *slots;
    uint64_t count;
};

/* With room for `flows` flows, even if each is of another host. */
bool cf_hosts_init(struct cf_hosts *hosts, uint32_t flows);
void cf_hosts_destroy(struct cf_hosts *hosts);
size_t cf_hosts_bytes(const struct cf_hosts *hosts);

/* Takes one from a count, which must be there. */
void cf_hosts_subtract(struct cf_hosts *hosts, uint64_t name);

CF_INLINE uint64_t cf_hosts_home(const struct cf_hosts *hosts, uint64_t name)
{
    return (name >> 32) * hosts->count >> 32;
}

/* The slot that has the name, or the empty one that would take it. */
CF_INLINE uint64_t *cf_hosts_slot(const struct cf_hosts *hosts, uint64_t name)
{
    uint64_t at = cf_hosts_home(hosts, name);
    while (hosts->slots[at] && (hosts->slots[at] ^ name) >> CF_TALLY_BITS) {
        at = at + 1 == hosts->count ? 0 : at + 1;
    }
    return &hosts->slots[at];
}

CF_INLINE uint32_t cf_hosts_tally(const struct cf_hosts *hosts, uint64_t name)
{
    return *cf_hosts_slot(hosts, name) & CF_MAX_TALLY;
}

CF_INLINE void cf_hosts_add(struct cf_hosts *hosts, uint64_t name)
{
    uint64_t *slot = cf_hosts_slot(hosts, name);
    *slot = (*slot | name >> CF_TALLY_BITS << CF_TALLY_BITS) + 1;
}
