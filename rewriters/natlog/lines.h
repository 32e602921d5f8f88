/* The log's lines of JSON.  A function that writes at `at` returns where its text ends. */
#pragma once

#include "carrier_nat/journal.h"
#include "datapath/catalog.h"
#include "datapath/flow/flows.h"
#include "io/json.h"

enum { CF_LONGEST_LINE = 320, CF_ADDRESS_TEXT = 16, CF_TIME_TEXT = 24 };

/* `stepped` is the sum of the clock's steps in the file's header.  A time that was read under
 * another sum is written with its own. */
char *cf_entry_line(char *at, const struct cf_nat_event *entry, int64_t stepped);

/* All the functions below take times by the wall clock. */
char *cf_step_line(char *at, uint64_t from, uint64_t to);
char *cf_mark_line(char *at, const char *event, uint64_t time);

/* Returns a line that the caller frees, or NULL if there is no memory. */
char *cf_settings_line(const struct cf_catalog *catalog, cf_shard_set shards, uint32_t epoch,
                       uint64_t time);

/* The time and the event, with which every line starts. */
json_t *cf_event_json(const char *event, uint64_t time);

/* Writes a time as RFC 3339 does, in UTC: CF_TIME_TEXT bytes until the year 10000, and a 0. */
char *cf_put_time(char *at, uint64_t time);

/* Returns `text`. */
char *cf_address_text(char text[CF_ADDRESS_TEXT], uint32_t address);
const char *cf_protocol_text(uint32_t proto);
