/* Deletes the log files that are older than --log-days.
 *
 * A file's age is read off the wall clock, and a step forwards would make every file look old.  So
 * time that the wall clock gains on the uptime is *unverified*: it is left out of all ages, until
 * --log-days have truly passed.  The time that a server is off is unverified too.  A small file in
 * the log folder carries this from one process to the next. */
#pragma once

#include "io/clock.h"
#include "io/settings.h"

struct cf_retention {
    struct cf_boot_id boot;
    uint64_t uptime, wall; /* At the last pass.  All are in milliseconds; 0 before the first. */
    uint64_t unverified, unverified_for;
};

void cf_retention_load(struct cf_retention *retention, const struct cf_settings *options);

/* Looks at every file in the folder, so nothing else should wait for it. */
void cf_retention_pass(struct cf_retention *retention, const struct cf_settings *options);
