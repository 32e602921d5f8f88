/* Opaque functions that run as workers on shared rings.  docs/foreign.md describes them.
 *
 * A channel is one such function of one chain: a socket, and a queue on each lcore.  It lasts for
 * as long as some generation of the chain names it, so its worker stays attached across a change.
 * The control thread opens and closes channels (channels.c).  Lcores offload frames (offload.c). */
#pragma once

#include <sys/un.h>

#include "io/json.h"
#include "io/rewriter.h"
#include "opaque/ring.h"

/* One buffer in so many may be in flight.  Lcores and channels have equal shares of those. */
enum { CF_OFFLOAD_FRACTION = 4 };

struct cf_channel_queue {
    cf_counter offloaded, returned;
    cf_counter judged[CF_BAD_VERDICT + 1];
    cf_counter unjudged; /* Dropped, or let through if the function fails open. */
    cf_counter stalls;
    uint32_t long_in_flight;
    struct cf_ring ring;
} __attribute__((aligned(CF_CACHE_LINE)));

struct cf_channel {
    uint32_t chain;
    char chain_name[CF_LONGEST_NAME + 1], name[CF_LONGEST_WORKER + 1];
    struct sockaddr_un address;
    int listener, client;   /* `client` is -1 while no worker is attached. */
    struct cfw_ring *rings; /* By core.  Each worker that attaches gets new ones. */
    struct cf_arena arena;
    struct cf_channel_queue *queues; /* By core. */
};

/* channels.c */

/* Before these CF_ORIGINS programs go live: opens the channels that they lack, and waits for the
 * frames in flight of the programs that go.  Returns NULL, or what went wrong. */
const char *cf_open_channels(struct cf_rewriter *rewriter, struct cf_program *const *programs);

/* Closes the channels that no loaded program names, or all once the rewriter is stopping. */
void cf_close_channels(struct cf_rewriter *rewriter);

/* When `channel_events` is readable: lets workers attach, and notices those that have gone. */
void cf_poll_channels(struct cf_rewriter *rewriter);

json_t *cf_channels_json(const struct cf_rewriter *rewriter);

/* offload.c */

/* Before the engine removes the burst's tags: notes which generation each frame is for. */
void cf_note_generations(struct cf_lcore *lcore);

/* `set` is the burst's frames that leave by `port`.  Offloads those for whose generation that port
 * leads to a ring, and returns the others. */
cf_set cf_offload_burst(struct cf_lcore *lcore, struct rte_mbuf **buffers, cf_set set,
                        uint32_t port);

/* Offloads one packet.  False if its exit leads to no ring. */
bool cf_offload_packet(struct cf_lcore *lcore, const struct cf_packet *packet,
                       struct rte_mbuf *buffer);

typedef void cf_resume_fn(struct cf_lcore *lcore, struct rte_mbuf **buffers, uint32_t count);

/* Wakes workers, gives up on those that have stalled, and gives `resume` the frames that are back,
 * tagged as unclassified.  Returns how many frames are no longer in flight. */
uint32_t cf_offload_poll(struct cf_lcore *lcore, cf_resume_fn *resume);

/* Runs on the lcore: recalls a channel's frames, and goes on with this ring, or with none. */
void cf_replace_ring(struct cf_lcore *lcore, uint32_t channel, struct cfw_ring *ring);
