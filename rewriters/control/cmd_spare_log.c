/* The commands with which a controller copies the files of one rewriter's spare folder into another
 * rewriter's log.  natlog/spare.h describes that folder. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "control/commands.h"
#include "natlog/spare.h"

static const char *outcome(int error)
{
    return error ? strerrordesc_np(error) : NULL;
}

static int list_file(const struct cf_log_file *file, void *request)
{
    if (cf_is_log_name(file->name)) {
        cf_add_found(request, json_pack("{s:s, s:I}", "name", file->name, "size",
                                        (json_int_t)file->status.st_size));
    }
    return 0;
}

const char *cf_cmd_spare(const struct cf_request *request)
{
    return outcome(cf_spare_each(&request->rewriter->settings, list_file, (void *)request));
}

/* Calls `use` with the file of the spare folder that the request's body names. */
static const char *with_named_file(const struct cf_request *request,
                                   int (*use)(const struct cf_request *, int spare, int file))
{
    const char *name = (const char *)request->body;
    if (!cf_is_log_name(name)) {
        return "the body must be the name of a log file";
    }
    int spare = cf_spare_open(&request->rewriter->settings, false);
    if (spare < 0) {
        return outcome(errno);
    }
    int file = openat(spare, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    int error = file < 0 ? errno : use(request, spare, file);
    if (file >= 0) {
        close(file);
    }
    close(spare);
    return outcome(error);
}

static int attach_file(const struct cf_request *request, CF_UNUSED int spare, int file)
{
    char piece[1 << 16];
    ssize_t size = 0;
    while ((size = read(file, piece, sizeof piece)) > 0) {
        (void)fwrite(piece, 1, (size_t)size, request->attached);
    }
    return size < 0 ? errno : 0;
}

const char *cf_cmd_fetch(const struct cf_request *request)
{
    return with_named_file(request, attach_file);
}

/* A file that is still being written, or is longer than the controller's copy, stays. */
static int drop_file(const struct cf_request *request, int spare, int file)
{
    struct stat status;
    if (flock(file, LOCK_SH | LOCK_NB) != 0 || fstat(file, &status) != 0 ||
        status.st_size != request->numbers[0]) {
        return 0;
    }
    return unlinkat(spare, (const char *)request->body, 0) == 0 ? 0 : errno;
}

const char *cf_cmd_drop(const struct cf_request *request)
{
    return with_named_file(request, drop_file);
}

const char *cf_cmd_keep(const struct cf_request *request)
{
    const char *body = (const char *)request->body;
    const char *log = request->rewriter->settings.log;
    char name[NAME_MAX + 1] = {0};
    size_t length = strcspn(body, "\n");
    if (length < sizeof name && body[length] == '\n') {
        memcpy(name, body, length);
    }
    if (!log || !cf_is_log_name(name)) {
        return "keep takes the name of a log file, a newline and its text, and needs --log";
    }
    int folder = open(log, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) {
        return outcome(errno);
    }
    int error = cf_store_log_file(folder, name, body + length + 1, request->body_size - length - 1);
    close(folder);
    return outcome(error);
}
