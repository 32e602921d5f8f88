/* A burst of frames, and what becomes of each. */
#pragma once

#include "base/sets.h"
#include "datapath/program.h"

/* A fate is a verdict other than CF_SEND, or CF_EXIT plus the chain's port that a frame leaves by.
 */
enum { CF_EXIT = CF_UNDECIDED + 1, CF_FATES = CF_EXIT + CF_MAX_PORTS, CF_TAGGED = 0xff };

struct cf_burst {
    /* Given.  Each frame has CF_TAG_BYTES of room before it.  Removing tags changes both. */
    uint8_t *frames[CF_MAX_BURST];
    uint32_t lengths[CF_MAX_BURST];
    uint32_t count;
    uint32_t port; /* That they all enter the chain by, or CF_TAGGED. */

    /* Found.  Whoever acts on the fates empties them for the next burst. */
    uint32_t found_count;
    uint8_t found[CF_MAX_BURST]; /* The fates that some frame has. */
    cf_set fates[CF_FATES];
    cf_set resized; /* An action may have changed where they start or end. */
    struct cf_packet packets[CF_MAX_BURST]; /* For those to steer, or that spawn. */
};

CF_INLINE void cf_settle(struct cf_burst *burst, cf_set set, uint32_t fate)
{
    if (set && !burst->fates[fate]) {
        burst->found[burst->found_count++] = (uint8_t)fate;
    }
    burst->fates[fate] |= set;
}
