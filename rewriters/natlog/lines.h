/* The log's lines of JSON.  Those that write at `at` return where the line ends. */
#pragma once

#include "carrier_nat/journal.h"
#include "datapath/catalog.h"
#include "datapath/flow/flows.h"

enum { CF_LONGEST_LINE = 320, CF_ADDRESS_TEXT = 16 };

/* `stepped` is the file's.  A time that was read on another clock says which. */
char *cf_entry_line(char *at, const struct cf_entry *entry, int64_t stepped);

/* The others take times by the wall clock. */
char *cf_step_line(char *at, uint64_t from, uint64_t to);
char *cf_mark_line(char *at, const char *event, uint64_t time);

/* The caller frees it.  NULL if there is no memory. */
char *cf_settings_line(const struct cf_catalog *catalog, cf_shard_set shards, uint32_t epoch,
                       uint64_t time);

/* Returns `text`. */
char *cf_address_text(char text[CF_ADDRESS_TEXT], uint32_t address);
const char *cf_protocol_text(uint32_t proto);
