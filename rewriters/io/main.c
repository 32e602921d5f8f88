/* chainfold-rewriter: applies the stateful part of a chain, or all of it, to packets. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include <rte_eal.h>
#include <rte_errno.h>

#include "carrier_nat/carrier.h"
#include "holddown/holddown.h"
#include "io/clock.h"
#include "natlog/log.h"

enum { INBOX_SIZE = 2048, LOG_NAP_US = 5000, SCAN_WAIT_MS = 200 };

static struct cf_rewriter rewriter;

static void stop(int signal)
{
    (void)signal;
    rewriter.stopping = true;
}

static void *control_thread(void *unused)
{
    for (uint32_t i = 0; i < rewriter.worker_count; i++) {
        while (!rewriter.workers[i]->started && !rewriter.stopping) {
            usleep(1000);
        }
    }
    /* A short reading of the logs is waited for, so that it costs no subscriber a packet. */
    for (int waited = 0; waited < SCAN_WAIT_MS && cf_held_tend(rewriter.held); waited++) {
        usleep(1000);
    }
    cf_control_serve(&rewriter, cf_control_listen(rewriter.settings.control));
    return unused;
}

static void *log_thread(void *unused)
{
    while (!rewriter.stopping && rewriter.log) {
        if (!cf_log_work(rewriter.log)) {
            usleep(LOG_NAP_US);
        }
    }
    return unused;
}

static void add_worker(struct cf_arena *arena, unsigned core)
{
    char name[RTE_RING_NAMESIZE];
    (void)snprintf(name, sizeof name, "inbox%u", core);
    struct cf_worker *worker = cf_arena_alloc(arena, 1, sizeof *worker);
    struct cf_outbox *boxes = cf_arena_alloc(arena, rte_lcore_count(), sizeof *boxes);
    struct rte_ring *inbox =
        rte_ring_create(name, INBOX_SIZE, (int)rte_lcore_to_socket_id(core), RING_F_SC_DEQ);
    if (!worker || !boxes || !inbox) {
        cf_die("there is no memory for core %u; give DPDK more", core);
    }
    worker->rewriter = &rewriter;
    worker->index = (uint16_t)rewriter.worker_count;
    worker->inbox = inbox;
    worker->socket = rte_lcore_to_socket_id(core);
    worker->outboxes = boxes;
    rewriter.workers[rewriter.worker_count++] = worker;
}

/* Keeps the helper threads off the workers' cores, where the process has any others. */
static void start_helper(pthread_t *thread, void *(*body)(void *), const cpu_set_t *allowed)
{
    cpu_set_t spare = *allowed;
    unsigned core;
    RTE_LCORE_FOREACH (core) {
        cpu_set_t busy = rte_lcore_cpuset(core);
        CPU_AND(&busy, &busy, &spare);
        CPU_XOR(&spare, &spare, &busy);
    }
    if (pthread_create(thread, NULL, body, &rewriter) != 0) {
        cf_die("cannot start a thread");
    }
    pthread_setaffinity_np(*thread, sizeof spare, CPU_COUNT(&spare) ? &spare : allowed);
}

int main(int argc, char **argv)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    int taken = rte_eal_init(argc, argv);
    if (taken < 0) {
        cf_die("DPDK did not start: %s; without hugepages, give --no-huge",
               rte_strerror(rte_errno));
    }
    rewriter.settings = cf_settings_parse(argc - taken, argv + taken);
    rewriter.run = cf_engine_choose(rewriter.settings.engine);
    if (!rewriter.run) {
        cf_die("this processor has no engine '%s'; leave --engine out", rewriter.settings.engine);
    }
    if (rte_lcore_count() > CF_MAX_WORKERS) {
        cf_die("there are more cores than the %d shards; give fewer with -l", CF_SHARDS);
    }
    struct cf_arena arena = {0};
    unsigned core;
    add_worker(&arena, rte_get_main_lcore());
    RTE_LCORE_FOREACH_WORKER (core) {
        add_worker(&arena, core);
    }
    for (uint32_t shard = 0; shard < CF_SHARDS; shard++) {
        rewriter.owners[shard] = (uint8_t)(shard % rewriter.worker_count);
        rewriter.roles[shard] = rewriter.owners[shard];
    }
    rewriter.catalog = calloc(1, sizeof(struct cf_catalog));
    if (!rewriter.catalog) {
        cf_die("there is no memory");
    }
    rewriter.owners_version = 1;
    cf_clock_start(&rewriter);
    rewriter.log = rewriter.settings.log ? cf_log_open(&rewriter) : NULL;
    rewriter.held = rewriter.log ? cf_held_open(&rewriter) : NULL;
    pthread_t helpers[6];
    start_helper(&helpers[5], cf_held_main, &allowed); /* It may have much to read. */
    cf_devices_start(&rewriter);
    (void)signal(SIGXFSZ, SIG_IGN); /* The log reports it, as it does a full disk. */
    (void)signal(SIGINT, stop);
    (void)signal(SIGTERM, stop);

    start_helper(&helpers[4], cf_log_housekeeping_main, &allowed);
    start_helper(&helpers[3], cf_pulse_main, &allowed);
    start_helper(&helpers[2], log_thread, &allowed);
    start_helper(&helpers[0], cf_clock_main, &allowed);
    start_helper(&helpers[1], control_thread, &allowed);
    uint32_t next = 1;
    RTE_LCORE_FOREACH_WORKER (core) {
        rte_eal_remote_launch(cf_worker_main, rewriter.workers[next++], core);
    }
    cf_worker_main(rewriter.workers[0]);
    rte_eal_mp_wait_lcore();
    for (size_t i = 0; i < RTE_DIM(helpers); i++) {
        pthread_join(helpers[i], NULL);
    }
    cf_log_close(rewriter.log);
    cf_held_close(rewriter.held);
    for (uint32_t i = 0; i < rewriter.worker_count; i++) {
        cf_carrier_destroy(rewriter.workers[i]->carrier);
        free(rewriter.workers[i]->wanted_capture);
    }

    cf_devices_stop(&rewriter);
    for (uint32_t n = 0; n < CF_ORIGINS; n++) {
        cf_program_free(rewriter.programs[n]);
    }
    free(rewriter.catalog);
    cf_arena_free(&arena);
    rte_eal_cleanup();
    return 0;
}
