/* Tells controllers, many times a second, that the cores run and whether the link carries anything.
 *
 * It has a thread of its own, so that neither a long command nor a slow disk looks like a death.
 */
#include <inttypes.h>
#include <sys/socket.h>
#include <unistd.h>

#include "io/rewriter.h"

enum { APART_US = 40000, LISTENERS = 4 };

static _Atomic int listeners[LISTENERS] = {-1, -1, -1, -1};

bool cf_pulse_add(int client)
{
    for (int i = 0; i < LISTENERS; i++) {
        if (atomic_compare_exchange_strong(&listeners[i], &(int){-1}, client)) {
            return true;
        }
    }
    return false;
}

struct tally {
    uint64_t now[CF_MAX_WORKERS], before[CF_MAX_WORKERS];
    uint64_t times;
};

/* Returns how often the counts of all cores have been seen to move on. */
static uint64_t advance(struct tally *tally, uint32_t cores)
{
    for (uint32_t i = 0; i < cores; i++) {
        if (tally->now[i] == tally->before[i]) {
            return tally->times;
        }
    }
    memcpy(tally->before, tally->now, sizeof tally->now);
    return ++tally->times;
}

static int describe(const struct cf_rewriter *rewriter, char *line, size_t size)
{
    static struct tally running;
    static struct tally idling;
    uint64_t received = 0;
    uint64_t echoes = 0;
    for (uint32_t i = 0; i < rewriter->worker_count; i++) {
        const struct cf_counters *counters = &rewriter->workers[i]->counters;
        running.now[i] = counters->rounds;
        idling.now[i] = counters->idle_rounds;
        received += counters->received;
        echoes += counters->drops[CF_DROP_BEACON];
    }
    return snprintf(line, size,
                    "{\"beats\":%" PRIu64 ",\"received\":%" PRIu64 ",\"echoes\":%" PRIu64
                    ",\"idle\":%" PRIu64 "}\n",
                    advance(&running, rewriter->worker_count), received, echoes,
                    advance(&idling, rewriter->worker_count));
}

/* The programs are the control thread's, so the pointers are not followed. */
static bool has_program(const struct cf_rewriter *rewriter)
{
    for (uint32_t n = 0; n < CF_ORIGINS; n++) {
        if (__atomic_load_n(&rewriter->programs[n], __ATOMIC_RELAXED)) {
            return true;
        }
    }
    return false;
}

void *cf_pulse_main(void *argument)
{
    struct cf_rewriter *rewriter = argument;
    bool was_heard = false;
    for (; !rewriter->stopping; usleep(APART_US)) {
        char line[160];
        int size = describe(rewriter, line, sizeof line);
        bool heard = false;
        for (int i = 0; i < LISTENERS; i++) {
            int client = listeners[i];
            if (client >= 0 &&
                send(client, line, (size_t)size, MSG_DONTWAIT | MSG_NOSIGNAL) != size) {
                close(client); /* It has gone, or has read nothing for a long time. */
                listeners[i] = -1;
            }
            heard |= client >= 0;
        }
        /* While it can forward, beacons outlast the controller's connection.  By counting them in
         * the switch, the controller tells a cut connection from a death. */
        was_heard |= heard;
        rewriter->beacons_due += heard || (was_heard && has_program(rewriter));
    }
    return NULL;
}
