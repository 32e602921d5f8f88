/* One core's loop: receive a burst, run it to completion, transmit. */
#include <unistd.h>

#include "carrier_nat/carrier.h"
#include "conntrack/connections.h"
#include "io/clock.h"
#include "io/dispatch.h"
#include "opaque/opaque.h"
#include "packet/tag.h"

enum {
    SWEEP_PER_ROUND = 16,
    SWEEP_WHEN_IDLE = 1024,
    MIN_SLEEP_US = 20,
    MAX_SLEEP_US = 1000,
    FROM_HANDOFF_RING = -1, /* Stands for a device's number. */
    /* A driver's vector code gives nothing if it is asked for fewer frames than the first of these,
     * and Intel's never gives more than the second. */
    FEWEST_RECEIVED = 8,
    DRIVER_BURST = 32,
};

/* Copies each frame that is in segments, or has no room for tags, to one new buffer.  Returns how
 * many frames are left. */
static uint32_t linearize(struct cf_lcore *lcore, struct rte_mbuf **buffers, uint32_t count)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        struct rte_mbuf *buffer = buffers[i];
        if (buffer->data_len != buffer->pkt_len || buffer->data_off < CF_TAG_BYTES) {
            bool fits = buffer->pkt_len <= CF_LONGEST_FRAME;
            struct rte_mbuf *copy =
                fits ? rte_pktmbuf_copy(buffer, lcore->rewriter->long_pool, 0, UINT32_MAX) : NULL;
            if (!copy) {
                cf_discard(lcore, &buffer, 1, fits ? CF_DROP_NO_BUFFER : CF_DROP_TOO_LONG);
                continue;
            }
            rte_pktmbuf_free(buffer);
            buffer = copy;
        }
        buffers[kept++] = buffer;
    }
    return kept;
}

/* Hands over the frames whose tags name another core's shard.  Returns how many are left. */
static uint32_t keep_own(struct cf_lcore *lcore, struct rte_mbuf **buffers, uint32_t count)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        struct rte_mbuf *buffer = buffers[i];
        uint32_t shard = cf_tagged_shard(rte_pktmbuf_mtod(buffer, uint8_t *), buffer->data_len);
        uint32_t owner = CF_ELSEWHERE;
        if (shard < CF_SHARDS) {
            owner = atomic_load_explicit(&lcore->rewriter->owners[shard], memory_order_relaxed);
        }
        if (owner == lcore->index || owner == CF_ELSEWHERE) {
            buffers[kept++] = buffer;
        } else {
            cf_count(&lcore->counters.passed_on, 1);
            cf_hand_over(lcore, buffer, owner);
        }
    }
    return kept;
}

/* Whether keep_own would keep the whole burst, as it does where a NIC steers.  This runs for every
 * frame, so it has no branch, and takes any frame's byte for a shard. */
CF_INLINE bool is_all_own(const struct cf_lcore *lcore)
{
    const struct cf_burst *burst = &lcore->burst;
    const struct cf_rewriter *rewriter = lcore->rewriter;
    uint32_t others = 0;
    _Pragma("GCC unroll 4") for (size_t i = 0; i < burst->count; i++)
    {
        uint32_t shard = burst->frames[i][CF_IP + 1] % CF_SHARDS;
        others |=
            atomic_load_explicit(&rewriter->owners[shard], memory_order_relaxed) ^ lcore->index;
    }
    return others == 0;
}

/* Points the burst at the frames, and prefetches them.  False if one must be linearized first. */
CF_INLINE bool fill_burst(struct cf_burst *burst, struct rte_mbuf *const *buffers, uint32_t count)
{
    /* Negative if a frame is in segments, or has no room for tags.  This runs for every frame, so
     * it has no branch. */
    int32_t unfit = 0;
    _Pragma("GCC unroll 4") for (size_t i = 0; i < count; i++)
    {
        const struct rte_mbuf *buffer = buffers[i];
        uint8_t *frame = rte_pktmbuf_mtod(buffer, uint8_t *);
        unfit |= (buffer->data_len - (int32_t)buffer->pkt_len) | (buffer->data_off - CF_TAG_BYTES);
        __builtin_prefetch(frame, 1);
        burst->lengths[i] = buffer->data_len;
        burst->frames[i] = frame;
    }
    burst->count = count;
    return unfit >= 0;
}

/* For a pinned program: hands every frame to the owner of shard 0.  Returns how many are left. */
static uint32_t keep_if_owner(struct cf_lcore *lcore, struct rte_mbuf **buffers, uint32_t count,
                              uint32_t device)
{
    uint32_t owner = atomic_load_explicit(&lcore->rewriter->owners[0], memory_order_relaxed);
    if (owner == lcore->index || owner == CF_ELSEWHERE) {
        return count;
    }
    count = linearize(lcore, buffers, count);
    for (uint32_t i = 0; i < count; i++) {
        if (buffers[i]->data_len < CF_IP) {
            cf_discard(lcore, &buffers[i], 1, CF_DROP_MALFORMED);
            continue;
        }
        cf_count(&lcore->counters.passed_on, 1);
        if (lcore->rewriter->settings.software) { /* A tag tells the owner which port it came by. */
            uint8_t *frame = rte_pktmbuf_mtod(buffers[i], uint8_t *);
            cf_fit(buffers[i], cf_tag_unclassified(frame, lcore->engine.catalog->current, device),
                   buffers[i]->data_len + (uint32_t)CF_VLAN_BYTES);
        }
        cf_hand_over(lcore, buffers[i], owner);
    }
    return 0;
}

static void count_losses(struct cf_lcore *lcore)
{
    CF_FOR_EACH (why, lcore->engine.drop_reasons) {
        cf_count(&lcore->counters.drops[why], lcore->engine.drops[why]);
        lcore->engine.drops[why] = 0;
    }
    lcore->engine.drop_reasons = 0;
}

static void process(struct cf_lcore *lcore, struct rte_mbuf **buffers, uint32_t count, int device)
{
    const struct cf_rewriter *rewriter = lcore->rewriter;
    struct cf_burst *burst = &lcore->burst;
    bool tagged = device == FROM_HANDOFF_RING || !rewriter->settings.software;
    bool fits = fill_burst(burst, buffers, count);
    if (device != FROM_HANDOFF_RING && rewriter->lcore_count > 1) {
        if (lcore->engine.catalog->pinned) {
            count = keep_if_owner(lcore, buffers, count, (uint32_t)device);
        } else if (tagged && !is_all_own(lcore)) {
            count = keep_own(lcore, buffers, count);
        }
        if (count < burst->count) {
            fits = fill_burst(burst, buffers, count);
        }
    }
    if (CF_UNLIKELY(!fits)) {
        fill_burst(burst, buffers, linearize(lcore, buffers, count));
    }
    burst->port = tagged ? CF_TAGGED : (uint32_t)device;
    if (CF_UNLIKELY(lcore->capture)) {
        cf_capture_arrivals(lcore->capture, burst);
    }
    if (CF_UNLIKELY(lcore->engine.catalog->offloads)) {
        cf_note_generations(lcore);
    }
    rewriter->run(&lcore->engine, burst);
    if (CF_UNLIKELY(lcore->capture)) {
        cf_capture_fates(lcore->capture, burst);
    }
    cf_dispatch(lcore, buffers);
    cf_flush(lcore);
    count_losses(lcore);
}

static void resume(struct cf_lcore *lcore, struct rte_mbuf **buffers, uint32_t count)
{
    process(lcore, buffers, count, FROM_HANDOFF_RING);
}

/* A frame from another lcore keeps the version of the run-time tables that it started under.  That
 * may be newer or older than this round's. */
static void take_over(struct cf_lcore *lcore, struct rte_mbuf **buffers, uint32_t count)
{
    const struct cf_tables *latest = lcore->rewriter->tables;
    const struct cf_tables *previous = latest->previous;
    if (CF_LIKELY(!previous)) {
        lcore->engine.tables = latest;
        resume(lcore, buffers, count);
        return;
    }
    for (uint32_t i = 0; i < count; i++) {
        bool straggles = *cf_tables_version_of(buffers[i]) == previous->version;
        lcore->engine.tables = straggles ? previous : latest;
        resume(lcore, &buffers[i], 1);
        cf_count(&lcore->counters.stragglers, straggles);
    }
    lcore->engine.tables = latest;
}

static uint32_t receive(struct cf_lcore *lcore, uint32_t device, uint32_t most)
{
    struct rte_mbuf *buffers[CF_MAX_BURST];
    uint16_t id = lcore->rewriter->devices[device].id;
    uint32_t burst = lcore->rewriter->settings.burst;
    uint32_t count = rte_eth_rx_burst(id, lcore->index, buffers, (uint16_t)most);
    if (count == DRIVER_BURST && most > count) {
        count += rte_eth_rx_burst(id, lcore->index, buffers + count, (uint16_t)(most - count));
    }
    for (uint32_t done = 0; done < count; done += burst) {
        process(lcore, buffers + done, RTE_MIN(burst, count - done), (int)device);
    }
    if (count) {
        cf_count(&lcore->counters.received, count);
        cf_count(&lcore->counters.devices[device].received, count);
    }
    return count;
}

/* With --stepped, the first lcore takes in a burst at a time, so that no ring can overflow. */
static uint32_t step(struct cf_lcore *lcore)
{
    struct cf_rewriter *rewriter = lcore->rewriter;
    uint32_t left = rewriter->step_count;
    if (lcore->index > 0 || left == 0 || !cf_handoffs_done(rewriter)) {
        return left > 0 && lcore->index == 0;
    }
    uint32_t count = receive(lcore, rewriter->step_device, RTE_MIN(left, rewriter->settings.burst));
    rewriter->step_count = count ? left - count : 0;
    return count;
}

static uint32_t poll_inputs(struct cf_lcore *lcore)
{
    const struct cf_rewriter *rewriter = lcore->rewriter;
    uint32_t count = 0;
    if (lcore->polls_handoff_ring) {
        struct rte_mbuf *buffers[CF_MAX_BURST];
        count = rte_ring_dequeue_burst(lcore->handoff_ring, (void **)buffers, CF_MAX_BURST, NULL);
        if (count) {
            take_over(lcore, buffers, count);
            cf_count(&lcore->counters.handed_in, count);
        }
    }
    if (CF_UNLIKELY(lcore->busy_channels)) {
        count += cf_offload_poll(lcore, resume);
    }
    if (rewriter->settings.stepped) {
        return count + step(lcore);
    }
    const struct cf_program *program = lcore->engine.catalog->current;
    for (uint32_t i = 0; i < rewriter->device_count; i++) {
        bool wanted = !rewriter->settings.software ||
                      (program && program->entries[i].to[0] && !program->leads_to[i]);
        if (wanted && lcore->index < rewriter->devices[i].rx_queues) {
            count +=
                receive(lcore, i, RTE_MAX(rewriter->settings.burst, (uint32_t)FEWEST_RECEIVED));
        }
    }
    return count;
}

/* Takes up whatever the control thread has published. */
static void start_round(struct cf_lcore *lcore)
{
    struct cf_rewriter *rewriter = lcore->rewriter;
    cf_count(&lcore->counters.rounds, 1);
    lcore->engine.catalog = rewriter->catalog;
    lcore->engine.tables = rewriter->tables;
    lcore->capture = lcore->wanted_capture;
    /* The time and the tick come from one reading, so that a mapping's start is logged alike in its
     * `map` and its `unmap`. */
    lcore->engine.time = rewriter->time;
    lcore->engine.now = cf_tick_at(rewriter, lcore->engine.time);
    if (CF_UNLIKELY(lcore->engine.catalog->steps)) {
        lcore->engine.step_ns =
            rewriter->settings.manual_clock ? lcore->engine.time * 1000000 : cf_uptime_ns();
    }
    lcore->engine.carrier = lcore->carrier;
    lcore->engine.conntrack = lcore->conntrack;
    if (CF_UNLIKELY(lcore->owners_seen != rewriter->owners_version)) {
        lcore->owners_seen = rewriter->owners_version;
        lcore->engine.resharded = lcore->engine.catalog->version != 0;
        lcore->engine.resharded_at = lcore->engine.now;
        lcore->engine.owned = lcore->engine.frozen = 0;
        lcore->engine.kept = cf_kept_shards(rewriter, lcore->index);
        CF_FOR_EACH (shard, lcore->engine.kept) {
            uint32_t role = rewriter->roles[shard] - lcore->index;
            if (role <= CF_FROZEN) {
                lcore->engine.owned |= (cf_shard_set)1 << shard;
            }
            if (role == CF_FROZEN) {
                lcore->engine.frozen |= (cf_shard_set)1 << shard;
            }
        }
    }
    if (CF_UNLIKELY(lcore->beacons_sent != rewriter->beacons_due)) {
        lcore->beacons_sent = rewriter->beacons_due;
        if (lcore->index == 0 && !rewriter->settings.software) {
            cf_send_beacons(lcore);
        }
    }
    if (CF_UNLIKELY(lcore->engine.flows.version != lcore->engine.catalog->version)) {
        cf_flows_follow(&lcore->engine);
    }
    if (lcore->engine.carrier) {
        cf_carrier_follow(&lcore->engine);
    }
    if (lcore->engine.conntrack) {
        cf_conntrack_follow(&lcore->engine);
    }
}

static bool reject_held_syns(struct cf_engine *engine, CF_UNUSED void *argument)
{
    cf_reject_held_syns(engine, cf_lcore_of(engine)->task_sink);
    return false;
}

CF_INLINE void publish(cf_counter *counter, uint64_t value)
{
    atomic_store_explicit(counter, value, memory_order_relaxed);
}

static void poll_carrier(struct cf_lcore *lcore, uint32_t count)
{
    const struct cf_carrier *carrier = lcore->engine.carrier;
    const uint32_t *kinds = carrier->records.of_kind;
    struct cf_counters *counters = &lcore->counters;
    uint32_t now = lcore->engine.now;
    if ((carrier->records.rechecking || now - lcore->carrier_swept >= CF_TICKS_PER_SECOND) &&
        cf_store_sweep(&lcore->engine.carrier->records,
                       carrier->records.rechecking ? RTE_MAX(count, 256U) : count, now)) {
        lcore->carrier_swept = now;
    }
    if (carrier->syns_added != carrier->syns_taken) {
        cf_run_task(lcore, reject_held_syns, NULL);
    }
    publish(&counters->subscribers, kinds[CF_SUBSCRIBER]);
    publish(&counters->mappings, kinds[CF_MAPPING]);
    publish(&counters->sessions,
            kinds[CF_PEER] + kinds[CF_CONNECTION] + kinds[CF_LEASE] + kinds[CF_TUNNEL]);
    publish(&counters->held_down, kinds[CF_HELD_PORT]);
    publish(&counters->records, carrier->records.count);
}

static void poll_conntrack(struct cf_lcore *lcore, uint32_t count)
{
    struct cf_store *store = &lcore->engine.conntrack->store;
    uint32_t now = lcore->engine.now;
    if ((store->rechecking || now - lcore->conntrack_swept >= CF_TICKS_PER_SECOND) &&
        cf_store_sweep(store, store->rechecking ? RTE_MAX(count, 256U) : count, now)) {
        lcore->conntrack_swept = now;
        cf_expire_gathered(&lcore->engine);
    }
    publish(&lcore->counters.connections, store->count);
}

/* Expires a few flows each round, and passes over the table at most once a second.  On a manual
 * clock it makes a whole pass at once, so that runs repeat. */
static void expire(struct cf_lcore *lcore, bool idle)
{
    struct cf_store *flows = &lcore->engine.flows;
    uint32_t now = lcore->engine.now;
    uint32_t count = idle ? SWEEP_WHEN_IDLE : SWEEP_PER_ROUND;
    const struct cf_carrier *carrier = lcore->engine.carrier;
    count = lcore->rewriter->settings.manual_clock ? UINT32_MAX : count;
    if (now - lcore->swept >= CF_TICKS_PER_SECOND && cf_store_sweep(flows, count, now)) {
        lcore->swept = now;
        cf_expire_fragments(&lcore->engine);
    }
    if (carrier) {
        poll_carrier(lcore, count);
    }
    if (lcore->engine.conntrack) {
        poll_conntrack(lcore, count);
    }
    publish(&lcore->counters.flows,
            flows->count + (carrier ? carrier->records.of_kind[CF_MAPPING] : 0));
    publish(&lcore->counters.created, flows->created + (carrier ? carrier->records.created : 0));
    publish(&lcore->counters.expired, flows->expired + (carrier ? carrier->records.expired : 0));
}

int cf_lcore_main(void *argument)
{
    struct cf_lcore *lcore = argument;
    const struct cf_rewriter *rewriter = lcore->rewriter;
    const struct cf_settings *settings = &rewriter->settings;
    struct cf_neighbours *neighbours = lcore->engine.neighbours =
        cf_pages_alloc(sizeof *neighbours);
    struct cf_fragments *fragments = lcore->engine.fragments = cf_pages_alloc(sizeof *fragments);
    if (!neighbours || !fragments ||
        !cf_flows_init(&lcore->engine, settings->flows, settings->seed)) {
        cf_die("there is no memory for %u flows on each core; lower --flows", settings->flows);
    }
    lcore->counters.table_bytes =
        sizeof lcore->engine.flows + sizeof lcore->engine.napt + lcore->engine.flows.bytes;
    lcore->engine.core = lcore->index;
    lcore->polls_handoff_ring = rewriter->lcore_count > 1;
    lcore->started = true;
    uint32_t idle_rounds = 0;
    while (!rewriter->stopping) {
        start_round(lcore);
        expire(lcore, idle_rounds > 0);
        count_losses(lcore);
        if (CF_UNLIKELY(lcore->task)) {
            lcore->task_has_more = cf_run_task(lcore, lcore->task, lcore->task_argument);
            lcore->task = NULL;
            idle_rounds = 0;
        }
        idle_rounds = poll_inputs(lcore) ? 0 : RTE_MIN(idle_rounds + 1, 1U << 20);
        cf_count(&lcore->counters.idle_rounds, idle_rounds > 0);
        if (idle_rounds && settings->sleep) {
            uint32_t longest = lcore->busy_channels ? MIN_SLEEP_US : MAX_SLEEP_US;
            usleep(RTE_MIN(MIN_SLEEP_US + idle_rounds, longest));
        }
    }
    lcore->started = false;
    cf_store_destroy(&lcore->engine.flows);
    cf_pages_free(neighbours, sizeof *neighbours);
    cf_pages_free(fragments, sizeof *fragments);
    return 0;
}
