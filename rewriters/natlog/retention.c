#include "natlog/retention.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include <unistd.h>

#include "natlog/disk.h"

enum { DAY_MS = 86400000, LEAST_GAIN_MS = 1000 };

static int open_record(const struct cf_settings *options, int flags)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/.retention", options->log);
    return open(path, flags | O_CLOEXEC, 0640);
}

void cf_retention_load(struct cf_retention *retention, const struct cf_settings *options)
{
    int file = open_record(options, O_RDONLY);
    if (file < 0 || read(file, retention, sizeof *retention) != sizeof *retention) {
        *retention = (struct cf_retention){0};
    }
    if (file >= 0) {
        close(file);
    }
}

/* Writes in place, which works on a full disk.  After a failure the next process only keeps files
 * for longer. */
static void save(const struct cf_retention *retention, const struct cf_settings *options)
{
    int file = open_record(options, O_WRONLY | O_CREAT);
    if (file >= 0) {
        if (write(file, retention, sizeof *retention) == sizeof *retention) {
            fdatasync(file);
        }
        close(file);
    }
}

static void advance(struct cf_retention *last, uint64_t kept_ms)
{
    struct cf_retention now = {cf_boot_id(), cf_uptime_ms(), cf_wall_ms(), 0, 0};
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

void cf_retention_pass(struct cf_retention *retention, const struct cf_settings *options)
{
    uint64_t kept_ms = (uint64_t)options->log_days * DAY_MS;
    advance(retention, kept_ms);
    save(retention, options);
    int64_t oldest = (int64_t)(retention->wall - retention->unverified - kept_ms) / 1000;
    cf_each_log_file(options->log, delete_if_older, &oldest);
}
