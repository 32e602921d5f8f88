/* Reads and rewrites the packet that an ICMP error quotes (RFC 5508, section 4). */
#pragma once

#include "packet/packet.h"

enum { CF_ICMP_HEADER = 8 };
enum { CF_QUOTED_PROTO = 9, CF_QUOTED_SOURCE = 12 }; /* Offsets in the quoted IP header. */

struct cf_quote {
    uint8_t *icmp, *ip, *transport;
    uint32_t size;            /* Of the ICMP message. */
    uint32_t transport_bytes; /* 0 for a later fragment. */
};

/* False unless the error is whole, its own checksum and the quoted header's hold, and it is
 * addressed to the sender of what it quotes. */
bool cf_read_quote(const struct cf_packet *packet, struct cf_quote *quote);

/* Sets the quoted packet's source or destination, in network order.  A ping's identifier counts as
 * the port.  Checksums are patched as far as they are quoted. */
void cf_rewrite_quote(const struct cf_quote *quote, bool source, uint32_t address, uint16_t port,
                      bool with_port);

/* The tuple of TCP, UDP or an ICMP query, from eight transport bytes.  Echo and timestamp requests
 * go out, and their replies come in; for any other ICMP it is false. */
CF_INLINE bool cf_tuple_of(uint64_t addresses, uint8_t proto, const uint8_t *transport,
                           bool inbound, struct cf_key *tuple)
{
    uint32_t ports = proto == CF_ICMP ? (uint32_t)cf_load16(transport + 4) << 16 * inbound
                                      : cf_load32(transport);
    *tuple = (struct cf_key){addresses, ports | (uint64_t)proto << 32};
    if (proto != CF_ICMP) {
        return proto == CF_TCP || proto == CF_UDP;
    }
    return inbound ? transport[0] == 0 || transport[0] == 14
                   : transport[0] == 8 || transport[0] == 13;
}
