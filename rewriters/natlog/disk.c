#include "natlog/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <unistd.h>

int cf_file_append(int file, uint64_t *file_size, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written =
            pwrite(file, (const char *)bytes + done, size - done, (off_t)(*file_size + done));
        if (written >= 0) {
            done += (size_t)written;
        } else if (errno != EINTR) {
            int error = errno;
            return ftruncate(file, (off_t)*file_size) == 0 ? error : errno;
        }
    }
    *file_size += size;
    return 0;
}

int cf_each_log_file(const char *folder, cf_visit_fn *visit, void *argument)
{
    DIR *listing = opendir(folder);
    if (!listing) {
        return errno == ENOENT ? 0 : errno;
    }
    struct cf_log_file file = {.folder = dirfd(listing)};
    int error = 0;
    for (const struct dirent *item; !error && file.folder >= 0 && (item = readdir(listing));) {
        file.name = item->d_name;
        if (fnmatch("nat-*.jsonl", file.name, 0) == 0 &&
            fstatat(file.folder, file.name, &file.status, 0) == 0) {
            error = visit(&file, argument);
        }
    }
    closedir(listing);
    return error;
}
