#include "datapath/flow/host_quota.h"

#include "base/arena.h"

bool cf_hosts_init(struct cf_hosts *hosts, uint32_t flows)
{
    hosts->count = (uint64_t)flows * 5 / 2 + 2; /* So a fifth of the slots is always empty. */
    hosts->slots = cf_pages_alloc(cf_hosts_bytes(hosts));
    return hosts->slots;
}

void cf_hosts_destroy(struct cf_hosts *hosts)
{
    cf_pages_free(hosts->slots, cf_hosts_bytes(hosts));
}

size_t cf_hosts_bytes(const struct cf_hosts *hosts)
{
    return hosts->count * sizeof *hosts->slots;
}

static uint64_t distance(const struct cf_hosts *hosts, uint64_t from, uint64_t to)
{
    return to >= from ? to - from : to + hosts->count - from;
}

/* A search ends at an empty slot, so each later name whose search passes the gap moves into it. */
static void close_gap(struct cf_hosts *hosts, uint64_t gap)
{
    for (uint64_t at = gap;;) {
        at = at + 1 == hosts->count ? 0 : at + 1;
        uint64_t slot = hosts->slots[at];
        if (!slot) {
            break;
        }
        if (distance(hosts, cf_hosts_home(hosts, slot), at) >= distance(hosts, gap, at)) {
            hosts->slots[gap] = slot;
            gap = at;
        }
    }
    hosts->slots[gap] = 0;
}

void cf_hosts_subtract(struct cf_hosts *hosts, uint64_t name)
{
    uint64_t *slot = cf_hosts_slot(hosts, name);
    if ((--*slot & CF_MAX_TALLY) == 0) {
        close_gap(hosts, (uint64_t)(slot - hosts->slots));
    }
}
