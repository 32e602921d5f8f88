/* Follows a flow's packets, to decide how long its record may idle.
 *
 * A record has a phase, and each packet is an event.  A policy's rules, in tracking.c, give the
 * next phase and a timer for each pair.  They are worked out once into a table, so that a mix of
 * TCP and UDP costs the fast path no branch.
 */
#pragma once

#include "base/vectors.h"
#include "datapath/flow/record.h"

enum cf_tracking_policy {
    CF_TRACK_CLICK,   /* For flows: every packet renews, as in Click's IPRewriter. */
    CF_TRACK_RFC7857, /* For a carrier NAT: the state machine of RFC 7857, sections 2 and 7. */
};

/* The timers of CF_TRACK_CLICK. */
enum { CF_TCP_DATA, CF_TCP_NO_DATA, CF_TCP_DONE, CF_UDP_SHORT, CF_UDP_STREAM, CF_TIMEOUTS };

/* The timers of CF_TRACK_RFC7857.  A step with CF_NO_TIMER leaves the expiry as it is. */
enum cf_timer {
    CF_TIMER_UDP,
    CF_TIMER_ICMP,
    CF_TIMER_OPENING,
    CF_TIMER_ESTABLISHED,
    CF_TIMER_CLOSING,
    CF_TIMERS,
    CF_NO_TIMER = CF_TIMERS
};

/* The phases of CF_TRACK_RFC7857, with the names that `sessions` shows.  Rewriters exchange both
 * policies' phases when shards move, so their numbers must not change. */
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

/* The bits of an event.  TCP's flags have the places that they have in its header. */
enum {
    CF_FIN = 1,
    CF_SYN = 2,
    CF_RST = 4,
    CF_SAW_PAYLOAD = 8, /* Only for CF_TRACK_CLICK. */
    CF_SAW_UDP = 16,    /* Only for CF_TRACK_CLICK, which then ignores the lower bits. */
    CF_ACK = 16,        /* Only for CF_TRACK_RFC7857, whose phases tell the protocols apart. */
    CF_SAW_REPLY = 32,  /* The packet is a reply, or is inbound. */
    CF_TRACKED = CF_FIN | CF_SYN | CF_RST | CF_ACK,
};

enum { CF_EVENTS = 64, CF_MAX_PHASES = 16 };

struct cf_step {
    _Alignas(4) uint8_t phase;
    uint8_t timer;
    bool fast; /* A carrier NAT's fast path may take this step. */
};

struct cf_tracker {
    struct cf_step steps[CF_EVENTS][CF_MAX_PHASES];
};

/* Packets with any of the TCP flags in `slow_flags` are kept off the fast path. */
void cf_tracker_init(struct cf_tracker *tracker, enum cf_tracking_policy policy,
                     uint32_t slow_flags);

/* Takes a reset under CF_TRACK_RFC7857, in place of a step: whether a reset counts depends on its
 * sequence number.  `timeouts` are in ticks, by timer. */
void cf_track_reset(struct cf_record *connection, const uint8_t *tcp, bool inbound,
                    const uint32_t *timeouts, uint32_t now);

/* The event of a frame with at least 14 transport bytes, for CF_TRACK_CLICK. */
CF_INLINE uint32_t cf_click_event_of(const uint8_t *frame, uint32_t transport)
{
    _Static_assert((CF_UDP & CF_SAW_UDP) && !(CF_TCP & CF_SAW_UDP), "one bit tells them apart");
    const uint8_t *tcp = frame + transport;
    bool payload =
        transport - CF_IP + 4 * (tcp[CF_TCP_OFFSET] >> 4U) < cf_load_be16(frame + CF_IP_LENGTH);
    return (frame[CF_IP_PROTO] & CF_SAW_UDP) | (uint32_t)payload * CF_SAW_PAYLOAD |
           (tcp[CF_TCP_FLAGS] & (CF_FIN | CF_SYN | CF_RST));
}

CF_INLINE const struct cf_step *cf_next_step(const struct cf_tracker *tracker,
                                             const struct cf_record *record, uint32_t event,
                                             bool reply)
{
    return &tracker->steps[event + (reply ? CF_SAW_REPLY : 0)][record->phase];
}

/* cf_next_step in two halves.  The first, for eight events, gives their rows' offsets in bytes. */
enum { CF_STEP_ROW = CF_MAX_PHASES * sizeof(struct cf_step) };

CF_INLINE cf_vector cf_step_rows(cf_vector events, bool reply)
{
    return (events | (reply ? CF_SAW_REPLY : 0U)) * CF_STEP_ROW;
}

CF_INLINE const struct cf_step *cf_step_in_row(const struct cf_tracker *tracker, uint32_t row,
                                               const struct cf_record *record)
{
    return (const struct cf_step *)((const char *)tracker->steps + row) + record->phase;
}

/* Moves a record to its next phase, and restarts its timer.  `timeouts` are in ticks, by timer, and
 * 0 for CF_NO_TIMER.  `policy` is a constant, so that flows do not pay for the test of that. */
CF_INLINE void cf_take_step(enum cf_tracking_policy policy, struct cf_record *record,
                            const struct cf_step *step, const uint32_t *timeouts, uint32_t now)
{
    uint32_t ticks = timeouts[step->timer];
    record->phase = step->phase;
    record->expires = policy == CF_TRACK_CLICK || ticks ? now + ticks : record->expires;
}

/* Remembers the acknowledgement number of a packet that has one, for cf_track_reset.  The
 * direction's bit in `flags` says that it is known. */
CF_INLINE void cf_track_ack(struct cf_record *record, const uint8_t *tcp, bool inbound)
{
    record->flags |= (uint8_t)(1 << inbound);
    record->acknowledged[inbound] = cf_load32(tcp + CF_TCP_ACKNOWLEDGED);
}
