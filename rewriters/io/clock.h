/* The rewriter's two clocks, which a thread of their own reads so that lcores never do.
 *
 * Every interval is timed in ticks since boot.  `rewriter->time` is *steady time*: Unix time as it
 * was when the process started, plus the ticks since.  It never jumps.  If the wall clock is
 * stepped, the step is noted here, and the log adds it to steady time as it writes.
 */
#pragma once

#include <stdint.h>

struct cf_rewriter;

/* Milliseconds since boot, with any time spent suspended. */
uint64_t cf_uptime_ms(void);

/* The same in nanoseconds.  Lcores do read this one, while a filter has rates or lists. */
uint64_t cf_uptime_ns(void);

/* Milliseconds of Unix time, by the wall clock. */
uint64_t cf_wall_ms(void);

/* Tells this boot from all others.  Two uptimes can be compared only within one boot. */
struct cf_boot_id {
    char text[40];
};
struct cf_boot_id cf_boot_id(void);

/* Reads the boot id and sets the clocks, before any thread starts.  Then the thread keeps them. */
void cf_clock_start(struct cf_rewriter *rewriter);
void *cf_clock_main(void *rewriter);

/* The wall clock less steady time, in milliseconds, as it was at this steady time.  For a time that
 * has come, the answer never changes.  Any thread may ask. */
int64_t cf_stepped_at(uint64_t time);
