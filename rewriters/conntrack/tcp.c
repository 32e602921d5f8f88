/* TCP's states, and what each segment does to them. */
#include "conntrack/tcp.h"

/* In place of a next state. */
enum { PASS_OVER = CF_TCP_STATE_COUNT, REFUSE };

static enum cf_segment_kind kind_of(uint32_t flags)
{
    switch (flags & ~(uint32_t)(CF_PSH | CF_ECN_FLAGS)) {
    case CF_SYN:
    case CF_SYN | CF_URG:
        return CF_A_SYN;
    case CF_SYN | CF_ACK:
        return CF_A_SYN_ACK;
    case CF_FIN | CF_ACK:
    case CF_FIN | CF_ACK | CF_URG:
        return CF_A_FIN;
    case CF_ACK:
    case CF_ACK | CF_URG:
        return CF_AN_ACK;
    case CF_RST:
    case CF_RST | CF_ACK:
        return CF_A_RESET;
    default:
        return CF_NO_SEGMENT;
    }
}

bool cf_read_segment(const uint8_t *header, uint32_t present, uint32_t size, bool inbound,
                     struct cf_segment *segment)
{
    uint32_t header_size = present < CF_TCP_HEADER ? 0 : cf_tcp_header_size(header);
    if (header_size < CF_TCP_HEADER || header_size > present) {
        return false;
    }
    uint32_t flags = header[CF_TCP_FLAGS];
    uint32_t start = cf_load_be32(header + CF_TCP_SEQUENCE);
    uint32_t ack = cf_load_be32(header + CF_TCP_ACKNOWLEDGED);
    *segment =
        (struct cf_segment){.start = start,
                            .end = start + size - header_size + (bool)(flags & (CF_SYN | CF_FIN)),
                            .ack = ack,
                            .highest_ack = ack,
                            .window = cf_load_be16(header + CF_TCP_WINDOW),
                            .header = header,
                            .kind = kind_of(flags),
                            .inbound = inbound};
    return segment->kind != CF_NO_SEGMENT;
}

static uint32_t after_syn(enum cf_tcp_state state, bool is_reply)
{
    if (state == CF_TCP_BOTH_SYNS || (is_reply && state == CF_TCP_SYN_SENT)) {
        return CF_TCP_BOTH_SYNS;
    }
    if (is_reply) {
        return state == CF_TCP_TIME_WAIT ? CF_TCP_SYN_SENT : REFUSE;
    }
    bool is_open = state >= CF_TCP_SYN_RECEIVED && state <= CF_TCP_LAST_ACK;
    return is_open ? PASS_OVER : CF_TCP_SYN_SENT;
}

static uint32_t after_syn_ack(enum cf_tcp_state state, bool is_reply)
{
    if (state == CF_TCP_BOTH_SYNS || state == (is_reply ? CF_TCP_SYN_SENT : CF_TCP_SYN_RECEIVED)) {
        return CF_TCP_SYN_RECEIVED;
    }
    return is_reply ? PASS_OVER : REFUSE;
}

static uint32_t after_fin(enum cf_tcp_state state)
{
    if (state == CF_TCP_SYN_RECEIVED || state == CF_TCP_ESTABLISHED) {
        return CF_TCP_FIN_WAIT;
    }
    if (state >= CF_TCP_FIN_WAIT && state <= CF_TCP_LAST_ACK) {
        return CF_TCP_LAST_ACK;
    }
    return state == CF_TCP_TIME_WAIT || state == CF_TCP_CLOSE ? state : REFUSE;
}

static uint32_t after_ack(enum cf_tcp_state state, bool is_reply)
{
    switch (state) {
    case CF_TCP_SYN_SENT:
    case CF_TCP_BOTH_SYNS:
        return is_reply ? PASS_OVER : REFUSE; /* The peer may still have an earlier connection. */
    case CF_TCP_NONE:
    case CF_TCP_SYN_RECEIVED:
        return is_reply ? state : CF_TCP_ESTABLISHED;
    case CF_TCP_FIN_WAIT:
        return CF_TCP_CLOSE_WAIT;
    case CF_TCP_LAST_ACK:
        return CF_TCP_TIME_WAIT;
    default:
        return state;
    }
}

static uint32_t next_state(enum cf_tcp_state state, enum cf_segment_kind kind, bool is_reply)
{
    switch (kind) {
    case CF_A_SYN:
        return after_syn(state, is_reply);
    case CF_A_SYN_ACK:
        return after_syn_ack(state, is_reply);
    case CF_A_FIN:
        return after_fin(state);
    case CF_AN_ACK:
        return after_ack(state, is_reply);
    default:
        return CF_TCP_CLOSE;
    }
}

/* One segment at one connection. */
struct turn {
    const struct cf_conntrack_config *config;
    struct cf_record *connection;
    struct cf_tcp_history *history;
    const struct cf_segment *segment;
    uint32_t now;
    enum cf_tcp_state state;
    enum cf_segment_kind last; /* The kind of the segment before... */
    bool last_was_own;         /* ...and whether that went the same way. */
};

static void note_segment(const struct turn *turn, uint32_t state)
{
    turn->connection->phase = cf_tcp_phase(state, turn->segment->kind, turn->segment->inbound);
}

/* Remembers a segment that does not fit the state.  If it is a SYN and gets an answer, the two ends
 * have begun a connection that the firewall has missed the reason for. */
static enum cf_tcp_outcome pass_over(const struct turn *turn)
{
    struct cf_tcp_history *history = turn->history;
    const struct cf_segment *segment = turn->segment;
    note_segment(turn, turn->state);
    history->last_end = segment->end;
    history->last_window = (uint16_t)segment->window;
    if (segment->kind == CF_AN_ACK) { /* The client may refuse it with a reset of that number. */
        turn->connection->sides[segment->inbound].acknowledged = segment->ack;
    }
    if (segment->kind == CF_A_SYN && !cf_is_reply(turn->connection, segment->inbound)) {
        struct cf_syn_options options = cf_read_syn_options(segment->header);
        history->last_scale = options.scale;
        history->last_options =
            options.offers | (turn->state == CF_TCP_LAST_ACK ? CF_AWAITS_CHALLENGE : 0);
    }
    return CF_TCP_BELONGS;
}

/* Starts the windows again from the SYN that was passed over, which this SYN-ACK answers. */
static void resynchronise(struct turn *turn)
{
    struct cf_record *connection = turn->connection;
    struct cf_tcp_history *history = turn->history;
    bool server = turn->segment->inbound;
    struct cf_tcp_side *client = &connection->sides[!server];
    client->sent = client->allowed = history->last_end;
    client->widest = history->last_window ? history->last_window : 1;
    history->last_options &= (uint8_t)~CF_AWAITS_CHALLENGE;
    history->sides[!server] = history->last_options & (CF_OFFERS_SCALE | CF_OFFERS_SACK);
    history->sides[server] &= CF_UNCHECKED;
    connection->sides[server] = (struct cf_tcp_side){0};
    connection->flags &= (uint8_t) ~(3 * CF_UNACKNOWLEDGED | CF_PICKED_UP);
    connection->scales = 0;
    cf_set_scale(connection, !server, history->last_scale);
    turn->state = CF_TCP_SYN_SENT;
}

static uint32_t timeout_in(const struct turn *turn, enum cf_tcp_state state)
{
    const uint32_t *timeouts = turn->config->timeouts;
    const struct cf_segment *segment = turn->segment;
    uint32_t flags = turn->connection->flags;
    if (segment->kind == CF_A_RESET) { /* One that is only in the window closes nothing. */
        return timeouts[state == CF_TCP_ESTABLISHED ? CF_IDLE_UNACKNOWLEDGED : CF_IDLE_CLOSE];
    }
    _Static_assert(CF_TCP_CLOSE - CF_TCP_SYN_SENT == CF_IDLE_CLOSE, "they are in one order");
    uint32_t own = timeouts[state == CF_TCP_BOTH_SYNS ? CF_IDLE_SYN_SENT : state - CF_TCP_SYN_SENT];
    /* A picked-up connection's segments pass outside the windows too, but then offer none. */
    uint32_t window = flags & CF_PICKED_UP ? turn->history->last_window : segment->window;
    bool is_stalled = flags & 3 * CF_UNACKNOWLEDGED || !window || !(flags & CF_REPLIED);
    uint32_t shorter = timeouts[CF_IDLE_UNACKNOWLEDGED];
    return is_stalled && shorter < own ? shorter : own;
}

static enum cf_tcp_outcome enter(const struct turn *turn, enum cf_tcp_state state)
{
    struct cf_record *connection = turn->connection;
    const struct cf_segment *segment = turn->segment;
    note_segment(turn, state);
    if (state == CF_TCP_FIN_WAIT && turn->state != state) {
        turn->history->sides[segment->inbound] |= CF_CLOSED_FIRST;
    }
    bool is_replied = connection->flags & CF_REPLIED;
    if (!is_replied && segment->kind == CF_A_RESET) {
        return CF_TCP_ENDS;
    }
    /* A repeated SYN does not keep an unanswered connection alive. */
    if (is_replied || segment->kind != CF_A_SYN || turn->state != CF_TCP_SYN_SENT) {
        connection->expires = turn->now + timeout_in(turn, state);
    }
    bool was_agreed = turn->state == CF_TCP_SYN_RECEIVED || turn->state == CF_TCP_ESTABLISHED;
    return is_replied && was_agreed && state == CF_TCP_ESTABLISHED ? CF_TCP_CONFIRMS
                                                                   : CF_TCP_BELONGS;
}

/* If both ends try to close outside the windows, those are wrong, and the connection is over. */
static enum cf_tcp_outcome refuse_out_of_window(const struct turn *turn)
{
    struct cf_record *connection = turn->connection;
    enum cf_segment_kind kind = turn->segment->kind;
    uint32_t soon = turn->now + turn->config->timeouts[CF_IDLE_UNACKNOWLEDGED];
    if (!(connection->flags & CF_CONFIRMED) || (kind != CF_A_FIN && kind != CF_A_RESET)) {
        return CF_TCP_INVALID;
    }
    if (turn->last_was_own || (turn->last != CF_A_FIN && turn->last != CF_A_RESET)) {
        note_segment(turn, cf_tcp_state_of(connection));
    } else if (cf_is_after(connection->expires, soon)) {
        connection->expires = soon;
    }
    return CF_TCP_INVALID;
}

static enum cf_tcp_outcome enter_if_in_window(const struct turn *turn, enum cf_tcp_state state)
{
    switch (
        cf_check_windows(turn->connection, turn->history, *turn->segment, turn->config->liberal)) {
    case CF_IN_WINDOW:
        return enter(turn, state);
    case CF_PASSED_OVER:
        return CF_TCP_BELONGS;
    default:
        return refuse_out_of_window(turn);
    }
}

/* RFC 5961: only a reset with the exact sequence number closes an established connection.  Any
 * other in the window passes, and draws a challenge. */
static enum cf_tcp_outcome take_reset(const struct turn *turn)
{
    const struct cf_segment *reset = turn->segment;
    const struct cf_tcp_history *history = turn->history;
    uint32_t flags = turn->connection->flags;
    uint32_t expected = turn->connection->sides[!reset->inbound].acknowledged;
    bool is_established = turn->state == CF_TCP_ESTABLISHED && flags & CF_CONFIRMED;
    enum cf_tcp_state next = CF_TCP_CLOSE;
    if (turn->state >= CF_TCP_FIN_WAIT && turn->state <= CF_TCP_CLOSE) {
        return enter(turn, next); /* It may be for a later connection with the same ports. */
    }
    if (history->sides[!reset->inbound] & CF_HAS_ACKNOWLEDGED && turn->last != CF_A_SYN) {
        if ((reset->start || is_established) && cf_is_after(expected, reset->start)) {
            return CF_TCP_INVALID;
        }
        bool follows_own_data =
            turn->last == CF_AN_ACK && turn->last_was_own && reset->start == history->last_end;
        if (!is_established || reset->start == expected || follows_own_data) {
            return enter_if_in_window(turn, next);
        }
        next = turn->state;
    }
    bool may_answer_last = (flags & CF_REPLIED && turn->last == CF_A_SYN && !turn->last_was_own) ||
                           (!(flags & CF_CONFIRMED) && turn->last == CF_AN_ACK);
    const struct cf_tcp_side *server =
        &turn->connection->sides[cf_is_reply(turn->connection, true)];
    bool refuses_challenge = turn->state == CF_TCP_SYN_SENT && turn->last == CF_AN_ACK &&
                             reset->start == server->acknowledged;
    if (refuses_challenge || (may_answer_last && reset->ack == history->last_end)) {
        return enter(turn, next);
    }
    return enter_if_in_window(turn, next);
}

enum cf_tcp_outcome cf_tcp_follow(const struct cf_conntrack_config *config,
                                  struct cf_record *connection, struct cf_tcp_history *history,
                                  const struct cf_segment *segment, uint32_t now)
{
    bool last_inbound = connection->phase >> 7;
    bool is_reply = cf_is_reply(connection, segment->inbound);
    struct turn turn = {config,
                        connection,
                        history,
                        segment,
                        now,
                        cf_tcp_state_of(connection),
                        connection->phase >> 4 & 7,
                        last_inbound == segment->inbound};
    if (connection->flags & CF_LAST_WAS_NEWEST) {
        history->last_end = connection->sides[last_inbound].sent;
        connection->flags &= (uint8_t)~CF_LAST_WAS_NEWEST;
    }
    if (segment->kind == CF_A_RESET) {
        return take_reset(&turn);
    }
    uint32_t next = next_state(turn.state, segment->kind, is_reply);
    bool answers_syn = turn.last == CF_A_SYN && !turn.last_was_own;
    if (next == REFUSE) {
        return CF_TCP_INVALID;
    }
    if (next == CF_TCP_SYN_SENT && turn.state >= CF_TCP_TIME_WAIT) {
        bool was_closed = (history->sides[0] | history->sides[1]) & CF_CLOSED_FIRST ||
                          (turn.last == CF_A_RESET && turn.last_was_own);
        return was_closed ? CF_TCP_REOPENS : pass_over(&turn);
    }
    if (next == PASS_OVER) {
        if (segment->kind != CF_A_SYN_ACK || !answers_syn || segment->ack != history->last_end) {
            return pass_over(&turn);
        }
        resynchronise(&turn);
        next = CF_TCP_SYN_RECEIVED;
    } else if (turn.state == CF_TCP_LAST_ACK && next == CF_TCP_TIME_WAIT && answers_syn &&
               history->last_options & CF_AWAITS_CHALLENGE) {
        history->last_options &= (uint8_t)~CF_AWAITS_CHALLENGE;
        return CF_TCP_BELONGS; /* It challenges the SYN, and does not acknowledge the FIN. */
    } else if (next == CF_TCP_BOTH_SYNS) {
        history->last_options |= CF_OPENED_TOGETHER;
    } else if (next == CF_TCP_SYN_RECEIVED && segment->kind == CF_AN_ACK &&
               history->last_options & CF_OPENED_TOGETHER) {
        next = CF_TCP_ESTABLISHED;
    }
    return enter_if_in_window(&turn, next);
}

bool cf_tcp_open(const struct cf_conntrack_config *config, struct cf_record *draft,
                 struct cf_tcp_history *history, const struct cf_segment *segment, uint32_t now)
{
    if (segment->kind == CF_A_SYN) {
        cf_start_side(draft, history, segment);
    } else if (segment->kind == CF_AN_ACK && config->loose) {
        struct cf_tcp_side *sender = &draft->sides[segment->inbound];
        sender->sent = segment->end;
        sender->widest = segment->window ? segment->window : 1;
        sender->allowed = sender->sent + sender->widest;
        history->sides[0] = history->sides[1] = CF_OFFERS_SACK | CF_UNCHECKED;
        draft->flags |= CF_PICKED_UP;
    } else {
        return false;
    }
    return cf_tcp_follow(config, draft, history, segment, now) == CF_TCP_BELONGS;
}

void cf_tcp_note_steadiness(struct cf_record *connection, const struct cf_tcp_history *history)
{
    bool has_windows = connection->sides[0].widest && connection->sides[1].widest &&
                       history->sides[0] & history->sides[1] & CF_HAS_ACKNOWLEDGED;
    bool is_steady = cf_tcp_state_of(connection) == CF_TCP_ESTABLISHED &&
                     connection->flags & CF_CONFIRMED &&
                     (has_windows || connection->flags & CF_PICKED_UP);
    connection->flags = (uint8_t)((connection->flags & ~CF_STEADY) | (is_steady ? CF_STEADY : 0));
}
