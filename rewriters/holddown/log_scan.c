/* Finds held ports in the logs, for a process that has no port files to inherit.
 *
 * Only runs that ended less than a hold-down ago are read, and of those only what follows a
 * checkpoint.  Whatever is held at a run's end gets the whole hold-down from then. */
#include <stdlib.h>

#include "holddown/log_scan.h"
#include "holddown/state.h"

enum { GRACE_MS = CF_GRACE_TICKS * CF_TICK_MS };

static void keep(struct cf_holddown *held, const struct cf_hold *holds, size_t count,
                 uint32_t until, bool in_its_chain)
{
    for (size_t n = 0; n < count; n++) {
        struct cf_hold hold = holds[n];
        hold.until = cf_holddown_until(until);
        hold.chain = in_its_chain ? hold.chain : CF_EVERY_CHAIN;
        if (hold.address && !cf_holds_add(&held->found, hold)) {
            cf_die("there is no memory for the ports in the logs");
        }
    }
}

/* `until` is the tick at which the hold-down of this run's ports ends. */
static void read_run(struct cf_holddown *held, int folder, const struct cf_logged_run *run,
                     uint64_t age_ms, uint32_t until)
{
    uint64_t holddown_ms = (uint64_t)run->holddown * 1000;
    struct cf_log_range range = {.rewriter = held->rewriter,
                                 .until = until,
                                 .folder = folder,
                                 .part = run->parts,
                                 .end = run->parts + run->count};
    /* This counts from the run's own end, so that it is by the clock that the run last had. */
    cf_put_time(range.free_before, (run->ended + age_ms - holddown_ms) / 1000 * 1000);
    struct cf_held_file checkpoint = cf_held_file_open(held->checkpoint_path, false);
    if (checkpoint.header && checkpoint.header->sections == 1 &&
        checkpoint.header->run == run->parts[0].run) {
        keep(held, cf_held_section(checkpoint, 0), checkpoint.header->slots, until, true);
        while (range.part < range.end && range.part->number < checkpoint.header->part) {
            range.part++;
        }
        if (range.part < range.end && range.part->number == checkpoint.header->part) {
            range.offset = checkpoint.header->offset;
        }
    }
    cf_held_file_close(checkpoint);
    struct cf_hold_set set = cf_read_log_range(&range);
    keep(held, set.slots, set.size, until, false);
    free(set.slots);
}

/* The time by which to age runs of other boots and earlier releases.  The wall clock may have been
 * stepped since a run ended, or been set wrongly at boot.  So the last run is taken to have ended
 * no earlier than this boot, and none in the future. */
static uint64_t cautious_now(const struct cf_logged_runs *found)
{
    uint64_t last = 0;
    for (size_t n = 0; n < found->count; n++) {
        last = RTE_MAX(last, found->runs[n].ended);
    }
    return RTE_MIN(cf_wall_ms(), last + cf_uptime_ms());
}

void cf_holddown_scan_logs(struct cf_holddown *held)
{
    struct cf_logged_runs found = cf_logged_runs_find(held->rewriter->settings.log);
    uint64_t now = cautious_now(&found);
    uint64_t uptime = cf_uptime_ms();
    uint32_t tick = cf_holddown_now(held);
    for (const struct cf_logged_run *run = found.runs; run < found.runs + found.count; run++) {
        int64_t since =
            (int64_t)(run->ended_uptime ? uptime - run->ended_uptime : now - run->ended);
        uint64_t age_ms = since > 0 ? (uint64_t)since : 0;
        uint64_t held_ms = run->holddown ? (uint64_t)run->holddown * 1000 + GRACE_MS : 0;
        if (age_ms < held_ms && (held->scope == CF_ALL_RUNS || !run->had_port_files)) {
            uint32_t until = tick + (uint32_t)((held_ms - age_ms) / CF_TICK_MS) + 1;
            read_run(held, found.folder, run, age_ms, until);
        }
    }
    cf_logged_runs_free(&found);
}
