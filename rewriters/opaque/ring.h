/* The rewriter's end of one shared ring.  It belongs to one core, and knows nothing of DPDK.
 *
 * The worker may write any byte of the ring at any time.  So the lane keeps its own copy of every
 * index, offset and limit, and keeps the buffer of each frame that it lends.  From the ring it
 * takes only `done`, a verdict and a length, each loaded once and then checked, and the bytes of a
 * changed frame, which the caller copies before it looks at them.
 *
 * Times are in any one unit.
 */
#pragma once

#include <linux/futex.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../../workers/chainfold_ring.h"
#include "../base/compiler.h"

struct cf_loan {
    void *buffer;
    uint64_t since;
    uint32_t start; /* In units, counted like `written`. */
    uint16_t room;
    uint8_t origin; /* The caller's, like the buffer and the next. */
    bool is_long;
};

struct cf_terms {
    uint32_t most;      /* Frames on loan, up to CFW_SLOTS. */
    uint32_t threshold; /* So many wake the worker... */
    uint64_t age;       /* ...and so does one that is this old. */
    uint64_t patience;  /* One that is this old shows that the worker has stalled. */
};

struct cf_lane {
    struct cfw_ring *ring; /* NULL while there is no worker. */
    uint32_t head, done, tail;
    uint32_t announced; /* The worker will get to the frames before this one with no more help. */
    uint32_t written;
    bool stalled; /* Its loans are written off, but the worker may still be at their slots. */
    struct cf_terms terms;
    struct cf_loan loans[CFW_SLOTS];
};

struct cf_judgement {
    uint32_t verdict; /* A cfw_verdict, or CF_NONSENSE. */
    uint32_t length;  /* These two are for CFW_CHANGED and CFW_ANSWER. */
    const uint8_t *bytes;
};

enum { CF_NONSENSE = CFW_ANSWER + 1 };

/* A frame's `age` is this fraction of its timeout.  The rest is for the kernel to run the worker.
 */
enum { CF_AGE_FRACTION = 4 };

/* `ring` is all zeros, or NULL.  Nothing may be on loan. */
CF_INLINE void cf_lane_reset(struct cf_lane *lane, struct cfw_ring *ring)
{
    lane->ring = ring;
    lane->head = lane->done = lane->tail = lane->announced = lane->written = 0;
    lane->stalled = false;
}

CF_INLINE uint32_t cf_lane_on_loan(const struct cf_lane *lane)
{
    return lane->head - lane->tail;
}

/* Whether it has a worker that is not stalled.  One recovers by finishing all that it was lent. */
CF_INLINE bool cf_lane_is_served(struct cf_lane *lane)
{
    if (CF_UNLIKELY(lane->stalled)) {
        lane->stalled = __atomic_load_n(&lane->ring->done, __ATOMIC_ACQUIRE) != lane->head;
    }
    return lane->ring && !lane->stalled;
}

/* Copies a frame to the ring, and not a byte more: what follows it in its buffer may be another
 * chain's.  `loan` has all but its start.  False if there is no room. */
CF_INLINE bool cf_lane_lend(struct cf_lane *lane, const uint8_t *frame, uint32_t length,
                            enum cfw_side side, struct cf_loan loan)
{
    uint32_t units = (loan.room + CFW_UNIT - 1U) / CFW_UNIT;
    uint32_t left = CFW_UNITS - lane->written % CFW_UNITS;
    loan.start = lane->written + (units > left ? left : 0);
    uint32_t oldest =
        cf_lane_on_loan(lane) ? lane->loans[lane->tail % CFW_SLOTS].start : loan.start;
    if (CF_UNLIKELY(cf_lane_on_loan(lane) >= lane->terms.most ||
                    loan.start + units - oldest > CFW_UNITS)) {
        return false;
    }
    uint16_t unit = loan.start % CFW_UNITS;
    uint32_t place = lane->head++ % CFW_SLOTS;
    lane->written = loan.start + units;
    lane->loans[place] = loan;
    lane->ring->slots[place] =
        (struct cfw_slot){unit, loan.room, (uint16_t)length, (uint8_t)side, CFW_DROP};
    memcpy(lane->ring->bytes + (size_t)unit * CFW_UNIT, frame, length);
    return true;
}

/* After a batch of loans. */
CF_INLINE void cf_lane_publish(struct cf_lane *lane)
{
    __atomic_store_n(&lane->ring->head, lane->head, __ATOMIC_RELEASE);
}

/* How many loans the worker has finished.  An index that cannot be right counts as no progress. */
CF_INLINE uint32_t cf_lane_finished(struct cf_lane *lane)
{
    if (lane->done == lane->tail && cf_lane_on_loan(lane)) {
        uint32_t done = __atomic_load_n(&lane->ring->done, __ATOMIC_ACQUIRE);
        lane->done = done - lane->tail <= cf_lane_on_loan(lane) ? done : lane->tail;
    }
    return lane->done - lane->tail;
}

/* Ends the oldest loan, which is finished.  Both results are valid until the next loan. */
CF_INLINE const struct cf_loan *cf_lane_take(struct cf_lane *lane, struct cf_judgement *judgement)
{
    const struct cfw_slot *slot = &lane->ring->slots[lane->tail % CFW_SLOTS];
    const struct cf_loan *loan = &lane->loans[lane->tail++ % CFW_SLOTS];
    *judgement = (struct cf_judgement){.verdict = __atomic_load_n(&slot->verdict, __ATOMIC_RELAXED),
                                       .bytes = lane->ring->bytes +
                                                (size_t)(loan->start % CFW_UNITS) * CFW_UNIT};
    if (judgement->verdict > CFW_PASS) {
        judgement->length = __atomic_load_n(&slot->length, __ATOMIC_RELAXED);
        if (judgement->verdict > CFW_ANSWER || judgement->length < CFW_SHORTEST ||
            judgement->length > loan->room) {
            judgement->verdict = CF_NONSENSE;
        }
    }
    return loan;
}

/* Ends the oldest loan, which is not finished. */
CF_INLINE const struct cf_loan *cf_lane_write_off(struct cf_lane *lane)
{
    lane->stalled = true;
    lane->done = lane->tail + 1;
    return &lane->loans[lane->tail++ % CFW_SLOTS];
}

CF_INLINE void cf_lane_wake(struct cf_lane *lane)
{
    lane->announced = lane->head;
    if (__atomic_exchange_n(&lane->ring->asleep, 0, __ATOMIC_ACQ_REL)) {
        syscall(SYS_futex, &lane->ring->asleep, FUTEX_WAKE, 1, NULL, NULL, 0); /* It never waits. */
    }
}

/* Wakes the worker if enough frames wait, or one has for long enough.  Each frame counts towards
 * one wake-up only, so a worker cannot make the core spend its time in system calls. */
CF_INLINE void cf_lane_rouse(struct cf_lane *lane, uint64_t now)
{
    if (lane->head - lane->announced > lane->head - lane->done) {
        lane->announced = lane->done;
    }
    uint32_t waiting = lane->head - lane->announced;
    if (waiting && now - lane->loans[lane->announced % CFW_SLOTS].since >= lane->terms.age) {
        /* If this core was held up, that is not the worker's fault. */
        for (uint32_t n = lane->announced; n != lane->head; n++) {
            lane->loans[n % CFW_SLOTS].since = now;
        }
        cf_lane_wake(lane);
    } else if (waiting >= lane->terms.threshold) {
        cf_lane_wake(lane);
    }
}

/* Whether the oldest loan that is not finished has been out for too long. */
CF_INLINE bool cf_lane_is_overdue(const struct cf_lane *lane, uint64_t now)
{
    return lane->done != lane->head &&
           now - lane->loans[lane->done % CFW_SLOTS].since >= lane->terms.patience;
}
