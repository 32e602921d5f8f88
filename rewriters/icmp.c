/* Answers pings, and reports errors (RFC 792). */
#include "services.h"

enum {
    HEADER = 8,
    CHECKSUM = 2,
    UNREACHABLE = 3,
    NEEDS_FRAGMENTS = 4,
    REDIRECT = 5,
    PARAMETER = 12
};
enum { SOURCE, TYPE, CODE, MTU, NEXT_HOP_MTU }; /* The words of an error. */

int cf_answer_ping(struct cf_packet *packet)
{
    uint8_t *data = packet->data;
    uint8_t *icmp = data + packet->transport;
    if (packet->depth < CF_FIRST + HEADER) {
        return cf_refuse(packet, CF_DROP_MALFORMED);
    }
    const uint8_t fresh[] = {0, 0, 255, CF_ICMP}; /* No fragment, and the highest TTL. */
    cf_store64(data + CF_IP_ADDRESSES, cf_key_mirror(packet->key).addresses);
    cf_patch_header(data, cf_replace(data + CF_IP_FRAGMENT, fresh, sizeof fresh));
    cf_patch_at(icmp + CHECKSUM, cf_replace(icmp, fresh, 2));
    if (cf_sum(icmp, packet->depth - (size_t)CF_FIRST) ==
        0) { /* All zeros sum to the other zero. */
        cf_store16(icmp + CHECKSUM, 0xffff);
    }
    return 0;
}

void cf_report_error(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink)
{
    const uint32_t *words = packet->node->service.words;
    uint8_t head[CF_IP_OPTIONS + HEADER] = {
        [CF_ETH_TYPE] = 0x08, [CF_IP] = 0x45, [CF_IP_TTL] = 200, [CF_IP_PROTO] = CF_ICMP};
    uint8_t *icmp = head + CF_IP_OPTIONS;
    uint32_t quoted = packet->length - (uint32_t)CF_IP;
    uint32_t room = words[MTU] - (uint32_t)(sizeof head - CF_IP);
    quoted = quoted < room ? quoted : room;
    cf_store_be16(head + CF_IP_LENGTH, (uint32_t)(sizeof head - CF_IP) + quoted);
    cf_store_be16(head + CF_IP_ID, ++engine->errors_made);
    cf_store32(head + CF_IP_ADDRESSES, __builtin_bswap32(words[SOURCE]));
    cf_store32(head + CF_IP_ADDRESSES + 4, (uint32_t)packet->key.addresses);
    cf_checksum_header(head);
    icmp[0] = (uint8_t)words[TYPE];
    icmp[1] = (uint8_t)words[CODE];
    if (words[TYPE] == REDIRECT) {
        cf_store32(icmp + 4, cf_next_hop(packet));
    } else if (words[TYPE] == PARAMETER && words[CODE] == 0) {
        icmp[4] = packet->fault;
    } else if (words[TYPE] == UNREACHABLE && words[CODE] == NEEDS_FRAGMENTS) {
        cf_store_be16(icmp + 6, words[NEXT_HOP_MTU]);
    }
    uint32_t sum = cf_sum(icmp, HEADER) + cf_sum(packet->data + CF_IP, quoted);
    cf_store16(icmp + CHECKSUM, cf_checksum_patch(0xffff, sum));
    sink->send(sink, packet, cf_output(packet, 0), head, sizeof head, packet->data + CF_IP, quoted);
}
