/* Translates an ICMP error by the mapping or tunnel of the packet that it quotes, which went the
 * other way (RFC 5508, section 4).  No state is made or renewed. */
#include "carrier_nat/carrier.h"
#include "carrier_nat/tunnels.h"

int cf_carrier_translate_error(struct cf_engine *engine, const struct cf_carrier_config *config,
                               struct cf_packet *packet, bool inbound)
{
    struct cf_quote quote;
    if (!cf_quote_parse_checked(packet, &quote)) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }

    uint32_t sender = cf_own_end(packet->key, false).address;
    /* One subscriber must not send errors under another's public address. */
    if (!inbound && sender != cf_own_end(quote.tuple, true).address &&
        cf_is_among(&config->subscribers, sender)) {
        return cf_drop(packet, CF_DROP_NO_FLOW);
    }
    const struct cf_endpoint *fixed =
        cf_one_to_one(config, inbound, cf_own_end(quote.tuple, !inbound).address);
    struct cf_endpoint end = fixed ? *fixed : (struct cf_endpoint){0};
    bool has_ports = !fixed && !cf_is_tunnelled(config, cf_key_proto(quote.tuple));
    if (!fixed && !has_ports) {
        int outcome = cf_follow_tunnel(engine, config, packet, inbound, cf_key_mirror(quote.tuple),
                                       &end.address);
        if (outcome) {
            return outcome;
        }
    }
    if (has_ports) {
        if (quote.transport_bytes < CF_ICMP_HEADER || !cf_quote_read_ports(&quote, !inbound)) {
            return cf_drop(packet, CF_DROP_NO_FLOW);
        }
        struct cf_key tuple = cf_key_mirror(quote.tuple);
        struct cf_endpoint own = cf_own_end(tuple, inbound);
        uint32_t shard = inbound ? cf_public_shard(config, cf_key_proto(tuple), own)
                                 : cf_subscriber_shard(config, own.address);
        if (shard < CF_SHARDS && !cf_owns_shard(engine, packet, shard)) {
            return CF_MUST_STEER;
        }
        if (!cf_carrier_peek(engine, config, inbound, tuple, &end)) {
            return cf_drop(packet, CF_DROP_NO_FLOW);
        }
    }
    cf_quote_translate(&quote, cf_with_own_end(quote.tuple, !inbound, end), has_ports);
    cf_set_address(packet, inbound ? CF_IP_ADDRESSES + 4 : CF_IP_ADDRESSES,
                   __builtin_bswap32(end.address));
    return 0;
}
