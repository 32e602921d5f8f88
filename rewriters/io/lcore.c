/* One core's loop: receive a burst, run it to completion, transmit. */
#include <unistd.h>

#include "carrier_nat/carrier.h"
#include "io/dispatch.h"
#include "opaque/opaque.h"
#include "packet/tag.h"

enum {
    SWEEP_PER_ROUND = 8,
    SWEEP_WHEN_IDLE = 1024,
    SHORTEST_NAP_US = 20,
    LONGEST_NAP_US = 1000,
    FROM_INBOX = -1, /* In place of a device. */
};

/* Moves each awkward frame to one buffer, with room for tags.  Returns how many frames are left. */
static uint32_t tidy(struct cf_worker *worker, struct rte_mbuf **buffers, uint32_t count)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        struct rte_mbuf *buffer = buffers[i];
        if (buffer->data_len != buffer->pkt_len || buffer->data_off < CF_TAG_BYTES) {
            bool fits = buffer->pkt_len <= CF_LONGEST_FRAME;
            struct rte_mbuf *copy =
                fits ? rte_pktmbuf_copy(buffer, worker->rewriter->long_pool, 0, UINT32_MAX) : NULL;
            cf_count(&worker->counters.drops[fits ? CF_DROP_NO_BUFFER : CF_DROP_TOO_LONG], !copy);
            rte_pktmbuf_free(buffer);
            buffer = copy;
        }
        buffers[kept] = buffer;
        kept += buffer != NULL;
    }
    return kept;
}

/* Hands over the frames whose tags name another core's shard.  Returns how many are left. */
static uint32_t keep_own(struct cf_worker *worker, struct rte_mbuf **buffers, uint32_t count)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        __builtin_prefetch(rte_pktmbuf_mtod(buffers[i], void *));
    }
    for (uint32_t i = 0; i < count; i++) {
        struct rte_mbuf *buffer = buffers[i];
        uint32_t shard = cf_tagged_shard(rte_pktmbuf_mtod(buffer, uint8_t *), buffer->data_len);
        uint32_t owner = CF_ELSEWHERE;
        if (shard < CF_SHARDS) {
            owner = atomic_load_explicit(&worker->rewriter->owners[shard], memory_order_relaxed);
        }
        if (owner == worker->index || owner == CF_ELSEWHERE) {
            buffers[kept++] = buffer;
        } else {
            cf_count(&worker->counters.passed_on, 1);
            cf_hand_over(worker, buffer, owner);
        }
    }
    return kept;
}

/* Points the burst at the frames, and starts to fetch them.  False if one must be tidied first. */
CF_INLINE bool describe(struct cf_burst *burst, struct rte_mbuf *const *buffers, uint32_t count)
{
    int32_t awkward = 0; /* Negative if a frame is in segments, or has no room for tags. */
    for (size_t i = 0; i < count; i++) {
        const struct rte_mbuf *buffer = buffers[i];
        uint8_t *frame = rte_pktmbuf_mtod(buffer, uint8_t *);
        awkward |=
            (buffer->data_len - (int32_t)buffer->pkt_len) | (buffer->data_off - CF_TAG_BYTES);
        __builtin_prefetch(frame, 1);
        burst->lengths[i] = buffer->data_len;
        burst->frames[i] = frame;
    }
    burst->count = count;
    return awkward >= 0;
}

/* For a pinned program: hands every frame to the owner of shard 0.  Returns how many are left. */
static uint32_t keep_if_owner(struct cf_worker *worker, struct rte_mbuf **buffers, uint32_t count,
                              uint32_t device)
{
    uint32_t owner = atomic_load_explicit(&worker->rewriter->owners[0], memory_order_relaxed);
    if (owner == worker->index || owner == CF_ELSEWHERE) {
        return count;
    }
    count = tidy(worker, buffers, count);
    for (uint32_t i = 0; i < count; i++) {
        if (buffers[i]->data_len < CF_IP) {
            cf_discard(worker, &buffers[i], 1, CF_DROP_MALFORMED);
            continue;
        }
        cf_count(&worker->counters.passed_on, 1);
        if (worker->rewriter->settings.software) {
            cf_hand_over_unsorted(worker, buffers[i], device, owner);
        } else {
            cf_hand_over(worker, buffers[i], owner);
        }
    }
    return 0;
}

static void count_losses(struct cf_worker *worker)
{
    CF_FOR_EACH (why, worker->engine.losing) {
        cf_count(&worker->counters.drops[why], worker->engine.lost[why]);
        worker->engine.lost[why] = 0;
    }
    worker->engine.losing = 0;
}

static void process(struct cf_worker *worker, struct rte_mbuf **buffers, uint32_t count, int device)
{
    const struct cf_rewriter *rewriter = worker->rewriter;
    struct cf_burst *burst = &worker->burst;
    bool tagged = device == FROM_INBOX || !rewriter->settings.software;
    if (device != FROM_INBOX && rewriter->worker_count > 1) {
        if (worker->engine.catalog->pinned) {
            count = keep_if_owner(worker, buffers, count, (uint32_t)device);
        } else if (tagged) {
            count = keep_own(worker, buffers, count);
        }
    }
    if (CF_UNLIKELY(!describe(burst, buffers, count))) {
        describe(burst, buffers, tidy(worker, buffers, count));
    }
    burst->port = tagged ? CF_TAGGED : (uint32_t)device;
    if (CF_UNLIKELY(worker->capture)) {
        cf_capture_arrivals(worker->capture, burst);
    }
    if (CF_UNLIKELY(worker->engine.catalog->lends)) {
        cf_note_generations(worker);
    }
    rewriter->run(&worker->engine, burst);
    if (CF_UNLIKELY(worker->capture)) {
        cf_capture_fates(worker->capture, burst);
    }
    cf_dispatch(worker, buffers);
    cf_flush(worker);
    count_losses(worker);
}

static void resume(struct cf_worker *worker, struct rte_mbuf **buffers, uint32_t count)
{
    process(worker, buffers, count, FROM_INBOX);
}

static uint32_t receive(struct cf_worker *worker, uint32_t device, uint32_t most)
{
    struct rte_mbuf *buffers[CF_MAX_BURST];
    uint16_t id = worker->rewriter->devices[device].id;
    uint32_t count = rte_eth_rx_burst(id, worker->index, buffers, (uint16_t)most);
    if (count) {
        process(worker, buffers, count, (int)device);
        cf_count(&worker->counters.received, count);
    }
    return count;
}

bool cf_hand_offs_done(const struct cf_rewriter *rewriter)
{
    /* A packet is counted in only after whatever it caused is counted out.  So read "in" first. */
    uint64_t in = 0;
    uint64_t out = 0;
    for (uint32_t i = 0; i < rewriter->worker_count; i++) {
        in += rewriter->workers[i]->counters.handed_in + rewriter->workers[i]->counters.returned;
    }
    for (uint32_t i = 0; i < rewriter->worker_count; i++) {
        out += rewriter->workers[i]->counters.handed_out + rewriter->workers[i]->counters.lent;
    }
    return in == out;
}

/* With --stepped, the first worker takes in a burst at a time, so that no ring can overflow. */
static uint32_t step(struct cf_worker *worker)
{
    struct cf_rewriter *rewriter = worker->rewriter;
    uint32_t left = rewriter->step_count;
    if (worker->index > 0 || left == 0 || !cf_hand_offs_done(rewriter)) {
        return left > 0 && worker->index == 0;
    }
    uint32_t count =
        receive(worker, rewriter->step_device, RTE_MIN(left, rewriter->settings.burst));
    rewriter->step_count = count ? left - count : 0;
    return count;
}

static uint32_t poll_inputs(struct cf_worker *worker)
{
    const struct cf_rewriter *rewriter = worker->rewriter;
    uint32_t count = 0;
    if (worker->has_mail) {
        struct rte_mbuf *buffers[CF_MAX_BURST];
        count = rte_ring_dequeue_burst(worker->inbox, (void **)buffers, CF_MAX_BURST, NULL);
        if (count) {
            process(worker, buffers, count, FROM_INBOX);
            cf_count(&worker->counters.handed_in, count);
        }
    }
    if (CF_UNLIKELY(worker->lending)) {
        count += cf_tend_loans(worker, resume);
    }
    if (rewriter->settings.stepped) {
        return count + step(worker);
    }
    const struct cf_program *program = worker->engine.catalog->current;
    for (uint32_t i = 0; i < rewriter->device_count; i++) {
        bool wanted = !rewriter->settings.software ||
                      (program && program->entries[i].to[0] && !program->leads_to[i]);
        if (wanted && worker->index < rewriter->devices[i].rx_queues) {
            count += receive(worker, i, rewriter->settings.burst);
        }
    }
    return count;
}

/* Takes up whatever the control thread has published. */
static void start_round(struct cf_worker *worker)
{
    struct cf_rewriter *rewriter = worker->rewriter;
    cf_count(&worker->counters.rounds, 1);
    worker->engine.catalog = rewriter->catalog;
    worker->capture = worker->wanted_capture;
    /* Both from one reading, so that the log gives a mapping's start the same time twice. */
    worker->engine.time = rewriter->time;
    worker->engine.now = cf_tick_at(rewriter, worker->engine.time);
    worker->engine.carrier = worker->carrier;
    if (CF_UNLIKELY(worker->owners_seen != rewriter->owners_version)) {
        worker->owners_seen = rewriter->owners_version;
        worker->engine.redealt = worker->engine.catalog->version != 0;
        worker->engine.redealt_at = worker->engine.now;
        worker->engine.owned = worker->engine.frozen = 0;
        worker->engine.kept = cf_kept_shards(rewriter, worker->index);
        CF_FOR_EACH (shard, worker->engine.kept) {
            uint32_t role = rewriter->roles[shard] - worker->index;
            worker->engine.owned |= (cf_shard_set)(role <= CF_FROZEN) << shard;
            worker->engine.frozen |= (cf_shard_set)(role == CF_FROZEN) << shard;
        }
    }
    if (CF_UNLIKELY(worker->beacons_sent != rewriter->beacons_due)) {
        worker->beacons_sent = rewriter->beacons_due;
        if (worker->index == 0 && !rewriter->settings.software) {
            cf_send_beacon(worker);
        }
    }
    if (CF_UNLIKELY(worker->engine.flows.version != worker->engine.catalog->version)) {
        cf_flows_follow(&worker->engine.flows, worker->engine.catalog);
    }
    if (worker->engine.carrier) {
        cf_carrier_follow(&worker->engine);
    }
}

static void answer_knocks(struct cf_engine *engine, struct cf_sink *sink, void *unused)
{
    (void)unused;
    cf_answer_knocks(engine, sink);
}

CF_INLINE void publish(cf_counter *counter, uint64_t value)
{
    atomic_store_explicit(counter, value, memory_order_relaxed);
}

static void tend_carrier(struct cf_worker *worker, uint32_t count)
{
    const struct cf_carrier *carrier = worker->engine.carrier;
    const uint32_t *kinds = carrier->records.of_kind;
    struct cf_counters *counters = &worker->counters;
    uint32_t now = worker->engine.now;
    if ((carrier->rechecking || now - worker->carrier_swept >= CF_TICKS_PER_SECOND) &&
        cf_carrier_sweep(&worker->engine, carrier->rechecking ? RTE_MAX(count, 256U) : count)) {
        worker->carrier_swept = now;
    }
    if (carrier->knocks_added != carrier->knocks_taken) {
        cf_run_task(worker, answer_knocks, NULL);
    }
    publish(&counters->subscribers, kinds[CF_SUBSCRIBER]);
    publish(&counters->mappings, kinds[CF_MAPPING]);
    publish(&counters->sessions, kinds[CF_PEER] + kinds[CF_CONNECTION] + kinds[CF_LEASE]);
    publish(&counters->resting, kinds[CF_RESTING]);
    publish(&counters->records, carrier->records.count);
}

/* At most one pass a second.  On a manual clock a whole pass at once, so that runs repeat. */
static void expire(struct cf_worker *worker, bool idle)
{
    struct cf_flows *flows = &worker->engine.flows;
    uint32_t now = worker->engine.now;
    uint32_t count = idle ? SWEEP_WHEN_IDLE : SWEEP_PER_ROUND;
    const struct cf_carrier *carrier = worker->engine.carrier;
    count = worker->rewriter->settings.manual_clock ? UINT32_MAX : count;
    if (now - worker->swept >= CF_TICKS_PER_SECOND && cf_flows_sweep(flows, count, now)) {
        worker->swept = now;
        cf_expire_fragments(&worker->engine);
    }
    if (carrier) {
        tend_carrier(worker, count);
    }
    publish(&worker->counters.flows,
            flows->live + (carrier ? carrier->records.of_kind[CF_MAPPING] : 0));
    publish(&worker->counters.created, flows->created + (carrier ? carrier->created : 0));
    publish(&worker->counters.expired, flows->expired + (carrier ? carrier->expired : 0));
}

bool cf_worker_do(struct cf_worker *worker, cf_task_fn *task, void *argument)
{
    worker->task_argument = argument;
    worker->task = task;
    while (worker->task && worker->started) {
        usleep(SHORTEST_NAP_US);
    }
    return atomic_exchange(&worker->task, NULL) == NULL;
}

int cf_worker_main(void *argument)
{
    struct cf_worker *worker = argument;
    const struct cf_rewriter *rewriter = worker->rewriter;
    const struct cf_settings *settings = &rewriter->settings;
    struct cf_neighbours *neighbours = worker->engine.neighbours =
        cf_pages_alloc(sizeof *neighbours);
    struct cf_fragments *fragments = worker->engine.fragments = cf_pages_alloc(sizeof *fragments);
    if (!neighbours || !fragments ||
        !cf_flows_init(&worker->engine.flows, settings->flows, settings->seed)) {
        cf_die("there is no memory for %u flows on each core; lower --flows", settings->flows);
    }
    worker->counters.table_bytes = cf_flows_bytes(&worker->engine.flows);
    worker->engine.core = worker->index;
    worker->has_mail = rewriter->worker_count > 1;
    worker->started = true;
    uint32_t idle_rounds = 0;
    while (!rewriter->stopping) {
        start_round(worker);
        expire(worker, idle_rounds > 0);
        count_losses(worker);
        if (CF_UNLIKELY(worker->task)) {
            cf_run_task(worker, worker->task, worker->task_argument);
            worker->task = NULL;
            idle_rounds = 0;
        }
        idle_rounds = poll_inputs(worker) ? 0 : RTE_MIN(idle_rounds + 1, 1U << 20);
        cf_count(&worker->counters.idle_rounds, idle_rounds > 0);
        if (idle_rounds && settings->sleep) {
            uint32_t longest = worker->lending ? SHORTEST_NAP_US : LONGEST_NAP_US;
            usleep(RTE_MIN(SHORTEST_NAP_US + idle_rounds, longest));
        }
    }
    worker->started = false;
    cf_flows_destroy(&worker->engine.flows);
    cf_pages_free(neighbours, sizeof *neighbours);
    cf_pages_free(fragments, sizeof *fragments);
    return 0;
}
