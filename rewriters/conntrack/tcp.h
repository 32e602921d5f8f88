/* Follows a TCP connection from the middle of its path, and judges each segment as Linux does.
 *
 * The states are a middlebox's, not an endpoint's: it sees both directions, and cannot know which
 * segments arrive.  The windows are those of Guido van Rooij's "Real Stateful TCP Packet Filtering
 * in IP Filter".  Everything that has two sides is indexed by the direction, with 1 for inbound.
 */
#pragma once

#include "conntrack/connections.h"

/* With the names that `connections` shows.  Rewriters exchange their numbers when shards move. */
#define CF_TCP_STATES(X)                                                                           \
    X(NONE, "")                                                                                    \
    X(SYN_SENT, "syn_sent")                                                                        \
    X(SYN_RECEIVED, "syn_received")                                                                \
    X(ESTABLISHED, "established")                                                                  \
    X(FIN_WAIT, "fin_wait")     /* One side has sent a FIN... */                                   \
    X(CLOSE_WAIT, "close_wait") /* ...and an ACK has followed. */                                  \
    X(LAST_ACK, "last_ack")     /* A second FIN has been sent... */                                \
    X(TIME_WAIT, "time_wait")   /* ...and an ACK has followed that. */                             \
    X(CLOSE, "close")           /* It has been reset. */                                           \
    X(BOTH_SYNS, "syn_sent")    /* A simultaneous open. */

enum cf_tcp_state {
#define CF_AS_STATE(name, text) CF_TCP_##name,
    CF_TCP_STATES(CF_AS_STATE)
#undef CF_AS_STATE
        CF_TCP_STATE_COUNT
};

/* Kinds of segment. */
enum cf_segment_kind { CF_NO_SEGMENT, CF_A_SYN, CF_A_SYN_ACK, CF_A_FIN, CF_AN_ACK, CF_A_RESET };

/* A connection's `phase` holds its state, and the kind and the direction of its last segment. */
CF_INLINE uint8_t cf_tcp_phase(enum cf_tcp_state state, enum cf_segment_kind last, bool inbound)
{
    return (uint8_t)(state | last << 4 | (uint32_t)inbound << 7);
}

CF_INLINE enum cf_tcp_state cf_tcp_state_of(const struct cf_record *connection)
{
    return connection->phase & 15;
}

/* Bits of a history's `sides`, and of its `last_options`. */
enum {
    CF_OFFERS_SCALE = 1,
    CF_OFFERS_SACK = 2,
    CF_HAS_ACKNOWLEDGED = 4, /* The side's `acknowledged` is known. */
    CF_CLOSED_FIRST = 8,
    CF_UNCHECKED = 16,        /* The side's segments pass even outside the window. */
    CF_AWAITS_CHALLENGE = 32, /* Only in `last_options`: a SYN has come in CF_TCP_LAST_ACK. */
    CF_OPENED_TOGETHER = 64,  /* Only in `last_options`: it has been in CF_TCP_BOTH_SYNS. */
};

enum { CF_PSH = 8, CF_URG = 32, CF_ECN_FLAGS = 0xc0, CF_TCP_WINDOW = 14 };
enum { CF_LEAST_ACK_LAG = 66000 }; /* An ACK may lag by this much, however small the window. */

/* Its numbers are in host order. */
struct cf_segment {
    uint32_t start, end; /* Sequence numbers.  A SYN and a FIN count as a byte each. */
    uint32_t ack;
    uint32_t highest_ack; /* `ack`, or the end of a SACK block beyond it. */
    uint32_t window;      /* Not scaled. */
    const uint8_t *header;
    enum cf_segment_kind kind;
    bool inbound;
};

/* Whether one sequence number is later than another. */
CF_INLINE bool cf_is_after(uint32_t one, uint32_t other)
{
    return (int32_t)(other - one) < 0;
}

CF_INLINE uint32_t cf_later_of(uint32_t one, uint32_t other)
{
    return cf_is_after(one, other) ? one : other;
}

CF_INLINE uint32_t cf_scale_of(const struct cf_record *connection, bool inbound)
{
    return connection->scales >> 4 * inbound & 15;
}

CF_INLINE uint32_t cf_tcp_header_size(const uint8_t *header)
{
    return 4U * (header[CF_TCP_OFFSET] >> 4);
}

/* The four bounds of a segment.  One beyond the first two is forged, and one short of the last two
 * is merely late. */
CF_INLINE bool cf_starts_in_window(const struct cf_tcp_side *sender, uint32_t start)
{
    return cf_is_after(sender->allowed + 1, start);
}

CF_INLINE bool cf_acks_sent_data(const struct cf_tcp_side *receiver, uint32_t ack)
{
    return cf_is_after(receiver->sent + 1, ack);
}

CF_INLINE bool cf_is_recent_data(const struct cf_tcp_side *sender,
                                 const struct cf_tcp_side *receiver, uint32_t end)
{
    return cf_is_after(end, sender->sent - receiver->widest - 1);
}

CF_INLINE bool cf_is_recent_ack(const struct cf_tcp_side *sender,
                                const struct cf_tcp_side *receiver, uint32_t ack)
{
    uint32_t lag = sender->widest > CF_LEAST_ACK_LAG ? sender->widest : CF_LEAST_ACK_LAG;
    return cf_is_after(ack, receiver->sent - lag - 1);
}

/* Moves the windows on by a segment that is within them.  `window` is scaled.  Returns the
 * connection's new flags. */
CF_INLINE uint32_t cf_advance_windows(struct cf_record *connection, bool inbound, uint32_t end,
                                      uint32_t ack, uint32_t highest_ack, uint32_t window)
{
    struct cf_tcp_side *sender = &connection->sides[inbound];
    struct cf_tcp_side *receiver = &connection->sides[!inbound];
    uint32_t flags = connection->flags;
    uint32_t span = window + (highest_ack - ack);
    uint32_t edge = highest_ack + window;
    flags |= (uint32_t)cf_is_after(end, sender->sent) * CF_UNACKNOWLEDGED << inbound;
    flags &= ~((uint32_t)(ack == receiver->sent) * CF_UNACKNOWLEDGED << !inbound);
    sender->widest = sender->widest < span ? span : sender->widest;
    sender->sent = cf_later_of(end, sender->sent);
    if (CF_UNLIKELY(cf_is_after(end, sender->allowed)) && receiver->widest) {
        receiver->widest += end - sender->allowed;
    }
    /* A closed window still allows a probe of one byte. */
    receiver->allowed =
        cf_is_after(edge, receiver->allowed - 1) ? edge + !window : receiver->allowed;
    return flags;
}

enum cf_window_verdict {
    CF_IN_WINDOW,
    CF_PASSED_OVER, /* It belongs to the connection, but does not change its state. */
    CF_OUT_OF_WINDOW,
};

/* tcp_windows.c */
struct cf_syn_options {
    uint8_t offers, scale;
};

struct cf_syn_options cf_read_syn_options(const uint8_t *header);
uint32_t cf_highest_ack(const uint8_t *header, uint32_t ack);
/* Starts the sender's side from its SYN. */
void cf_start_side(struct cf_record *connection, struct cf_tcp_history *history,
                   const struct cf_segment *syn);
void cf_set_scale(struct cf_record *connection, bool inbound, uint32_t scale);
enum cf_window_verdict cf_check_windows(struct cf_record *connection,
                                        struct cf_tcp_history *history, struct cf_segment segment,
                                        bool liberal);

/* tcp.c */

/* Reads a segment of `size` bytes, of which `present` are at `header`.  Returns false if it is
 * malformed, or has flags that no TCP sends together. */
bool cf_read_segment(const uint8_t *header, uint32_t present, uint32_t size, bool inbound,
                     struct cf_segment *segment);

/* Fills in a new connection, which has its key and flags.  False if the segment cannot open one. */
bool cf_tcp_open(const struct cf_conntrack_config *config, struct cf_record *draft,
                 struct cf_tcp_history *history, const struct cf_segment *segment, uint32_t now);

enum cf_tcp_outcome {
    CF_TCP_BELONGS,
    CF_TCP_CONFIRMS, /* It belongs, and shows that both ends have taken the connection up. */
    CF_TCP_ENDS,     /* It belongs, and the connection is to be removed. */
    CF_TCP_REOPENS,  /* The connection is to be removed, and the segment opens the next. */
    CF_TCP_INVALID,
};

enum cf_tcp_outcome cf_tcp_follow(const struct cf_conntrack_config *config,
                                  struct cf_record *connection, struct cf_tcp_history *history,
                                  const struct cf_segment *segment, uint32_t now);

/* Sets or clears CF_STEADY, after any change by the slow path. */
void cf_tcp_note_steadiness(struct cf_record *connection, const struct cf_tcp_history *history);
