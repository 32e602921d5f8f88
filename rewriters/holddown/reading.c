#include "holddown/reading.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "natlog/lines.h"

enum { MOST_THREADS = 4, CHUNK = 1 << 18, PAGE = 4096 };

struct team {
    pthread_mutex_t dealing, tallying;
    pthread_cond_t turn_over;
    struct cf_reading next; /* Its `part` and `offset` are those of the next chunk. */
    uint64_t dealt, tallied;
    struct cf_tally tally;
};

struct chunk {
    const char *name;
    uint64_t offset, turn;
};

/* The kernel copies to the start of a page much faster than to a few bytes past it. */
struct desk {
    _Alignas(PAGE) char text[1 + CHUNK + CF_LONGEST_LINE];
    struct cf_hold_change changes[CHUNK / CF_SHORTEST_ENTRY + 1];
};

static bool has_next(const struct cf_reading *next)
{
    struct stat status;
    return fstatat(next->folder, next->part->name, &status, 0) == 0 &&
           next->offset < (uint64_t)status.st_size;
}

static bool take_chunk(struct team *team, struct chunk *chunk)
{
    struct cf_reading *next = &team->next;
    pthread_mutex_lock(&team->dealing);
    while (next->part < next->end && !has_next(next)) {
        next->part++;
        next->offset = 0;
    }
    uint32_t now = cf_tick_at(next->rewriter, next->rewriter->time);
    bool taken =
        next->part < next->end && !next->rewriter->stopping && (int32_t)(next->until - now) >= 0;
    if (taken) {
        *chunk = (struct chunk){next->part->name, next->offset, team->dealt++};
        next->offset += CHUNK;
    }
    pthread_mutex_unlock(&team->dealing);
    return taken;
}

/* A line belongs to the chunk in which the newline before it is.  A file's first is no entry. */
static size_t parse(const struct team *team, struct chunk chunk, struct desk *desk)
{
    int file = openat(team->next.folder, chunk.name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return 0;
    }
    ssize_t got = pread(file, desk->text, sizeof desk->text, (off_t)chunk.offset);
    close(file);
    size_t size = got < 0 ? 0 : (size_t)got;
    const char *newline = memchr(desk->text, '\n', RTE_MIN(size, (size_t)CHUNK));
    if (!newline) {
        return 0;
    }
    size_t skipped = (size_t)(newline + 1 - desk->text);
    return cf_read_changes(newline + 1, RTE_MIN(size, (size_t)CHUNK + 1) - skipped, size - skipped,
                           team->next.rested, desk->changes);
}

static void *work(void *argument)
{
    struct team *team = argument;
    struct desk *desk = aligned_alloc(PAGE, sizeof *desk);
    if (!desk) {
        cf_die("there is no memory to read the logs");
    }
    for (struct chunk chunk; take_chunk(team, &chunk);) {
        size_t count = parse(team, chunk, desk);
        pthread_mutex_lock(&team->tallying);
        while (team->tallied != chunk.turn) {
            pthread_cond_wait(&team->turn_over, &team->tallying);
        }
        cf_tally_apply(&team->tally, desk->changes, count);
        team->tallied++;
        pthread_cond_broadcast(&team->turn_over);
        pthread_mutex_unlock(&team->tallying);
    }
    free(desk);
    return NULL;
}

struct cf_tally cf_read_parts(const struct cf_reading *reading)
{
    struct team team = {.dealing = PTHREAD_MUTEX_INITIALIZER,
                        .tallying = PTHREAD_MUTEX_INITIALIZER,
                        .turn_over = PTHREAD_COND_INITIALIZER,
                        .next = *reading};
    team.next.offset -= team.next.offset > 0; /* To the newline before it. */
    pthread_t helpers[MOST_THREADS - 1];
    cpu_set_t allowed = {0};
    sched_getaffinity(0, sizeof allowed, &allowed);
    size_t threads = RTE_MIN((size_t)CPU_COUNT(&allowed), (size_t)MOST_THREADS);
    size_t started = 0;
    while (started + 1 < threads && pthread_create(&helpers[started], NULL, work, &team) == 0) {
        started++;
    }
    work(&team);
    while (started) {
        pthread_join(helpers[--started], NULL);
    }
    return team.tally;
}
