/* Tells controllers which ports are held, so that survivors can hold them down after a failover.
 *
 * A frame either lists them all, or adds those that the journals have had since the frame before.
 * Each client has a thread, so a slow one delays no other.  docs/formats.md describes the bytes. */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "carrier_nat/carrier.h"
#include "holddown/state.h"

enum {
    SLEEP_US = 2000,
    IDLE_SLEEP_US = 20000, /* With no carrier NAT. */
    LIST_INTERVAL = 5 * CF_TICKS_PER_SECOND,
    LISTED_PER_TICK = 8192, /* A long list is sent less often, to keep to a megabyte a second. */
};

struct frame {
    uint32_t replaces, now, holddown, count;
};

static bool send_frame(const struct cf_feed *feed, const struct cf_holds *holds, bool replaces)
{
    const struct cf_held_header *header = feed->held->header;
    struct frame frame = {replaces, cf_holddown_now(feed->held), header ? header->holddown : 0,
                          (uint32_t)holds->count};
    return cf_send_all(feed->client, &frame, sizeof frame) &&
           cf_send_all(feed->client, holds->all, holds->count * sizeof *holds->all);
}

/* Adds the allocations after `seen`, logged yet or not.  False if some have been overwritten. */
static bool add_journal_entries(struct cf_holddown *held, uint32_t *seen, struct cf_holds *holds)
{
    for (uint32_t i = 0; held->header && i < held->rewriter->lcore_count; i++) {
        const struct cf_journal *journal = &held->rewriter->lcores[i]->carrier->journal;
        uint32_t start = seen[i];
        uint32_t end = journal->added;
        for (; seen[i] != end && end - start < CF_JOURNAL_SIZE; seen[i]++) {
            const struct cf_nat_event *entry = &journal->entries[seen[i] % CF_JOURNAL_SIZE];
            bool is_block = entry->type == CF_NAT_EVENT_BLOCK;
            struct cf_hold hold = {.address = entry->public,
                                   .first = entry->port,
                                   .last = is_block ? entry->last_port : entry->port,
                                   .proto = is_block ? CF_EVERY_PROTOCOL : entry->proto,
                                   .chain = held->chains[entry->state % CF_MAX_TABLES]};
            if ((is_block || entry->type == CF_NAT_EVENT_MAP) && !cf_holds_add(holds, hold)) {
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
    struct cf_holddown *held = feed->held;
    struct cf_holds holds = {0};
    uint32_t seen[CF_MAX_LCORES] = {0};
    uint32_t changes = held->changes - 1;
    uint32_t list_due = 0;
    uint32_t last_sent = 0;
    for (bool good = true; good && !held->rewriter->stopping;) {
        usleep(held->header ? SLEEP_US : IDLE_SLEEP_US);
        uint32_t now = cf_holddown_now(held);
        if (held->awaits_scan) {
            continue;
        }
        holds.count = 0;
        bool lists = !add_journal_entries(held, seen, &holds) || changes != held->changes ||
                     (int32_t)(now - list_due) >= 0;
        if (lists) {
            changes = held->changes;
            /* A port is journalled just before it is put in its table, so let that finish. */
            cf_await_new_rounds(held->rewriter);
            holds.count = 0;
            good = cf_holddown_list_all(held, &holds);
            list_due =
                now + RTE_MAX((uint32_t)LIST_INTERVAL, (uint32_t)(holds.count / LISTED_PER_TICK));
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

bool cf_holddown_add_feed(struct cf_holddown *held, int client)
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

void cf_holddown_end_feeds(struct cf_holddown *held)
{
    for (uint32_t n = 0; n < CF_MAX_FEEDS; n++) {
        end_feed(&held->feeds[n]);
    }
}
