/* chainfold-rewriter: applies the stateful part of a chain, or all of it, to packets. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include <rte_eal.h>
#include <rte_errno.h>

#include "actions/filter/states.h"
#include "carrier_nat/carrier.h"
#include "conntrack/connections.h"
#include "holddown/holddown.h"
#include "io/clock.h"
#include "natlog/log.h"

enum { SCAN_WAIT_MS = 200 };

static struct cf_rewriter rewriter;

static void stop(CF_UNUSED int signal)
{
    rewriter.stopping = true;
}

static void *control_thread(CF_UNUSED void *argument)
{
    for (uint32_t i = 0; i < rewriter.lcore_count; i++) {
        while (!rewriter.lcores[i]->started && !rewriter.stopping) {
            usleep(1000);
        }
    }
    /* Commands wait a moment for the scan of the logs, so that a short scan costs no subscriber a
     * packet. */
    for (int waited = 0; waited < SCAN_WAIT_MS && cf_holddown_poll_scan(rewriter.holddown);
         waited++) {
        usleep(1000);
    }
    cf_control_serve(&rewriter);
    return NULL;
}

static void add_lcore(struct cf_arena *arena, unsigned core)
{
    char name[RTE_RING_NAMESIZE];
    (void)snprintf(name, sizeof name, "handoff%u", core);
    struct cf_lcore *lcore = cf_arena_alloc(arena, 1, sizeof *lcore);
    struct cf_handoff_batch *handoffs = cf_arena_alloc(arena, rte_lcore_count(), sizeof *handoffs);
    struct rte_ring *handoff_ring = rte_ring_create(
        name, CF_HANDOFF_RING_SIZE, (int)rte_lcore_to_socket_id(core), RING_F_SC_DEQ);
    if (!lcore || !handoffs || !handoff_ring) {
        cf_die("there is no memory for core %u; give DPDK more", core);
    }
    lcore->rewriter = &rewriter;
    lcore->index = (uint16_t)rewriter.lcore_count;
    lcore->handoff_ring = handoff_ring;
    lcore->socket = rte_lcore_to_socket_id(core);
    lcore->handoffs = handoffs;
    rewriter.lcores[rewriter.lcore_count++] = lcore;
}

/* Keeps the helper threads off the lcores' cores, where the process has any others. */
static pthread_t start_helper(void *(*body)(void *), const cpu_set_t *allowed)
{
    cpu_set_t spare = *allowed;
    unsigned core;
    RTE_LCORE_FOREACH (core) {
        cpu_set_t busy = rte_lcore_cpuset(core);
        CPU_AND(&busy, &busy, &spare);
        CPU_XOR(&spare, &spare, &busy);
    }
    /* The cores are set before it starts.  A helper with nothing to do ends at once, and to set the
     * cores of a thread that has ended moves the caller instead, which is the first lcore. */
    pthread_t thread;
    pthread_attr_t attributes;
    const cpu_set_t *cores = CPU_COUNT(&spare) ? &spare : allowed;
    if (pthread_attr_init(&attributes) != 0 ||
        pthread_attr_setaffinity_np(&attributes, sizeof *cores, cores) != 0 ||
        pthread_create(&thread, &attributes, body, &rewriter) != 0) {
        cf_die("cannot start a thread");
    }
    pthread_attr_destroy(&attributes);
    return thread;
}

int main(int argc, char **argv)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    if (strcmp(argv[argc - 1], "--help") == 0) {
        (void)puts(CF_USAGE);
        return 0;
    }
    int taken = rte_eal_init(argc, argv);
    if (taken < 0) {
        cf_die("DPDK did not start, and its lines above say why; the usual remedies are\n"
               "  for no hugepages     reserve some, or give --no-huge\n"
               "  for a missing core   give -l only cores that this machine has\n"
               "  for a lock in use    give each rewriter of a server its own --file-prefix\n"
               "  for unknown options  put the rewriter's own after '--'");
    }
    rewriter.settings = cf_settings_parse(argc - taken, argv + taken);
    rewriter.run = cf_engine_choose(rewriter.settings.engine);
    if (!rewriter.run) {
        cf_die("this processor has no engine '%s'; leave --engine out", rewriter.settings.engine);
    }
    if (rte_lcore_count() > CF_MAX_LCORES) {
        cf_die("there are more cores than the %d shards; give fewer with -l", CF_SHARDS);
    }
    struct cf_arena arena = {0};
    unsigned core;
    add_lcore(&arena, rte_get_main_lcore());
    RTE_LCORE_FOREACH_WORKER (core) {
        add_lcore(&arena, core);
    }
    cf_devices_configure(&rewriter);
    uint32_t first = cf_first_shard_core(&rewriter);
    for (uint32_t shard = 0; shard < CF_SHARDS; shard++) {
        rewriter.owners[shard] = (uint8_t)(first + shard % (rewriter.lcore_count - first));
        rewriter.roles[shard] = rewriter.owners[shard];
    }
    rewriter.catalog = calloc(1, sizeof(struct cf_catalog));
    rewriter.tables = calloc(1, sizeof(struct cf_tables));
    if (!rewriter.catalog || !rewriter.tables) {
        cf_die(CF_NO_MEMORY);
    }
    rewriter.owners_version = 1;
    cf_clock_start(&rewriter);
    rewriter.log = rewriter.settings.log ? cf_log_open(&rewriter) : NULL;
    rewriter.holddown = rewriter.log ? cf_holddown_open(&rewriter) : NULL;
    /* This thread starts before the devices, since it may have gigabytes of log to read. */
    pthread_t holddown = start_helper(cf_holddown_main, &allowed);
    cf_devices_start(&rewriter);
    (void)signal(SIGXFSZ, SIG_IGN); /* The log reports it, as it does a full disk. */
    (void)signal(SIGINT, stop);
    (void)signal(SIGTERM, stop);

    const pthread_t helpers[] = {holddown,
                                 start_helper(cf_log_retention_main, &allowed),
                                 start_helper(cf_heartbeat_main, &allowed),
                                 start_helper(cf_log_main, &allowed),
                                 start_helper(cf_clock_main, &allowed),
                                 start_helper(control_thread, &allowed)};
    uint32_t next = 1;
    RTE_LCORE_FOREACH_WORKER (core) {
        rte_eal_remote_launch(cf_lcore_main, rewriter.lcores[next++], core);
    }
    cf_lcore_main(rewriter.lcores[0]);
    rte_eal_mp_wait_lcore();
    for (size_t i = 0; i < RTE_DIM(helpers); i++) {
        pthread_join(helpers[i], NULL);
    }
    cf_log_close(rewriter.log);
    cf_holddown_close(rewriter.holddown);
    for (uint32_t i = 0; i < rewriter.lcore_count; i++) {
        cf_carrier_destroy(rewriter.lcores[i]->carrier);
        cf_conntrack_destroy(rewriter.lcores[i]->conntrack);
        free(rewriter.lcores[i]->wanted_capture);
    }

    cf_devices_stop(&rewriter);
    for (uint32_t n = 0; n < CF_ORIGINS; n++) {
        cf_program_free(rewriter.programs[n]);
    }
    cf_step_states_free(rewriter.catalog->steps);
    free(rewriter.catalog);
    for (uint32_t id = 0; id < CF_MAX_TABLES; id++) {
        cf_table_free(rewriter.tables->by_id[id], NULL);
    }
    free(rewriter.tables);
    cf_arena_free(&arena);
    rte_eal_cleanup();
    return 0;
}
