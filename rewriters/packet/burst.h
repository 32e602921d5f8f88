/* A burst of frames, and what becomes of each. */
#pragma once

#include "base/sets.h"
#include "datapath/program.h"

/* A frame's fate is a verdict other than CF_SEND, or CF_EXIT plus the port that it leaves by. */
enum { CF_EXIT = CF_UNDECIDED + 1, CF_FATES = CF_EXIT + CF_MAX_PORTS, CF_TAGGED = 0xff };

struct cf_burst {
    /* Input.  Each frame has CF_TAG_BYTES of headroom.  Removing tags changes both arrays. */
    _Alignas(CF_CACHE_LINE) uint8_t *frames[CF_MAX_BURST];
    union {
        uint32_t lengths[CF_MAX_BURST];
        uint32_t columns[CF_COLUMNS][CF_MAX_BURST]; /* The fast path fills in the others. */
    };
    uint32_t count;
    uint32_t port; /* The chain's port that all the frames enter by, or CF_TAGGED. */

    /* Output.  The code that acts on the fates clears them for the next burst. */
    uint32_t found_count;
    uint8_t found[CF_MAX_BURST]; /* The fates that some frame has. */
    cf_set fates[CF_FATES];
    cf_set resized; /* Frames whose start or end an action may have moved. */
    struct cf_packet packets[CF_MAX_BURST]; /* Valid for frames that are steered, or that spawn. */

    /* For the fast path alone. */
    const struct cf_tables *tables;    /* The engine's. */
    cf_set plain;                      /* The frames that it has taken in... */
    cf_set stale;                      /* ...and those of them whose columns are out of date. */
    uint8_t memberships[CF_MAX_BURST]; /* See classifier.h. */
    uint32_t outputs[CF_MAX_BURST];    /* The output by which each frame has left an action. */
    uint32_t next_hops[CF_MAX_BURST];  /* What ROUTE gave it, in network order. */
    /* See conntrack/links.h.  Each number is always that of some record, if only an earlier
     * frame's. */
    bool links;     /* The program that is being run tracks connections. */
    cf_set tracked; /* The frames that have just found their connections... */
    uint32_t connections[CF_MAX_BURST];
    cf_set translated; /* ...and those that have just found their NAT's records. */
    uint32_t translations[CF_MAX_BURST];
};

CF_INLINE void cf_set_fate(struct cf_burst *burst, cf_set set, uint32_t fate)
{
    if (set && !burst->fates[fate]) {
        burst->found[burst->found_count++] = (uint8_t)fate;
    }
    burst->fates[fate] |= set;
}

/* Makes an edit that sets no tuple on plain frames.  Returns those that it leaves alone, because
 * their TTL is too low. */
CF_INLINE cf_set cf_edit_frames(struct cf_burst *burst, cf_set set, const struct cf_edit *edit)
{
    const cf_words kept = edit->kept;
    const cf_words ethernet = edit->ethernet;
    uint32_t hops = edit->ttl;
    cf_set expiring = 0;
    CF_FOR_EACH (i, !hops && edit->sets_ethernet ? set : 0) {
        cf_write_ethernet(burst->frames[i], kept, ethernet);
    }
    CF_FOR_EACH (i, hops ? set : 0) {
        uint8_t *frame = burst->frames[i];
        uint32_t word = cf_load32(frame + CF_IP_TTL);
        if (CF_UNLIKELY((uint8_t)word <= (uint8_t)hops)) {
            expiring |= (cf_set)1 << i;
            continue;
        }
        cf_write_ethernet(frame, kept, ethernet);
        cf_store32(frame + CF_IP_TTL, cf_ttl_word_after(word, hops));
    }
    return expiring;
}
