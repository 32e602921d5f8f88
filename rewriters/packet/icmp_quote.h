/* Reads and translates the packet that an ICMP error quotes (RFC 5508, section 4).  Every kind of
 * NAT does that here; they differ only in how they find the quoted packet's state. */
#pragma once

#include "packet/packet.h"

struct cf_quote {
    uint8_t *icmp;            /* The error's own ICMP header. */
    uint8_t *ip, *transport;  /* The quoted packet's headers. */
    uint32_t transport_bytes; /* 0 if the quoted packet is a later fragment. */
    struct cf_key tuple;      /* The quoted addresses and protocol, until cf_quote_read_ports. */
};

/* Finds the quoted packet in an ICMP message of `size` bytes.  Returns false unless that has a
 * whole IPv4 header. */
bool cf_quote_parse(uint8_t *icmp, uint32_t size, struct cf_quote *quote);

/* As cf_quote_parse, but the error must also be whole, have good checksums in its ICMP header and
 * in the quoted IP header, and be addressed to the quoted packet's sender. */
bool cf_quote_parse_checked(const struct cf_packet *packet, struct cf_quote *quote);

/* Gives the quoted packet the addresses of `tuple`, and `with_ports` its ports or identifier too.
 * Patches the quoted checksums, as far as they are quoted, and the error's own. */
void cf_quote_translate(const struct cf_quote *quote, struct cf_key tuple, bool with_ports);

/* Whether an ICMP type is an echo or timestamp reply, or with `reply` false, such a request. */
CF_INLINE bool cf_is_icmp_query(uint8_t type, bool reply)
{
    return reply ? type == 0 || type == 14 : type == 8 || type == 13;
}

/* Makes the tuple of a TCP, UDP or ICMP packet from its first six transport bytes.  A query's
 * identifier is a request's source port and a reply's destination port.  Returns false for other
 * protocols, and for ICMP that is not a query in the direction that `reply` gives. */
CF_INLINE bool cf_tuple_of(uint64_t addresses, uint8_t proto, const uint8_t *transport, bool reply,
                           struct cf_key *tuple)
{
    *tuple = (struct cf_key){addresses, (uint64_t)proto << 32};
    if (proto != CF_ICMP) {
        tuple->rest |= cf_load32(transport);
        return proto == CF_TCP || proto == CF_UDP;
    }
    tuple->rest |= (uint32_t)cf_load16(transport + CF_ICMP_ID) << (reply ? 16 : 0);
    return cf_is_icmp_query(transport[0], reply);
}

/* Completes `quote->tuple` as cf_tuple_of does, for a quote with six transport bytes. */
CF_INLINE bool cf_quote_read_ports(struct cf_quote *quote, bool reply)
{
    return cf_tuple_of(quote->tuple.addresses, cf_key_proto(quote->tuple), quote->transport, reply,
                       &quote->tuple);
}
