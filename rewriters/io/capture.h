/* Keeps the start of one subscriber's frames, as each arrives and as it leaves or is dropped. */
#pragma once

#include "packet/burst.h"

enum { CF_SNAPSHOT = 256 };

struct cf_snapshot {
    uint32_t length; /* Of the whole frame, with its tags. */
    uint8_t bytes[CF_SNAPSHOT];
};

struct cf_captured {
    uint64_t microseconds; /* Of Unix time. */
    uint32_t fate, entry;
    struct cf_snapshot before, after;
};

struct cf_capture {
    uint32_t address; /* In network order. */
    uint32_t room;
    _Atomic uint32_t count;
    struct cf_snapshot arrived[CF_MAX_BURST];
    struct cf_captured seen[];
};

void cf_capture_arrivals(struct cf_capture *capture, const struct cf_burst *burst);
void cf_capture_fates(struct cf_capture *capture, const struct cf_burst *burst);

/* Records a packet that an action has made of `parent`, or held back.  `parent` may be NULL. */
void cf_capture_spawned(struct cf_capture *capture, const struct cf_packet *packet,
                        const struct cf_snapshot *parent);
