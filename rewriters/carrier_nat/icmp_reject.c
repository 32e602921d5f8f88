/* The ICMP errors that a carrier NAT makes itself.  Each goes back the way that its cause came. */
#include "carrier_nat/carrier.h"

enum { UNREACHABLE = 3, HOST = 1, PORT = 3, LONGEST_ERROR = 576 };
enum { SYN_HOLD_TICKS = 6 * CF_TICKS_PER_SECOND }; /* RFC 5382, REQ-4. */

static void send_back(struct cf_engine *engine, const struct cf_carrier_config *config,
                      const struct cf_packet *packet, uint32_t source, uint8_t code,
                      struct cf_sink *sink)
{
    uint8_t first = packet->data[CF_IP_ADDRESSES];
    struct cf_error error = {.source = source,
                             .type = UNREACHABLE,
                             .code = code,
                             .longest = LONGEST_ERROR,
                             .rate = config->settings.icmp_rate,
                             .to_sender_mac = true};
    if (!(packet->data[0] & 1) && first != 0 && first != 127 && first < 224) {
        cf_send_error(engine, packet, &error, cf_output(packet, 1), sink);
    }
}

/* Tells a subscriber that its packet could get no mapping (RFC 6888, REQ-11). */
void cf_send_refusal(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink)
{
    const struct cf_carrier_config *config = cf_carrier_config_at(engine, packet->node);
    send_back(engine, config, packet, cf_address_at(&config->pool, 0), HOST, sink);
}

/* A SYN that finds the queue full gets no answer. */
void cf_hold_syn(struct cf_engine *engine, const struct cf_packet *packet)
{
    struct cf_carrier *carrier = engine->carrier;
    if (carrier->syns_added - carrier->syns_taken < CF_MAX_HELD_SYNS) {
        struct cf_held_syn *syn = &carrier->held_syns[carrier->syns_added++ % CF_MAX_HELD_SYNS];
        *syn = (struct cf_held_syn){packet->program->serial, engine->now, *packet, {0}};
        syn->packet.length =
            packet->length < sizeof syn->frame ? packet->length : sizeof syn->frame;
        syn->packet.data = memcpy(syn->frame, packet->data, syn->packet.length);
    }
}

void cf_reject_held_syns(struct cf_engine *engine, struct cf_sink *sink)
{
    struct cf_carrier *carrier = engine->carrier;
    while (carrier->syns_taken != carrier->syns_added) {
        struct cf_held_syn syn = carrier->held_syns[carrier->syns_taken % CF_MAX_HELD_SYNS];
        if (engine->now - syn.since <= SYN_HOLD_TICKS) {
            break;
        }
        carrier->syns_taken++;
        syn.packet.data = syn.frame;
        const struct cf_carrier_config *config = cf_is_loaded(engine, syn.serial, syn.packet.entry)
                                                     ? cf_carrier_config_at(engine, syn.packet.node)
                                                     : NULL;
        struct cf_endpoint unused;
        if (config && !cf_carrier_peek(engine, config, true, syn.packet.key, &unused)) {
            send_back(engine, config, &syn.packet, cf_own_end(syn.packet.key, true).address, PORT,
                      sink);
        }
    }
}
