/* The process: its devices, one packet loop on each DPDK lcore, and a control thread.
 *
 * Lcores share nothing that they write.  The control thread publishes programs, tables and shard
 * owners with atomic stores, and frees an old program once every lcore has started a new round of
 * its loop. */
#pragma once

#include <stdatomic.h>

#include <rte_ethdev.h>
#include <rte_mbuf.h>
#include <rte_ring.h>

#include "actions/actions.h"
#include "io/capture.h"
#include "io/drivers.h"
#include "io/links.h"
#include "io/settings.h"

#define CF_NO_MEMORY "there is no memory"

enum { CF_TICK_MS = 1000 / CF_TICKS_PER_SECOND, CF_HANDOFF_RING_SIZE = 2048 };
enum { CF_MAX_LCORES = CF_SHARDS, CF_ANY_LCORE = CF_MAX_LCORES, CF_MAX_CHANNELS = 64 };

/* A shard's role is the number of its lcore, plus CF_FROZEN or CF_ARRIVING while it moves. */
enum {
    CF_FROZEN = CF_MAX_LCORES, /* The shard is leaving, and opens no flow. */
    /* The shard has state here, but another lcore still takes its packets. */
    CF_ARRIVING = 2 * CF_MAX_LCORES,
    CF_ELSEWHERE = 0xff,
};

/* Written by one lcore, once a burst is finished, and read by the control thread. */
typedef _Atomic uint64_t cf_counter;

/* Only one lcore writes a counter, so no atomic addition is needed. */
CF_INLINE void cf_count(cf_counter *counter, uint64_t amount)
{
    uint64_t sum = atomic_load_explicit(counter, memory_order_relaxed) + amount;
    atomic_store_explicit(counter, sum, memory_order_release);
}

struct cf_counters {
    cf_counter rounds, idle_rounds;
    cf_counter received;    /* From devices. */
    cf_counter transmitted; /* To devices, steered packets included. */
    cf_counter handed_in, handed_out;
    cf_counter passed_on;          /* The part of `handed_out` that this lcore received. */
    cf_counter steered;            /* To another server. */
    cf_counter sent[CF_MAX_PORTS]; /* By the chain's port. */
    cf_counter drops[CF_DROP_COUNT];
    cf_counter flows, created, expired;
    cf_counter table_bytes;
    cf_counter subscribers, mappings, sessions, held_down, records; /* Of carrier NATs. */
    cf_counter connections;                                         /* Of stateful firewalls. */
    cf_counter offloaded, returned; /* To and from opaque functions on rings. */
    cf_counter stragglers; /* Frames handed in under the version of the tables before the last. */
    struct {
        cf_counter received, echoes;
    } devices[RTE_MAX_ETHPORTS];
};

struct cf_handoff_batch {
    uint32_t count;
    struct rte_mbuf *buffers[CF_MAX_BURST];
};

/* One brief step of work that an lcore does on its own state, between two bursts.  Returns whether
 * another step is needed.  Between steps, the control thread may `collect` what one has found. */
typedef bool cf_task_fn(struct cf_engine *engine, void *argument);
typedef void cf_collect_fn(void *argument);

struct cf_lcore {
    struct cf_burst burst;
    struct cf_engine engine;
    struct cf_rewriter *rewriter;
    uint16_t index;          /* Also its queue on every device. */
    bool polls_handoff_ring; /* False while nothing can put frames on `handoff_ring`. */
    struct rte_ring *handoff_ring;
    uint32_t swept, carrier_swept, conntrack_swept; /* The tick of the last whole sweep. */
    unsigned socket;
    _Atomic(struct cf_carrier *) carrier;
    _Atomic(struct cf_conntrack *) conntrack;
    _Atomic(cf_task_fn *) task; /* NULL once a step is done. */
    void *task_argument;
    bool task_has_more;
    struct cf_sink *task_sink; /* For the packets that the task makes. */
    uint32_t owners_seen, beacons_sent;
    _Atomic(struct cf_capture *) wanted_capture;
    struct cf_capture *capture; /* For this round. */
    _Atomic bool started;
    struct cf_counters counters;
    struct cf_handoff_batch *handoffs; /* By lcore. */
    cf_set pending_handoffs;           /* The `handoffs` that may hold something. */
    cf_set busy_channels;              /* The channels that have frames in flight. */
    cf_set generation_1; /* The burst's frames of generation 1, while any chain offloads. */
};

struct cf_device {
    uint16_t id;
    uint16_t rx_queues;
    uint16_t rx_descriptors, tx_descriptors; /* Of each queue. */
    unsigned linux_index;                    /* The Linux interface of an af_packet device, or 0. */
    struct cf_driver driver;
    char name[RTE_ETH_NAME_MAX_LEN]; /* A NIC's is its PCI address. */
};

/* What the control thread last found of a device.  It is apart from what the lcores read. */
struct cf_device_state {
    uint32_t rules;   /* Those of rte_flow.c that the NIC has accepted. */
    bool hits_owners; /* Its frames have been seen to arrive on the cores that own their shards. */
    bool has_link;
    struct rte_eth_stats stats;
};

struct cf_rewriter {
    struct cf_settings settings;
    cf_engine_fn *run;
    struct rte_mempool *pool;
    struct rte_mempool *long_pool; /* For frames that arrive in segments, and for fragments. */
    uint32_t device_count, lcore_count;
    struct cf_device devices[RTE_MAX_ETHPORTS];
    struct cf_lcore *lcores[CF_MAX_LCORES];
    struct cf_log *log;           /* NULL without --log. */
    struct cf_holddown *holddown; /* NULL without --log. */

    struct cf_program *programs[CF_ORIGINS]; /* In no order.  Only the control thread uses them. */
    uint32_t term, epoch;                    /* From the commands `term` and `shards`. */

    _Atomic(struct cf_catalog *) catalog;
    _Atomic(struct cf_tables *) tables;
    _Atomic uint8_t roles[CF_SHARDS];
    _Atomic uint8_t owners[CF_SHARDS]; /* The core that takes its packets, or CF_ELSEWHERE. */
    _Atomic uint32_t beacons_due;
    _Atomic uint32_t owners_version;
    uint64_t booted;       /* The steady time of tick 0. */
    _Atomic uint64_t time; /* Of the latest tick, in milliseconds of steady time: see clock.h. */
    _Atomic uint32_t step_device; /* With --stepped: the device to receive from. */
    _Atomic uint32_t step_count;  /* With --stepped: the frames still to receive. */
    _Atomic bool stopping;

    struct cf_channel *channels[CF_MAX_CHANNELS];       /* See opaque/opaque.h. */
    int channel_events;                                 /* An epoll of the channels' sockets. */
    _Atomic uint32_t max_in_flight, max_long_in_flight; /* For each channel, on each lcore. */

    struct cf_links links;
    struct cf_device_state device_states[RTE_MAX_ETHPORTS];
};

CF_INLINE struct cf_lcore *cf_lcore_of(struct cf_engine *engine)
{
    return (struct cf_lcore *)((char *)engine - offsetof(struct cf_lcore, engine));
}

CF_INLINE uint32_t cf_tick_at(const struct cf_rewriter *rewriter, uint64_t time)
{
    return (uint32_t)((time - rewriter->booted) / CF_TICK_MS);
}

/* The shards whose NAT ports go with `shards`.  A pinned catalog runs all of them in shard 0. */
static inline cf_shard_set cf_nat_shards(const struct cf_catalog *catalog, cf_shard_set shards)
{
    if (!catalog->pinned) {
        return shards;
    }
    return shards & 1 ? ~(cf_shard_set)0 : 0;
}

/* devices.c: the first two find the devices and then start them, or exit with a message. */
void cf_devices_configure(struct cf_rewriter *rewriter);
void cf_devices_start(struct cf_rewriter *rewriter);
void cf_devices_stop(struct cf_rewriter *rewriter);

/* devices.c: shards are for this core and those after it.  It is 1 if the NICs put every classified
 * frame on queue 0, so that core 0 has only to hand the frames out. */
uint32_t cf_first_shard_core(const struct cf_rewriter *rewriter);

/* pci.c: exits with the cause if a NIC that DPDK was told to use has not become a device. */
void cf_pci_check(void);

/* device_watch.c: brings `device_states` up to date, unless that was done a moment ago. */
void cf_devices_watch(struct cf_rewriter *rewriter);

/* rte_flow.c: renews the NICs' rules after a change of program or of the shards' owners. */
void cf_steering_update(struct cf_rewriter *rewriter);

/* lcore.c: one core's loop, until `stopping`. */
int cf_lcore_main(void *lcore);

/* lcore_tasks.c: has the lcore take a task to its end, and waits for that.  `collect` may be NULL.
 * False if the lcore stopped first. */
bool cf_lcore_do(struct cf_lcore *lcore, cf_task_fn *task, cf_collect_fn *collect, void *argument);

/* The same on all lcores at once, each with its own one of `arguments`, `size` bytes apart. */
bool cf_all_lcores_do(const struct cf_rewriter *rewriter, cf_task_fn *task, cf_collect_fn *collect,
                      void *arguments, size_t size);

/* Returns once no lcore can still be using what was published before the call. */
void cf_await_new_rounds(const struct cf_rewriter *rewriter);

/* Puts a version of the run-time tables in effect.  Returns once no packet uses the one before. */
void cf_switch_tables(struct cf_rewriter *rewriter, struct cf_tables *tables);

/* Whether every packet that an lcore has handed to another, or to a worker, is finished. */
bool cf_handoffs_done(const struct cf_rewriter *rewriter);

/* control/socket.c: binds the socket, or exits with a message.  Then serves it until `stopping`. */
void cf_control_serve(struct cf_rewriter *rewriter);
bool cf_send_all(int client, const void *bytes, size_t size);

/* control/heartbeat.c: the thread, and a socket for it to write to.  False if it has too many. */
void *cf_heartbeat_main(void *rewriter);
bool cf_heartbeat_add(int client);

/* control/cmd_shards.c: the shards whose state belongs on an lcore, or on CF_ANY_LCORE. */
cf_shard_set cf_kept_shards(const struct cf_rewriter *rewriter, uint32_t core);
