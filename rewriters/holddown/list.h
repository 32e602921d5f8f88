/* Lists of held ports, and the files that keep them.  docs/formats.md describes the bytes. */
#pragma once

#include <stddef.h>

#include "carrier_nat/held_table.h"
#include "io/clock.h"

struct cf_holds {
    struct cf_hold *all;
    size_t count, room;
};

/* How to read another process's holds: the tick that its clock shows now, and how many more ticks
 * of hold-down are due to those that are CF_IN_USE. */
struct cf_hold_clock {
    uint32_t now;
    int32_t holddown;
};

/* A file's header.  `sections` tables follow it, each of `slots` holds. */
struct cf_held_header {
    char magic[4];
    uint32_t format;
    struct cf_boot_id boot;
    _Atomic uint32_t last_alive; /* The last tick at which its writer is known to have run. */
    _Atomic uint32_t holddown;   /* The longest hold-down of its NATs, in ticks. */
    _Atomic uint32_t complete;   /* 0 while its writer has yet to read the logs. */
    uint32_t sections, slots;
    uint32_t part; /* A checkpoint covers the log of `run` up to `offset` in this part. */
    uint64_t run, offset;
    _Atomic uint64_t folder_changed; /* The log folder's mtime, in nanoseconds, as last seen. */
    uint64_t unused[4];
};

_Static_assert(sizeof(struct cf_held_header) == 128, "other programs read it");

struct cf_held_file {
    struct cf_held_header *header; /* NULL if there is no such file. */
    size_t size;
};

/* False if there is no memory.  The caller frees `all`. */
bool cf_holds_add(struct cf_holds *holds, struct cf_hold hold);

/* Adds the holds of `given` that are not over, with their ticks on a clock that shows `now`. */
bool cf_holds_inherit(struct cf_holds *holds, const void *given, size_t count,
                      struct cf_hold_clock theirs, uint32_t now);

struct cf_held_header cf_held_header(uint32_t sections, uint32_t slots);
struct cf_hold *cf_held_section(struct cf_held_file file, uint32_t section);

/* Maps a file.  One that is damaged, or of another format, counts as absent. */
struct cf_held_file cf_held_file_open(const char *path, bool writable);
bool cf_held_file_inherit(struct cf_holds *holds, struct cf_held_file file,
                          struct cf_hold_clock theirs, uint32_t now);
void cf_held_file_close(struct cf_held_file file);

/* Both replace the file whole, or leave it as it was.  The first maps empty tables to write; with
 * no path, they are in this process's memory only. */
struct cf_held_file cf_held_file_create(const char *path, const struct cf_held_header *header);
bool cf_held_file_save(const char *path, const struct cf_held_header *header,
                       const struct cf_holds *holds, bool durably);
