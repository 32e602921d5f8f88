/* A core lends frames to workers, and takes them back.
 *
 * A frame comes back to the generation that lent it, so it never meets half of each of two chains.
 */
#include <rte_cycles.h>

#include "io/dispatch.h"
#include "opaque/opaque.h"
#include "packet/tag.h"

enum {
    /* A buffer's `port`, which every device sets, counts a frame's loans from here up. */
    FIRST_LAP = 0x8000,
    MOST_LAPS = 255,
    REPEATABLE_PATIENCE_MS = 10000, /* A busy machine must not change what a replay gives. */
};

/* A frame's way through a function, by the rack's ports. */
struct way {
    const struct cf_attachment *function; /* NULL if the port leads to none. */
    const struct cf_program *program;
    enum cfw_side side;
    uint8_t origin; /* The generation, and the port by which it gets there. */
};

CF_INLINE struct way way_from(const struct cf_worker *worker, uint32_t origin)
{
    const struct cf_program *program = worker->engine.catalog->by_origin[origin];
    uint32_t port = origin & CF_MAX_PORTS;
    const struct cf_attachment *function = program ? program->leads_to[port] : NULL;
    return (struct way){function, program, function && port == function->ports[CFW_OUTSIDE],
                        (uint8_t)origin};
}

/* For a loan that ends.  The program may have been replaced since it began. */
CF_INLINE struct way way_back(const struct cf_worker *worker, uint32_t channel, uint32_t origin)
{
    struct way way = way_from(worker, origin);
    way.function = way.function && way.function->channel == channel ? way.function : NULL;
    return way;
}

CF_INLINE struct cf_account *account_of(const struct cf_worker *worker, uint32_t channel)
{
    return &worker->rewriter->channels[channel]->accounts[worker->index];
}

CF_INLINE void tag(struct rte_mbuf *buffer, struct way way, bool turns)
{
    uint32_t port = way.function->ports[turns ? way.side : !way.side];
    cf_fit(buffer, cf_tag_unsorted(rte_pktmbuf_mtod(buffer, uint8_t *), way.program, port),
           buffer->data_len + (uint32_t)CF_VLAN_BYTES);
}

/* The core takes a tagged frame up again in its next round. */
static void put_off(struct cf_worker *worker, struct rte_mbuf *buffer)
{
    worker->has_mail = true;
    cf_count(&worker->counters.passed_on, 1);
    cf_hand_over(worker, buffer, worker->index);
}

static void fail(struct cf_worker *worker, struct cf_account *account, struct rte_mbuf *buffer,
                 struct way way, uint32_t why)
{
    cf_count(&account->unjudged, 1);
    if (way.function && way.function->fails_open) {
        tag(buffer, way, false);
        put_off(worker, buffer);
    } else {
        cf_discard(worker, &buffer, 1, why);
    }
}

static struct cf_terms terms_of(const struct cf_rewriter *rewriter,
                                const struct cf_attachment *function)
{
    uint64_t microsecond = rte_get_tsc_hz() / 1000000;
    uint32_t most = rewriter->most_loans;
    uint64_t patience =
        rewriter->settings.manual_clock ? REPEATABLE_PATIENCE_MS : function->stall_ms;
    return (struct cf_terms){most, RTE_MIN(function->threshold, (most + 1) / 2),
                             function->timeout_us * microsecond / CF_AGE_FRACTION,
                             patience * 1000 * microsecond};
}

/* False if the frame has gone round too often. */
CF_INLINE bool count_lap(struct rte_mbuf *buffer)
{
    uint16_t laps = (uint16_t)(buffer->port - FIRST_LAP);
    buffer->port = laps > MOST_LAPS ? FIRST_LAP + 1 : buffer->port + 1;
    return laps != MOST_LAPS;
}

static void lend(struct cf_worker *worker, struct rte_mbuf **buffers, uint32_t count,
                 struct way way)
{
    const struct cf_rewriter *rewriter = worker->rewriter;
    struct cf_account *account = account_of(worker, way.function->channel);
    struct cf_lane *lane = &account->lane;
    struct cf_loan loan = {.since = rte_rdtsc(), .origin = way.origin};
    bool served = cf_lane_is_served(lane);
    uint32_t before = lane->head;
    lane->terms = terms_of(rewriter, way.function);
    for (uint32_t i = 0; i < count; i++) {
        struct rte_mbuf *buffer = loan.buffer = buffers[i];
        loan.room = (uint16_t)(buffer->data_len + way.function->growth);
        loan.is_long = buffer->pool == rewriter->long_pool;
        if (CF_UNLIKELY(!count_lap(buffer))) {
            cf_discard(worker, &buffers[i], 1, CF_DROP_LOOP);
        } else if (CF_UNLIKELY(!served)) {
            fail(worker, account, buffer, way, CF_DROP_NO_WORKER);
        } else if ((loan.is_long && account->long_loans >= rewriter->most_long_loans) ||
                   !cf_lane_lend(lane, rte_pktmbuf_mtod(buffer, uint8_t *), buffer->data_len,
                                 way.side, loan)) {
            fail(worker, account, buffer, way, CF_DROP_WORKER_FULL);
        } else {
            account->long_loans += loan.is_long;
        }
    }
    if (lane->head != before) {
        cf_lane_publish(lane);
        worker->lending |= (cf_set)1 << way.function->channel;
        cf_count(&account->lent, lane->head - before);
        cf_count(&worker->counters.lent, lane->head - before);
    }
}

void cf_note_generations(struct cf_worker *worker)
{
    const struct cf_burst *burst = &worker->burst;
    if (burst->port != CF_TAGGED) {
        worker->second = worker->engine.catalog->current->allocation.generation ? ~(cf_set)0 : 0;
        return;
    }
    cf_set second = 0;
    for (uint32_t i = 0; i < burst->count; i++) {
        const uint8_t *frame = burst->frames[i];
        bool labelled = (frame[CF_IP] & CF_TAG_KIND >> 8) == CF_TAG_SHARD >> 8;
        second |= (cf_set)(frame[labelled ? CF_LABEL : CF_IP + 1] >> 7) << i;
    }
    worker->second = second;
}

cf_set cf_lend_among(struct cf_worker *worker, struct rte_mbuf **buffers, cf_set set, uint32_t port)
{
    const struct cf_burst *burst = &worker->burst;
    for (uint32_t generation = 0; generation < 2; generation++) {
        cf_set own = set & (generation ? worker->second : ~worker->second);
        struct way way = way_from(worker, cf_origin(generation, port));
        if (own && way.function) {
            struct rte_mbuf *chosen[CF_MAX_BURST];
            uint32_t count = 0;
            CF_FOR_EACH (i, own) {
                cf_fit(chosen[count++] = buffers[i], burst->frames[i], burst->lengths[i]);
            }
            lend(worker, chosen, count, way);
            set ^= own;
        }
    }
    return set;
}

bool cf_lend_packet(struct cf_worker *worker, const struct cf_packet *packet,
                    struct rte_mbuf *buffer)
{
    struct way way =
        way_from(worker, cf_origin(packet->program->allocation.generation, packet->to));
    if (!way.function) {
        return false;
    }
    cf_fit(buffer, packet->data, packet->length);
    lend(worker, &buffer, 1, way);
    return true;
}

/* Puts what the worker made in the frame's own buffer, or in a longer one.  NULL if it is lost. */
static struct rte_mbuf *copy_out(struct cf_worker *worker, struct rte_mbuf *buffer,
                                 const struct cf_judgement *judgement)
{
    if (CF_UNLIKELY(judgement->length > (uint32_t)buffer->buf_len - buffer->data_off)) {
        bool fits = judgement->length <= CF_LONGEST_FRAME;
        struct rte_mbuf *longer = fits ? rte_pktmbuf_alloc(worker->rewriter->long_pool) : NULL;
        if (!longer) {
            cf_discard(worker, &buffer, 1, fits ? CF_DROP_NO_BUFFER : CF_DROP_TOO_LONG);
            return NULL;
        }
        longer->port = buffer->port;
        rte_pktmbuf_free(buffer);
        buffer = longer;
    }
    uint8_t *frame = rte_pktmbuf_mtod(buffer, uint8_t *);
    cf_fit(buffer, memcpy(frame, judgement->bytes, judgement->length), judgement->length);
    return buffer;
}

/* Ends a finished loan.  Returns the frame, tagged for its way on, or NULL if it is dropped. */
CF_INLINE struct rte_mbuf *take(struct cf_worker *worker, struct cf_account *account,
                                uint32_t channel)
{
    struct cf_judgement judgement;
    const struct cf_loan *loan = cf_lane_take(&account->lane, &judgement);
    struct rte_mbuf *buffer = loan->buffer;
    struct way way = way_back(worker, channel, loan->origin);
    account->long_loans -= loan->is_long;
    cf_count(&account->judged[judgement.verdict], 1);
    if (judgement.verdict == CFW_DROP || judgement.verdict == CF_NONSENSE || !way.function) {
        uint32_t why = judgement.verdict == CFW_DROP ? CF_DROP_WORKER : CF_DROP_WORKER_FAULT;
        cf_discard(worker, &buffer, 1, way.function ? why : CF_DROP_NO_PROGRAM);
        return NULL;
    }
    if (judgement.verdict != CFW_PASS) {
        buffer = copy_out(worker, buffer, &judgement);
    }
    if (buffer) {
        tag(buffer, way, judgement.verdict == CFW_ANSWER);
    }
    return buffer;
}

/* Only once all that the frames cause has been counted. */
static void count_returns(struct cf_worker *worker, uint32_t channel, uint32_t count)
{
    struct cf_account *account = account_of(worker, channel);
    cf_count(&account->returned, count);
    cf_count(&worker->counters.returned, count);
    if (!cf_lane_on_loan(&account->lane)) {
        worker->lending &= ~((cf_set)1 << channel);
    }
}

/* Ends every loan.  The verdicts that the worker has published hold. */
static uint32_t call_in(struct cf_worker *worker, uint32_t channel)
{
    struct cf_account *account = account_of(worker, channel);
    uint32_t count = cf_lane_on_loan(&account->lane);
    while (cf_lane_finished(&account->lane)) {
        struct rte_mbuf *buffer = take(worker, account, channel);
        if (buffer) {
            put_off(worker, buffer);
        }
    }
    while (cf_lane_on_loan(&account->lane)) {
        const struct cf_loan *loan = cf_lane_write_off(&account->lane);
        fail(worker, account, loan->buffer, way_back(worker, channel, loan->origin),
             CF_DROP_NO_WORKER);
    }
    account->long_loans = 0;
    cf_flush(worker);
    count_returns(worker, channel, count);
    return count;
}

static uint32_t tend(struct cf_worker *worker, uint32_t channel, cf_resume_fn *resume)
{
    struct cf_account *account = account_of(worker, channel);
    struct cf_lane *lane = &account->lane;
    uint64_t now = rte_rdtsc();
    uint32_t count = RTE_MIN(cf_lane_finished(lane), (uint32_t)CF_MAX_BURST);
    cf_lane_rouse(lane, now);
    if (!count && cf_lane_is_overdue(lane, now)) {
        cf_count(&account->stalls, 1);
        cf_lane_wake(lane); /* It must get through what it has, to recover. */
        return call_in(worker, channel);
    }
    struct rte_mbuf *buffers[CF_MAX_BURST];
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        buffers[kept] = take(worker, account, channel);
        kept += buffers[kept] != NULL;
    }
    if (kept) {
        resume(worker, buffers, kept);
    }
    count_returns(worker, channel, count);
    return count;
}

uint32_t cf_tend_loans(struct cf_worker *worker, cf_resume_fn *resume)
{
    uint32_t count = 0;
    CF_FOR_EACH (channel, worker->lending) {
        count += tend(worker, (uint32_t)channel, resume);
    }
    return count;
}

void cf_replace_ring(struct cf_worker *worker, uint32_t channel, struct cfw_ring *ring)
{
    call_in(worker, channel);
    cf_lane_reset(&account_of(worker, channel)->lane, ring);
}
