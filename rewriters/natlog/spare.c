#include "natlog/spare.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { HEADROOM = 64 << 10 };

static const char *spare_path(char path[PATH_MAX], const struct cf_settings *options)
{
    (void)snprintf(path, PATH_MAX, "%s.spare", options->control);
    return path;
}

int cf_spare_open(const struct cf_settings *options, bool create)
{
    char path[PATH_MAX];
    spare_path(path, options);
    if (create && mkdir(path, 0750) != 0 && errno != EEXIST) {
        return -1;
    }
    return open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

bool cf_is_log_name(const char *name)
{
    static const char letters[] = "0123456789abcdefghijklmnopqrstuvwxyzTZ-.";
    return !name[strspn(name, letters)] && fnmatch("nat-*Z-*.jsonl", name, 0) == 0;
}

int cf_spare_each(const struct cf_settings *options, cf_visit_fn *visit, void *argument)
{
    char path[PATH_MAX];
    return cf_each_log_file(spare_path(path, options), visit, argument);
}

static int add_size(const struct cf_log_file *file, void *sum)
{
    if (cf_is_log_name(file->name)) {
        *(uint64_t *)sum += (uint64_t)file->status.st_size;
    }
    return 0;
}

uint64_t cf_spare_size(const struct cf_settings *options)
{
    uint64_t sum = 0;
    cf_spare_each(options, add_size, &sum);
    return sum;
}

bool cf_has_room(int folder, uint64_t bytes)
{
    struct statvfs disk;
    if (fstatvfs(folder, &disk) != 0 || !disk.f_blocks) {
        return true; /* The file system does not say, so only a write can tell. */
    }
    return disk.f_bavail * disk.f_frsize >= bytes + HEADROOM;
}

int cf_store_log_file(int folder, const char *name, const void *data, size_t size)
{
    struct stat status;
    if (fstatat(folder, name, &status, 0) == 0 && (size_t)status.st_size >= size) {
        return 0;
    }
    char partial[32];
    (void)snprintf(partial, sizeof partial, ".partial-%d", gettid());
    int file = openat(folder, partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0640);
    if (file < 0) {
        return errno;
    }
    int error = cf_file_append(file, &(uint64_t){0}, data, size);
    if (!error && fdatasync(file) != 0) {
        error = errno;
    }
    close(file);
    if (!error && (renameat(folder, partial, folder, name) != 0 || fsync(folder) != 0)) {
        error = errno;
    }
    if (error) {
        unlinkat(folder, partial, 0);
    }
    return error;
}

static int move_file(const struct cf_log_file *found, void *folder)
{
    if (!cf_is_log_name(found->name)) {
        return 0;
    }
    size_t size = (size_t)found->status.st_size;
    int file = openat(found->folder, found->name, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return errno == ENOENT ? 0 : errno; /* A controller has just taken it. */
    }
    int error = flock(file, LOCK_SH | LOCK_NB) == 0 ? 0 : errno;
    if (!error && size) {
        void *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
        if (data == MAP_FAILED) {
            error = errno;
        } else {
            error = cf_store_log_file(*(int *)folder, found->name, data, size);
            munmap(data, size);
        }
    }
    if (!error) {
        unlinkat(found->folder, found->name, 0);
    }
    close(file);
    return error;
}

int cf_spare_empty_into(const struct cf_settings *options, int folder)
{
    char path[PATH_MAX];
    int error = cf_spare_each(options, move_file, &folder);
    if (!error) {
        rmdir(spare_path(path, options));
    }
    return error;
}
