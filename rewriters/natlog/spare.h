/* The spare folder, where the log goes on while its own folder cannot be written.
 *
 * It lies beside the control socket, and so normally in memory, where it outlasts the process but
 * not a reboot.  It holds ordinary log files.  They move to the log's folder once that has room,
 * and until then a controller can copy them to another rewriter.  The file that is being written is
 * locked, which keeps it from being moved or dropped.
 *
 * Functions that can fail return 0 or an errno.
 */
#pragma once

#include "io/settings.h"
#include "natlog/disk.h"

enum {
    CF_SPARE_BYTES = 64 << 20,     /* Once it holds so much, entries wait in the journals. */
    CF_SPARE_FILE_BYTES = 1 << 20, /* Small, since a controller copies whole files. */
};

/* Returns a descriptor that the caller closes, or -1 with errno set. */
int cf_spare_open(const struct cf_settings *options, bool create);

/* Calls cf_each_log_file on the spare folder. */
int cf_spare_each(const struct cf_settings *options, cf_visit_fn *visit, void *argument);

uint64_t cf_spare_size(const struct cf_settings *options);

/* Whether `folder` has room for so many bytes, and enough more that the log can go on there. */
bool cf_has_room(int folder, uint64_t bytes);

/* Moves the spare folder's files to `folder`, and then removes it. */
int cf_spare_empty_into(const struct cf_settings *options, int folder);

bool cf_is_log_name(const char *name);

/* Puts a whole log file durably into `folder`, unless a copy there is at least as long. */
int cf_store_log_file(int folder, const char *name, const void *data, size_t size);
