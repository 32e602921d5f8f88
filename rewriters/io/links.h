/* A rewriter's devices to the switch, as a bundle.
 *
 * A flow's hash picks a bucket, and each bucket names a device that is in use.  The heartbeat's
 * thread decides which those are, by their links and by the beacons that come back on each.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/sets.h"

enum { CF_LINK_BUCKETS = 256 };

struct cf_links {
    _Atomic cf_set up;                        /* The devices that have link. */
    cf_set in_use;                            /* Never empty. */
    _Atomic uint8_t devices[CF_LINK_BUCKETS]; /* By bucket. */
};

struct cf_device;
struct cf_rewriter;

/* Asks the device now.  One that cannot tell is taken to have a link. */
bool cf_has_link(const struct cf_device *device);

bool cf_is_bundled(const struct cf_rewriter *rewriter);

/* Puts every device in use. */
void cf_links_start(struct cf_rewriter *rewriter);

/* Call it once between two rounds of beacons.  `overloaded` says that some core has had no time to
 * spare since the last call. */
void cf_links_update(struct cf_rewriter *rewriter, bool overloaded);
