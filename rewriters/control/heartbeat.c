/* Tells controllers, many times a second, that the cores run and whether the link carries anything.
 *
 * It has a thread of its own, so that neither a long command nor a slow disk looks like a death.
 */
#include <sys/socket.h>
#include <unistd.h>

#include "io/json.h"
#include "io/rewriter.h"

enum { INTERVAL_US = 40000, LISTENERS = 4 };

static _Atomic int listeners[LISTENERS] = {-1, -1, -1, -1};

bool cf_heartbeat_add(int client)
{
    for (int i = 0; i < LISTENERS; i++) {
        if (atomic_compare_exchange_strong(&listeners[i], &(int){-1}, client)) {
            return true;
        }
    }
    return false;
}

struct progress {
    uint64_t now[CF_MAX_LCORES], before[CF_MAX_LCORES];
    json_int_t times;
};

/* Counts one more time if every lcore's count has moved since the last, and returns the times. */
static json_int_t advance(struct progress *progress, uint32_t cores)
{
    for (uint32_t i = 0; i < cores; i++) {
        if (progress->now[i] == progress->before[i]) {
            return progress->times;
        }
    }
    memcpy(progress->before, progress->now, sizeof progress->now);
    return ++progress->times;
}

static json_t *links_json(const struct cf_rewriter *rewriter)
{
    json_t *links = json_array();
    for (uint32_t n = 0; n < rewriter->device_count; n++) {
        links = cf_json_append(links, json_boolean(rewriter->links.in_use >> n & 1));
    }
    return links;
}

/* Looks at the cores and the links, and returns the heartbeat. */
static json_t *take_pulse(struct cf_rewriter *rewriter)
{
    static struct progress running;
    static struct progress idling;
    json_int_t received = 0;
    json_int_t echoes = 0;
    for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
        const struct cf_counters *counters = &rewriter->lcores[i]->counters;
        running.now[i] = counters->rounds;
        idling.now[i] = counters->idle_rounds;
        received += (json_int_t)counters->received;
        echoes += (json_int_t)counters->drops[CF_DROP_BEACON];
    }
    json_int_t idle_before = idling.times;
    json_int_t idle = advance(&idling, rewriter->lcore_count);
    if (cf_is_bundled(rewriter)) {
        cf_links_update(rewriter, idle == idle_before);
    }
    return json_pack("{s:I, s:I, s:I, s:I, s:o}", "beats", advance(&running, rewriter->lcore_count),
                     "received", received, "echoes", echoes, "idle", idle, "links",
                     links_json(rewriter));
}

/* The control thread may free a program at any time, so the pointers are only compared. */
static bool has_program(const struct cf_rewriter *rewriter)
{
    for (uint32_t n = 0; n < CF_ORIGINS; n++) {
        if (__atomic_load_n(&rewriter->programs[n], __ATOMIC_RELAXED)) {
            return true;
        }
    }
    return false;
}

void *cf_heartbeat_main(void *argument)
{
    struct cf_rewriter *rewriter = argument;
    bool was_heard = false;
    for (; !rewriter->stopping; usleep(INTERVAL_US)) {
        char *line = cf_json_line(take_pulse(rewriter));
        ssize_t size = line ? (ssize_t)strlen(line) : 0;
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
        free(line);
        /* While the rewriter can forward, its beacons outlast the controller's connection.  By
         * counting them in the switch, the controller tells a cut connection from a death.  A
         * bundle needs them in any case, unless it takes in frames only when told to. */
        was_heard |= heard;
        bool watches_links = cf_is_bundled(rewriter) && !rewriter->settings.stepped;
        if (heard || ((was_heard || watches_links) && has_program(rewriter))) {
            rewriter->beacons_due++;
        }
    }
    return NULL;
}
