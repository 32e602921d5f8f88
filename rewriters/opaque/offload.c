/* An lcore offloads frames to workers, and takes them back.
 *
 * A frame comes back to the generation that sent it, so it never meets half of each of two chains.
 */
#include <rte_cycles.h>

#include "io/dispatch.h"
#include "opaque/opaque.h"
#include "packet/tag.h"

enum {
    /* A buffer's `port`, which every device sets, counts a frame's offloads from here up. */
    FIRST_PASS = 0x8000,
    MAX_PASSES = 255,
    REPLAY_STALL_MS = 10000, /* A busy machine must not change what a replay gives. */
};

/* A frame's path through a function, by the rack's ports. */
struct path {
    const struct cf_attachment *function; /* NULL if the port leads to none. */
    const struct cf_program *program;
    enum cfw_side side;
    uint8_t origin; /* The generation, and the port by which it gets there. */
};

CF_INLINE struct path path_from(const struct cf_lcore *lcore, uint32_t origin)
{
    const struct cf_program *program = lcore->engine.catalog->by_origin[origin];
    uint32_t port = origin & CF_MAX_PORTS;
    const struct cf_attachment *function = program ? program->leads_to[port] : NULL;
    return (struct path){function, program, function && port == function->ports[CFW_OUTSIDE],
                         (uint8_t)origin};
}

/* The path of a frame that comes back.  Its program may have been replaced meanwhile. */
CF_INLINE struct path return_path(const struct cf_lcore *lcore, uint32_t channel, uint32_t origin)
{
    struct path path = path_from(lcore, origin);
    path.function = path.function && path.function->channel == channel ? path.function : NULL;
    return path;
}

CF_INLINE struct cf_channel_queue *queue_of(const struct cf_lcore *lcore, uint32_t channel)
{
    return &lcore->rewriter->channels[channel]->queues[lcore->index];
}

CF_INLINE void tag(struct rte_mbuf *buffer, struct path path, bool answers)
{
    uint32_t port = path.function->ports[answers ? path.side : !path.side];
    cf_fit(buffer, cf_tag_unclassified(rte_pktmbuf_mtod(buffer, uint8_t *), path.program, port),
           buffer->data_len + (uint32_t)CF_VLAN_BYTES);
}

/* The lcore takes a tagged frame up again in its next round. */
static void requeue(struct cf_lcore *lcore, struct rte_mbuf *buffer)
{
    lcore->polls_handoff_ring = true;
    cf_count(&lcore->counters.passed_on, 1);
    cf_hand_over(lcore, buffer, lcore->index);
}

static void fail(struct cf_lcore *lcore, struct cf_channel_queue *queue, struct rte_mbuf *buffer,
                 struct path path, uint32_t why)
{
    cf_count(&queue->unjudged, 1);
    if (path.function && path.function->fails_open) {
        tag(buffer, path, false);
        requeue(lcore, buffer);
    } else {
        cf_discard(lcore, &buffer, 1, why);
    }
}

static struct cf_ring_limits limits_of(const struct cf_rewriter *rewriter,
                                       const struct cf_attachment *function)
{
    uint64_t microsecond = rte_get_tsc_hz() / 1000000;
    uint32_t max_in_flight = rewriter->max_in_flight;
    uint64_t timeout = rewriter->settings.manual_clock ? REPLAY_STALL_MS : function->stall_ms;
    return (struct cf_ring_limits){
        max_in_flight, RTE_MIN(function->threshold, (max_in_flight + 1) / 2),
        function->timeout_us * microsecond / CF_AGE_FRACTION, timeout * 1000 * microsecond};
}

/* False if the frame has gone round too often. */
CF_INLINE bool count_pass(struct rte_mbuf *buffer)
{
    uint16_t passes = (uint16_t)(buffer->port - FIRST_PASS);
    buffer->port = passes > MAX_PASSES ? FIRST_PASS + 1 : buffer->port + 1;
    return passes != MAX_PASSES;
}

static void offload(struct cf_lcore *lcore, struct rte_mbuf **buffers, uint32_t count,
                    struct path path)
{
    const struct cf_rewriter *rewriter = lcore->rewriter;
    struct cf_channel_queue *queue = queue_of(lcore, path.function->channel);
    struct cf_ring *ring = &queue->ring;
    struct cf_in_flight sent = {.since = rte_rdtsc(), .origin = path.origin};
    bool served = cf_ring_is_served(ring);
    uint32_t before = ring->head;
    ring->limits = limits_of(rewriter, path.function);
    for (uint32_t i = 0; i < count; i++) {
        struct rte_mbuf *buffer = sent.buffer = buffers[i];
        sent.room = (uint16_t)(buffer->data_len + path.function->growth);
        sent.is_long = buffer->pool == rewriter->long_pool;
        if (CF_UNLIKELY(!count_pass(buffer))) {
            cf_discard(lcore, &buffers[i], 1, CF_DROP_LOOP);
        } else if (CF_UNLIKELY(!served)) {
            fail(lcore, queue, buffer, path, CF_DROP_NO_WORKER);
        } else if ((sent.is_long && queue->long_in_flight >= rewriter->max_long_in_flight) ||
                   !cf_ring_enqueue(ring, rte_pktmbuf_mtod(buffer, uint8_t *), buffer->data_len,
                                    path.side, sent)) {
            fail(lcore, queue, buffer, path, CF_DROP_WORKER_FULL);
        } else {
            queue->long_in_flight += sent.is_long;
        }
    }
    if (ring->head != before) {
        cf_ring_publish(ring);
        lcore->busy_channels |= (cf_set)1 << path.function->channel;
        cf_count(&queue->offloaded, ring->head - before);
        cf_count(&lcore->counters.offloaded, ring->head - before);
    }
}

void cf_note_generations(struct cf_lcore *lcore)
{
    const struct cf_burst *burst = &lcore->burst;
    if (burst->port != CF_TAGGED) {
        lcore->generation_1 =
            lcore->engine.catalog->current->allocation.generation ? ~(cf_set)0 : 0;
        return;
    }
    cf_set generation_1 = 0;
    for (uint32_t i = 0; i < burst->count; i++) {
        const uint8_t *frame = burst->frames[i];
        bool labelled = (frame[CF_IP] & CF_TAG_KIND >> 8) == CF_TAG_SHARD >> 8;
        generation_1 |= (cf_set)(frame[labelled ? CF_LABEL : CF_IP + 1] >> 7) << i;
    }
    lcore->generation_1 = generation_1;
}

cf_set cf_offload_burst(struct cf_lcore *lcore, struct rte_mbuf **buffers, cf_set set,
                        uint32_t port)
{
    const struct cf_burst *burst = &lcore->burst;
    for (uint32_t generation = 0; generation < 2; generation++) {
        cf_set own = set & (generation ? lcore->generation_1 : ~lcore->generation_1);
        struct path path = path_from(lcore, cf_origin(generation, port));
        if (own && path.function) {
            struct rte_mbuf *chosen[CF_MAX_BURST];
            uint32_t count = 0;
            CF_FOR_EACH (i, own) {
                cf_fit(chosen[count++] = buffers[i], burst->frames[i], burst->lengths[i]);
            }
            offload(lcore, chosen, count, path);
            set ^= own;
        }
    }
    return set;
}

bool cf_offload_packet(struct cf_lcore *lcore, const struct cf_packet *packet,
                       struct rte_mbuf *buffer)
{
    struct path path =
        path_from(lcore, cf_origin(packet->program->allocation.generation, packet->to));
    if (!path.function) {
        return false;
    }
    cf_fit(buffer, packet->data, packet->length);
    offload(lcore, &buffer, 1, path);
    return true;
}

/* Puts what the worker made in the frame's own buffer, or in a longer one.  NULL if it is lost. */
static struct rte_mbuf *copy_out(struct cf_lcore *lcore, struct rte_mbuf *buffer,
                                 const struct cf_ring_result *result)
{
    if (CF_UNLIKELY(result->length > (uint32_t)buffer->buf_len - buffer->data_off)) {
        bool fits = result->length <= CF_LONGEST_FRAME;
        struct rte_mbuf *longer = fits ? rte_pktmbuf_alloc(lcore->rewriter->long_pool) : NULL;
        if (!longer) {
            cf_discard(lcore, &buffer, 1, fits ? CF_DROP_NO_BUFFER : CF_DROP_TOO_LONG);
            return NULL;
        }
        longer->port = buffer->port;
        rte_pktmbuf_free(buffer);
        buffer = longer;
    }
    uint8_t *frame = rte_pktmbuf_mtod(buffer, uint8_t *);
    cf_fit(buffer, memcpy(frame, result->bytes, result->length), result->length);
    return buffer;
}

/* Takes back a finished frame.  Returns it, tagged for its way on, or NULL if it is dropped. */
CF_INLINE struct rte_mbuf *take(struct cf_lcore *lcore, struct cf_channel_queue *queue,
                                uint32_t channel)
{
    struct cf_ring_result result;
    const struct cf_in_flight *sent = cf_ring_dequeue(&queue->ring, &result);
    struct rte_mbuf *buffer = sent->buffer;
    struct path path = return_path(lcore, channel, sent->origin);
    queue->long_in_flight -= sent->is_long;
    cf_count(&queue->judged[result.verdict], 1);
    if (result.verdict == CFW_DROP || result.verdict == CF_BAD_VERDICT || !path.function) {
        uint32_t why = result.verdict == CFW_DROP ? CF_DROP_WORKER : CF_DROP_WORKER_FAULT;
        cf_discard(lcore, &buffer, 1, path.function ? why : CF_DROP_NO_PROGRAM);
        return NULL;
    }
    if (result.verdict != CFW_PASS) {
        buffer = copy_out(lcore, buffer, &result);
    }
    if (buffer) {
        tag(buffer, path, result.verdict == CFW_ANSWER);
    }
    return buffer;
}

/* Call it only once all that the frames cause has been counted: see cf_handoffs_done. */
static void count_returns(struct cf_lcore *lcore, uint32_t channel, uint32_t count)
{
    struct cf_channel_queue *queue = queue_of(lcore, channel);
    cf_count(&queue->returned, count);
    cf_count(&lcore->counters.returned, count);
    if (!cf_ring_in_flight(&queue->ring)) {
        lcore->busy_channels &= ~((cf_set)1 << channel);
    }
}

/* Takes back every frame in flight.  The verdicts that the worker has published hold. */
static uint32_t recall_all(struct cf_lcore *lcore, uint32_t channel)
{
    struct cf_channel_queue *queue = queue_of(lcore, channel);
    uint32_t count = cf_ring_in_flight(&queue->ring);
    while (cf_ring_finished(&queue->ring)) {
        struct rte_mbuf *buffer = take(lcore, queue, channel);
        if (buffer) {
            requeue(lcore, buffer);
        }
    }
    while (cf_ring_in_flight(&queue->ring)) {
        const struct cf_in_flight *sent = cf_ring_abandon(&queue->ring);
        fail(lcore, queue, sent->buffer, return_path(lcore, channel, sent->origin),
             CF_DROP_NO_WORKER);
    }
    queue->long_in_flight = 0;
    cf_flush(lcore);
    count_returns(lcore, channel, count);
    return count;
}

static uint32_t poll_channel(struct cf_lcore *lcore, uint32_t channel, cf_resume_fn *resume)
{
    struct cf_channel_queue *queue = queue_of(lcore, channel);
    struct cf_ring *ring = &queue->ring;
    uint64_t now = rte_rdtsc();
    uint32_t count = RTE_MIN(cf_ring_finished(ring), (uint32_t)CF_MAX_BURST);
    cf_ring_wake_if_due(ring, now);
    if (!count && cf_ring_is_overdue(ring, now)) {
        cf_count(&queue->stalls, 1);
        cf_ring_wake(ring); /* The worker must finish what it has, to recover. */
        return recall_all(lcore, channel);
    }
    struct rte_mbuf *buffers[CF_MAX_BURST];
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        buffers[kept] = take(lcore, queue, channel);
        kept += buffers[kept] != NULL; /* No branch, since verdicts are hard to predict. */
    }
    if (kept) {
        resume(lcore, buffers, kept);
    }
    count_returns(lcore, channel, count);
    return count;
}

uint32_t cf_offload_poll(struct cf_lcore *lcore, cf_resume_fn *resume)
{
    uint32_t count = 0;
    CF_FOR_EACH (channel, lcore->busy_channels) {
        count += poll_channel(lcore, (uint32_t)channel, resume);
    }
    return count;
}

void cf_replace_ring(struct cf_lcore *lcore, uint32_t channel, struct cfw_ring *shared)
{
    recall_all(lcore, channel);
    cf_ring_reset(&queue_of(lcore, channel)->ring, shared);
}
