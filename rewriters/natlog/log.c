#include "natlog/log.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "carrier_nat/carrier.h"
#include "io/clock.h"
#include "natlog/files.h"
#include "natlog/ipfix.h"
#include "natlog/lines.h"

enum { AT_ONCE = 4096, MARK_INTERVAL_MS = 1000, SLEEP_US = 5000 };

struct cf_log {
    const struct cf_rewriter *rewriter;
    pthread_mutex_t lock; /* Needed because the control thread writes the settings. */
    uint64_t last_mark;
    _Atomic uint64_t entries;
    _Atomic int error;
    struct cf_files files;
    struct cf_ipfix ipfix;
    char text[(AT_ONCE + 1) * CF_LONGEST_LINE];
    size_t unwritten; /* The bytes of `text` that are not yet in a file. */
};

struct cf_log *cf_log_open(const struct cf_rewriter *rewriter)
{
    struct cf_log *log = calloc(1, sizeof *log);
    if (!log || pthread_mutex_init(&log->lock, NULL) != 0) {
        cf_die("there is no memory for the log");
    }
    log->rewriter = rewriter;
    cf_files_open(&log->files, &rewriter->settings);
    cf_ipfix_open(&log->ipfix, &rewriter->settings);
    return log;
}

static bool flush(struct cf_log *log)
{
    log->error = cf_files_write(&log->files, log->text, log->unwritten, log->last_mark);
    if (!log->error) {
        log->unwritten = 0;
    }
    return !log->error;
}

/* Takes all that the journal held at the call.  False if the files fail. */
static bool drain(struct cf_log *log, struct cf_journal *journal, uint64_t time)
{
    for (uint32_t end = journal->added; journal->taken != end;) {
        uint32_t count = RTE_MIN(end - journal->taken, (uint32_t)AT_ONCE);
        char *at = log->text;
        for (uint32_t n = journal->taken; n != journal->taken + count; n++) {
            at = cf_entry_line(at, &journal->entries[n % CF_JOURNAL_SIZE], log->files.stepped);
            cf_ipfix_add(&log->ipfix, &journal->entries[n % CF_JOURNAL_SIZE], time);
        }
        journal->taken += count;
        log->entries += count;
        log->unwritten = (size_t)(at - log->text);
        if (!flush(log)) {
            return false;
        }
    }
    return true;
}

static bool put_mark(struct cf_log *log, const char *mark, uint64_t time)
{
    log->last_mark = time;
    char *end = cf_mark_line(log->text, mark, time + (uint64_t)log->files.stepped);
    log->unwritten = (size_t)(end - log->text);
    if (flush(log)) {
        log->error = cf_files_sync(&log->files);
    }
    return !log->error;
}

/* Ends the file by the old clock, and starts the next by the new one. */
static bool follow_step(struct cf_log *log, uint64_t time)
{
    int64_t before = log->files.stepped;
    int64_t stepped = cf_stepped_at(time);
    if (stepped == before || !log->files.settings) {
        log->files.stepped = stepped;
        return true;
    }
    if (!log->error && !put_mark(log, "alive", time)) {
        return false;
    }
    log->error = cf_files_step(&log->files, stepped, time);
    if (log->error) {
        return false;
    }
    log->last_mark = time;
    char *end = cf_step_line(log->text, time + (uint64_t)before, time + (uint64_t)stepped);
    log->unwritten = (size_t)(end - log->text);
    return flush(log);
}

/* Writes all that waits, and then a mark if one is given or due.  The time is read first, so a mark
 * promises that every earlier allocation stands before it. */
static bool catch_up(struct cf_log *log, const char *mark)
{
    uint64_t time = log->rewriter->time;
    bool good = !log->unwritten || flush(log);
    for (uint32_t i = 0; good && i < log->rewriter->lcore_count; i++) {
        struct cf_carrier *carrier = log->rewriter->lcores[i]->carrier;
        good = !carrier || drain(log, &carrier->journal, time);
    }
    good = good && follow_step(log, time);
    if (good && log->files.settings && (mark || time - log->last_mark >= MARK_INTERVAL_MS)) {
        good = put_mark(log, mark ? mark : "alive", time);
    }
    cf_ipfix_send(&log->ipfix, time);
    return good;
}

void *cf_log_main(void *argument)
{
    const struct cf_rewriter *rewriter = argument;
    struct cf_log *log = rewriter->log;
    while (log && !rewriter->stopping) {
        uint64_t before = log->entries;
        pthread_mutex_lock(&log->lock);
        bool good = catch_up(log, NULL);
        cf_files_poll(&log->files, log->last_mark);
        pthread_mutex_unlock(&log->lock);
        if (!good || log->entries - before < AT_ONCE) {
            usleep(SLEEP_US);
        }
    }
    return NULL;
}

void cf_log_close(struct cf_log *log)
{
    if (log) {
        log->files.urgent = true;
        if (!catch_up(log, "stop")) {
            (void)fprintf(stderr, "chainfold-rewriter: the log's end is lost: %s\n",
                          strerrordesc_np(log->error));
        }
        cf_files_close(&log->files);
        cf_ipfix_close(&log->ipfix);
        free(log);
    }
}

static bool say_the_same(const char *one, const char *other)
{
    return one && other && strcmp(strchr(one, ','), strchr(other, ',')) == 0; /* Skips the time. */
}

const char *cf_log_settings(struct cf_log *log, const struct cf_catalog *catalog,
                            cf_shard_set shards, uint32_t epoch)
{
    static char message[256];
    if (!log || (!catalog->config_count && !log->files.settings)) {
        return NULL;
    }
    uint64_t time = log->rewriter->time;
    char *line = cf_settings_line(catalog, cf_nat_shards(catalog, shards), epoch,
                                  time + (uint64_t)cf_stepped_at(time));
    if (say_the_same(line, log->files.settings)) {
        free(line);
        return NULL;
    }
    pthread_mutex_lock(&log->lock);
    log->files.urgent = true;
    if (catch_up(log, NULL)) {
        log->last_mark = RTE_MAX(time, log->last_mark);
        log->error = cf_files_change(&log->files, line, log->last_mark);
    } else {
        free(line);
    }
    log->files.urgent = false;
    int error = log->error;
    pthread_mutex_unlock(&log->lock);
    (void)snprintf(message, sizeof message, "the log cannot be written: %s",
                   strerrordesc_np(error));
    return error ? message : NULL;
}

const struct cf_files *cf_log_files(const struct cf_log *log)
{
    return &log->files;
}

uint64_t cf_log_entries(const struct cf_log *log)
{
    return log->entries;
}

struct cf_log_position cf_log_position(struct cf_log *log)
{
    pthread_mutex_lock(&log->lock);
    struct cf_log_position position = {log->files.run, log->files.size, log->files.part - 1};
    pthread_mutex_unlock(&log->lock);
    return position;
}

static uint32_t waiting_in(const struct cf_lcore *lcore)
{
    const struct cf_carrier *carrier = lcore->carrier;
    if (!carrier) {
        return 0;
    }
    uint32_t taken = carrier->journal.taken; /* Read first, so that it is not past `added`. */
    return carrier->journal.added - taken;
}

bool cf_log_lags(const struct cf_log *log)
{
    bool lags = false;
    for (uint32_t i = 0; log && !log->error && i < log->rewriter->lcore_count; i++) {
        lags |= waiting_in(log->rewriter->lcores[i]) > CF_JOURNAL_SIZE / 4;
    }
    return lags;
}

json_t *cf_log_json(const struct cf_log *log)
{
    if (!log) {
        return json_null();
    }
    uint64_t waiting = 0;
    for (uint32_t i = 0; i < log->rewriter->lcore_count; i++) {
        waiting += waiting_in(log->rewriter->lcores[i]);
    }
    int error = log->error ? log->error : log->files.folder_error;
    return json_pack("{s:I, s:I, s:I, s:s}", "entries", (json_int_t)log->entries, "waiting",
                     (json_int_t)waiting, "ipfix_unsent", (json_int_t)log->ipfix.unsent, "error",
                     error ? strerrordesc_np(error) : "");
}
