/* Reads one run's files on several threads.  Each parses a chunk by itself, and then waits for its
 * turn to apply it, so that entries take effect in the log's order. */
#include "holddown/log_scan.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_THREADS = 4, CHUNK = 1 << 18, PAGE = 4096, SHORTEST_ENTRY = 64 };

struct reader {
    pthread_mutex_t chunk_lock, set_lock;
    pthread_cond_t chunk_applied;
    struct cf_log_range next; /* Its `part` and `offset` are those of the next chunk. */
    uint64_t chunks_taken, chunks_applied;
    struct cf_hold_set set;
};

struct chunk {
    const char *name;
    uint64_t offset, turn;
};

/* The kernel copies to the start of a page much faster than to a few bytes past it. */
struct workspace {
    _Alignas(PAGE) char text[1 + CHUNK + CF_LONGEST_LINE];
    struct cf_hold_change changes[CHUNK / SHORTEST_ENTRY + 1];
};

static bool has_next(const struct cf_log_range *next)
{
    struct stat status;
    return fstatat(next->folder, next->part->name, &status, 0) == 0 &&
           next->offset < (uint64_t)status.st_size;
}

static bool take_chunk(struct reader *reader, struct chunk *chunk)
{
    struct cf_log_range *next = &reader->next;
    pthread_mutex_lock(&reader->chunk_lock);
    while (next->part < next->end && !has_next(next)) {
        next->part++;
        next->offset = 0;
    }
    uint32_t now = cf_tick_at(next->rewriter, next->rewriter->time);
    bool taken =
        next->part < next->end && !next->rewriter->stopping && (int32_t)(next->until - now) >= 0;
    if (taken) {
        *chunk = (struct chunk){next->part->name, next->offset, reader->chunks_taken++};
        next->offset += CHUNK;
    }
    pthread_mutex_unlock(&reader->chunk_lock);
    return taken;
}

/* A line belongs to the chunk that has the newline before it.  So a file's header is skipped. */
static size_t parse(const struct reader *reader, struct chunk chunk, struct workspace *workspace)
{
    int file = openat(reader->next.folder, chunk.name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return 0;
    }
    ssize_t got = pread(file, workspace->text, sizeof workspace->text, (off_t)chunk.offset);
    close(file);
    size_t size = got < 0 ? 0 : (size_t)got;
    const char *newline = memchr(workspace->text, '\n', RTE_MIN(size, (size_t)CHUNK));
    if (!newline) {
        return 0;
    }
    size_t skipped = (size_t)(newline + 1 - workspace->text);
    return cf_read_changes(newline + 1, RTE_MIN(size, (size_t)CHUNK + 1) - skipped, size - skipped,
                           reader->next.free_before, workspace->changes);
}

static void *work(void *argument)
{
    struct reader *reader = argument;
    struct workspace *workspace = aligned_alloc(PAGE, sizeof *workspace);
    if (!workspace) {
        cf_die("there is no memory to read the logs");
    }
    for (struct chunk chunk; take_chunk(reader, &chunk);) {
        size_t count = parse(reader, chunk, workspace);
        pthread_mutex_lock(&reader->set_lock);
        while (reader->chunks_applied != chunk.turn) {
            pthread_cond_wait(&reader->chunk_applied, &reader->set_lock);
        }
        cf_hold_set_apply(&reader->set, workspace->changes, count);
        reader->chunks_applied++;
        pthread_cond_broadcast(&reader->chunk_applied);
        pthread_mutex_unlock(&reader->set_lock);
    }
    free(workspace);
    return NULL;
}

struct cf_hold_set cf_read_log_range(const struct cf_log_range *range)
{
    struct reader reader = {.chunk_lock = PTHREAD_MUTEX_INITIALIZER,
                            .set_lock = PTHREAD_MUTEX_INITIALIZER,
                            .chunk_applied = PTHREAD_COND_INITIALIZER,
                            .next = *range};
    if (reader.next.offset > 0) {
        reader.next.offset--; /* Start at the newline before the first entry. */
    }
    pthread_t helpers[MAX_THREADS - 1];
    cpu_set_t allowed = {0};
    sched_getaffinity(0, sizeof allowed, &allowed);
    size_t threads = RTE_MIN((size_t)CPU_COUNT(&allowed), (size_t)MAX_THREADS);
    size_t started = 0;
    while (started + 1 < threads && pthread_create(&helpers[started], NULL, work, &reader) == 0) {
        started++;
    }
    work(&reader);
    while (started) {
        pthread_join(helpers[--started], NULL);
    }
    return reader.set;
}
