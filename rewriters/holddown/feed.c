/* Tells controllers which ports are held, so that an heir can rest them if this server is lost.
 *
 * A frame either lists them all, or adds those that the journals have had since the frame before.
 * Each client has a thread, so a slow one delays no other.  docs/formats.md describes the bytes.
 */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "carrier_nat/carrier.h"
#include "control/commands.h"
#include "holddown/state.h"

enum {
    NAP_US = 2000,
    IDLE_NAP_US = 20000,                   /* With no carrier NAT. */
    LISTS_APART = 5 * CF_TICKS_PER_SECOND, /* Or longer, to send no more than... */
    LISTED_PER_TICK = 8192,                /* ...a megabyte of them a second. */
};

struct frame {
    uint32_t replaces, now, rest, count;
};

static bool send_frame(const struct cf_feed *feed, const struct cf_holds *holds, bool replaces)
{
    const struct cf_held_header *header = feed->held->header;
    struct frame frame = {replaces, cf_held_now(feed->held), header ? header->rest : 0,
                          (uint32_t)holds->count};
    return cf_send_all(feed->client, (const char *)&frame, sizeof frame) &&
           cf_send_all(feed->client, (const char *)holds->all, holds->count * sizeof *holds->all);
}

/* Reads on from `seen`, whether or not the log has taken those entries.  False if some are gone. */
static bool add_news(struct cf_held_ports *held, uint32_t *seen, struct cf_holds *holds)
{
    for (uint32_t i = 0; held->header && i < held->rewriter->worker_count; i++) {
        const struct cf_journal *journal = &held->rewriter->workers[i]->carrier->journal;
        uint32_t start = seen[i];
        uint32_t end = journal->added;
        for (; seen[i] != end && end - start < CF_JOURNAL_SIZE; seen[i]++) {
            const struct cf_entry *entry = &journal->entries[seen[i] % CF_JOURNAL_SIZE];
            bool is_block = entry->news == CF_NEWS_BLOCK;
            struct cf_hold hold = {.address = entry->public,
                                   .first = entry->port,
                                   .last = is_block ? entry->last_port : entry->port,
                                   .proto = is_block ? CF_EVERY_PROTOCOL : entry->proto,
                                   .chain = held->chains[entry->state % CF_MAX_TABLES]};
            if ((is_block || entry->news == CF_NEWS_MAP) && !cf_holds_add(holds, hold)) {
                return false;
            }
        }
        seen[i] = end;
        if (journal->added - start >= CF_JOURNAL_SIZE) {
            return false;
        }
    }
    return true;
}

static void *feed_main(void *argument)
{
    struct cf_feed *feed = argument;
    struct cf_held_ports *held = feed->held;
    struct cf_holds holds = {0};
    uint32_t seen[CF_MAX_WORKERS] = {0};
    uint32_t changes = held->changes - 1;
    uint32_t list_due = 0;
    uint32_t last_sent = 0;
    for (bool good = true; good && !held->rewriter->stopping;) {
        usleep(held->header ? NAP_US : IDLE_NAP_US);
        uint32_t now = cf_held_now(held);
        if (held->uncertain) {
            continue;
        }
        holds.count = 0;
        bool lists = !add_news(held, seen, &holds) || changes != held->changes ||
                     (int32_t)(now - list_due) >= 0;
        if (lists) {
            changes = held->changes;
            cf_await_new_rounds(held->rewriter); /* A port is journalled before it has its slot. */
            holds.count = 0;
            good = cf_held_list(held, &holds);
            list_due =
                now + RTE_MAX((uint32_t)LISTS_APART, (uint32_t)(holds.count / LISTED_PER_TICK));
        }
        if (good && (lists || holds.count || now - last_sent >= CF_TICKS_PER_SECOND)) {
            good = send_frame(feed, &holds, lists);
            last_sent = now;
        }
    }
    free(holds.all);
    shutdown(feed->client, SHUT_RDWR);
    feed->finished = true;
    return NULL;
}

static void end_feed(struct cf_feed *feed)
{
    if (feed->started) {
        shutdown(feed->client, SHUT_RDWR);
        pthread_join(feed->thread, NULL);
        close(feed->client);
        feed->started = false;
    }
}

bool cf_held_feed(struct cf_held_ports *held, int client)
{
    for (uint32_t n = 0; held && n < CF_MAX_FEEDS; n++) {
        struct cf_feed *feed = &held->feeds[n];
        if (!feed->started || feed->finished) {
            end_feed(feed);
            *feed = (struct cf_feed){.held = held, .client = client};
            feed->started = pthread_create(&feed->thread, NULL, feed_main, feed) == 0;
            return feed->started;
        }
    }
    return false;
}

void cf_held_end_feeds(struct cf_held_ports *held)
{
    for (uint32_t n = 0; n < CF_MAX_FEEDS; n++) {
        end_feed(&held->feeds[n]);
    }
}

const char *cf_ask_for_feed(const struct cf_request *request)
{
    request->client->wants_feed = request->rewriter->held != NULL;
    return request->rewriter->held ? NULL : "without --log it hands out no ports";
}
