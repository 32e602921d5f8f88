/* The keys of a carrier NAT's records, and the tuples and endpoints that they are made from.
 *
 * A tuple is a packet's key, with an ICMP identifier in place of the subscriber's port.
 */
#pragma once

#include "carrier_nat/config.h"

/* An index for counts by protocol. */
CF_INLINE uint32_t cf_protocol_number(uint32_t proto)
{
    if (proto == CF_ICMP) {
        return 2;
    }
    return proto == CF_UDP ? 1 : 0;
}

/* The top 24 bits of a key: its state table, its record's kind and its direction. */
CF_INLINE uint64_t cf_space(uint16_t state, enum cf_kind kind, bool inbound)
{
    return (uint64_t)(1U << 15 | state) << 48 | (uint64_t)(2 * kind + inbound) << 40;
}

/* The part of a packet's tuple that identifies a record of this kind. */
CF_INLINE struct cf_key cf_part_of(struct cf_key tuple, enum cf_kind kind, bool inbound)
{
    uint64_t remote_address = inbound ? UINT32_MAX : (uint64_t)UINT32_MAX << 32;
    uint64_t remote_port = inbound ? 0xffff : 0xffff0000;
    tuple.addresses &= kind == CF_CONNECTION || kind == CF_PEER ? UINT64_MAX : ~remote_address;
    tuple.rest &= kind == CF_CONNECTION ? 0xffffffffff : 0xffffffffff ^ remote_port;
    return tuple;
}

CF_INLINE struct cf_key cf_key_for(uint16_t state, enum cf_kind kind, bool inbound,
                                   struct cf_key tuple)
{
    tuple = cf_part_of(tuple, kind, inbound);
    return (struct cf_key){tuple.addresses, tuple.rest | cf_space(state, kind, inbound)};
}

/* The key of a subscriber, slice or block.  `which` is a block's first port, or else the shard. */
CF_INLINE struct cf_key cf_address_key(const struct cf_carrier_config *config, enum cf_kind kind,
                                       uint32_t address, uint32_t which)
{
    return (struct cf_key){(uint64_t)config->geometry << 32 | address,
                           which | cf_space(config->state, kind, false)};
}

/* The subscriber's end of a tuple: its source going out, and its destination coming in. */
CF_INLINE struct cf_endpoint cf_own_end(struct cf_key tuple, bool inbound)
{
    uint32_t shift = inbound ? 16 : 0; /* Of the port.  The address is twice as far up. */
    return (struct cf_endpoint){__builtin_bswap32((uint32_t)(tuple.addresses >> 2 * shift)),
                                __builtin_bswap16((uint16_t)(tuple.rest >> shift))};
}

CF_INLINE struct cf_key cf_with_own_end(struct cf_key tuple, bool inbound, struct cf_endpoint end)
{
    uint32_t shift = inbound ? 16 : 0;
    tuple.addresses &= ~((uint64_t)UINT32_MAX << 2 * shift);
    tuple.addresses |= (uint64_t)__builtin_bswap32(end.address) << 2 * shift;
    tuple.rest &= ~((uint64_t)UINT16_MAX << shift);
    tuple.rest |= (uint64_t)__builtin_bswap16((uint16_t)end.port) << shift;
    return tuple;
}

/* The inbound key of the mapping or held port that has this public endpoint. */
CF_INLINE struct cf_key cf_port_key(uint16_t state, uint32_t proto, struct cf_endpoint end)
{
    struct cf_key tuple = cf_with_own_end((struct cf_key){0, (uint64_t)proto << 32}, true, end);
    return cf_key_for(state, CF_MAPPING, true, tuple);
}

CF_INLINE struct cf_endpoint cf_inside_of(const struct cf_record *record)
{
    return cf_own_end(record->keys[0], false);
}

CF_INLINE struct cf_endpoint cf_public_of(const struct cf_record *record)
{
    return cf_own_end(record->keys[1], true);
}
