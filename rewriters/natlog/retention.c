/* Deletes the log files that are older than --log-days.
 *
 * A file's age is read off the wall clock, and a step forwards would make every file look old.  So
 * time that the wall clock gains on the uptime is *unverified*: it is left out of all ages, until
 * --log-days have truly passed.  The time that a server is off is unverified too.  A small file in
 * the log folder carries this from one process to the next. */
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <unistd.h>

#include "io/clock.h"
#include "natlog/disk.h"
#include "natlog/files.h"
#include "natlog/log.h"

enum { DAY_MS = 86400000, LEAST_GAIN_MS = 1000, LEAST_INTERVAL_MS = 1000, SLEEP_US = 20000 };

struct retention {
    struct cf_boot_id boot;
    uint64_t uptime, wall; /* At the last pass.  All are in milliseconds; 0 before the first. */
    uint64_t unverified, unverified_for;
};

static int open_record(const struct cf_settings *options, int flags)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/.retention", options->log);
    return open(path, flags | O_CLOEXEC, 0640);
}

static void load(struct retention *retention, const struct cf_settings *options)
{
    int file = open_record(options, O_RDONLY);
    if (file < 0 || read(file, retention, sizeof *retention) != sizeof *retention) {
        *retention = (struct retention){0};
    }
    if (file >= 0) {
        close(file);
    }
}

/* Writes in place, which works on a full disk.  After a failure the next process only keeps files
 * for longer. */
static void save(const struct retention *retention, const struct cf_settings *options)
{
    int file = open_record(options, O_WRONLY | O_CREAT);
    if (file >= 0) {
        if (write(file, retention, sizeof *retention) == sizeof *retention) {
            fdatasync(file);
        }
        close(file);
    }
}

static void advance(struct retention *last, uint64_t kept_ms)
{
    struct retention now = {cf_boot_id(), cf_uptime_ms(), cf_wall_ms(), 0, 0};
    bool same_boot = memcmp(&now.boot, &last->boot, sizeof now.boot) == 0;
    uint64_t passed = same_boot ? now.uptime - last->uptime : now.uptime;
    if (passed < last->unverified_for) {
        now.unverified = last->unverified;
        now.unverified_for = last->unverified_for - passed;
    }
    int64_t gained = (int64_t)(now.wall - last->wall - passed);
    if (last->wall && gained >= LEAST_GAIN_MS) {
        now.unverified += (uint64_t)gained;
        now.unverified_for = kept_ms;
    }
    *last = now;
}

static int delete_if_older(const struct cf_log_file *file, void *oldest)
{
    if (fnmatch("nat-*Z-*.jsonl", file->name, 0) == 0 &&
        file->status.st_mtime < *(int64_t *)oldest) {
        unlinkat(file->folder, file->name, 0);
    }
    return 0;
}

/* Old files go at the start, when a new one has been started, and while the disk is full.  A pass
 * looks at every file in the folder, which is why it has a thread of its own. */
void *cf_log_retention_main(void *argument)
{
    const struct cf_rewriter *rewriter = argument;
    const struct cf_settings *options = &rewriter->settings;
    if (!rewriter->log || !options->log_days) {
        return NULL;
    }
    const struct cf_files *files = cf_log_files(rewriter->log);
    const uint64_t kept_ms = (uint64_t)options->log_days * DAY_MS;
    struct retention retention;
    load(&retention, options);
    for (uint32_t seen = UINT32_MAX; !rewriter->stopping; usleep(SLEEP_US)) {
        uint32_t part = files->part;
        bool due = part != seen || files->folder_error;
        if (seen == UINT32_MAX || (due && cf_uptime_ms() - retention.uptime >= LEAST_INTERVAL_MS)) {
            seen = part;
            advance(&retention, kept_ms);
            save(&retention, options);
            int64_t oldest = (int64_t)(retention.wall - retention.unverified - kept_ms) / 1000;
            cf_each_log_file(options->log, delete_if_older, &oldest);
        }
    }
    return NULL;
}
