/* The process: devices, one worker on each core, and a control thread.
 *
 * Workers share nothing that they write.  The control thread publishes programs and shard owners
 * with atomic stores, and frees an old program once every worker has started a new round.
 */
#pragma once

#include <stdatomic.h>

#include <rte_ethdev.h>
#include <rte_mbuf.h>
#include <rte_ring.h>

#include "actions/actions.h"
#include "io/capture.h"
#include "io/settings.h"

enum { CF_MAX_WORKERS = CF_SHARDS, CF_ANY_CORE = CF_MAX_WORKERS, CF_MAX_CHANNELS = 64 };

/* A shard's role here is its core's number, plus one of the first two while it moves. */
enum {
    CF_FROZEN = CF_MAX_WORKERS,       /* It makes no new state. */
    CF_ARRIVING = 2 * CF_MAX_WORKERS, /* Its state is kept, but its packets are another's. */
    CF_ELSEWHERE = 0xff,
};

/* Written by one worker, once a burst is finished, and read by the control thread. */
typedef _Atomic uint64_t cf_counter;

/* Only one worker writes a counter, so no atomic addition is needed. */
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
    cf_counter passed_on;          /* Of `handed_out`: by the core that first classified them. */
    cf_counter steered;            /* To another server. */
    cf_counter sent[CF_MAX_PORTS]; /* By the chain's port. */
    cf_counter drops[CF_DROP_COUNT];
    cf_counter flows, created, expired;
    cf_counter table_bytes;
    cf_counter subscribers, mappings, sessions, resting, records; /* Of carrier NATs. */
    cf_counter lent, returned; /* To and from opaque functions on rings. */
};

struct cf_outbox {
    uint32_t count;
    struct rte_mbuf *buffers[CF_MAX_BURST];
};

/* Work on a worker's state, which it does between two bursts.  It must be brief. */
typedef void cf_task_fn(struct cf_engine *engine, struct cf_sink *sink, void *argument);

struct cf_worker {
    struct cf_rewriter *rewriter;
    uint16_t index; /* Also its queue on every device. */
    struct rte_ring *inbox;
    uint32_t swept, carrier_swept; /* The tick of the last whole sweep. */
    unsigned socket;
    _Atomic(struct cf_carrier *) carrier;
    _Atomic(cf_task_fn *) task; /* NULL once it is done. */
    void *task_argument;
    uint32_t owners_seen, beacons_sent;
    _Atomic(struct cf_capture *) wanted_capture;
    struct cf_capture *capture; /* For this round. */
    _Atomic bool started;
    struct cf_counters counters;
    struct cf_outbox *outboxes; /* By worker. */
    cf_set filled;              /* Those that may hold something. */
    cf_set lending;             /* The channels that have frames on loan. */
    cf_set second;              /* The burst's frames of generation 1, if the catalog lends. */
    bool has_mail;              /* Its inbox is in use. */
    struct cf_burst burst;
    struct cf_engine engine;
};

struct cf_device {
    uint16_t id;
    uint16_t rx_queues;
    bool steers; /* It has taken the rules of rte_flow.c. */
};

struct cf_rewriter {
    struct cf_settings settings;
    cf_engine_fn *run;
    struct rte_mempool *pool;
    struct rte_mempool *long_pool; /* For frames that arrive in segments, and for fragments. */
    uint32_t device_count, worker_count;
    struct cf_device devices[RTE_MAX_ETHPORTS];
    struct cf_worker *workers[CF_MAX_WORKERS];
    struct cf_log *log;         /* NULL without --log. */
    struct cf_held_ports *held; /* Likewise. */

    struct cf_program *programs[CF_ORIGINS]; /* In no order.  Only the control thread reads it. */
    uint32_t term, epoch;                    /* See docs/formats.md. */

    _Atomic(struct cf_catalog *) catalog;
    _Atomic uint8_t roles[CF_SHARDS];
    _Atomic uint8_t owners[CF_SHARDS]; /* The core that takes its packets, or CF_ELSEWHERE. */
    _Atomic uint32_t beacons_due;
    _Atomic uint32_t owners_version;
    uint64_t booted;       /* The steady time of tick 0. */
    _Atomic uint64_t time; /* Of the latest tick, in milliseconds of steady time: see clock.h. */
    _Atomic uint32_t step_device; /* With --stepped: where to receive... */
    _Atomic uint32_t step_count;  /* ...and how many more. */
    _Atomic bool stopping;

    struct cf_channel *channels[CF_MAX_CHANNELS]; /* See opaque/opaque.h. */
    int channel_events;                           /* An epoll of their sockets. */
    _Atomic uint32_t most_loans, most_long_loans; /* For each of them, on each core. */
};

CF_INLINE uint32_t cf_tick_at(const struct cf_rewriter *rewriter, uint64_t time)
{
    return (uint32_t)((time - rewriter->booted) / (1000 / CF_TICKS_PER_SECOND));
}

/* devices.c: configures and starts every device, or exits with a message. */
void cf_devices_start(struct cf_rewriter *rewriter);
void cf_devices_stop(struct cf_rewriter *rewriter);

/* rte_flow.c: after a change of program or of the shards' owners. */
void cf_steering_update(struct cf_rewriter *rewriter);

/* lcore.c: one core's loop, until `stopping`. */
int cf_worker_main(void *worker);

/* Has the worker do a task, and waits for that.  False if it stopped first. */
bool cf_worker_do(struct cf_worker *worker, cf_task_fn *task, void *argument);

/* control/socket.c: binds the socket, or exits with a message.  Then serves it until `stopping`. */
int cf_control_listen(const char *path);
void cf_control_serve(struct cf_rewriter *rewriter, int listener);
bool cf_send_all(int client, const char *text, size_t size);

/* control/heartbeat.c: its thread, and a socket for it to write to.  False if it has too many. */
void *cf_pulse_main(void *rewriter);
bool cf_pulse_add(int client);

/* control/cmd_shards.c: those whose state belongs on a core, or on CF_ANY_CORE. */
cf_shard_set cf_kept_shards(const struct cf_rewriter *rewriter, uint32_t core);

struct cf_client {
    uint32_t term;                /* 0 unless it is a rack's controller. */
    bool wants_pulse, wants_feed; /* The connection then leaves the control thread. */
};

/* control/commands.c: carries out one request, and writes its answer. */
void cf_command(struct cf_rewriter *rewriter, struct cf_client *client, char *line,
                const uint8_t *body, size_t body_size, FILE *answer);

/* Whether every packet that one worker has handed to another, or lent, is finished. */
bool cf_hand_offs_done(const struct cf_rewriter *rewriter);
