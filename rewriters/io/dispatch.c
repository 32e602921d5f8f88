#include "io/dispatch.h"

#include "actions/actions.h"
#include "opaque/opaque.h"
#include "packet/fragment.h"
#include "packet/tag.h"

void cf_discard(struct cf_worker *worker, struct rte_mbuf **buffers, uint32_t count, uint32_t why)
{
    rte_pktmbuf_free_bulk(buffers, count);
    cf_count(&worker->counters.drops[why], count);
}

static void transmit(struct cf_worker *worker, uint32_t device, struct rte_mbuf **buffers,
                     uint32_t count)
{
    uint16_t id = worker->rewriter->devices[device].id;
    uint32_t sent = rte_eth_tx_burst(id, worker->index, buffers, (uint16_t)count);
    if (CF_UNLIKELY(sent < count)) {
        cf_discard(worker, buffers + sent, count - sent, CF_DROP_TX_FULL);
    }
    cf_count(&worker->counters.transmitted, sent);
}

/* With several links to the switch, each worker keeps to one. */
static uint32_t switch_link(const struct cf_worker *worker)
{
    uint32_t links = worker->rewriter->device_count;
    return links == 1 ? 0 : worker->index % links;
}

void cf_send_beacon(struct cf_worker *worker)
{
    /* Between two local addresses, with the EtherType for experiments. */
    static const uint8_t frame[RTE_ETHER_MIN_LEN] = {
        2, [6] = 2, [11] = 1, CF_ETH_VLAN >> 8, 0, CF_TAG_BEACON >> 8, 0, 0x88, 0xb5};
    struct rte_mbuf *buffer = rte_pktmbuf_alloc(worker->rewriter->pool);
    uint16_t id = worker->rewriter->devices[switch_link(worker)].id;
    if (buffer) {
        memcpy(rte_pktmbuf_append(buffer, sizeof frame), frame, sizeof frame);
        rte_pktmbuf_free(rte_eth_tx_burst(id, worker->index, &buffer, 1) ? NULL : buffer);
    }
}

static void flush_outbox(struct cf_worker *worker, uint32_t other)
{
    struct cf_outbox *box = &worker->outboxes[other];
    struct rte_ring *inbox = worker->rewriter->workers[other]->inbox;
    uint32_t taken = rte_ring_enqueue_burst(inbox, (void **)box->buffers, box->count, NULL);
    if (CF_UNLIKELY(taken < box->count)) {
        cf_discard(worker, box->buffers + taken, box->count - taken, CF_DROP_RING_FULL);
    }
    cf_count(&worker->counters.handed_out, taken);
    box->count = 0;
}

void cf_hand_over(struct cf_worker *worker, struct rte_mbuf *buffer, uint32_t owner)
{
    struct cf_outbox *box = &worker->outboxes[owner];
    box->buffers[box->count++] = buffer;
    worker->filled |= (cf_set)1 << owner;
    if (box->count == CF_MAX_BURST) {
        flush_outbox(worker, owner);
    }
}

void cf_flush(struct cf_worker *worker)
{
    CF_FOR_EACH (other, worker->filled) {
        flush_outbox(worker, (uint32_t)other);
    }
    worker->filled = 0;
}

void cf_hand_over_unsorted(struct cf_worker *worker, struct rte_mbuf *buffer, uint32_t port,
                           uint32_t owner)
{
    uint8_t *frame = rte_pktmbuf_mtod(buffer, uint8_t *);
    cf_fit(buffer, cf_tag_unsorted(frame, worker->engine.catalog->current, port),
           buffer->data_len + (uint32_t)CF_VLAN_BYTES);
    cf_hand_over(worker, buffer, owner);
}

static void steer(struct cf_worker *worker, struct cf_packet *packet, struct rte_mbuf *buffer)
{
    uint32_t owner =
        atomic_load_explicit(&worker->rewriter->owners[packet->to], memory_order_relaxed);
    if (packet->steered == CF_MAX_STEERS) {
        cf_discard(worker, &buffer, 1, CF_DROP_LOOP);
        return;
    }
    bool in_doubt = cf_is_unsteered_arp(packet) && !worker->rewriter->settings.software &&
                    worker->rewriter->roles[packet->to] >= CF_FROZEN && owner != CF_ELSEWHERE;
    cf_tag_steer(packet);
    cf_fit(buffer, packet->data, packet->length);
    struct rte_mbuf *copy =
        in_doubt ? rte_pktmbuf_copy(buffer, worker->rewriter->pool, 0, UINT32_MAX) : NULL;
    if (copy) {
        transmit(worker, switch_link(worker), &copy, 1);
    }
    if (owner == CF_ELSEWHERE) {
        cf_count(&worker->counters.steered, 1);
        transmit(worker, switch_link(worker), &buffer, 1);
    } else {
        cf_count(&worker->counters.passed_on, packet->steered == 0);
        cf_hand_over(worker, buffer, owner);
    }
}

/* All that comes of one packet.  Copies that go round a loop are ended by these limits, which leave
 * room for one that only a TTL of 255 ends. */
enum { MOST_OFFSPRING = 4 * CF_MAX_HELD, MOST_GENERATIONS = 512 };

struct family {
    struct cf_sink sink;
    struct cf_worker *worker;
    uint32_t offspring, generations;
    const struct cf_snapshot *ancestor; /* While there is a capture. */
};

static void spawn(struct family *family, const struct cf_packet *parent);

/* A buffer for a new packet, or NULL if that is dropped. */
static struct rte_mbuf *allocate(struct family *family, uint32_t length)
{
    const struct cf_rewriter *rewriter = family->worker->rewriter;
    uint32_t why = length > CF_LONGEST_FRAME ? CF_DROP_TOO_LONG : CF_DROP_LOOP;
    struct rte_mbuf *buffer = NULL;
    if (length <= CF_LONGEST_FRAME && family->offspring++ < MOST_OFFSPRING &&
        family->generations < MOST_GENERATIONS) {
        bool fits = length <= rewriter->settings.buffer_size;
        buffer = rte_pktmbuf_alloc(fits ? rewriter->pool : rewriter->long_pool);
        why = CF_DROP_NO_BUFFER;
    }
    cf_count(&family->worker->counters.drops[why], buffer == NULL);
    return buffer;
}

/* Takes a new packet through the rest of the chain, by itself, and gives up its buffer. */
/* NOLINTNEXTLINE(misc-no-recursion): MOST_GENERATIONS bounds it. */
static void finish(struct family *family, struct cf_packet *packet, struct rte_mbuf *buffer)
{
    struct cf_worker *worker = family->worker;
    cf_run_slow_path(&worker->engine, packet);
    if (CF_UNLIKELY(worker->capture)) {
        cf_capture_offspring(worker->capture, packet, family->ancestor);
    }
    if (packet->verdict == CF_SEND && cf_lend_packet(worker, packet, buffer)) {
        return;
    }
    if (packet->verdict == CF_SEND) {
        bool software = worker->rewriter->settings.software;
        cf_fit(buffer, software ? packet->data : cf_tag_exit(packet->data, packet->to),
               packet->length + (software ? 0U : CF_VLAN_BYTES));
        cf_count(&worker->counters.sent[packet->to], 1);
        transmit(worker, software ? packet->to : switch_link(worker), &buffer, 1);
    } else if (packet->verdict == CF_STEER) {
        steer(worker, packet, buffer);
    } else if (packet->verdict == CF_SPAWN) {
        spawn(family, packet);
        rte_pktmbuf_free(buffer);
    } else {
        cf_discard(worker, &buffer, 1, packet->verdict);
    }
}

static void send_new(struct cf_sink *sink, const struct cf_packet *like, const struct cf_link *from,
                     const uint8_t *head, uint32_t head_length, const uint8_t *tail,
                     uint32_t tail_length)
{
    struct family *family = (struct family *)sink;
    struct rte_mbuf *buffer = from ? allocate(family, head_length + tail_length) : NULL;
    if (buffer) {
        struct cf_packet packet = *like;
        packet.data = rte_pktmbuf_mtod(buffer, uint8_t *);
        packet.length = (uint16_t)(head_length + tail_length);
        memcpy(packet.data, head, head_length);
        memcpy(packet.data + head_length, tail, tail_length);
        cf_packet_parse(&packet, packet.program->plain);
        packet.node = from->to[packet.plain];
        finish(family, &packet, buffer);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void split(struct family *family, const struct cf_packet *whole)
{
    uint32_t done = 0;
    struct rte_mbuf *buffer;
    for (bool more = true; more && (buffer = allocate(family, whole->node->split.mtu + CF_IP));) {
        struct cf_packet piece = {.data = rte_pktmbuf_mtod(buffer, uint8_t *)};
        more = cf_fragment(whole, &done, &piece);
        finish(family, &piece, buffer);
        /* The first piece makes the lookups that were put off.  The rest stand or fall with it. */
        more &= piece.verdict != CF_DROP_NO_PORT && piece.verdict != CF_DROP_TABLE_FULL;
    }
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void spawn(struct family *family, const struct cf_packet *parent)
{
    family->generations++;
    if (parent->node->kind == CF_NODE_SPLIT) {
        split(family, parent);
    } else {
        cf_spawn(&family->worker->engine, parent, &family->sink);
    }
    family->generations--;
}

void cf_run_task(struct cf_worker *worker, cf_task_fn *task, void *argument)
{
    struct family family = {.sink = {send_new}, .worker = worker};
    task(&worker->engine, &family.sink, argument);
    cf_flush(worker);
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
static void dispatch_some(struct cf_worker *worker, struct rte_mbuf **buffers, cf_set among)
{
    struct cf_burst *burst = &worker->burst;
    bool software = worker->rewriter->settings.software;
    struct rte_mbuf *chosen[CF_MAX_BURST];
    uint32_t tagged = 0;
    for (uint32_t n = 0; n < burst->found_count; n++) {
        uint32_t fate = burst->found[n];
        cf_set set = burst->fates[fate] & among;
        if (CF_UNLIKELY(worker->engine.catalog->lends) && fate >= CF_EXIT) {
            set = cf_lend_among(worker, buffers, set, fate - CF_EXIT);
            if (!set) {
                continue;
            }
        }
        if (fate == CF_STEER) {
            CF_FOR_EACH (i, set) {
                steer(worker, &burst->packets[i], buffers[i]);
            }
        } else if (fate < CF_DROP_COUNT) {
            cf_discard(worker, chosen + tagged, gather(chosen + tagged, buffers, set), fate);
        } else if (fate >= CF_EXIT && software) {
            CF_FOR_EACH (i, burst->port == CF_TAGGED ? set : set & burst->resized) {
                cf_fit(buffers[i], burst->frames[i], burst->lengths[i]);
            }
            bool all = set == cf_set_of_first(burst->count);
            uint32_t count = all ? burst->count : gather(chosen, buffers, set);
            cf_count(&worker->counters.sent[fate - CF_EXIT], count);
            transmit(worker, fate - CF_EXIT, all ? buffers : chosen, count);
        } else if (fate >= CF_EXIT) {
            uint32_t before = tagged;
            CF_FOR_EACH (i, set) {
                cf_fit(chosen[tagged++] = buffers[i], cf_tag_exit(burst->frames[i], fate - CF_EXIT),
                       burst->lengths[i] + CF_VLAN_BYTES);
            }
            cf_count(&worker->counters.sent[fate - CF_EXIT], tagged - before);
        }
    }
    if (tagged) {
        transmit(worker, switch_link(worker), chosen, tagged);
    }
}

void cf_dispatch(struct cf_worker *worker, struct rte_mbuf **buffers)
{
    struct cf_burst *burst = &worker->burst;
    cf_set left = cf_set_of_first(burst->count);
    CF_FOR_EACH (i, burst->fates[CF_SPAWN]) { /* New packets keep their parent's place. */
        dispatch_some(worker, buffers, left & cf_set_of_first((uint32_t)i));
        struct family family = {.sink = {send_new}, .worker = worker};
        family.ancestor = worker->capture ? &worker->capture->arrived[i] : NULL;
        spawn(&family, &burst->packets[i]);
        rte_pktmbuf_free(buffers[i]);
        left &= ~cf_set_of_first((uint32_t)i + 1);
    }
    dispatch_some(worker, buffers, left);
    burst->resized = 0;
    while (burst->found_count) {
        burst->fates[burst->found[--burst->found_count]] = 0;
    }
}
