#include "packet/icmp_quote.h"

#include "actions/actions.h"

enum { CHECKSUM = 2, IDENTIFIER = 4, SHORTEST_IP = 20 };
enum { FRAGMENT = 6, IP_CHECKSUM = 10 }; /* Offsets in an IP header. */

static bool sums(const uint8_t *bytes, uint32_t size)
{
    return cf_sum(bytes, size) % 0xffff == 0;
}

bool cf_read_quote(const struct cf_packet *packet, struct cf_quote *quote)
{
    uint32_t end = CF_IP + (uint32_t)cf_load_be16(packet->data + CF_IP_LENGTH);
    if (end > packet->length || end < packet->transport + (uint32_t)CF_ICMP_HEADER + SHORTEST_IP ||
        cf_load_be16(packet->data + CF_IP_FRAGMENT) & CF_IP_MF) {
        return false;
    }
    quote->icmp = packet->data + packet->transport;
    quote->size = end - packet->transport;
    quote->ip = quote->icmp + CF_ICMP_HEADER;
    uint32_t header = 4U * (quote->ip[0] & 15U);
    if (quote->ip[0] >> 4 != 4 || header < SHORTEST_IP || CF_ICMP_HEADER + header > quote->size) {
        return false;
    }
    bool later = cf_load_be16(quote->ip + FRAGMENT) & CF_IP_OFFSET;
    quote->transport = quote->ip + header;
    quote->transport_bytes = later ? 0 : quote->size - CF_ICMP_HEADER - header;
    return sums(quote->icmp, quote->size) && sums(quote->ip, header) &&
           cf_load32(quote->ip + CF_QUOTED_SOURCE) == cf_load32(packet->data + CF_IP_ADDRESSES + 4);
}

void cf_rewrite_quote(const struct cf_quote *quote, bool source, uint32_t address, uint16_t port,
                      bool with_port)
{
    uint8_t proto = quote->ip[CF_QUOTED_PROTO];
    uint8_t *transport = quote->transport;
    uint32_t change =
        cf_replace(quote->ip + CF_QUOTED_SOURCE + (source ? 0 : 4), &address, sizeof address);
    cf_patch_at(quote->ip + IP_CHECKSUM, change);
    if (proto == CF_ICMP && with_port) {
        cf_patch_at(transport + CHECKSUM, cf_replace(transport + IDENTIFIER, &port, sizeof port));
    } else if (with_port) {
        change += cf_replace(transport + (source ? 0 : 2), &port, sizeof port);
    }
    if ((proto == CF_UDP && quote->transport_bytes >= CF_ICMP_HEADER) ||
        (proto == CF_TCP && quote->transport_bytes >= CF_TCP_CHECKSUM + 2)) {
        cf_write_ports(transport, cf_load32(transport), change, proto == CF_UDP);
    }
    cf_store16(quote->icmp + CHECKSUM, 0);
    cf_store16(quote->icmp + CHECKSUM, cf_checksum_patch(0xffff, cf_sum(quote->icmp, quote->size)));
}
