/* The record of who had which public port.  docs/nat-logs.md describes it.
 *
 * One thread empties the lcores' journals into files of JSON lines, and copies each entry to an
 * IPFIX collector.  While the files cannot be written it takes nothing, so the journals fill, and
 * then no port is handed out.  The functions that the control thread calls take NULL for no log. */
#pragma once

#include "io/json.h"
#include "io/rewriter.h"

/* Exits with a message if the folder or the collector's address will not do. */
struct cf_log *cf_log_open(const struct cf_rewriter *rewriter);

/* The thread that writes the log. */
void *cf_log_main(void *rewriter);

/* retention.c: the thread that applies --log-days. */
void *cf_log_retention_main(void *rewriter);

/* Writes the log's end.  Call it once the lcores and both threads have ended. */
void cf_log_close(struct cf_log *log);

/* Puts on disk which settings and shards are about to hold.  Returns NULL, or why it could not. */
const char *cf_log_settings(struct cf_log *log, const struct cf_catalog *catalog,
                            cf_shard_set shards, uint32_t epoch);

/* Whether a journal is over a quarter full, though the files can be written. */
bool cf_log_lags(const struct cf_log *log);

/* Other threads may read only its atomic fields. */
const struct cf_files *cf_log_files(const struct cf_log *log);

/* How many entries have been taken from the journals. */
uint64_t cf_log_entries(const struct cf_log *log);

/* Where the log's next line will go. */
struct cf_log_position {
    uint64_t run, offset;
    uint32_t part;
};
struct cf_log_position cf_log_position(struct cf_log *log);

/* The log's counters. */
json_t *cf_log_json(const struct cf_log *log);
