/* Translates an ICMP error by the packet that it quotes (RFC 5508, section 4).  That packet went
 * the other way.  No state is made, renewed or ended. */
#include "carrier_nat/carrier.h"

int cf_carry_error(struct cf_engine *engine, const struct cf_carrier_config *config,
                   struct cf_packet *packet, bool inbound)
{
    struct cf_quote quote;
    if (!cf_read_quote(packet, &quote)) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    struct cf_key tuple = {cf_load64(quote.ip + CF_QUOTED_SOURCE), 0};
    uint32_t sender = cf_own_end(packet->key, false).address;
    if (!inbound && sender != cf_own_end(tuple, true).address &&
        cf_is_among(&config->subscribers, sender)) { /* It would leave under another's address. */
        return cf_drop(packet, CF_DROP_NO_FLOW);
    }
    const struct cf_endpoint *fixed =
        cf_one_to_one(config, inbound, cf_own_end(tuple, !inbound).address);
    struct cf_endpoint end = fixed ? *fixed : (struct cf_endpoint){0};
    if (!fixed) {
        if (quote.transport_bytes < CF_ICMP_HEADER ||
            !cf_tuple_of(tuple.addresses, quote.ip[CF_QUOTED_PROTO], quote.transport, !inbound,
                         &tuple)) {
            return cf_drop(packet, CF_DROP_NO_FLOW);
        }
        tuple = cf_key_mirror(tuple);
        struct cf_endpoint own = cf_own_end(tuple, inbound);
        uint32_t shard = inbound ? cf_public_shard(config, cf_key_proto(tuple), own)
                                 : cf_subscriber_shard(config, own.address);
        if (shard < CF_SHARDS && !cf_owns_shard(engine, packet, shard)) {
            return CF_MUST_STEER;
        }
        if (!cf_look_through(engine, config, inbound, tuple, &end)) {
            return cf_drop(packet, CF_DROP_NO_FLOW);
        }
    }
    cf_rewrite_quote(&quote, inbound, __builtin_bswap32(end.address),
                     __builtin_bswap16((uint16_t)end.port), !fixed);
    cf_set_address(packet, CF_IP_ADDRESSES + 4U * inbound, __builtin_bswap32(end.address));
    return 0;
}
