/* Finds the runs in a log folder, and when each ended, from names and the ends of files alone. */
#include "holddown/log_scan.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "natlog/disk.h"

enum { TAIL = 1024 };

static void *checked(void *memory)
{
    if (!memory) {
        cf_die("there is no memory to list the logs");
    }
    return memory;
}

/* From nat-TIME-RUN-PART.jsonl.  A file that has been renamed is taken as a run by itself. */
static struct cf_logged_part part_named(const char *name, size_t place)
{
    struct cf_logged_part part = {checked(strdup(name)), place, 0};
    if (fnmatch("nat-*Z-*-*.jsonl", name, 0) == 0) {
        char *end = NULL;
        part.run = strtoull(strstr(name, "Z-") + 2, &end, 16);
        part.number = (uint32_t)strtoul(end + 1, NULL, 10);
    }
    return part;
}

static int compare_parts(const void *left, const void *right)
{
    const struct cf_logged_part *one = left;
    const struct cf_logged_part *other = right;
    if (one->run != other->run) {
        return one->run < other->run ? -1 : 1;
    }
    if (one->number != other->number) {
        return one->number < other->number ? -1 : 1;
    }
    return 0;
}

static int add_part(const struct cf_log_file *file, void *argument)
{
    struct cf_logged_runs *found = argument;
    if (found->part_count == found->part_room) {
        found->part_room = 2 * found->part_room + 1;
        found->parts = checked(reallocarray(found->parts, found->part_room, sizeof *found->parts));
    }
    found->parts[found->part_count] = part_named(file->name, found->part_count);
    found->part_count++;
    return 0;
}

/* The latest time of any line in the text, or 0.  The text may start and end within a line, so it
 * is searched and not parsed. */
static uint64_t last_time(const char *text)
{
    static const char KEY[] = "{\"time\":\"";
    uint64_t latest = 0;
    for (const char *at = text; (at = strstr(at, KEY)) != NULL;) {
        struct tm parts = {0};
        at += strlen(KEY);
        const char *rest = strptime(at, "%Y-%m-%dT%H:%M:%S.", &parts);
        if (rest) {
            latest = RTE_MAX(latest, (uint64_t)timegm(&parts) * 1000 + strtoul(rest, NULL, 10));
        }
    }
    return latest;
}

/* The time of a file's last line, or its mtime if a crash has left its end blank. */
static uint64_t end_of(int file, const struct stat *status)
{
    char tail[TAIL + 1] = {0};
    ssize_t got = pread(file, tail, TAIL, status->st_size > TAIL ? status->st_size - TAIL : 0);
    uint64_t time = got > 0 ? last_time(tail) : 0;
    return time ? time : (uint64_t)(status->st_mtime + 1) * 1000;
}

/* A damaged header gives nothing, so the run is read, and timed as one of another boot. */
static void read_header(struct cf_logged_run *run, const char *line)
{
    json_t *header = json_loads(line, 0, NULL);
    const char *boot = NULL;
    json_int_t uptime = 0;
    run->ended_uptime = 0;
    if (json_unpack(header, "{s:s, s:I}", "boot", &boot, "uptime", &uptime) == 0 &&
        strcmp(boot, cf_boot_id().text) == 0) {
        /* A file is on one clock, so its header ties that clock to the time since boot. */
        uint64_t start = last_time(line);
        run->ended_uptime = (uint64_t)uptime + (run->ended > start ? run->ended - start : 0);
    }
    /* `stepped` came with the same release as the port files. */
    run->had_port_files = json_object_get(header, "stepped") != NULL;
    json_decref(header);
}

/* Fills in `run` from its last file.  False if a crash left that before its settings were whole. */
static bool describe(struct cf_logged_run *run, int folder, const char *name)
{
    static const char REST[] = "\"rest\":";
    int descriptor = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    FILE *file = descriptor < 0 ? NULL : checked(fdopen(descriptor, "r"));
    char *line = NULL;
    size_t room = 0;
    struct stat status;
    bool whole = file && fstat(descriptor, &status) == 0 && getline(&line, &room, file) > 0;
    if (whole) {
        run->ended = end_of(descriptor, &status);
        read_header(run, line);
    }
    whole = whole && getline(&line, &room, file) > 0 && strchr(line, '\n');
    /* The settings list every forward, and each run in the folder has them.  jansson parses only
     * about 45 MB a second, so the one key is searched for instead. */
    for (const char *at = line; whole && (at = strstr(at, REST)) != NULL;) {
        at += strlen(REST);
        run->holddown = RTE_MAX(run->holddown, (uint32_t)strtoul(at, NULL, 10));
    }
    free(line);
    if (file) {
        (void)fclose(file);
    }
    return whole;
}

struct cf_logged_runs cf_logged_runs_find(const char *folder)
{
    struct cf_logged_runs found = {.folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    cf_each_log_file(folder, add_part, &found);
    if (found.parts) {
        qsort(found.parts, found.part_count, sizeof *found.parts, compare_parts);
    }
    found.runs = checked(calloc(found.part_count + 1, sizeof *found.runs));
    for (size_t first = 0, end = 0; found.parts && first < found.part_count; first = end) {
        while (end < found.part_count && found.parts[end].run == found.parts[first].run) {
            end++;
        }
        struct cf_logged_run run = {.parts = &found.parts[first], .count = end - first};
        while (run.count && !describe(&run, found.folder, run.parts[run.count - 1].name)) {
            run.count--;
        }
        if (run.count) {
            found.runs[found.count++] = run;
        }
    }
    return found;
}

void cf_logged_runs_free(struct cf_logged_runs *runs)
{
    for (size_t n = 0; n < runs->part_count; n++) {
        free(runs->parts[n].name);
    }
    free(runs->parts);
    free(runs->runs);
    if (runs->folder >= 0) {
        close(runs->folder);
    }
}
