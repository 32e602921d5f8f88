#include "holddown/list.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "natlog/disk.h"

enum { FORMAT = 1, FIRST_ROOM = 1024 };
static const char MAGIC[4] = {'C', 'F', 'H', 'P'};

bool cf_holds_add(struct cf_holds *holds, struct cf_hold hold)
{
    if (holds->count == holds->room) {
        size_t room = holds->room ? 2 * holds->room : FIRST_ROOM;
        struct cf_hold *all = reallocarray(holds->all, room, sizeof *all);
        if (!all) {
            return false;
        }
        holds->all = all;
        holds->room = room;
    }
    holds->all[holds->count++] = hold;
    return true;
}

bool cf_holds_inherit(struct cf_holds *holds, const void *given, size_t count,
                      struct cf_hold_clock theirs, uint32_t now)
{
    for (size_t n = 0; n < count; n++) {
        struct cf_hold hold;
        memcpy(&hold, (const char *)given + n * sizeof hold, sizeof hold);
        int32_t left =
            hold.until == CF_IN_USE ? theirs.holddown : (int32_t)(hold.until - theirs.now);
        hold.until = cf_holddown_until(now + (uint32_t)left);
        if (hold.address && hold.first <= hold.last && left > 0 && !cf_holds_add(holds, hold)) {
            return false;
        }
    }
    return true;
}

struct cf_held_header cf_held_header(uint32_t sections, uint32_t slots)
{
    struct cf_held_header header = {
        .format = FORMAT, .boot = cf_boot_id(), .sections = sections, .slots = slots};
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    return header;
}

static size_t size_of(const struct cf_held_header *header)
{
    return sizeof *header + (size_t)header->sections * header->slots * sizeof(struct cf_hold);
}

struct cf_hold *cf_held_section(struct cf_held_file file, uint32_t section)
{
    return (struct cf_hold *)(file.header + 1) + (size_t)section * file.header->slots;
}

static struct cf_held_file map(int descriptor, size_t size, int protection, int flags)
{
    void *pages = mmap(NULL, size, protection, flags, descriptor, 0);
    return (struct cf_held_file){pages == MAP_FAILED ? NULL : pages, size};
}

struct cf_held_file cf_held_file_open(const char *path, bool writable)
{
    struct cf_held_file file = {0};
    struct cf_held_header header;
    struct stat status;
    int descriptor = open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    if (descriptor < 0) {
        return file;
    }
    if (read(descriptor, &header, sizeof header) == sizeof header &&
        memcmp(header.magic, MAGIC, sizeof MAGIC) == 0 && header.format == FORMAT &&
        header.sections <= UINT8_MAX && header.slots > 0 && fstat(descriptor, &status) == 0 &&
        (size_t)status.st_size == size_of(&header)) {
        file = map(descriptor, size_of(&header), writable ? PROT_READ | PROT_WRITE : PROT_READ,
                   writable ? MAP_SHARED | MAP_POPULATE : MAP_SHARED);
    }
    close(descriptor);
    return file;
}

bool cf_held_file_inherit(struct cf_holds *holds, struct cf_held_file file,
                          struct cf_hold_clock theirs, uint32_t now)
{
    bool good = true;
    for (uint32_t n = 0; good && file.header && n < file.header->sections; n++) {
        const struct cf_hold *table = cf_held_section(file, n);
        uint32_t count = table[0].until;
        count = count < file.header->slots ? count : file.header->slots - 1;
        good = cf_holds_inherit(holds, table + 1, count, theirs, now);
    }
    return good;
}

void cf_held_file_close(struct cf_held_file file)
{
    if (file.header) {
        munmap(file.header, file.size);
    }
}

bool cf_held_file_save(const char *path, const struct cf_held_header *header,
                       const struct cf_holds *holds, bool durably)
{
    char draft[PATH_MAX];
    (void)snprintf(draft, PATH_MAX, "%s.new", path);
    unlink(draft);
    int descriptor = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640);
    if (descriptor < 0) {
        return false;
    }
    struct cf_hold count = {.until = (uint32_t)holds->count};
    uint64_t size = 0;
    /* Empty slots get their space now, so that no lcore that fills one can meet a full disk. */
    bool good =
        cf_file_append(descriptor, &size, header, sizeof *header) == 0 &&
        cf_file_append(descriptor, &size, &count, sizeof count) == 0 &&
        cf_file_append(descriptor, &size, holds->all, holds->count * sizeof count) == 0 &&
        (size == size_of(header) || posix_fallocate(descriptor, 0, (off_t)size_of(header)) == 0) &&
        (!durably || fdatasync(descriptor) == 0) && rename(draft, path) == 0;
    if (!good) {
        unlink(draft);
    }
    close(descriptor);
    return good;
}

struct cf_held_file cf_held_file_create(const char *path, const struct cf_held_header *header)
{
    if (path) {
        bool saved = cf_held_file_save(path, header, &(struct cf_holds){0}, false);
        return saved ? cf_held_file_open(path, true) : (struct cf_held_file){0};
    }
    struct cf_held_file file = map(-1, size_of(header), PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE);
    if (file.header) {
        memcpy(file.header, header, sizeof *header);
    }
    return file;
}
