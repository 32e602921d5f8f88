/* Inherits held ports, and leaves this process's own where the next one will find them. */
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "carrier_nat/carrier.h"
#include "holddown/state.h"
#include "natlog/log.h"

enum {
    NAP_US = 50000,
    ENTRIES_PER_CHECKPOINT = 200000, /* About 35 MB of log. */
};

static uint64_t folder_changed(const struct cf_held_ports *held)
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

/* Returns what the file leaves to be found in the logs. */
static enum cf_scope inherit_file(struct cf_held_ports *held, const char *path)
{
    enum cf_scope scope = CF_ALL_RUNS;
    struct cf_held_file file = cf_held_file_open(path);
    if (is_of_this_boot(file)) {
        uint32_t now = cf_held_now(held);
        uint32_t rested = file.header->beat + CF_UNSEEN + file.header->rest;
        struct cf_reckoning theirs = {now, file.header->rest ? (int32_t)(rested - now) : 0};
        if (!cf_held_file_inherit(&held->inherited, file, theirs, now)) {
            cf_die("there is no memory for the ports in %s", path);
        }
        if (file.header->complete) { /* But an earlier release may have logged here since. */
            bool untouched = file.header->folder_changed == folder_changed(held);
            scope = untouched ? CF_NO_RUNS : CF_RUNS_WITHOUT_LEDGERS;
        }
    }
    cf_held_file_close(file);
    return scope;
}

struct cf_held_ports *cf_held_open(struct cf_rewriter *rewriter)
{
    const struct cf_settings *settings = &rewriter->settings;
    struct cf_held_ports *held = calloc(1, sizeof *held);
    if (!held || pthread_mutex_init(&held->lock, NULL) != 0) {
        cf_die("there is no memory");
    }
    held->rewriter = rewriter;
    held->on_disk = !settings->manual_clock;
    (void)snprintf(held->ports_path, PATH_MAX, "%s.ports", settings->control);
    (void)snprintf(held->held_path, PATH_MAX, "%s.held", settings->control);
    (void)snprintf(held->checkpoint_path, PATH_MAX, "%s/.held-ports", settings->log);
    if (held->on_disk) {
        bool has_list = inherit_file(held, held->held_path) != CF_ALL_RUNS;
        enum cf_scope scope = inherit_file(held, held->ports_path);
        held->scope = has_list ? scope : CF_ALL_RUNS;
    }
    held->uncertain = held->scope != CF_NO_RUNS;
    return held;
}

void cf_held_close(struct cf_held_ports *held)
{
    if (held) {
        cf_held_end_feeds(held);
        cf_held_file_close(held->ledgers);
        free(held->inherited.all);
        free(held->strays.all);
        free(held->found.all);
        free(held);
    }
}

/* Without both files the next process reads the logs, and so does a controller. */
static void do_without_files(struct cf_held_ports *held)
{
    (void)fprintf(stderr,
                  "chainfold-rewriter: cannot write %s: %s; the next start will read the logs\n",
                  held->ports_path, strerrordesc_np(errno ? errno : ENOSPC));
    unlink(held->ports_path);
    unlink(held->held_path);
    held->on_disk = false;
}

static void save_inherited(struct cf_held_ports *held)
{
    struct cf_held_header header = cf_held_header(1, (uint32_t)held->inherited.count + 1);
    header.beat = cf_held_now(held);
    header.complete = true;
    if (held->on_disk && !cf_held_file_save(held->held_path, &header, &held->inherited, false)) {
        do_without_files(held);
    }
}

bool cf_held_any(struct cf_held_ports *held)
{
    if (!held) {
        return false;
    }
    uint32_t now = cf_held_now(held);
    size_t kept = 0;
    pthread_mutex_lock(&held->lock);
    for (size_t n = 0; n < held->inherited.count; n++) {
        held->inherited.all[kept] = held->inherited.all[n];
        kept += (int32_t)(held->inherited.all[n].until - now) >= 0;
    }
    held->inherited.count = kept;
    pthread_mutex_unlock(&held->lock);
    return kept > 0;
}

bool cf_held_inherit(struct cf_held_ports *held, const void *given, size_t count,
                     struct cf_reckoning theirs)
{
    size_t first = cf_held_any(held) ? held->inherited.count : 0;
    pthread_mutex_lock(&held->lock);
    bool good = cf_holds_inherit(&held->inherited, given, count, theirs, cf_held_now(held));
    pthread_mutex_unlock(&held->lock);
    if (held->inherited.count > first) {
        save_inherited(held);
        cf_held_rest_from(held, first);
    }
    return good;
}

bool cf_held_tend(struct cf_held_ports *held)
{
    if (!held || !held->uncertain) {
        return false;
    }
    if (!held->scanned) {
        return true;
    }
    struct cf_reckoning ours = {.now = cf_held_now(held)};
    if (!cf_held_inherit(held, held->found.all, held->found.count, ours)) {
        cf_die("there is no memory for the ports that must rest");
    }
    free(held->found.all);
    held->found = (struct cf_holds){0};
    held->uncertain = false;
    if (held->header) {
        held->header->complete = true;
    }
    cf_held_pause(held, false);
    return false;
}

/* The old ledgers' ports are in the inherited list by now, so that is saved before they go. */
static bool make_ledgers(struct cf_held_ports *held)
{
    const struct cf_rewriter *rewriter = held->rewriter;
    struct cf_held_header header =
        cf_held_header(rewriter->worker_count, rewriter->settings.flows + 1);
    header.beat = cf_held_now(held);
    header.complete = !held->uncertain;
    save_inherited(held);
    if (held->on_disk) {
        held->ledgers = cf_held_file_create(held->ports_path, &header);
        if (!held->ledgers.header) {
            do_without_files(held);
        }
    }
    if (!held->on_disk) {
        held->ledgers = cf_held_file_create(NULL, &header);
    }
    for (uint32_t i = 0; held->ledgers.header && i < rewriter->worker_count; i++) {
        struct cf_carrier *carrier = rewriter->workers[i]->carrier;
        carrier->records.ledger = cf_held_section(held->ledgers, i);
        carrier->records.chains = held->chains;
    }
    held->header = held->ledgers.header;
    return held->header != NULL;
}

bool cf_held_list_ledgers(struct cf_held_ports *held, struct cf_holds *holds)
{
    bool good = true;
    for (uint32_t i = 0; held->header && i < held->rewriter->worker_count; i++) {
        const struct cf_hold *ledger = cf_held_section(held->ledgers, i);
        for (uint32_t n = cf_ledger_get(ledger, 0).until; good && n > 0; n--) {
            struct cf_hold hold = cf_ledger_get(ledger, n);
            good = !hold.address || cf_holds_add(holds, hold);
        }
    }
    return good;
}

bool cf_held_prepare(struct cf_held_ports *held, const struct cf_catalog *catalog)
{
    if (!held) {
        return true;
    }
    if (!cf_held_find_strays(held, catalog)) {
        return false;
    }
    if (!catalog->config_count) {
        return true;
    }
    if (!held->header && !make_ledgers(held)) {
        return false;
    }
    uint32_t rest = 0;
    for (uint32_t n = 0; n < catalog->config_count; n++) {
        const struct cf_carrier_config *config = catalog->configs[n];
        rest = RTE_MAX(rest, config->is.rest * CF_TICKS_PER_SECOND);
        held->chains[config->state] = config->allocation->chain;
    }
    held->header->rest = rest;
    return true;
}

void cf_held_beat(struct cf_held_ports *held, uint32_t now)
{
    if (held && held->header) {
        held->header->beat = now;
    }
}

bool cf_held_list(struct cf_held_ports *held, struct cf_holds *holds)
{
    bool good = cf_held_list_ledgers(held, holds);
    struct cf_reckoning ours = {.now = cf_held_now(held)};
    pthread_mutex_lock(&held->lock);
    good =
        good && cf_holds_inherit(holds, held->inherited.all, held->inherited.count, ours, ours.now);
    pthread_mutex_unlock(&held->lock);
    return good;
}

/* Returns how many ports and blocks it has.  One that fails only makes a later scan longer. */
static size_t write_checkpoint(struct cf_held_ports *held)
{
    struct cf_holds holds = {0};
    struct cf_log_position position = cf_log_position(held->rewriter->log);
    if (cf_held_list(held, &holds)) {
        struct cf_held_header header = cf_held_header(1, (uint32_t)holds.count + 1);
        header.beat = cf_held_now(held);
        header.run = position.run;
        header.part = position.part;
        header.offset = position.offset;
        cf_held_file_save(held->checkpoint_path, &header, &holds, true);
    }
    free(holds.all);
    return holds.count;
}

void *cf_held_main(void *argument)
{
    const struct cf_rewriter *rewriter = argument;
    struct cf_held_ports *held = rewriter->held;
    if (!held || rewriter->settings.manual_clock) {
        return NULL;
    }
    if (held->uncertain) {
        cf_held_scan(held);
        held->scanned = !rewriter->stopping;
    }
    for (uint64_t due = ENTRIES_PER_CHECKPOINT; !rewriter->stopping; usleep(NAP_US)) {
        uint64_t entries = cf_log_entries(rewriter->log);
        if (entries >= due && !held->uncertain) {
            size_t written = write_checkpoint(held);
            due = entries + RTE_MAX(written, (size_t)ENTRIES_PER_CHECKPOINT);
        }
        if (held->header) {
            held->header->folder_changed = folder_changed(held);
        }
    }
    return NULL;
}
