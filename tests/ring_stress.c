/* Drives the rewriter's end of a ring against the workers' library in one process, for
 * ThreadSanitizer.
 *
 * The producer's clock is a counter, so when it wakes the worker is checked exactly.
 */
#include <err.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "../rewriters/opaque/ring.h"
#include "../workers/serving.h"

enum { THRESHOLD = 8, AGE = 100, GROWTH = 16, LONGEST = 9000, PATIENCE_S = 30 };

static struct cfw_ring ring;
static struct cf_ring producer;
static uint64_t now, seed = 1;
static uint32_t lengths[CFW_SLOTS];

static void require(bool holds, const char *otherwise)
{
    if (!holds) {
        errx(1, "at frame %u: %s", producer.tail, otherwise);
    }
}

static uint32_t any_below(uint32_t limit)
{
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(seed >> 33) % limit;
}

/* A frame is all one byte, the low one of its number, which also picks its verdict. */
static enum cfw_verdict judge(struct cfw_frame *frame, void *unused)
{
    (void)unused;
    uint8_t mark = frame->data[0];
    if (frame->data[frame->length - 1] != mark || frame->side != mark % 2) {
        errx(1, "the worker was given a damaged frame");
    }
    if (mark % 4 >= CFW_CHANGED) {
        memset(frame->data, mark ^ 0xff, frame->length = frame->room);
    }
    return mark % 4;
}

static void offload(uint32_t count, uint32_t longest)
{
    static uint8_t frame[LONGEST];
    for (; count; count--) {
        uint32_t number = producer.head;
        uint32_t length = CFW_SHORTEST + any_below(longest - CFW_SHORTEST);
        memset(frame, (uint8_t)number, length);
        struct cf_in_flight sent = {.since = now, .room = (uint16_t)(length + GROWTH)};
        if (cf_ring_enqueue(&producer, frame, length, number % 2, sent)) {
            lengths[number % CFW_SLOTS] = length;
        }
    }
    cf_ring_publish(&producer);
}

static void collect(void)
{
    for (uint32_t count = cf_ring_finished(&producer); count; count--) {
        uint32_t number = producer.tail;
        struct cf_ring_result got;
        cf_ring_dequeue(&producer, &got);
        require(got.verdict == number % 4, "the verdict is another frame's");
        require(got.verdict < CFW_CHANGED || (got.length == lengths[number % CFW_SLOTS] + GROWTH &&
                                              got.bytes[0] == (uint8_t)~number &&
                                              got.bytes[got.length - 1] == (uint8_t)~number),
                "a changed frame is damaged");
    }
}

/* It wakes nobody. */
static void drain(void)
{
    for (time_t end = time(NULL) + PATIENCE_S; cf_ring_in_flight(&producer); sched_yield()) {
        require(time(NULL) < end, "a wake-up was lost");
        collect();
    }
}

static bool is_asleep(void)
{
    return __atomic_load_n(&ring.asleep, __ATOMIC_RELAXED);
}

/* With no worker, so that nothing else clears `asleep`. */
static void check_when_it_wakes(void)
{
    ring.asleep = 1;
    offload(THRESHOLD - 1, 64);
    cf_ring_wake_if_due(&producer, now += AGE - 1);
    require(is_asleep(), "it woke the worker early");
    offload(1, 64);
    cf_ring_wake_if_due(&producer, now);
    require(!is_asleep(), "the threshold did not wake the worker");
    ring.asleep = 1;
    offload(1, 64);
    cf_ring_wake_if_due(&producer, now += AGE - 1);
    require(is_asleep(), "frames counted towards two wake-ups");
    cf_ring_wake_if_due(&producer, ++now);
    require(!is_asleep(), "a lone frame did not wake the worker");
}

int main(int argc, char **argv)
{
    uint32_t rounds = argc == 2 ? (uint32_t)strtoul(argv[1], NULL, 10) : 1;
    struct cfw_server server = {.ring = &ring, .handler = judge};
    uint32_t slept = 0;
    cf_ring_reset(&producer, &ring);
    producer.limits = (struct cf_ring_limits){CFW_SLOTS, THRESHOLD, AGE, UINT64_MAX};
    ring.head = ring.done = producer.head = producer.done = producer.tail = producer.announced =
        -4096U;
    producer.written = 0U - CFW_UNITS; /* Every counter wraps early on. */
    check_when_it_wakes();
    require(cfw_server_start(&server) == 0, "the worker did not start");
    for (uint32_t round = 0; round < rounds; round++) {
        uint32_t longest = any_below(8) ? 128 : LONGEST;
        for (uint32_t bursts = any_below(8) ? 1 : any_below(80); bursts; bursts--) {
            offload(1 + any_below(any_below(2) ? 3 : 64), longest);
            cf_ring_wake_if_due(&producer, ++now);
            if (any_below(4) == 0) {
                collect();
            }
        }
        cf_ring_wake_if_due(&producer, now += AGE);
        drain();
        /* The next frames come as the worker spins, or is on its way to sleep, or sleeps. */
        for (uint32_t wait = any_below(4096); wait && !is_asleep(); wait--) {
        }
        slept += is_asleep();
        if (any_below(16) == 0) {
            usleep(50);
        }
    }
    cfw_server_stop(&server);
    printf("{\"frames\":%u,\"slept\":%u}\n", producer.tail + 4096, slept);
    return 0;
}
