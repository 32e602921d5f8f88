/* Inherits held ports, and leaves this process's own where the next one will find them. */
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "carrier_nat/carrier.h"
#include "holddown/state.h"
#include "natlog/log.h"

enum {
    SLEEP_US = 50000,
    ENTRIES_PER_CHECKPOINT = 200000, /* About 35 MB of log. */
};

static uint64_t folder_changed(const struct cf_holddown *held)
{
    struct stat status;
    if (stat(held->rewriter->settings.log, &status) != 0) {
        return 0;
    }
    return (uint64_t)status.st_mtim.tv_sec * 1000000000 + (uint64_t)status.st_mtim.tv_nsec;
}

static bool is_of_this_boot(struct cf_held_file file)
{
    struct cf_boot_id boot = cf_boot_id();
    return file.header && memcmp(&file.header->boot, &boot, sizeof boot) == 0;
}

/* Inherits the file's ports, and returns which logs must still be read. */
static enum cf_scan_scope inherit_file(struct cf_holddown *held, const char *path)
{
    enum cf_scan_scope scope = CF_ALL_RUNS;
    struct cf_held_file file = cf_held_file_open(path, false);
    if (is_of_this_boot(file)) {
        uint32_t now = cf_holddown_now(held);
        uint32_t until = file.header->last_alive + CF_GRACE_TICKS + file.header->holddown;
        struct cf_hold_clock theirs = {now, file.header->holddown ? (int32_t)(until - now) : 0};
        if (!cf_held_file_inherit(&held->inherited, file, theirs, now)) {
            cf_die("there is no memory for the ports in %s", path);
        }
        if (file.header->complete) { /* An earlier release may still have logged here since. */
            bool untouched = file.header->folder_changed == folder_changed(held);
            scope = untouched ? CF_NO_RUNS : CF_RUNS_WITHOUT_PORT_FILES;
        }
    }
    cf_held_file_close(file);
    return scope;
}

struct cf_holddown *cf_holddown_open(struct cf_rewriter *rewriter)
{
    const struct cf_settings *settings = &rewriter->settings;
    struct cf_holddown *held = calloc(1, sizeof *held);
    if (!held || pthread_mutex_init(&held->lock, NULL) != 0) {
        cf_die(CF_NO_MEMORY);
    }
    held->rewriter = rewriter;
    held->on_disk = !settings->manual_clock;
    (void)snprintf(held->ports_path, PATH_MAX, "%s.ports", settings->control);
    (void)snprintf(held->held_path, PATH_MAX, "%s.held", settings->control);
    (void)snprintf(held->checkpoint_path, PATH_MAX, "%s/.held-ports", settings->log);
    if (held->on_disk) {
        bool has_list = inherit_file(held, held->held_path) != CF_ALL_RUNS;
        enum cf_scan_scope scope = inherit_file(held, held->ports_path);
        held->scope = has_list ? scope : CF_ALL_RUNS;
    }
    held->awaits_scan = held->scope != CF_NO_RUNS;
    return held;
}

void cf_holddown_close(struct cf_holddown *held)
{
    if (held) {
        cf_holddown_end_feeds(held);
        cf_held_file_close(held->tables);
        free(held->inherited.all);
        free(held->displaced.all);
        free(held->found.all);
        free(held);
    }
}

/* Without both files the next process reads the logs, and so does a controller. */
static void do_without_files(struct cf_holddown *held)
{
    (void)fprintf(stderr,
                  "chainfold-rewriter: cannot write %s: %s; the next start will read the logs\n",
                  held->ports_path, strerrordesc_np(errno ? errno : ENOSPC));
    unlink(held->ports_path);
    unlink(held->held_path);
    held->on_disk = false;
}

static void save_inherited(struct cf_holddown *held)
{
    struct cf_held_header header = cf_held_header(1, (uint32_t)held->inherited.count + 1);
    header.last_alive = cf_holddown_now(held);
    header.complete = true;
    if (held->on_disk && !cf_held_file_save(held->held_path, &header, &held->inherited, false)) {
        do_without_files(held);
    }
}

bool cf_holddown_expire(struct cf_holddown *held)
{
    if (!held) {
        return false;
    }
    uint32_t now = cf_holddown_now(held);
    size_t kept = 0;
    pthread_mutex_lock(&held->lock);
    for (size_t n = 0; n < held->inherited.count; n++) {
        if ((int32_t)(held->inherited.all[n].until - now) >= 0) {
            held->inherited.all[kept++] = held->inherited.all[n];
        }
    }
    held->inherited.count = kept;
    pthread_mutex_unlock(&held->lock);
    return kept > 0;
}

bool cf_holddown_inherit(struct cf_holddown *held, const void *given, size_t count,
                         struct cf_hold_clock theirs)
{
    size_t first = cf_holddown_expire(held) ? held->inherited.count : 0;
    pthread_mutex_lock(&held->lock);
    bool good = cf_holds_inherit(&held->inherited, given, count, theirs, cf_holddown_now(held));
    pthread_mutex_unlock(&held->lock);
    if (held->inherited.count > first) {
        save_inherited(held);
        cf_holddown_apply_from(held, first);
    }
    return good;
}

bool cf_holddown_poll_scan(struct cf_holddown *held)
{
    if (!held || !held->awaits_scan) {
        return false;
    }
    if (!held->scanned) {
        return true;
    }
    struct cf_hold_clock ours = {.now = cf_holddown_now(held)};
    if (!cf_holddown_inherit(held, held->found.all, held->found.count, ours)) {
        cf_die("there is no memory for the ports that must rest");
    }
    free(held->found.all);
    held->found = (struct cf_holds){0};
    held->awaits_scan = false;
    if (held->header) {
        held->header->complete = true;
    }
    cf_holddown_pause(held, false);
    return false;
}

/* The previous process's ports are in the inherited list by now, so that list is saved before their
 * file is replaced. */
static bool make_tables(struct cf_holddown *held)
{
    const struct cf_rewriter *rewriter = held->rewriter;
    struct cf_held_header header =
        cf_held_header(rewriter->lcore_count, rewriter->settings.flows + 1);
    header.last_alive = cf_holddown_now(held);
    header.complete = !held->awaits_scan;
    save_inherited(held);
    if (held->on_disk) {
        held->tables = cf_held_file_create(held->ports_path, &header);
        if (!held->tables.header) {
            do_without_files(held);
        }
    }
    if (!held->on_disk) {
        held->tables = cf_held_file_create(NULL, &header);
    }
    for (uint32_t i = 0; held->tables.header && i < rewriter->lcore_count; i++) {
        struct cf_carrier *carrier = rewriter->lcores[i]->carrier;
        carrier->held_table = cf_held_section(held->tables, i);
        carrier->chains = held->chains;
    }
    held->header = held->tables.header;
    return held->header != NULL;
}

bool cf_holddown_list_own(struct cf_holddown *held, struct cf_holds *holds)
{
    bool good = true;
    for (uint32_t i = 0; held->header && i < held->rewriter->lcore_count; i++) {
        const struct cf_hold *table = cf_held_section(held->tables, i);
        for (uint32_t n = cf_held_table_get(table, 0).until; good && n > 0; n--) {
            struct cf_hold hold = cf_held_table_get(table, n);
            good = !hold.address || cf_holds_add(holds, hold);
        }
    }
    return good;
}

bool cf_holddown_prepare(struct cf_holddown *held, const struct cf_catalog *catalog)
{
    if (!held) {
        return true;
    }
    if (!cf_holddown_find_displaced(held, catalog)) {
        return false;
    }
    if (!catalog->config_count) {
        return true;
    }
    if (!held->header && !make_tables(held)) {
        return false;
    }
    uint32_t longest = 0;
    for (uint32_t n = 0; n < catalog->config_count; n++) {
        const struct cf_carrier_config *config = catalog->configs[n];
        longest = RTE_MAX(longest, config->settings.holddown * CF_TICKS_PER_SECOND);
        held->chains[config->state] = config->allocation->chain;
    }
    held->header->holddown = longest;
    return true;
}

void cf_holddown_mark_alive(struct cf_holddown *held, uint32_t now)
{
    if (held && held->header) {
        held->header->last_alive = now;
    }
}

bool cf_holddown_list_all(struct cf_holddown *held, struct cf_holds *holds)
{
    bool good = cf_holddown_list_own(held, holds);
    struct cf_hold_clock ours = {.now = cf_holddown_now(held)};
    pthread_mutex_lock(&held->lock);
    good =
        good && cf_holds_inherit(holds, held->inherited.all, held->inherited.count, ours, ours.now);
    pthread_mutex_unlock(&held->lock);
    return good;
}

/* Returns how many ports and blocks it has listed.  A failure only makes a later scan longer. */
static size_t write_checkpoint(struct cf_holddown *held)
{
    struct cf_holds holds = {0};
    struct cf_log_position position = cf_log_position(held->rewriter->log);
    if (cf_holddown_list_all(held, &holds)) {
        struct cf_held_header header = cf_held_header(1, (uint32_t)holds.count + 1);
        header.last_alive = cf_holddown_now(held);
        header.run = position.run;
        header.part = position.part;
        header.offset = position.offset;
        cf_held_file_save(held->checkpoint_path, &header, &holds, true);
    }
    free(holds.all);
    return holds.count;
}

void *cf_holddown_main(void *argument)
{
    const struct cf_rewriter *rewriter = argument;
    struct cf_holddown *held = rewriter->holddown;
    if (!held || rewriter->settings.manual_clock) {
        return NULL;
    }
    if (held->awaits_scan) {
        cf_holddown_scan_logs(held);
        held->scanned = !rewriter->stopping;
    }
    for (uint64_t due = ENTRIES_PER_CHECKPOINT; !rewriter->stopping; usleep(SLEEP_US)) {
        uint64_t entries = cf_log_entries(rewriter->log);
        if (entries >= due && !held->awaits_scan) {
            size_t written = write_checkpoint(held);
            due = entries + RTE_MAX(written, (size_t)ENTRIES_PER_CHECKPOINT);
        }
        if (held->header) {
            held->header->folder_changed = folder_changed(held);
        }
    }
    return NULL;
}
