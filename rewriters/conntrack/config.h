/* The settings of a connection table, as one use of an action has them. */
#pragma once

#include "datapath/program.h"

/* The outputs of TRACK. */
enum cf_connection_state { CF_IS_ESTABLISHED, CF_IS_NEW, CF_IS_RELATED, CF_IS_INVALID };

/* In the order of synthesizer/model/conntrack.py. */
enum cf_idle_timer {
    CF_IDLE_SYN_SENT,
    CF_IDLE_SYN_RECEIVED,
    CF_IDLE_ESTABLISHED,
    CF_IDLE_FIN_WAIT,
    CF_IDLE_CLOSE_WAIT,
    CF_IDLE_LAST_ACK,
    CF_IDLE_TIME_WAIT,
    CF_IDLE_CLOSE,
    CF_IDLE_UNACKNOWLEDGED,
    CF_IDLE_UDP,
    CF_IDLE_UDP_STREAM,
    CF_IDLE_ICMP,
    CF_IDLE_OTHER,
    CF_IDLE_TIMERS
};

/* Which of a connection's addresses has its shard in its low bits. */
enum cf_shard_source { CF_BY_OUTSIDE, CF_BY_INSIDE, CF_BY_NOTHING };

struct cf_conntrack_config {
    uint64_t space; /* The top of its keys: see keys.h. */
    uint16_t state; /* From cf_state_ids. */
    bool inbound;   /* The direction of this action's packets. */
    bool loose, liberal, is_reflexive;
    uint32_t capacity;                      /* The most connections on each core. */
    uint32_t host_share;                    /* In percent. */
    uint32_t timeouts[CF_IDLE_TIMERS];      /* In ticks. */
    const struct cf_conntrack_config *next; /* That of the program's next such action. */
};

const char *cf_prepare_conntrack(struct cf_program *program, struct cf_node *node);
