#include "datapath/flow/tracking.h"

/* Under CF_TRACK_CLICK, a TCP flow's phase has a DATA and a DONE bit for each direction.  A UDP
 * flow's has a bit for a reply, under a count of its first three packets. */
enum { DATA = 1, BOTH_DATA = 3, DONE = 4, BOTH_DONE = 12, ANSWERED = 1, PACKET = 2, STREAMING = 7 };

enum { RESET_WINDOW = 65535 };

static struct cf_step step_to(uint32_t phase, uint32_t timer)
{
    return (struct cf_step){.phase = (uint8_t)phase, .timer = (uint8_t)timer};
}

static struct cf_step click_udp_step(uint32_t phase, bool reply)
{
    if (phase < 3 * PACKET) {
        phase += PACKET;
    }
    if (reply) {
        phase |= ANSWERED;
    }
    return step_to(phase, phase == STREAMING ? CF_UDP_STREAM : CF_UDP_SHORT);
}

static struct cf_step click_tcp_step(uint32_t phase, uint32_t event, bool reply)
{
    if (event & CF_RST) {
        phase |= BOTH_DONE;
    } else if (event & CF_FIN) {
        phase |= (uint32_t)DONE << reply;
    } else if (event & (CF_SAW_PAYLOAD | CF_SYN)) {
        phase &= ~((uint32_t)DONE << reply);
    }
    if (event & CF_SAW_PAYLOAD) {
        phase |= (uint32_t)DATA << reply;
    }
    if ((phase & BOTH_DONE) == BOTH_DONE) {
        return step_to(phase, CF_TCP_DONE);
    }
    return step_to(phase, (phase & BOTH_DATA) == BOTH_DATA ? CF_TCP_DATA : CF_TCP_NO_DATA);
}

/* The step of a connection that at least one side may still send on. */
static struct cf_step open_step(uint32_t phase, uint32_t event, bool inbound)
{
    uint32_t finished = inbound ? CF_FINISHED_OUTSIDE : CF_FINISHED_INSIDE;
    if (!(event & CF_FIN)) {
        return step_to(phase, CF_TIMER_ESTABLISHED);
    }
    if (phase == CF_ESTABLISHED || phase == finished) {
        return step_to(finished, CF_TIMER_ESTABLISHED);
    }
    return step_to(CF_CLOSING, CF_TIMER_CLOSING);
}

/* Only the inside opens a connection's record, so any answer establishes it.  That covers a
 * simultaneous open, and a connection that outlives a forged reset. */
static struct cf_step rfc7857_step(uint32_t phase, uint32_t event, bool inbound)
{
    const struct cf_step stay = step_to(phase, CF_NO_TIMER);
    const struct cf_step opening = step_to(CF_OPENING, CF_TIMER_OPENING);
    bool reopens = !inbound && event & CF_SYN;
    switch (phase) {
    case CF_DATAGRAMS:
        return inbound ? stay : step_to(phase, CF_TIMER_UDP);
    case CF_QUERIES:
        return inbound ? stay : step_to(phase, CF_TIMER_ICMP);
    case CF_OPENING:
        if (!inbound) {
            return opening;
        }
        return event & (CF_SYN | CF_ACK) ? open_step(CF_ESTABLISHED, event, true) : stay;
    case CF_ESTABLISHED:
        return open_step(phase, event, inbound);
    case CF_FINISHED_INSIDE:
    case CF_FINISHED_OUTSIDE:
        return reopens ? opening : open_step(phase, event, inbound);
    case CF_CLOSING:
        return reopens ? opening : stay;
    case CF_RESET:
        return inbound ? stay : opening;
    default:
        return stay;
    }
}

void cf_tracker_init(struct cf_tracker *tracker, enum cf_tracking_policy policy,
                     uint32_t slow_flags)
{
    for (uint32_t event = 0; event < CF_EVENTS; event++) {
        bool reply = event & CF_SAW_REPLY;
        for (uint32_t phase = 0; phase < CF_MAX_PHASES; phase++) {
            struct cf_step *step = &tracker->steps[event][phase];
            if (policy == CF_TRACK_RFC7857) {
                *step = rfc7857_step(phase, event, reply);
                step->fast =
                    phase == CF_DATAGRAMS || (phase >= CF_OPENING && !(event & slow_flags));
            } else if (event & CF_SAW_UDP) {
                *step = click_udp_step(phase, reply);
            } else {
                *step = click_tcp_step(phase, event, reply);
            }
        }
    }
}

/* A reset belongs to its connection if it is near what the other side has acknowledged, which a
 * sender who cannot see the connection does not know (RFC 5961).  While the connection opens there
 * is nothing to compare with, and only the subscriber's reset counts. */
void cf_track_reset(struct cf_record *connection, const uint8_t *tcp, bool inbound,
                    const uint32_t *timeouts, uint32_t now)
{
    uint32_t ahead = __builtin_bswap32(cf_load32(tcp + CF_TCP_SEQUENCE)) -
                     __builtin_bswap32(connection->acknowledged[!inbound]);
    bool checkable = connection->flags >> !inbound & 1 && connection->phase != CF_OPENING;
    if (connection->phase >= CF_CLOSING || (inbound && !checkable) ||
        (checkable && ahead + RESET_WINDOW > 2 * RESET_WINDOW)) {
        return;
    }
    uint32_t end = now + timeouts[CF_TIMER_CLOSING];
    connection->phase = CF_RESET;
    if (inbound || (int32_t)(connection->expires - end) > 0) { /* An outbound one never renews. */
        connection->expires = end;
    }
}
