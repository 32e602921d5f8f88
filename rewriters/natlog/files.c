#include "natlog/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "io/clock.h"
#include "natlog/lines.h"
#include "natlog/spare.h"

enum { FORMAT = 1, DAY_S = 86400, POLL_MS = 100, RETRY_MS = 1000 };

void cf_files_open(struct cf_files *files, const struct cf_settings *options)
{
    *files = (struct cf_files){.options = options, .file = -1};
    if ((mkdir(options->log, 0750) != 0 && errno != EEXIST) ||
        (files->folder = open(options->log, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        faccessat(files->folder, ".", W_OK, AT_EACCESS) != 0) {
        cf_die("cannot log to %s: %s; give --log a folder that can be written", options->log,
               strerror(errno));
    }
    if (getrandom(&files->run, sizeof files->run, 0) != sizeof files->run) {
        cf_die("the kernel gave no random number");
    }
}

void cf_files_close(struct cf_files *files)
{
    if (files->file >= 0) {
        close(files->file);
    }
    if (cf_spare_empty_into(files->options, files->folder) != 0) {
        (void)fprintf(stderr,
                      "chainfold-rewriter: the log's end is in %s.spare, since %s cannot be "
                      "written; before a reboot, copy it, or make room and start again\n",
                      files->options->control, files->options->log);
    }
    close(files->folder);
    free(files->settings);
}

static char *header_line(const struct cf_files *files, uint64_t time)
{
    json_t *line = cf_json_set(cf_event_json("file", time), "format", json_integer(FORMAT));
    line = cf_json_set(line, "run", json_sprintf("%016" PRIx64, files->run));
    line = cf_json_set(line, "part", json_integer(files->part));
    line = cf_json_set(line, "after", cf_json_count(files->size));
    line = cf_json_set(line, "stepped", json_integer(files->stepped));
    line = cf_json_set(line, "boot", json_string(cf_boot_id().text));
    return cf_json_line(cf_json_set(line, "uptime", cf_json_count(cf_uptime_ms())));
}

static int start_file_in(struct cf_files *files, int folder, const char *settings, uint64_t time)
{
    char stamp[32];
    char name[96];
    struct tm parts;
    time += (uint64_t)files->stepped;
    /* Names sort in the order of the parts, even after a step backwards. */
    files->named = time > files->named ? time : files->named;
    (void)strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%SZ",
                   gmtime_r(&(time_t){(time_t)(files->named / 1000)}, &parts));
    (void)snprintf(name, sizeof name, "nat-%s-%016" PRIx64 "-%06u.jsonl", stamp, files->run,
                   files->part);
    char *header = header_line(files, time);
    if (!header) {
        return ENOMEM;
    }
    uint64_t size = 0;
    int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640);
    int error = file < 0 ? errno : cf_file_append(file, &size, header, strlen(header));
    free(header);
    error = error ? error : cf_file_append(file, &size, settings, strlen(settings));
    if (!error && !files->folder_error) {
        error = cf_files_sync(files);
    }
    if (!error && (fdatasync(file) != 0 || fsync(folder) != 0 || flock(file, LOCK_EX) != 0)) {
        error = errno;
    }
    if (error && file >= 0) {
        unlinkat(folder, name, 0);
        close(file);
    } else if (!error) {
        if (files->file >= 0) {
            close(files->file);
        }
        files->file = file;
        files->in_spare = folder != files->folder;
        files->size = size;
        files->day = time / 1000 / DAY_S;
        files->part++;
    }
    return error;
}

/* Starts the next file, in the spare folder if the log's own has failed or does so now. */
static int start_file(struct cf_files *files, const char *settings, uint64_t time)
{
    if (!files->folder_error) {
        files->folder_error = start_file_in(files, files->folder, settings, time);
    }
    if (!files->folder_error) {
        return 0;
    }
    int spare = cf_spare_open(files->options, true);
    int error = spare < 0 ? errno : start_file_in(files, spare, settings, time);
    if (spare >= 0) {
        close(spare);
    }
    return error ? files->folder_error : 0;
}

int cf_files_write(struct cf_files *files, const char *lines, size_t size, uint64_t time)
{
    if (files->in_spare && files->spare_size >= CF_SPARE_BYTES && !files->urgent) {
        return files->folder_error;
    }
    uint64_t most = files->in_spare ? CF_SPARE_FILE_BYTES : 1024ULL * files->options->log_size;
    bool rotates = files->size >= strlen(files->settings) + most ||
                   (time + (uint64_t)files->stepped) / 1000 / DAY_S != files->day;
    bool leaves_folder = files->folder_error && !files->in_spare;
    int error = rotates || leaves_folder ? start_file(files, files->settings, time) : 0;
    error = error ? error : cf_file_append(files->file, &files->size, lines, size);
    if (error && !files->folder_error) {
        files->folder_error = error;
        error = start_file(files, files->settings, time);
        error = error ? error : cf_file_append(files->file, &files->size, lines, size);
    }
    if (!error && files->in_spare) {
        files->spare_size += size;
    }
    return error;
}

void cf_files_poll(struct cf_files *files, uint64_t time)
{
    uint64_t now_ms = cf_uptime_ms();
    if (now_ms - files->polled_ms < (files->folder_error ? RETRY_MS : POLL_MS)) {
        return;
    }
    files->polled_ms = now_ms;
    files->spare_size = cf_spare_size(files->options);
    int error = cf_has_room(files->folder, files->spare_size) ? 0 : ENOSPC;
    if (!error && files->in_spare) {
        error = start_file_in(files, files->folder, files->settings, time);
    }
    files->folder_error = error ? error : cf_spare_empty_into(files->options, files->folder);
}

int cf_files_change(struct cf_files *files, char *settings, uint64_t time)
{
    int error = settings ? start_file(files, settings, time) : ENOMEM;
    if (error) {
        free(settings);
        return error;
    }
    free(files->settings);
    files->settings = settings;
    return 0;
}

int cf_files_step(struct cf_files *files, int64_t stepped, uint64_t time)
{
    int64_t before = files->stepped;
    files->stepped = stepped;
    int error = files->settings ? start_file(files, files->settings, time) : 0;
    if (error) {
        files->stepped = before;
    }
    return error;
}

int cf_files_sync(const struct cf_files *files)
{
    return files->file < 0 || fdatasync(files->file) == 0 ? 0 : errno;
}
