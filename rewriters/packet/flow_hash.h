/* The hash by which a flow keeps to one of several next hops or links. */
#pragma once

#include "packet/packet.h"

/* It has no seed, so that every core and server agrees.  Only TCP and UDP have ports, and a
 * fragment is hashed by its addresses alone, so that a datagram's pieces stay together. */
CF_INLINE uint64_t cf_flow_hash(struct cf_key key, bool is_fragment)
{
    uint8_t proto = cf_key_proto(key);
    uint32_t has_ports = (uint32_t)(proto == CF_TCP) | (proto == CF_UDP);
    uint64_t rest = is_fragment ? 0 : (uint64_t)proto << 32 | ((uint32_t)key.rest & -has_ports);
    return cf_mix(cf_mix(key.addresses, 0x9e3779b97f4a7c15) ^ rest, 0xd6e8feb86659fd93);
}
