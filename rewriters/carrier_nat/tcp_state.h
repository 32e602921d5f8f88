/* Which packets renew a carrier NAT's state, and for how long (RFC 7857, sections 2 and 7).
 *
 * tcp_state.c has the rules.  They are worked out into a table, so that a mix of TCP and UDP costs
 * the fast path no branch.
 */
#pragma once

#include "packet/packet.h"

enum cf_timer {
    CF_TIMER_UDP,
    CF_TIMER_ICMP,
    CF_TIMER_OPENING,
    CF_TIMER_ESTABLISHED,
    CF_TIMER_CLOSING,
    CF_TIMERS
};

#define CF_PHASES(X)                                                                               \
    X(INERT, "") /* Of a record that translates no packet by itself. */                            \
    X(DATAGRAMS, "")                                                                               \
    X(QUERIES, "")                                                                                 \
    X(OPENING, "opening")                                                                          \
    X(ESTABLISHED, "established")                                                                  \
    X(FINISHED_INSIDE, "half-closed")                                                              \
    X(FINISHED_OUTSIDE, "half-closed")                                                             \
    X(CLOSING, "closing")                                                                          \
    X(RESET, "reset")

enum cf_phase {
#define CF_AS_PHASE(name, text) CF_##name,
    CF_PHASES(CF_AS_PHASE)
#undef CF_AS_PHASE
        CF_PHASE_COUNT
};

enum { CF_FIN = 1, CF_SYN = 2, CF_RST = 4, CF_ACK = 16, CF_TRACKED = 0x17 };
enum { CF_TCP_SEQUENCE = 4, CF_TCP_ACKNOWLEDGED = 8 }; /* Offsets in the header. */

struct cf_connection_step {
    uint32_t ticks; /* 0 leaves the expiry as it is. */
    uint8_t phase;
    bool quick; /* The fast path may take it. */
};

struct cf_connection_steps {
    struct cf_connection_step by[2][CF_PHASE_COUNT][CF_TRACKED + 1]; /* First by "inbound". */
};

/* Resets are left out: whether one counts depends on its sequence number. */
void cf_connection_steps_init(struct cf_connection_steps *steps, const uint32_t *timeouts,
                              bool clamps);
