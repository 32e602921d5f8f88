/* One version of every run-time table, as the cores see them.  A change makes a new one of these,
 * and a core keeps to one for a whole burst. */
#pragma once

#include <stdatomic.h>

#include "tables/table.h"

enum { CF_MAX_TABLES = 4096 }; /* Flow tables and run-time tables are numbered together. */

struct cf_tables {
    uint32_t version;
    /* The version before, while packets that started under it may be on their way between cores. */
    _Atomic(const struct cf_tables *) previous;
    struct cf_table *by_id[CF_MAX_TABLES]; /* By cf_state_ids.  NULL stands for an empty table. */
};
