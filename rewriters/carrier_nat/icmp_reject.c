/* The ICMP errors that a carrier NAT makes itself.  Each goes back the way that its cause came. */
#include "carrier_nat/carrier.h"

enum { UNREACHABLE = 3, HOST = 1, PORT = 3, LONGEST_ERROR = 576 };
enum { KNOCK_TICKS = 6 * CF_TICKS_PER_SECOND }; /* RFC 5382, REQ-4. */

static void send_back(struct cf_engine *engine, const struct cf_carrier_config *config,
                      const struct cf_packet *packet, uint32_t source, uint8_t code,
                      struct cf_sink *sink)
{
    uint8_t first = packet->data[CF_IP_ADDRESSES];
    struct cf_error error = {.source = source,
                             .type = UNREACHABLE,
                             .code = code,
                             .longest = LONGEST_ERROR,
                             .rate = config->is.icmp_rate,
                             .turns_back = true};
    if (!(packet->data[0] & 1) && first != 0 && first != 127 && first < 224) {
        cf_send_error(engine, packet, &error, cf_output(packet, 1), sink);
    }
}

/* RFC 6888, REQ-11. */
void cf_send_refusal(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink)
{
    const struct cf_carrier_config *config = cf_layout_at(engine, packet->node);
    send_back(engine, config, packet, cf_address_at(&config->pool, 0), HOST, sink);
}

/* When too many wait, the rest get no answer. */
void cf_note_knock(struct cf_engine *engine, const struct cf_packet *packet)
{
    struct cf_carrier *carrier = engine->carrier;
    if (carrier->knocks_added - carrier->knocks_taken < CF_MAX_KNOCKS) {
        struct cf_knock *knock = &carrier->knocks[carrier->knocks_added++ % CF_MAX_KNOCKS];
        *knock = (struct cf_knock){packet->program->serial, engine->now, *packet, {0}};
        knock->packet.length =
            packet->length < sizeof knock->frame ? packet->length : sizeof knock->frame;
        knock->packet.data = memcpy(knock->frame, packet->data, knock->packet.length);
    }
}

void cf_answer_knocks(struct cf_engine *engine, struct cf_sink *sink)
{
    struct cf_carrier *carrier = engine->carrier;
    while (carrier->knocks_taken != carrier->knocks_added) {
        struct cf_knock knock = carrier->knocks[carrier->knocks_taken % CF_MAX_KNOCKS];
        if (engine->now - knock.since <= KNOCK_TICKS) {
            break;
        }
        carrier->knocks_taken++;
        knock.packet.data = knock.frame;
        const struct cf_carrier_config *config =
            cf_is_loaded(engine, knock.serial, knock.packet.entry)
                ? cf_layout_at(engine, knock.packet.node)
                : NULL;
        struct cf_endpoint unused;
        if (config && !cf_look_through(engine, config, true, knock.packet.key, &unused)) {
            send_back(engine, config, &knock.packet, cf_own_end(knock.packet.key, true).address,
                      PORT, sink);
        }
    }
}
