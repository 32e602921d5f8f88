#include "carrier_nat/tcp_state.h"

#include "datapath/program.h"

struct move {
    enum cf_phase phase;
    enum cf_timer timer; /* CF_TIMERS renews nothing. */
};

static struct move when_open(enum cf_phase phase, bool inbound, uint32_t flags)
{
    enum cf_phase finished = inbound ? CF_FINISHED_OUTSIDE : CF_FINISHED_INSIDE;
    if (!(flags & CF_FIN)) {
        return (struct move){phase, CF_TIMER_ESTABLISHED};
    }
    return phase == CF_ESTABLISHED || phase == finished
               ? (struct move){finished, CF_TIMER_ESTABLISHED}
               : (struct move){CF_CLOSING, CF_TIMER_CLOSING};
}

/* Only the inside opens a connection's record, so any answer establishes it.  That covers a
 * simultaneous open, and a connection that outlives a forged reset. */
static struct move next_move(enum cf_phase phase, bool inbound, uint32_t flags)
{
    const struct move nothing = {phase, CF_TIMERS};
    const struct move opening = {CF_OPENING, CF_TIMER_OPENING};
    bool again = !inbound && flags & CF_SYN;
    switch (phase) {
    case CF_DATAGRAMS:
        return inbound ? nothing : (struct move){phase, CF_TIMER_UDP};
    case CF_QUERIES:
        return inbound ? nothing : (struct move){phase, CF_TIMER_ICMP};
    case CF_OPENING:
        if (!inbound) {
            return opening;
        }
        return flags & (CF_SYN | CF_ACK) ? when_open(CF_ESTABLISHED, true, flags) : nothing;
    case CF_ESTABLISHED:
        return when_open(phase, inbound, flags);
    case CF_FINISHED_INSIDE:
    case CF_FINISHED_OUTSIDE:
        return again ? opening : when_open(phase, inbound, flags);
    case CF_CLOSING:
        return again ? opening : nothing;
    case CF_RESET:
        return inbound ? nothing : opening;
    default:
        return nothing;
    }
}

void cf_connection_steps_init(struct cf_connection_steps *steps, const uint32_t *timeouts,
                              bool clamps)
{
    uint32_t slow_flags = CF_RST | (clamps ? CF_SYN : 0);
    for (int inbound = 0; inbound < 2; inbound++) {
        for (enum cf_phase phase = 0; phase < CF_PHASE_COUNT; phase++) {
            for (uint32_t flags = 0; flags <= CF_TRACKED; flags++) {
                struct move move = next_move(phase, inbound, flags);
                steps->by[inbound][phase][flags] = (struct cf_connection_step){
                    move.timer == CF_TIMERS ? 0 : timeouts[move.timer] * CF_TICKS_PER_SECOND,
                    (uint8_t)move.phase,
                    phase == CF_DATAGRAMS || (phase >= CF_OPENING && !(flags & slow_flags)),
                };
            }
        }
    }
}
