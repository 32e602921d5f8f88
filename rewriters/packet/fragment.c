#include "packet/fragment.h"

#include "datapath/program.h"
#include "packet/ip_options.h"

/* Copies the header that a later piece needs.  Returns where its payload starts. */
static uint32_t copy_later_header(const struct cf_packet *whole, uint8_t *to)
{
    uint32_t at = CF_IP_OPTIONS;
    memcpy(to, whole->data, at);
    const uint8_t *option = whole->data + at;
    for (int size; (size = cf_option_size(option, whole->data + whole->transport)) > 0;
         option += size) {
        if (option[0] & CF_OPTION_COPIED) {
            memcpy(to + at, option, (size_t)size);
            at += (uint32_t)size;
        }
    }
    while ((at - CF_IP) % 4) {
        to[at++] = CF_OPTION_END;
    }
    to[CF_IP] = (uint8_t)(0x40 | (at - CF_IP) / 4);
    return at;
}

bool cf_fragment(const struct cf_packet *whole, uint32_t *done, struct cf_packet *piece)
{
    const struct cf_split *split = &whole->node->split;
    const uint8_t *from = whole->data;
    uint8_t *to = piece->data;
    bool first = *done == 0;
    uint32_t header = first ? whole->transport : copy_later_header(whole, to);
    uint32_t start = whole->transport + *done;
    uint32_t end = CF_IP + cf_load_be16(from + CF_IP_LENGTH);
    uint32_t size = (split->mtu + CF_IP - header) & ~7U;
    bool more = start + size < end;
    if (first) {
        memcpy(to, from, header);
    } else if (!more) {
        size = end - start;
    }
    memcpy(to + header, from + start, size);

    uint32_t flags = cf_load_be16(from + CF_IP_FRAGMENT);
    if (flags & CF_IP_DF) { /* RFC 6864: the sender need not have made this identifier unique. */
        uint64_t mixed =
            cf_mix(cf_load64(from + CF_IP_LENGTH) ^ cf_load64(from + whole->length - 8),
                   cf_load64(from + whole->transport) ^ 0x9e3779b97f4a7c15);
        cf_store16(to + CF_IP_ID, (uint16_t)mixed);
    }
    flags = (flags & ~(uint32_t)CF_IP_DF) + *done / 8;
    cf_store_be16(to + CF_IP_FRAGMENT, first || more ? flags | CF_IP_MF : flags);
    cf_store_be16(to + CF_IP_LENGTH, header - CF_IP + size);
    cf_checksum_header(to);
    *done += size;

    *piece = (struct cf_packet){.data = to,
                                .length = (uint16_t)(header + size),
                                .program = whole->program,
                                .entry = whole->entry,
                                .steered = whole->steered,
                                .tci = whole->tci,
                                .next_hop = whole->next_hop,
                                .verdict = CF_UNDECIDED};
    cf_packet_parse_exception(piece);
    piece->node = (piece->depth >= CF_FIRST ? split->first : split->later).to[false];
    return more;
}
