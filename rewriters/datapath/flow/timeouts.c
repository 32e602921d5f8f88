#include "datapath/flow/timeouts.h"

/* A flow's progress.  TCP has a DATA and a DONE bit for each direction.  UDP counts its packets. */
enum { DATA = 1, BOTH_DATA = 3, DONE = 4, BOTH_DONE = 12, ANSWERED = 1, PACKET = 2, STREAMING = 7 };

static struct cf_step udp_step(uint32_t progress, bool reply)
{
    progress = (progress | reply * ANSWERED) + (progress < 3 * PACKET ? PACKET : 0);
    return (struct cf_step){(uint8_t)progress,
                            progress == STREAMING ? CF_UDP_STREAM : CF_UDP_SHORT};
}

static struct cf_step tcp_step(uint32_t progress, uint32_t event, bool reply)
{
    if (event & (CF_SAW_RST | CF_SAW_FIN)) {
        progress |= event & CF_SAW_RST ? (uint32_t)BOTH_DONE : (uint32_t)DONE << reply;
    } else if (event & (CF_SAW_PAYLOAD | CF_SAW_SYN)) {
        progress &= ~((uint32_t)DONE << reply);
    }
    if (event & CF_SAW_PAYLOAD) {
        progress |= (uint32_t)DATA << reply;
    }
    uint8_t open = (progress & BOTH_DATA) == BOTH_DATA ? CF_TCP_DATA : CF_TCP_NO_DATA;
    return (struct cf_step){(uint8_t)progress,
                            (progress & BOTH_DONE) == BOTH_DONE ? CF_TCP_DONE : open};
}

void cf_tracking_init(struct cf_tracking *tracking)
{
    for (uint32_t event = 0; event < CF_EVENTS; event++) {
        bool reply = event & CF_SAW_REPLY;
        for (uint32_t progress = 0; progress < CF_PROGRESSES; progress++) {
            tracking->steps[event][progress] =
                event & CF_SAW_UDP ? udp_step(progress, reply) : tcp_step(progress, event, reply);
        }
    }
}
