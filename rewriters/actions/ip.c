/* Stateless actions on the IP, TCP and UDP headers. */
#include "actions/actions.h"

/* Trims a valid packet to its IP length.  An invalid one leaves by output 1. */
int cf_check_ip(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    bool with_checksum = packet->node->action.words[0];
    uint32_t end = CF_IP + cf_load_be16(packet->data + CF_IP_LENGTH);
    if (end < packet->transport || end > packet->length ||
        (with_checksum && !cf_ip_checksum_ok(packet->data, packet->transport))) {
        packet->verdict = CF_DROP_MALFORMED;
        return 1;
    }
    packet->length = (uint16_t)end;
    return 0;
}

/* A packet with a malformed option leaves by output 1. */
int cf_process_options(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_action *action = &packet->node->action;
    return cf_options_fill_for(packet, action->words, action->word_count) ? 0 : 1;
}

static uint32_t new_address(const struct cf_packet *packet)
{
    const struct cf_action *action = &packet->node->action;
    return action->next_hop_from ? cf_next_hop(packet) : __builtin_bswap32(action->words[0]);
}

int cf_set_source(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    cf_set_address(packet, CF_IP_ADDRESSES, new_address(packet));
    return 0;
}

int cf_set_destination(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    cf_set_address(packet, CF_IP_ADDRESSES + 4, new_address(packet));
    return 0;
}

int cf_fix_source(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    cf_store32(packet->data + CF_IP_ADDRESSES, new_address(packet));
    cf_checksum_header(packet->data);
    return 0;
}

int cf_set_dscp(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    uint8_t *ip = packet->data + CF_IP;
    uint8_t start[] = {ip[0], (uint8_t)(packet->node->action.words[0] << 2 | (ip[1] & 3))};
    cf_patch_header(packet->data, cf_replace(ip, start, sizeof start));
    return 0;
}

/* Recomputes the TCP or UDP checksum, or for any other protocol the IP header's. */
int cf_set_checksum(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    uint32_t proto = packet->node->action.words[0];
    uint8_t *data = packet->data;
    uint8_t *transport = data + packet->transport;
    uint32_t present = (uint32_t)packet->length - packet->transport;
    uint32_t length = CF_IP + (uint32_t)cf_load_be16(data + CF_IP_LENGTH) - packet->transport;
    if (proto == CF_UDP) {
        if (cf_is_fragment(packet) || present < CF_UDP_HEADER ||
            (length = cf_load_be16(transport + CF_UDP_LENGTH)) > present) {
            return 1;
        }
    } else if (proto != CF_TCP) {
        cf_checksum_header(data);
        return 0;
    } else if (length < CF_TCP_HEADER || length > present) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    uint8_t *at = transport + (proto == CF_UDP ? CF_UDP_CHECKSUM : CF_TCP_CHECKSUM);
    cf_store16(at, 0);
    uint16_t sum =
        cf_checksum_patch(0xffff, cf_pseudo_sum(data, length) + cf_sum(transport, length));
    cf_store16(at, sum == 0 && proto == CF_UDP ? 0xffff : sum);
    return 0;
}

int cf_mirror_ip(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    uint8_t *transport = packet->data + packet->transport;
    uint8_t proto = cf_key_proto(packet->key);
    struct cf_key mirror = cf_key_mirror(packet->key);
    cf_store64(packet->data + CF_IP_ADDRESSES, mirror.addresses);
    if ((proto == CF_TCP || proto == CF_UDP) && packet->depth >= CF_FIRST + CF_UDP_HEADER) {
        cf_store32(transport, (uint32_t)mirror.rest);
    }
    if (proto == CF_TCP && packet->depth >= CF_FIRST + CF_TCP_SEQUENCE + 8) {
        uint64_t sequence_and_ack = cf_load64(transport + CF_TCP_SEQUENCE);
        cf_store64(transport + CF_TCP_SEQUENCE, sequence_and_ack << 32 | sequence_and_ack >> 32);
    }
    return 0;
}
