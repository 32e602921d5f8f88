#include "natlog/spare.h"

#include <dirent.h>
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

int cf_spare_each(const struct cf_settings *options,
                  int (*visit)(int spare, const char *name, uint64_t size, void *argument),
                  void *argument)
{
    char path[PATH_MAX];
    DIR *listing = opendir(spare_path(path, options));
    if (!listing) {
        return errno == ENOENT ? 0 : errno;
    }
    int spare = dirfd(listing);
    int error = 0;
    for (const struct dirent *item; !error && spare >= 0 && (item = readdir(listing)) != NULL;) {
        struct stat status;
        if (cf_is_log_name(item->d_name) && fstatat(spare, item->d_name, &status, 0) == 0) {
            error = visit(spare, item->d_name, (uint64_t)status.st_size, argument);
        }
    }
    closedir(listing);
    return error;
}

static int add_size(int spare, const char *name, uint64_t size, void *sum)
{
    (void)spare;
    (void)name;
    *(uint64_t *)sum += size;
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

static int write_whole(int file, const char *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(file, data + done, size - done);
        if (written < 0 && errno != EINTR) {
            return errno;
        }
        done += written < 0 ? 0 : (size_t)written;
    }
    return fdatasync(file) == 0 ? 0 : errno;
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
    int error = write_whole(file, data, size);
    close(file);
    if (!error && (renameat(folder, partial, folder, name) != 0 || fsync(folder) != 0)) {
        error = errno;
    }
    if (error) {
        unlinkat(folder, partial, 0);
    }
    return error;
}

static int move_file(int spare, const char *name, uint64_t size, void *folder)
{
    int file = openat(spare, name, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return errno == ENOENT ? 0 : errno; /* A controller has just taken it. */
    }
    int error = flock(file, LOCK_SH | LOCK_NB) == 0 ? 0 : errno;
    if (!error && size) {
        void *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
        if (data == MAP_FAILED) {
            error = errno;
        } else {
            error = cf_store_log_file(*(int *)folder, name, data, size);
            munmap(data, size);
        }
    }
    if (!error) {
        unlinkat(spare, name, 0);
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
