/* What a flow's packets have shown, which decides how long it may idle.
 *
 * timeouts.c has the rules.  They are worked out once into a table, so that a mix of TCP and UDP
 * costs the fast path no branch.
 */
#pragma once

#include "packet/packet.h"

enum cf_timeout {
    CF_TCP_DATA,
    CF_TCP_NO_DATA,
    CF_TCP_DONE,
    CF_UDP_SHORT,
    CF_UDP_STREAM,
    CF_TIMEOUTS
};

/* The bits of an event.  The first three are TCP's own flags. */
enum {
    CF_SAW_FIN = 1,
    CF_SAW_SYN = 2,
    CF_SAW_RST = 4,
    CF_SAW_PAYLOAD = 8,
    CF_SAW_UDP = 16,
    CF_SAW_REPLY = 32,
    CF_EVENTS = 64,
    CF_PROGRESSES = 16,
};

struct cf_step {
    uint8_t progress, timeout;
};

struct cf_tracking {
    struct cf_step steps[CF_EVENTS][CF_PROGRESSES];
};

void cf_tracking_init(struct cf_tracking *tracking);

/* For a frame with 14 transport bytes.  The table ignores all but CF_SAW_UDP for UDP. */
CF_INLINE uint32_t cf_event_of(const uint8_t *frame, uint32_t transport)
{
    _Static_assert((CF_UDP & CF_SAW_UDP) && !(CF_TCP & CF_SAW_UDP), "one bit tells them apart");
    const uint8_t *tcp = frame + transport;
    bool payload = transport - CF_IP + 4 * (tcp[12] >> 4U) < cf_load_be16(frame + CF_IP_LENGTH);
    return (frame[CF_IP_PROTO] & CF_SAW_UDP) | (uint32_t)payload * CF_SAW_PAYLOAD |
           (tcp[CF_TCP_FLAGS] & (CF_SAW_FIN | CF_SAW_SYN | CF_SAW_RST));
}
