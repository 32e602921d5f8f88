/* The rewriter's end of one shared ring.  It belongs to one lcore, and knows nothing of DPDK.
 *
 * The worker may write any byte of the ring at any time.  So this end keeps its own copy of every
 * index, offset and limit, and keeps the buffer of each frame in flight.  From the ring it takes
 * only `done`, a verdict and a length, each loaded once and then checked, and the bytes of a
 * changed frame, which the caller copies before it looks at them.
 *
 * Times are in any one unit. */
#pragma once

#include <linux/futex.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../../workers/chainfold_ring.h"
#include "../base/compiler.h"

struct cf_in_flight {
    void *buffer;
    uint64_t since;
    uint32_t start; /* In units, counted like `written`. */
    uint16_t room;
    uint8_t origin; /* `origin`, `is_long` and `buffer` mean something only to the caller. */
    bool is_long;
};

struct cf_ring_limits {
    uint32_t max_in_flight; /* At most CFW_SLOTS. */
    uint32_t threshold;     /* So many waiting frames wake the worker. */
    uint64_t age;           /* A waiting frame that is this old wakes it too. */
    uint64_t stall;         /* A frame that is this old shows that the worker has stalled. */
};

struct cf_ring {
    struct cfw_ring *shared; /* NULL while there is no worker. */
    uint32_t head, done, tail;
    uint32_t announced; /* The worker will get to the frames before this one with no more help. */
    uint32_t written;
    bool stalled; /* Its frames are recalled, but the worker may still be at their slots. */
    struct cf_ring_limits limits;
    struct cf_in_flight in_flight[CFW_SLOTS];
};

struct cf_ring_result {
    uint32_t verdict; /* A cfw_verdict, or CF_BAD_VERDICT. */
    uint32_t length;  /* These two are for CFW_CHANGED and CFW_ANSWER. */
    const uint8_t *bytes;
};

enum { CF_BAD_VERDICT = CFW_ANSWER + 1 };

/* `age` is this fraction of a function's timeout.  The rest is for the kernel to run the worker. */
enum { CF_AGE_FRACTION = 4 };

/* `shared` is all zeros, or NULL.  Nothing may be in flight. */
CF_INLINE void cf_ring_reset(struct cf_ring *ring, struct cfw_ring *shared)
{
    ring->shared = shared;
    ring->head = ring->done = ring->tail = ring->announced = ring->written = 0;
    ring->stalled = false;
}

CF_INLINE uint32_t cf_ring_in_flight(const struct cf_ring *ring)
{
    return ring->head - ring->tail;
}

/* Whether a worker is attached and not stalled.  It recovers by finishing all that it was given. */
CF_INLINE bool cf_ring_is_served(struct cf_ring *ring)
{
    if (CF_UNLIKELY(ring->stalled)) {
        ring->stalled = __atomic_load_n(&ring->shared->done, __ATOMIC_ACQUIRE) != ring->head;
    }
    return ring->shared && !ring->stalled;
}

/* Copies a frame to the ring, and not a byte more: what follows it in its buffer may be another
 * chain's.  `sent` has all but its start.  False if there is no room. */
CF_INLINE bool cf_ring_enqueue(struct cf_ring *ring, const uint8_t *frame, uint32_t length,
                               enum cfw_side side, struct cf_in_flight sent)
{
    uint32_t units = (sent.room + CFW_UNIT - 1U) / CFW_UNIT;
    uint32_t left = CFW_UNITS - ring->written % CFW_UNITS;
    sent.start = ring->written + (units > left ? left : 0);
    uint32_t oldest =
        cf_ring_in_flight(ring) ? ring->in_flight[ring->tail % CFW_SLOTS].start : sent.start;
    if (CF_UNLIKELY(cf_ring_in_flight(ring) >= ring->limits.max_in_flight ||
                    sent.start + units - oldest > CFW_UNITS)) {
        return false;
    }
    uint16_t unit = sent.start % CFW_UNITS;
    uint32_t place = ring->head++ % CFW_SLOTS;
    ring->written = sent.start + units;
    ring->in_flight[place] = sent;
    ring->shared->slots[place] =
        (struct cfw_slot){unit, sent.room, (uint16_t)length, (uint8_t)side, CFW_DROP};
    memcpy(ring->shared->bytes + (size_t)unit * CFW_UNIT, frame, length);
    return true;
}

/* Shows the worker a batch of enqueued frames. */
CF_INLINE void cf_ring_publish(struct cf_ring *ring)
{
    __atomic_store_n(&ring->shared->head, ring->head, __ATOMIC_RELEASE);
}

/* How many frames the worker has finished.  An index that cannot be right counts as no progress. */
CF_INLINE uint32_t cf_ring_finished(struct cf_ring *ring)
{
    if (ring->done == ring->tail && cf_ring_in_flight(ring)) {
        uint32_t done = __atomic_load_n(&ring->shared->done, __ATOMIC_ACQUIRE);
        ring->done = done - ring->tail <= cf_ring_in_flight(ring) ? done : ring->tail;
    }
    return ring->done - ring->tail;
}

/* Takes back the oldest frame, which is finished.  Both results last until the next enqueue. */
CF_INLINE const struct cf_in_flight *cf_ring_dequeue(struct cf_ring *ring,
                                                     struct cf_ring_result *result)
{
    const struct cfw_slot *slot = &ring->shared->slots[ring->tail % CFW_SLOTS];
    const struct cf_in_flight *sent = &ring->in_flight[ring->tail++ % CFW_SLOTS];
    *result = (struct cf_ring_result){.verdict = __atomic_load_n(&slot->verdict, __ATOMIC_RELAXED),
                                      .bytes = ring->shared->bytes +
                                               (size_t)(sent->start % CFW_UNITS) * CFW_UNIT};
    if (result->verdict > CFW_PASS) {
        result->length = __atomic_load_n(&slot->length, __ATOMIC_RELAXED);
        if (result->verdict > CFW_ANSWER || result->length < CFW_SHORTEST ||
            result->length > sent->room) {
            result->verdict = CF_BAD_VERDICT;
        }
    }
    return sent;
}

/* Takes back the oldest frame, which is not finished, and marks the worker as stalled. */
CF_INLINE const struct cf_in_flight *cf_ring_abandon(struct cf_ring *ring)
{
    ring->stalled = true;
    ring->done = ring->tail + 1;
    return &ring->in_flight[ring->tail++ % CFW_SLOTS];
}

/* Wakes the worker if it sleeps.  This never blocks. */
CF_INLINE void cf_ring_wake(struct cf_ring *ring)
{
    ring->announced = ring->head;
    if (__atomic_exchange_n(&ring->shared->asleep, 0, __ATOMIC_ACQ_REL)) {
        syscall(SYS_futex, &ring->shared->asleep, FUTEX_WAKE, 1, NULL, NULL, 0);
    }
}

/* Wakes the worker if enough frames wait, or one has for long enough.  Each frame counts towards
 * one wake-up only, so a worker cannot make the core spend its time in system calls. */
CF_INLINE void cf_ring_wake_if_due(struct cf_ring *ring, uint64_t now)
{
    if (ring->head - ring->announced > ring->head - ring->done) {
        ring->announced = ring->done;
    }
    uint32_t waiting = ring->head - ring->announced;
    if (waiting && now - ring->in_flight[ring->announced % CFW_SLOTS].since >= ring->limits.age) {
        /* If this core was held up, that is not the worker's fault. */
        for (uint32_t n = ring->announced; n != ring->head; n++) {
            ring->in_flight[n % CFW_SLOTS].since = now;
        }
        cf_ring_wake(ring);
    } else if (waiting >= ring->limits.threshold) {
        cf_ring_wake(ring);
    }
}

/* Whether the oldest unfinished frame has been in flight for too long. */
CF_INLINE bool cf_ring_is_overdue(const struct cf_ring *ring, uint64_t now)
{
    return ring->done != ring->head &&
           now - ring->in_flight[ring->done % CFW_SLOTS].since >= ring->limits.stall;
}
