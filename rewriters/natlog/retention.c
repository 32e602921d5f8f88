#include "natlog/retention.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DAY_MS = 86400000, LEAST_DOUBT_MS = 1000 };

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

/* In place, which works on a full disk.  If it fails, the next process only doubts more. */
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
    if (passed < last->doubted_for) {
        now.doubted = last->doubted;
        now.doubted_for = last->doubted_for - passed;
    }
    int64_t gained = (int64_t)(now.wall - last->wall - passed);
    if (last->wall && gained >= LEAST_DOUBT_MS) {
        now.doubted += (uint64_t)gained;
        now.doubted_for = kept_ms;
    }
    *last = now;
}

void cf_retention_pass(struct cf_retention *retention, const struct cf_settings *options)
{
    uint64_t kept_ms = (uint64_t)options->log_days * DAY_MS;
    advance(retention, kept_ms);
    save(retention, options);
    int64_t oldest = (int64_t)(retention->wall - retention->doubted - kept_ms) / 1000;
    DIR *listing = opendir(options->log);
    for (const struct dirent *item; listing && (item = readdir(listing)) != NULL;) {
        struct stat status;
        if (fnmatch("nat-*Z-*.jsonl", item->d_name, 0) == 0 &&
            fstatat(dirfd(listing), item->d_name, &status, 0) == 0 && status.st_mtime < oldest) {
            unlinkat(dirfd(listing), item->d_name, 0);
        }
    }
    if (listing) {
        closedir(listing);
    }
}
