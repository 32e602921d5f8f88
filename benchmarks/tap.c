/* Preloaded into every contender, so that all are paced, fed and timed by the same code.
 *
 * It hooks each DPDK queue.  A receive queue connects to the socket `tap` in the working
 * directory and lets no packet through until it is asked for a run.  contenders.py asks.
 *
 * The sources are the pcap devices, each of which loops a file.  A file of 300,000 frames would
 * make the device itself miss the cache, as a NIC does not.  So many flows, and the replies that
 * fit a contender's own choice of ports, come from a *script*: a file of headers that the tap
 * writes over the arriving frames, in order.
 */
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <rte_cycles.h>
#include <rte_ethdev.h>

#include "packet/edit.h"

enum {
    LOOK_US = 10000,
    LOOKS_AFTER_SOURCE = 50,
    IDLE_MS = 100,
    BURSTS_PER_LOOK = 64, /* How often an untimed run reads the clock. */
    MOST_TIMES = 1 << 20,
    SAMPLE_ID = 0x8000, /* Sampled packets are numbered from here in their IP identifier. */
    STAMPED = 0x7a70,
    SOURCES = 2,
    SCRIPT_BYTES = 32, /* Of each header in a script: from the TTL to the end of TCP's header. */
};

struct request {
    uint64_t nanoseconds, packets; /* The run ends at whichever comes first. */
    /* A variant is a number XORed into the source port.  Each packet takes one at random, or, where
     * `in_turn` is the length of the looped file, each pass over it takes the next. */
    uint64_t first_variant, variants, in_turn;
    uint64_t timed;   /* Whether to time each burst. */
    uint64_t samples; /* How many packets to report as they come and go. */
    uint64_t ip;      /* The IP header's offset in arriving frames. */
    uint64_t stride;  /* Only each so many frames of the file take a variant. */
    uint64_t sources; /* Bit n: device n delivers frames. */
    /* Each device's script is in the file `script` and this number, unless that is 0. */
    uint64_t scripts[SOURCES];
};

struct script {
    uint64_t number, count, next;
    uint8_t (*headers)[SCRIPT_BYTES];
};

struct times {
    uint32_t count;
    uint32_t *values;
};

struct tap {
    FILE *answers;
    bool running;
    struct request request;
    uint64_t start, start_cycles, last, bursts, received, random, position;
    uint64_t skipped; /* The frames that come before the next one that takes a variant. */
    struct times burst_times, latencies;
    struct script scripts[SOURCES];
};

static eth_rx_burst_t receivers[SOURCES]; /* Each source's own function, or NULL. */

static _Thread_local struct tap tap __attribute__((tls_model("initial-exec")));

static uint64_t clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void note(struct times *times, uint32_t value)
{
    if (times->count < MOST_TIMES) {
        times->values[times->count++] = value;
    }
}

static void report_times(const char *kind, struct times *times)
{
    (void)fprintf(tap.answers, "%s %u\n", kind, times->count);
    (void)fwrite(times->values, sizeof *times->values, times->count, tap.answers);
    times->count = 0;
}

static void report_frame(const char *way, uint16_t device, const struct rte_mbuf *buffer)
{
    (void)fprintf(tap.answers, "%s %u ", way, device);
    for (uint32_t i = 0; i < buffer->data_len; i++) {
        (void)fprintf(tap.answers, "%02x", rte_pktmbuf_mtod(buffer, const uint8_t *)[i]);
    }
    (void)fputc('\n', tap.answers);
}

static void finish(uint64_t now)
{
    report_times("bursts", &tap.burst_times);
    report_times("latencies", &tap.latencies);
    (void)fprintf(tap.answers, "done %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", now - tap.start,
                  tap.received, rte_rdtsc() - tap.start_cycles);
    (void)fflush(tap.answers);
    tap.running = false;
}

static void connect_queue(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "tap"};
    int link = socket(AF_UNIX, SOCK_STREAM, 0);
    tap.burst_times.values = malloc(MOST_TIMES * sizeof(uint32_t));
    tap.latencies.values = malloc(MOST_TIMES * sizeof(uint32_t));
    if (connect(link, (struct sockaddr *)&address, sizeof address) != 0 ||
        !tap.burst_times.values || !tap.latencies.values) {
        _exit(3);
    }
    /* Page faults in a run would show as slow bursts. */
    memset(tap.burst_times.values, 1, MOST_TIMES * sizeof(uint32_t));
    memset(tap.latencies.values, 1, MOST_TIMES * sizeof(uint32_t));
    tap.answers = fdopen(link, "w");
}

static void read_script(struct script *script, uint64_t number)
{
    char name[32];
    struct stat status;
    (void)snprintf(name, sizeof name, "script%" PRIu64, number);
    FILE *file = fopen(name, "rbe");
    if (!file || fstat(fileno(file), &status) != 0) {
        _exit(3);
    }
    free(script->headers);
    *script = (struct script){number, (size_t)status.st_size / SCRIPT_BYTES, 0,
                              malloc((size_t)status.st_size)};
    if (!script->headers || fread(script->headers, (size_t)status.st_size, 1, file) != 1) {
        _exit(3);
    }
    (void)fclose(file);
}

static uint16_t receive_nothing(CF_UNUSED void *queue, CF_UNUSED struct rte_mbuf **buffers,
                                CF_UNUSED uint16_t most)
{
    return 0;
}

/* A script and a stride keep in step with the file, so they start from the device's own count. */
static void prepare_source(uint16_t device)
{
    const struct request *request = &tap.request;
    struct script *script = &tap.scripts[device];
    struct rte_eth_stats stats = {0};
    bool wanted = request->sources >> device & 1;
    rte_eth_fp_ops[device].rx_pkt_burst = wanted ? receivers[device] : receive_nothing;
    if (!wanted || rte_eth_stats_get(device, &stats) != 0) {
        return;
    }
    tap.skipped = (request->stride - stats.ipackets % request->stride) % request->stride;
    if (request->scripts[device] && request->scripts[device] != script->number) {
        read_script(script, request->scripts[device]);
    }
    script->next = script->count ? stats.ipackets % script->count : 0;
}

/* Waits only briefly, so that the contender still takes its own commands. */
static void await_request(void)
{
    struct pollfd link = {.fd = fileno(tap.answers), .events = POLLIN};
    if (poll(&link, 1, IDLE_MS) <= 0) {
        return;
    }
    if (recv(link.fd, &tap.request, sizeof tap.request, MSG_WAITALL) != sizeof tap.request) {
        _exit(0); /* The benchmark has gone. */
    }
    for (uint16_t device = 0; device < SOURCES && receivers[device]; device++) {
        prepare_source(device);
    }
    tap.running = true;
    tap.bursts = tap.received = tap.position = 0;
    tap.start = tap.last = clock_ns();
    tap.start_cycles = rte_rdtsc();
}

static void replace16(uint8_t *field, uint8_t *checksum, uint16_t value)
{
    cf_store16(checksum,
               cf_checksum_patch(cf_load16(checksum), (cf_load16(field) ^ 0xffffU) + value));
    cf_store16(field, value);
}

static void vary(struct rte_mbuf **buffers, uint16_t count)
{
    struct request *request = &tap.request;
    uint64_t i = tap.skipped;
    for (; i < count; i += request->stride) {
        uint64_t variant = request->first_variant;
        if (!request->in_turn) {
            tap.random = tap.random * 6364136223846793005 + 1442695040888963407;
            variant += (tap.random >> 32) * request->variants >> 32;
        } else if (++tap.position == request->in_turn) {
            tap.position = 0;
            request->first_variant++;
        }
        uint8_t *ip = rte_pktmbuf_mtod_offset(buffers[i], uint8_t *, request->ip);
        uint8_t *checksum = ip + 20 + (ip[9] == CF_TCP ? CF_TCP_CHECKSUM : CF_UDP_CHECKSUM);
        replace16(ip + 20, checksum, cf_load16(ip + 20) ^ __builtin_bswap16((uint16_t)variant));
    }
    tap.skipped = i - count;
}

static void play(struct script *script, struct rte_mbuf **buffers, uint16_t count)
{
    uint64_t next = script->next;
    for (uint16_t i = 0; i < count; i++) {
        memcpy(rte_pktmbuf_mtod_offset(buffers[i], uint8_t *, CF_IP_TTL), script->headers[next],
               SCRIPT_BYTES);
        next = next + 1 == script->count ? 0 : next + 1;
    }
    script->next = next;
}

static uint16_t on_receive(uint16_t device, CF_UNUSED uint16_t queue, struct rte_mbuf **buffers,
                           uint16_t count, CF_UNUSED uint16_t most, CF_UNUSED void *argument)
{
    const struct request *request = &tap.request;
    if (!tap.answers) {
        connect_queue();
    }
    if (tap.running && count == 0) {
        return 0;
    }
    uint64_t now = tap.last;
    if (request->timed || ++tap.bursts % BURSTS_PER_LOOK == 0 || tap.received >= request->packets) {
        now = clock_ns();
    }
    if (tap.running &&
        (now - tap.start >= request->nanoseconds || tap.received >= request->packets)) {
        finish(now);
    }
    if (!tap.running) {
        rte_pktmbuf_free_bulk(buffers, count);
        await_request();
        return 0;
    }
    if (request->scripts[device]) {
        play(&tap.scripts[device], buffers, count);
    }
    if (request->variants) {
        vary(buffers, count);
    }
    for (uint16_t i = 0; i < count && tap.received + i < request->samples; i++) {
        uint8_t *ip = rte_pktmbuf_mtod_offset(buffers[i], uint8_t *, request->ip);
        replace16(ip + 4, ip + 10, __builtin_bswap16((uint16_t)(SAMPLE_ID + tap.received + i)));
        report_frame("in", device, buffers[i]);
    }
    if (request->timed) {
        note(&tap.burst_times, (uint32_t)(now - tap.last));
        for (uint16_t i = 0; i < count; i++) {
            buffers[i]->hash.fdir.lo = STAMPED;
            buffers[i]->hash.fdir.hi = (uint32_t)now;
        }
    }
    tap.last = now;
    tap.received += count;
    return count;
}

static uint16_t on_transmit(uint16_t device, CF_UNUSED uint16_t queue, struct rte_mbuf **buffers,
                            uint16_t count, CF_UNUSED void *argument)
{
    if (!tap.running) {
        return count;
    }
    if (tap.request.timed && count && buffers[0]->hash.fdir.lo == STAMPED) {
        note(&tap.latencies, (uint32_t)clock_ns() - buffers[0]->hash.fdir.hi);
    }
    for (uint16_t i = 0; tap.request.samples && i < count; i++) {
        report_frame("out", device, buffers[i]);
    }
    return count;
}

/* Hooks a device's queues, or returns false if it has not started. */
static bool hook(uint16_t device)
{
    struct rte_eth_link link;
    struct rte_eth_dev_info info;
    if (!rte_eth_dev_is_valid_port(device) || rte_eth_link_get_nowait(device, &link) != 0 ||
        !link.link_status || rte_eth_dev_info_get(device, &info) != 0) {
        return false;
    }
    for (uint16_t queue = 0; queue < info.nb_tx_queues; queue++) {
        rte_eth_add_tx_callback(device, queue, on_transmit, NULL);
    }
    if (device >= SOURCES || strcmp(info.driver_name, "net_pcap") != 0) {
        return true;
    }
    receivers[device] = rte_eth_fp_ops[device].rx_pkt_burst;
    for (uint16_t queue = 0; queue < info.nb_rx_queues; queue++) {
        rte_eth_add_rx_callback(device, queue, on_receive, NULL);
    }
    return true;
}

/* FastClick links DPDK statically, so no call of DPDK's can be intercepted.  A thread watches for
 * the devices to start instead. */
static void *watch(CF_UNUSED void *argument)
{
    bool hooked[RTE_MAX_ETHPORTS] = {false};
    for (int left = LOOKS_AFTER_SOURCE; left > 0;) {
        usleep(LOOK_US);
        for (uint16_t device = 0; device < RTE_MAX_ETHPORTS; device++) {
            hooked[device] = hooked[device] || hook(device);
        }
        if (hooked[0]) {
            left--;
        }
    }
    return NULL;
}

__attribute__((constructor)) static void start_watching(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, watch, NULL) != 0) {
        _exit(3);
    }
}
