/* TCP's options, and the check of a segment's numbers against its connection's windows. */
#include "conntrack/tcp.h"

enum { END = 0, NOP = 1, WINDOW_SCALE = 3, SACK_PERMITTED = 4, SACK = 5 }; /* Options. */
enum { SACK_BLOCK = 8, MOST_SCALE = 14 };
enum { LONGEST_CATCH_UP = 1 << 30 }; /* No window is larger (RFC 7323). */

/* The first option at or after `at`, or NULL at the end or at a malformed one. */
static const uint8_t *option_from(const uint8_t *header, const uint8_t *at)
{
    const uint8_t *end = header + cf_tcp_header_size(header);
    while (at < end && *at == NOP) {
        at++;
    }
    return end - at >= 2 && *at != END && at[1] >= 2 && at[1] <= end - at ? at : NULL;
}

struct cf_syn_options cf_read_syn_options(const uint8_t *header)
{
    struct cf_syn_options found = {0};
    for (const uint8_t *at = header + CF_TCP_HEADER; (at = option_from(header, at)); at += at[1]) {
        if (at[0] == SACK_PERMITTED && at[1] == 2) {
            found.offers |= CF_OFFERS_SACK;
        } else if (at[0] == WINDOW_SCALE && at[1] == 3) {
            found.offers |= CF_OFFERS_SCALE;
            found.scale = at[2] < MOST_SCALE ? at[2] : MOST_SCALE;
        }
    }
    return found;
}

uint32_t cf_highest_ack(const uint8_t *header, uint32_t ack)
{
    for (const uint8_t *at = header + CF_TCP_HEADER; (at = option_from(header, at)); at += at[1]) {
        if (at[0] == SACK && at[1] > 2 && at[1] % SACK_BLOCK == 2) {
            for (const uint8_t *block = at + 2; block < at + at[1]; block += SACK_BLOCK) {
                ack = cf_later_of(cf_load_be32(block + 4), ack);
            }
            break;
        }
    }
    return ack;
}

void cf_set_scale(struct cf_record *connection, bool inbound, uint32_t scale)
{
    connection->scales =
        (uint8_t)((connection->scales & 15U << 4 * !inbound) | scale << 4 * inbound);
}

void cf_start_side(struct cf_record *connection, struct cf_tcp_history *history,
                   const struct cf_segment *syn)
{
    bool inbound = syn->inbound;
    struct cf_tcp_side *sender = &connection->sides[inbound];
    sender->sent = sender->allowed = syn->end;
    sender->widest = syn->window ? syn->window : 1;
    if (cf_tcp_header_size(syn->header) > CF_TCP_HEADER) {
        struct cf_syn_options options = cf_read_syn_options(syn->header);
        history->sides[inbound] = (history->sides[inbound] & CF_UNCHECKED) | options.offers;
        connection->flags &= (uint8_t) ~(CF_UNACKNOWLEDGED << inbound);
        cf_set_scale(connection, inbound, options.scale);
    }
    /* RFC 7323: windows are scaled only if both SYNs offer that. */
    if (cf_is_reply(connection, inbound) &&
        !(history->sides[0] & history->sides[1] & CF_OFFERS_SCALE)) {
        connection->scales = 0;
    }
}

/* Starts the sender's side from a segment in mid-stream. */
static void pick_up_side(struct cf_record *connection, const struct cf_segment *segment)
{
    struct cf_tcp_side *sender = &connection->sides[segment->inbound];
    struct cf_tcp_side *receiver = &connection->sides[!segment->inbound];
    uint32_t window = segment->window << cf_scale_of(connection, segment->inbound);
    sender->sent = segment->end;
    sender->widest = window ? window : 1;
    sender->allowed = sender->sent + sender->widest;
    if (!receiver->widest) {
        receiver->sent = receiver->allowed = segment->highest_ack;
    } else if (segment->highest_ack == receiver->sent + 1) {
        receiver->sent++; /* The first segment was a keep-alive, which lags by one. */
    }
}

/* Segments went on passing the old owner of a shard after it had handed the connection over, so the
 * windows that arrived may be behind.  They jump to the first few segments that are ahead of them.
 */
static void catch_up(struct cf_record *connection, struct cf_tcp_history *history,
                     const struct cf_segment *segment)
{
    struct cf_tcp_side *sender = &connection->sides[segment->inbound];
    struct cf_tcp_side *receiver = &connection->sides[!segment->inbound];
    bool sends_ahead = !cf_starts_in_window(sender, segment->start);
    bool acks_ahead = !cf_acks_sent_data(receiver, segment->highest_ack);
    if ((!sends_ahead && !acks_ahead) ||
        (sends_ahead && segment->start - sender->allowed > LONGEST_CATCH_UP) ||
        (acks_ahead && segment->highest_ack - receiver->sent > LONGEST_CATCH_UP)) {
        return;
    }
    history->catch_ups--;
    if (sends_ahead) {
        sender->allowed = segment->end + receiver->widest;
    }
    if (acks_ahead) {
        receiver->sent = segment->highest_ack;
    }
}

static enum cf_window_verdict place_in_windows(struct cf_record *connection,
                                               const struct cf_segment *segment)
{
    struct cf_tcp_side *sender = &connection->sides[segment->inbound];
    const struct cf_tcp_side *receiver = &connection->sides[!segment->inbound];
    bool acks_sent_data = cf_acks_sent_data(receiver, segment->highest_ack);
    bool is_recent = cf_is_recent_ack(sender, receiver, segment->highest_ack) &&
                     (!receiver->widest || cf_is_recent_data(sender, receiver, segment->end));
    if (cf_starts_in_window(sender, segment->start)) {
        if (!acks_sent_data) {
            return CF_OUT_OF_WINDOW;
        }
        return is_recent ? CF_IN_WINDOW : CF_PASSED_OVER;
    }
    /* Some stacks send up to a window more than they were allowed, and their peers acknowledge it.
     */
    if (receiver->widest && acks_sent_data && is_recent &&
        segment->end - sender->allowed + 1 <= receiver->widest) {
        sender->sent = segment->end;
        connection->flags |= (uint8_t)(CF_UNACKNOWLEDGED << segment->inbound);
        return CF_PASSED_OVER;
    }
    return CF_OUT_OF_WINDOW;
}

/* Starts the sender's side, or starts it again, if the segment calls for that.  Returns true for a
 * SYN of a simultaneous open, which has nothing more to be checked against. */
static bool start_if_due(struct cf_record *connection, struct cf_tcp_history *history,
                         const struct cf_segment *segment)
{
    const struct cf_tcp_side *sender = &connection->sides[segment->inbound];
    enum cf_tcp_state state = cf_tcp_state_of(connection);
    bool is_first = !sender->widest;
    if (segment->kind != CF_A_SYN && segment->kind != CF_A_SYN_ACK) {
        if (is_first) {
            pick_up_side(connection, segment);
        }
        return false;
    }
    bool is_opening = state == CF_TCP_SYN_SENT || state == CF_TCP_SYN_RECEIVED;
    /* A stray segment may have come first, but this one shows that it has seen the SYN. */
    bool is_true_answer = state == CF_TCP_SYN_SENT && segment->kind == CF_A_SYN_ACK &&
                          segment->ack == connection->sides[!segment->inbound].sent;
    if (!is_first && !is_true_answer && !(is_opening && cf_is_after(segment->end, sender->sent))) {
        return false;
    }
    cf_start_side(connection, history, segment);
    return segment->kind == CF_A_SYN && (is_first || cf_is_reply(connection, segment->inbound));
}

enum cf_window_verdict cf_check_windows(struct cf_record *connection,
                                        struct cf_tcp_history *history, struct cf_segment segment,
                                        bool liberal)
{
    bool inbound = segment.inbound;
    struct cf_tcp_side *sender = &connection->sides[inbound];
    bool has_ack = segment.header[CF_TCP_FLAGS] & CF_ACK;
    bool is_reset = segment.kind == CF_A_RESET;
    if (history->sides[!inbound] & CF_OFFERS_SACK) {
        segment.highest_ack = cf_highest_ack(segment.header, segment.ack);
    }
    if (start_if_due(connection, history, &segment)) {
        return CF_IN_WINDOW;
    }
    if (!has_ack || (is_reset && !segment.ack)) { /* It says nothing of what it has received. */
        segment.ack = segment.highest_ack = connection->sides[!inbound].sent;
    }
    if (is_reset && !segment.start && cf_tcp_state_of(connection) == CF_TCP_SYN_SENT) {
        segment.start = segment.end = sender->sent; /* It refuses the SYN. */
    }
    if (history->catch_ups && (segment.kind == CF_AN_ACK || segment.kind == CF_A_FIN)) {
        catch_up(connection, history, &segment);
    }
    enum cf_window_verdict verdict = place_in_windows(connection, &segment);
    if (verdict != CF_IN_WINDOW) {
        return liberal || history->sides[inbound] & CF_UNCHECKED ? CF_IN_WINDOW : verdict;
    }
    bool is_syn = segment.header[CF_TCP_FLAGS] & CF_SYN;
    uint32_t window = segment.window << (is_syn ? 0 : cf_scale_of(connection, inbound));
    connection->flags = (uint8_t)cf_advance_windows(connection, inbound, segment.end, segment.ack,
                                                    segment.highest_ack, window);
    if (has_ack) {
        bool is_known = history->sides[inbound] & CF_HAS_ACKNOWLEDGED;
        sender->acknowledged =
            is_known ? cf_later_of(segment.ack, sender->acknowledged) : segment.ack;
        history->sides[inbound] |= CF_HAS_ACKNOWLEDGED;
    }
    if (segment.kind == CF_AN_ACK) {
        history->last_end = segment.end;
        history->last_window = (uint16_t)segment.window;
    }
    return CF_IN_WINDOW;
}
