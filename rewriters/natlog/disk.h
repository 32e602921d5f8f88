/* File operations that the log, its spare folder and the hold-down share.  Both functions return 0
 * or an errno. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

/* Writes at `*file_size`, and adds to that.  A write that stops short is taken back, so that it can
 * be repeated whole. */
int cf_file_append(int file, uint64_t *file_size, const void *bytes, size_t size);

struct cf_log_file {
    int folder;
    const char *name;
    struct stat status;
};

/* Calls `visit` for each nat-*.jsonl until it returns an error.  A missing folder has none. */
typedef int cf_visit_fn(const struct cf_log_file *file, void *argument);
int cf_each_log_file(const char *folder, cf_visit_fn *visit, void *argument);
