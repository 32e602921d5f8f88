#include "io/dispatch.h"

#include "actions/actions.h"
#include "opaque/opaque.h"
#include "packet/fragment.h"
#include "packet/tag.h"

static void flush_handoffs(struct cf_lcore *lcore, uint32_t other)
{
    struct cf_handoff_batch *batch = &lcore->handoffs[other];
    struct rte_ring *handoff_ring = lcore->rewriter->lcores[other]->handoff_ring;
    uint32_t taken =
        rte_ring_enqueue_burst(handoff_ring, (void **)batch->buffers, batch->count, NULL);
    if (CF_UNLIKELY(taken < batch->count)) {
        cf_discard(lcore, batch->buffers + taken, batch->count - taken, CF_DROP_RING_FULL);
    }
    cf_count(&lcore->counters.handed_out, taken);
    batch->count = 0;
}

void cf_hand_over(struct cf_lcore *lcore, struct rte_mbuf *buffer, uint32_t owner)
{
    struct cf_handoff_batch *batch = &lcore->handoffs[owner];
    *cf_tables_version_of(buffer) = lcore->engine.tables->version;
    batch->buffers[batch->count++] = buffer;
    lcore->pending_handoffs |= (cf_set)1 << owner;
    if (batch->count == CF_MAX_BURST) {
        flush_handoffs(lcore, owner);
    }
}

void cf_flush(struct cf_lcore *lcore)
{
    CF_FOR_EACH (other, lcore->pending_handoffs) {
        flush_handoffs(lcore, (uint32_t)other);
    }
    lcore->pending_handoffs = 0;
}

static void steer(struct cf_lcore *lcore, struct cf_packet *packet, struct rte_mbuf *buffer)
{
    uint32_t owner =
        atomic_load_explicit(&lcore->rewriter->owners[packet->to], memory_order_relaxed);
    if (packet->steered == CF_MAX_STEERS) {
        cf_discard(lcore, &buffer, 1, CF_DROP_LOOP);
        return;
    }
    bool also_to_switch = cf_is_unsteered_arp(packet) && !lcore->rewriter->settings.software &&
                          lcore->rewriter->roles[packet->to] >= CF_FROZEN && owner != CF_ELSEWHERE;
    cf_tag_steer(packet);
    cf_fit(buffer, packet->data, packet->length);
    struct rte_mbuf *copy =
        also_to_switch ? rte_pktmbuf_copy(buffer, lcore->rewriter->pool, 0, UINT32_MAX) : NULL;
    if (copy) {
        cf_transmit_to_switch(lcore, &copy, 1);
    }
    if (owner == CF_ELSEWHERE) {
        cf_count(&lcore->counters.steered, 1);
        cf_transmit_to_switch(lcore, &buffer, 1);
    } else {
        cf_count(&lcore->counters.passed_on, packet->steered == 0);
        cf_hand_over(lcore, buffer, owner);
    }
}

/* Limits on the new packets that one packet may cause.  They end copies that go round a loop, but
 * leave room for a loop that only a TTL of 255 ends. */
enum { MAX_SPAWNED = 4 * CF_MAX_HELD, MAX_DEPTH = 512 };

struct spawner {
    struct cf_sink sink;
    struct cf_lcore *lcore;
    uint32_t spawned, depth;
    const struct cf_snapshot *original; /* The frame as it arrived, while there is a capture. */
};

static void spawn(struct spawner *spawner, const struct cf_packet *parent);

/* A buffer for a new packet, or NULL if that is dropped. */
static struct rte_mbuf *allocate(struct spawner *spawner, uint32_t length)
{
    const struct cf_rewriter *rewriter = spawner->lcore->rewriter;
    uint32_t why = length > CF_LONGEST_FRAME ? CF_DROP_TOO_LONG : CF_DROP_LOOP;
    struct rte_mbuf *buffer = NULL;
    if (length <= CF_LONGEST_FRAME && spawner->spawned++ < MAX_SPAWNED &&
        spawner->depth < MAX_DEPTH) {
        bool fits = length <= rewriter->settings.buffer_size;
        buffer = rte_pktmbuf_alloc(fits ? rewriter->pool : rewriter->long_pool);
        why = CF_DROP_NO_BUFFER;
    }
    if (!buffer) {
        cf_count(&spawner->lcore->counters.drops[why], 1);
    }
    return buffer;
}

/* Takes a new packet through the rest of the chain, by itself, and gives up its buffer. */
/* NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it. */
static void finish(struct spawner *spawner, struct cf_packet *packet, struct rte_mbuf *buffer)
{
    struct cf_lcore *lcore = spawner->lcore;
    cf_run_slow_path(&lcore->engine, packet);
    if (CF_UNLIKELY(lcore->capture)) {
        cf_capture_spawned(lcore->capture, packet, spawner->original);
    }
    if (packet->verdict == CF_SEND && cf_offload_packet(lcore, packet, buffer)) {
        return;
    }
    if (packet->verdict == CF_SEND) {
        bool software = lcore->rewriter->settings.software;
        cf_fit(buffer, software ? packet->data : cf_tag_exit(packet->data, packet->to),
               packet->length + (software ? 0U : CF_VLAN_BYTES));
        cf_count(&lcore->counters.sent[packet->to], 1);
        if (software) {
            cf_transmit(lcore, packet->to, &buffer, 1);
        } else {
            cf_transmit_to_switch(lcore, &buffer, 1);
        }
    } else if (packet->verdict == CF_STEER) {
        steer(lcore, packet, buffer);
    } else if (packet->verdict == CF_SPAWN) {
        spawn(spawner, packet);
        rte_pktmbuf_free(buffer);
    } else {
        cf_discard(lcore, &buffer, 1, packet->verdict);
    }
}

static void send_new(struct cf_sink *sink, const struct cf_packet *like, const struct cf_link *from,
                     const uint8_t *head, uint32_t head_length, const uint8_t *tail,
                     uint32_t tail_length)
{
    struct spawner *spawner = (struct spawner *)sink;
    struct rte_mbuf *buffer = from ? allocate(spawner, head_length + tail_length) : NULL;
    if (buffer) {
        struct cf_packet packet = *like;
        packet.data = rte_pktmbuf_mtod(buffer, uint8_t *);
        packet.length = (uint16_t)(head_length + tail_length);
        memcpy(packet.data, head, head_length);
        memcpy(packet.data + head_length, tail, tail_length);
        cf_packet_parse(&packet, packet.program->plain);
        packet.node = from->to[packet.plain];
        finish(spawner, &packet, buffer);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void split(struct spawner *spawner, const struct cf_packet *whole)
{
    uint32_t done = 0;
    struct rte_mbuf *buffer;
    for (bool more = true; more && (buffer = allocate(spawner, whole->node->split.mtu + CF_IP));) {
        struct cf_packet piece = {.data = rte_pktmbuf_mtod(buffer, uint8_t *)};
        more = cf_fragment(whole, &done, &piece);
        finish(spawner, &piece, buffer);
        /* The first fragment makes the deferred lookups.  If those fail, the rest are not sent. */
        more &= piece.verdict != CF_DROP_NO_PORT && piece.verdict != CF_DROP_TABLE_FULL;
    }
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void spawn(struct spawner *spawner, const struct cf_packet *parent)
{
    spawner->depth++;
    if (parent->node->kind == CF_NODE_SPLIT) {
        split(spawner, parent);
    } else {
        cf_spawn(&spawner->lcore->engine, parent, &spawner->sink);
    }
    spawner->depth--;
}

bool cf_run_task(struct cf_lcore *lcore, cf_task_fn *task, void *argument)
{
    struct spawner spawner = {.sink = {send_new}, .lcore = lcore};
    lcore->task_sink = &spawner.sink;
    bool more = task(&lcore->engine, argument);
    lcore->task_sink = NULL;
    cf_flush(lcore);
    return more;
}

CF_INLINE uint32_t gather(struct rte_mbuf **to, struct rte_mbuf *const *buffers, cf_set set)
{
    uint32_t count = 0;
    CF_FOR_EACH (i, set) {
        to[count++] = buffers[i];
    }
    return count;
}

/* Acts on the fates of the frames in `among`, none of which spawns.  All that leave by one
 * exit keep their order. */
static void dispatch_some(struct cf_lcore *lcore, struct rte_mbuf **buffers, cf_set among)
{
    struct cf_burst *burst = &lcore->burst;
    bool software = lcore->rewriter->settings.software;
    struct rte_mbuf *chosen[CF_MAX_BURST];
    uint32_t tagged = 0;
    for (uint32_t n = 0; n < burst->found_count; n++) {
        uint32_t fate = burst->found[n];
        cf_set set = burst->fates[fate] & among;
        if (CF_UNLIKELY(lcore->engine.catalog->offloads) && fate >= CF_EXIT) {
            set = cf_offload_burst(lcore, buffers, set, fate - CF_EXIT);
            if (!set) {
                continue;
            }
        }
        if (fate == CF_STEER) {
            CF_FOR_EACH (i, set) {
                steer(lcore, &burst->packets[i], buffers[i]);
            }
        } else if (fate < CF_DROP_COUNT) {
            CF_FOR_EACH (i, fate == CF_DROP_BEACON ? set : 0) {
                cf_note_echo(lcore, burst->frames[i]);
            }
            cf_discard(lcore, chosen + tagged, gather(chosen + tagged, buffers, set), fate);
        } else if (fate >= CF_EXIT && software) {
            CF_FOR_EACH (i, burst->port == CF_TAGGED ? set : set & burst->resized) {
                cf_fit(buffers[i], burst->frames[i], burst->lengths[i]);
            }
            bool all = set == cf_set_of_first(burst->count);
            uint32_t count = all ? burst->count : gather(chosen, buffers, set);
            cf_count(&lcore->counters.sent[fate - CF_EXIT], count);
            cf_transmit(lcore, fate - CF_EXIT, all ? buffers : chosen, count);
        } else if (fate >= CF_EXIT) {
            uint32_t before = tagged;
            CF_FOR_EACH (i, set) {
                cf_fit(chosen[tagged++] = buffers[i], cf_tag_exit(burst->frames[i], fate - CF_EXIT),
                       burst->lengths[i] + CF_VLAN_BYTES);
            }
            cf_count(&lcore->counters.sent[fate - CF_EXIT], tagged - before);
        }
    }
    if (tagged) {
        cf_transmit_to_switch(lcore, chosen, tagged);
    }
}

void cf_dispatch(struct cf_lcore *lcore, struct rte_mbuf **buffers)
{
    struct cf_burst *burst = &lcore->burst;
    cf_set left = cf_set_of_first(burst->count);
    CF_FOR_EACH (i, burst->fates[CF_SPAWN]) { /* New packets keep their parent's place. */
        dispatch_some(lcore, buffers, left & cf_set_of_first((uint32_t)i));
        struct spawner spawner = {.sink = {send_new}, .lcore = lcore};
        spawner.original = lcore->capture ? &lcore->capture->arrived[i] : NULL;
        spawn(&spawner, &burst->packets[i]);
        rte_pktmbuf_free(buffers[i]);
        left &= ~cf_set_of_first((uint32_t)i + 1);
    }
    dispatch_some(lcore, buffers, left);
    burst->resized = 0;
    while (burst->found_count) {
        burst->fates[burst->found[--burst->found_count]] = 0;
    }
}
