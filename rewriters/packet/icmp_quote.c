#include "packet/icmp_quote.h"

#include "packet/edit.h"

enum { FRAGMENT = 6, PROTO = 9, IP_CHECKSUM = 10, ADDRESSES = 12 }; /* In an IP header. */
enum { TCP_TO_CHECKSUM = CF_TCP_CHECKSUM + 2 };

bool cf_quote_parse(uint8_t *icmp, uint32_t size, struct cf_quote *quote)
{
    if (size < CF_ICMP_HEADER + CF_IP_HEADER) {
        return false;
    }
    uint8_t *ip = icmp + CF_ICMP_HEADER;
    uint32_t header = 4U * (ip[0] & 15U);
    if (ip[0] >> 4 != 4 || header < CF_IP_HEADER || CF_ICMP_HEADER + header > size) {
        return false;
    }
    bool later = cf_load_be16(ip + FRAGMENT) & CF_IP_OFFSET;
    *quote = (struct cf_quote){.icmp = icmp,
                               .ip = ip,
                               .transport = ip + header,
                               .transport_bytes = later ? 0 : size - CF_ICMP_HEADER - header,
                               .tuple = {cf_load64(ip + ADDRESSES), (uint64_t)ip[PROTO] << 32}};
    return true;
}

bool cf_quote_parse_checked(const struct cf_packet *packet, struct cf_quote *quote)
{
    uint32_t end = CF_IP + (uint32_t)cf_load_be16(packet->data + CF_IP_LENGTH);
    if (end > packet->length || end < packet->transport ||
        cf_load_be16(packet->data + CF_IP_FRAGMENT) & CF_IP_MF) {
        return false;
    }
    uint32_t size = end - packet->transport;
    return cf_quote_parse(packet->data + packet->transport, size, quote) &&
           cf_sum(quote->icmp, size) % 0xffff == 0 &&
           cf_sum(quote->ip, (size_t)(quote->transport - quote->ip)) % 0xffff == 0 &&
           (uint32_t)quote->tuple.addresses == cf_load32(packet->data + CF_IP_ADDRESSES + 4);
}

void cf_quote_translate(const struct cf_quote *quote, struct cf_key tuple, bool with_ports)
{
    uint8_t proto = cf_key_proto(quote->tuple);
    uint8_t *transport = quote->transport;
    uint32_t bytes =
        quote->transport_bytes < TCP_TO_CHECKSUM ? quote->transport_bytes : TCP_TO_CHECKSUM;
    size_t span = (size_t)(transport - quote->ip) + bytes; /* Nothing beyond this changes. */
    uint32_t removed = 0xffff - cf_sum(quote->ip, span) % 0xffff;

    uint32_t change = cf_replace(quote->ip + ADDRESSES, &tuple.addresses, sizeof tuple.addresses);
    cf_patch_at(quote->ip + IP_CHECKSUM, change);
    if (with_ports && proto == CF_ICMP) {
        uint16_t id = (uint16_t)(tuple.rest >> (cf_is_icmp_query(transport[0], true) ? 16 : 0));
        cf_patch_at(transport + CF_ICMP_CHECKSUM,
                    cf_replace(transport + CF_ICMP_ID, &id, sizeof id));
    } else if (with_ports) {
        change += cf_replace(transport, &tuple.rest, sizeof(uint32_t));
    }
    if ((proto == CF_UDP && bytes >= CF_UDP_CHECKSUM + 2) ||
        (proto == CF_TCP && bytes == TCP_TO_CHECKSUM)) {
        cf_write_ports(transport, cf_load32(transport), change, proto == CF_UDP);
    }
    cf_patch_at(quote->icmp + CF_ICMP_CHECKSUM, removed + cf_sum(quote->ip, span));
}
