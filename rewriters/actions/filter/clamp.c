/* Lowers the maximum segment size of a TCP SYN, as Linux's TCPMSS does. */
#include "actions/filter/filter.h"
#include "packet/tcp_mss.h"

enum { MSS, ADDS_OPTION }; /* CLAMP_MSS's arguments. */
enum { LONGEST_HEADER = 60, OPTION_BYTES = 4 };
enum { DEFAULT_MSS = 536 }; /* What a SYN without the option means (RFC 9293, section 3.7.1). */

int cf_clamp_mss(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    const uint32_t *words = packet->node->action.words;
    int32_t length = cf_payload_length(packet);
    if (packet->depth < CF_FIRST || length < CF_TCP_HEADER) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    uint8_t *tcp = packet->data + packet->transport;
    int32_t header = 4 * (tcp[CF_TCP_OFFSET] >> 4);
    if (header < CF_TCP_HEADER || header > length) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    bool has_option = cf_lower_mss(tcp, (uint32_t)header, words[MSS]);
    /* A SYN with data is not lengthened, since it might then be too long for its path. */
    bool can_grow = header == length && header < LONGEST_HEADER && !cf_is_fragment(packet);
    return !has_option && can_grow && words[ADDS_OPTION] ? CF_MUST_SPAWN : 0;
}

void cf_add_mss(CF_UNUSED struct cf_engine *engine, const struct cf_packet *packet,
                struct cf_sink *sink)
{
    uint8_t head[CF_IP + LONGEST_HEADER + CF_TCP_HEADER + OPTION_BYTES];
    uint32_t before = packet->transport + (uint32_t)CF_TCP_HEADER; /* The option comes first. */
    uint32_t length = (uint32_t)cf_payload_length(packet);
    uint32_t most = packet->node->action.words[MSS];
    memcpy(head, packet->data, before);
    uint8_t *tcp = head + packet->transport;
    uint8_t *option = head + before;
    option[0] = CF_MSS_OPTION;
    option[1] = OPTION_BYTES;
    cf_store_be16(option + 2, most < DEFAULT_MSS ? most : DEFAULT_MSS);

    uint8_t total[2];
    cf_store_be16(total, cf_load_be16(head + CF_IP_LENGTH) + (uint32_t)OPTION_BYTES);
    uint32_t growth = cf_replace(head + CF_IP_LENGTH, total, sizeof total);
    cf_patch_header(head, growth);
    /* The length in the pseudo-header grows by as much as the total length does. */
    const uint8_t offset[] = {(uint8_t)(tcp[CF_TCP_OFFSET] + 0x10), tcp[CF_TCP_FLAGS]};
    uint32_t change = cf_replace(tcp + CF_TCP_OFFSET, offset, sizeof offset);
    cf_patch_at(tcp + CF_TCP_CHECKSUM, growth + change + cf_sum(option, OPTION_BYTES));
    sink->send(sink, packet, cf_output(packet, 0), head, before + OPTION_BYTES,
               packet->data + before, length - CF_TCP_HEADER);
}
