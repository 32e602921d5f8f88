/* Times one way of taking frames to a worker in another process and back.
 *
 *     ring CONTENDER BYTES SECONDS SOCKET
 *
 * In each, frames start and end in DPDK buffers, the worker adds up a frame's first 60 bytes, and
 * the two processes have a processor each.  It prints one line of JSON.
 *
 *   shared   the rewriter's end of a ring and the workers' library; the worker passes each frame
 *   changed  the same, but the worker changes each frame, so the rewriter copies it out
 *   two      two one-way rings.  All is as in `shared`, but the buffer is freed at once, the worker
 *            copies the frame to a second ring, and it is copied from there to a new buffer.  That
 *            ring moves in step with the first, so it is spared indexes of its own.
 *   memif    DPDK's driver at both ends, polling, with the worker's end in zero-copy mode
 *   lone     `shared`, with one frame at a time: how long each takes, how long a bare wake-up takes
 *            meanwhile, how many wake-ups are lost, and what an idle worker costs
 */
#include <err.h>
#include <glob.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_random.h>

#include "bare_wake_up.h"
#include "opaque/ring.h"
#include "serving.h"

enum { BURST = 32, MOST_BACK = 64, READ = 60, BUFFERS = 8191, MEMIF_IN_FLIGHT = 512 };
enum { TIMEOUT_US = 200, WAKE_AFTER_US = TIMEOUT_US / 4, LONE_FRAMES = 2000, LONE_GAP_US = 500 };
enum contender { SHARED, CHANGED, TWO, MEMIF, LONE, CONTENDERS };

static enum contender contender;
static struct cfw_ring *rings; /* The second is the way back for `two`. */
static struct cf_ring producer;
static struct rte_mempool *pool;
static uint32_t size;
static struct bare_wake_up *control;
static uint64_t sent, back, lost_wake_ups;
static volatile uint32_t digest;

static enum cfw_verdict judge(struct cfw_frame *frame, CF_UNUSED void *context)
{
    uint32_t sum = 0;
    for (uint32_t at = 0; at < READ; at += 4) {
        sum += cf_load32(frame->data + at);
    }
    digest = sum;
    if (contender == TWO) {
        memcpy(rings[1].bytes + (frame->data - rings[0].bytes), frame->data, frame->length);
    } else if (contender == CHANGED) {
        frame->data[READ - 1] = (uint8_t)sum;
    }
    return contender == TWO || contender == CHANGED ? CFW_CHANGED : CFW_PASS;
}

static void start_dpdk(const char *role, const char *socket)
{
    char device[256];
    char cores[32];
    (void)snprintf(cores, sizeof cores, "--lcores=0@%d", sched_getcpu());
    (void)snprintf(device, sizeof device, "--vdev=net_memif,socket-abstract=no,socket=%s,role=%s",
                   socket, role);
    char *words[] = {"ring",
                     "--no-huge",
                     "--no-pci",
                     "--no-shconf",
                     "--no-telemetry",
                     "--log-level=error",
                     "--single-file-segments",
                     "-m128",
                     cores,
                     device};
    size_t count = contender == MEMIF ? RTE_DIM(words) : RTE_DIM(words) - 1;
    if (rte_eal_init((int)count, words) < 0 ||
        !(pool = rte_pktmbuf_pool_create("pool", BUFFERS, 256, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0))) {
        errx(2, "DPDK did not start");
    }
    struct rte_eth_conf config = {0};
    if (contender == MEMIF &&
        (rte_eth_dev_configure(0, 1, 1, &config) ||
         rte_eth_rx_queue_setup(0, 0, CFW_SLOTS, 0, NULL, pool) ||
         rte_eth_tx_queue_setup(0, 0, CFW_SLOTS, 0, NULL) || rte_eth_dev_start(0))) {
        errx(2, "memif did not start; install DPDK's driver for it");
    }
}

static void be_memif_worker(const char *socket)
{
    start_dpdk("client,zero-copy=yes", socket);
    for (struct rte_mbuf *buffers[BURST];;) {
        uint16_t count = rte_eth_rx_burst(0, 0, buffers, BURST);
        for (uint16_t i = 0; i < count; i++) {
            __builtin_prefetch(rte_pktmbuf_mtod(buffers[i], void *));
        }
        for (uint16_t i = 0; i < count; i++) {
            judge(&(struct cfw_frame){.data = rte_pktmbuf_mtod(buffers[i], uint8_t *)}, NULL);
        }
        for (uint16_t done = 0; done < count;) {
            done += rte_eth_tx_burst(0, 0, buffers + done, count - done);
        }
    }
}

static void pin(const cpu_set_t *allowed, int place)
{
    for (int processor = 0; processor < CPU_SETSIZE; processor++) {
        if (CPU_ISSET(processor, allowed) && place-- == 0) {
            cpu_set_t one;
            CPU_ZERO(&one);
            CPU_SET(processor, &one);
            sched_setaffinity(0, sizeof one, &one);
            return;
        }
    }
    errx(2, "this needs two processors");
}

/* Returns in the first process only, with the worker's id. */
static pid_t start_both(const char *socket)
{
    cpu_set_t allowed;
    int ready[2];
    char byte = 0;
    rings = mmap(NULL, 2 * sizeof *rings, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (rings == MAP_FAILED || sched_getaffinity(0, sizeof allowed, &allowed)) {
        err(2, "cannot start");
    }
    pin(&allowed, 1); /* The processes that start now stay on the second processor. */
    if (contender == LONE) {
        control = bare_wake_up_start();
    }
    if (pipe(ready)) {
        err(2, "cannot make a pipe");
    }
    pid_t worker = fork();
    if (worker < 0) {
        err(2, "cannot start the worker");
    }
    if (worker) {
        pin(&allowed, 0);
        start_dpdk("server", socket);
        close(ready[1]);
        return worker;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(ready[1]);
    static struct cfw_server server = {.handler = judge};
    server.ring = rings;
    if (read(ready[0], &byte, 1) == 0 && contender == MEMIF) {
        be_memif_worker(socket);
    }
    cfw_server_start(&server);
    for (;;) {
        pause();
    }
}

/* Stands for a device's receive queue. */
static void make_frames(struct rte_mbuf **buffers, uint32_t count)
{
    if (rte_pktmbuf_alloc_bulk(pool, buffers, count)) {
        errx(1, "the buffers ran out");
    }
    for (uint32_t i = 0; i < count; i++) {
        buffers[i]->pkt_len = buffers[i]->data_len = (uint16_t)size;
        cf_store64(rte_pktmbuf_mtod(buffers[i], void *), sent++);
    }
}

/* Stands for the rest of the chain, which reads each frame's header. */
static void finish_frames(struct rte_mbuf **buffers, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        if (cf_load64(rte_pktmbuf_mtod(buffers[i], void *)) != back++ ||
            buffers[i]->data_len != size) {
            errx(1, "a frame was lost or damaged");
        }
    }
    rte_pktmbuf_free_bulk(buffers, count);
}

static void offload(uint32_t count)
{
    struct rte_mbuf *buffers[BURST];
    struct cf_in_flight entry = {.since = rte_rdtsc(), .room = (uint16_t)size};
    make_frames(buffers, count);
    for (uint32_t i = 0; i < count; i++) {
        entry.buffer = buffers[i];
        if (!cf_ring_enqueue(&producer, rte_pktmbuf_mtod(buffers[i], uint8_t *), size, CFW_INSIDE,
                             entry)) {
            errx(1, "the ring was full");
        }
    }
    cf_ring_publish(&producer);
    if (contender == TWO) {
        rte_pktmbuf_free_bulk(buffers, count);
    }
}

static void collect(void)
{
    struct rte_mbuf *buffers[MOST_BACK];
    bool two_rings = contender == TWO;
    uint32_t count = RTE_MIN(cf_ring_finished(&producer), (uint32_t)MOST_BACK);
    cf_ring_wake_if_due(&producer, rte_rdtsc());
    if (two_rings && count && rte_pktmbuf_alloc_bulk(pool, buffers, count)) {
        errx(1, "the buffers ran out");
    }
    for (uint32_t i = 0; i < count; i++) {
        struct cf_ring_result result;
        const struct cf_in_flight *entry = cf_ring_dequeue(&producer, &result);
        buffers[i] = two_rings ? buffers[i] : entry->buffer;
        if (result.verdict == CFW_CHANGED) {
            memcpy(rte_pktmbuf_mtod(buffers[i], void *),
                   two_rings ? result.bytes + sizeof *rings : result.bytes, result.length);
            buffers[i]->pkt_len = buffers[i]->data_len = (uint16_t)result.length;
        }
    }
    finish_frames(buffers, count);
}

static void memif_round(void)
{
    struct rte_mbuf *buffers[MOST_BACK];
    if (sent - back + BURST <= MEMIF_IN_FLIGHT) {
        make_frames(buffers, BURST);
        uint16_t taken = rte_eth_tx_burst(0, 0, buffers, BURST);
        rte_pktmbuf_free_bulk(buffers + taken, BURST - taken);
        sent -= BURST - taken;
    }
    finish_frames(buffers, rte_eth_rx_burst(0, 0, buffers, MOST_BACK));
}

/* Returns millions of frames a second.  No more are offered than fit, so none is dropped. */
static double run_for(double seconds)
{
    uint32_t units = (size + CFW_UNIT - 1) / CFW_UNIT;
    uint32_t most = RTE_MIN((uint32_t)CFW_SLOTS, CFW_UNITS / units - 1);
    uint64_t before = back;
    uint64_t end = rte_rdtsc() + (uint64_t)(seconds * (double)rte_get_tsc_hz());
    while (rte_rdtsc() < end) {
        for (int round = 0; round < 64; round++) {
            if (contender == MEMIF) {
                memif_round();
                continue;
            }
            collect();
            if (cf_ring_in_flight(&producer) + BURST <= most) {
                offload(BURST);
            }
        }
    }
    return (double)(back - before) / seconds / 1e6;
}

static double seconds_used(pid_t worker)
{
    clockid_t clock = 0;
    struct timespec used;
    if (clock_getcpuclockid(worker, &clock) || clock_gettime(clock, &used)) {
        errx(1, "the worker has ended");
    }
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

static double microseconds_since(uint64_t start)
{
    return (double)(rte_rdtsc() - start) * 1e6 / (double)rte_get_tsc_hz();
}

/* Whether all of its threads sleep.  A thread that was woken and awaits a processor does not. */
static bool is_asleep(pid_t worker)
{
    char pattern[64];
    glob_t threads;
    (void)snprintf(pattern, sizeof pattern, "/proc/%d/task/*/stat", worker);
    if (glob(pattern, 0, NULL, &threads)) {
        errx(1, "the worker has ended");
    }
    bool asleep = true;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char state = 0;
        FILE *file = fopen(threads.gl_pathv[i], "r");
        if (!file || fscanf(file, "%*d (%*[^)]) %c", &state) != 1 || state == 'Z') {
            errx(1, "the worker has ended");
        }
        (void)fclose(file);
        asleep = asleep && state == 'S';
    }
    globfree(&threads);
    return asleep;
}

/* Whether the worker sleeps on a frame after its wake-up was due.  No stall of the host can cause
 * that, so long as the steps keep this order. */
static bool wake_up_is_lost(pid_t worker)
{
    collect(); /* This sends the wake-up, if this process was held up until now. */
    bool asleep = is_asleep(worker);
    /* The worker may have finished the frames, and only then gone to sleep. */
    return asleep && __atomic_load_n(&rings->done, __ATOMIC_ACQUIRE) != producer.head;
}

/* Waits for all frames in flight.  A lost wake-up is counted and sent again, so the run goes on. */
static void await_frames(pid_t worker)
{
    for (uint64_t checked = rte_rdtsc(); back != sent; collect()) {
        if (microseconds_since(checked) < TIMEOUT_US) {
            continue;
        }
        if (wake_up_is_lost(worker)) {
            lost_wake_ups++;
            syscall(SYS_futex, &rings->asleep, FUTEX_WAKE, 1, NULL, NULL, 0);
        }
        checked = rte_rdtsc();
    }
}

static double time_frame(pid_t worker)
{
    rte_delay_us_block(LONE_GAP_US);
    uint64_t start = rte_rdtsc();
    offload(1);
    await_frames(worker);
    return microseconds_since(start);
}

/* The control waits as long as the ring should before it wakes the other process. */
static double time_control(void)
{
    rte_delay_us_block(LONE_GAP_US);
    uint64_t start = rte_rdtsc();
    rte_delay_us_block(WAKE_AFTER_US);
    bare_wake_up_round_trip(control);
    return microseconds_since(start);
}

static double microseconds_used_when_idle(pid_t worker, double seconds)
{
    /* On a busy host, the worker may need a while to get to sleep after its last frame. */
    for (int tries = 0; tries < 100 && !is_asleep(worker); tries++) {
        usleep(10000);
    }
    usleep(10000);
    double before = seconds_used(worker);
    usleep((useconds_t)(seconds * 1e6));
    return (seconds_used(worker) - before) * 1e6;
}

static void print_waits(const char *name, const double *waits)
{
    printf("\"%s\":[", name);
    for (int n = 0; n < LONE_FRAMES; n++) {
        printf("%s%.1f", n ? "," : "", waits[n]);
    }
    printf("],");
}

static void time_lone_frames(pid_t worker, double idle_seconds)
{
    static double frames[LONE_FRAMES];
    static double controls[LONE_FRAMES];
    await_frames(worker);
    for (int n = 0; n < LONE_FRAMES; n++) {
        /* The order is random, so that the scheduler's rhythm favours neither. */
        if (rte_rand() % 2) {
            frames[n] = time_frame(worker);
            controls[n] = time_control();
        } else {
            controls[n] = time_control();
            frames[n] = time_frame(worker);
        }
    }
    printf("{\"timeout_us\":%d,\"lost_wake_ups\":%" PRIu64 ",", TIMEOUT_US, lost_wake_ups);
    print_waits("waits_us", frames);
    print_waits("control_waits_us", controls);
    printf("\"idle_cpu_us\":%.0f}\n", microseconds_used_when_idle(worker, idle_seconds));
}

int main(int argc, char **argv)
{
    static const char *const names[] = {"shared", "changed", "two", "memif", "lone"};
    while (argc == 5 && contender < CONTENDERS && strcmp(names[contender], argv[1]) != 0) {
        contender++;
    }
    size = argc == 5 ? (uint32_t)strtoul(argv[2], NULL, 10) : 0;
    double seconds = argc == 5 ? strtod(argv[3], NULL) : 0;
    if (contender == CONTENDERS || size < READ || size > RTE_MBUF_DEFAULT_DATAROOM ||
        seconds <= 0) {
        errx(2, "usage: ring shared|changed|two|memif|lone BYTES SECONDS SOCKET");
    }
    pid_t worker = start_both(argv[4]);
    cf_ring_reset(&producer, rings);
    producer.limits = (struct cf_ring_limits){
        CFW_SLOTS, BURST, rte_get_tsc_hz() / 1000000 * TIMEOUT_US / CF_AGE_FRACTION, 0};
    for (int tries = 0; !back; tries++) {
        if (tries == 100) {
            errx(1, "the worker does not answer");
        }
        run_for(0.1);
    }
    if (contender == LONE) {
        time_lone_frames(worker, seconds);
    } else {
        run_for(0.1);
        printf("{\"mpps\":%.3f}\n", run_for(seconds));
    }
    kill(worker, SIGKILL);
    waitpid(worker, NULL, 0);
    return 0;
}
