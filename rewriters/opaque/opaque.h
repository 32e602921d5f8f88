/* Opaque functions that run as workers on shared rings.  docs/foreign.md describes them.
 *
 * A channel is one such function of one chain: a socket, and an account on each core.  It lasts for
 * as long as some generation of the chain names it, so its worker stays attached across a change.
 * The control thread opens and closes channels (channels.c).  Cores lend frames (offload.c).
 */
#pragma once

#include <sys/un.h>

#include "io/rewriter.h"
#include "opaque/ring.h"

/* Of each pool of buffers, one in so many may be on loan.  Cores and channels have equal shares. */
enum { CF_LOAN_FRACTION = 4 };

struct cf_account {
    cf_counter lent, returned;
    cf_counter judged[CF_NONSENSE + 1];
    cf_counter unjudged; /* Dropped, or let through if the function fails open. */
    cf_counter stalls;
    uint32_t long_loans;
    struct cf_lane lane;
} __attribute__((aligned(CF_CACHE_LINE)));

struct cf_channel {
    uint32_t chain;
    char chain_name[CF_LONGEST_NAME + 1], name[CF_LONGEST_WORKER + 1];
    struct sockaddr_un address;
    int listener, client;   /* The second is -1 while no worker is attached. */
    struct cfw_ring *rings; /* By core.  Each worker that attaches gets new ones. */
    struct cf_arena arena;
    struct cf_account *accounts; /* By core. */
};

/* channels.c */

/* Before these CF_ORIGINS programs go live: opens the channels that they lack, and waits for the
 * frames that are on loan from programs that go.  Returns NULL, or what went wrong. */
const char *cf_open_channels(struct cf_rewriter *rewriter, struct cf_program *const *programs);

/* Closes those that no loaded program names, or all once the rewriter is stopping. */
void cf_close_channels(struct cf_rewriter *rewriter);

/* When `channel_events` is readable: lets workers attach, and notices those that have gone. */
void cf_tend_channels(struct cf_rewriter *rewriter);

void cf_print_channels(const struct cf_rewriter *rewriter, FILE *out);

/* offload.c */

/* Before the engine removes the burst's tags: notes which generation each frame is for. */
void cf_note_generations(struct cf_worker *worker);

/* Of the burst's frames `set`, which leave by `port`: gives up those for which that leads to a
 * ring. Returns the others. */
cf_set cf_lend_among(struct cf_worker *worker, struct rte_mbuf **buffers, cf_set set,
                     uint32_t port);

/* Likewise for one packet.  False if its exit leads to no ring. */
bool cf_lend_packet(struct cf_worker *worker, const struct cf_packet *packet,
                    struct rte_mbuf *buffer);

typedef void cf_resume_fn(struct cf_worker *worker, struct rte_mbuf **buffers, uint32_t count);

/* Wakes workers, writes off those that have stalled, and gives `resume` the frames that are back,
 * tagged as unsorted.  Returns how many loans have ended. */
uint32_t cf_tend_loans(struct cf_worker *worker, cf_resume_fn *resume);

/* On the worker's core: ends a channel's loans, and goes on with this ring, or with none. */
void cf_replace_ring(struct cf_worker *worker, uint32_t channel, struct cfw_ring *ring);
