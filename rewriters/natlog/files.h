/* The log's files.  Each holds whole lines, and starts with a header and the settings in force.
 * Each is on one clock: a step of the wall clock starts the next.  Times given here are steady.
 * Functions that can fail return 0 or an errno, and have then changed nothing. */
#pragma once

#include <stddef.h>

#include "io/settings.h"

struct cf_files {
    const struct cf_settings *options;
    int folder, file;
    uint64_t run;          /* Tells this process's files from all others. */
    _Atomic uint32_t part; /* How many files this process has started. */
    uint64_t size, day;
    int64_t stepped; /* The current file's clock less steady time. */
    uint64_t named;  /* The time in the current file's name. */
    /* While the log's folder fails, the files go on in the spare one: see spare.h. */
    _Atomic int folder_error; /* Stays set until the spare folder is empty again. */
    bool in_spare;            /* The current file is in the spare folder. */
    bool urgent;              /* A change or a stop waits, so the spare folder has no limit. */
    uint64_t spare_size, polled_ms;
    char *settings; /* The line of settings.  No file is made while it is NULL. */
};

void cf_files_open(struct cf_files *files, const struct cf_settings *options);
void cf_files_close(struct cf_files *files);

/* Appends lines, in a new file if one is due.  The log must be complete up to `time`. */
int cf_files_write(struct cf_files *files, const char *lines, size_t size, uint64_t time);

/* Writes a line of settings durably, and takes it over.  NULL stands for a lack of memory. */
int cf_files_change(struct cf_files *files, char *settings, uint64_t time);

/* Starts a new file after a step of the wall clock. */
int cf_files_step(struct cf_files *files, int64_t stepped, uint64_t time);

/* Notices a full disk, and brings the log back from the spare folder once there is room. */
void cf_files_poll(struct cf_files *files, uint64_t time);

int cf_files_sync(const struct cf_files *files);
