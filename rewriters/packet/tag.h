/* The tags on a link to the switch and on hand-off rings.  See synthesizer/backends/tags.py. */
#pragma once

#include "datapath/catalog.h"

enum {
    CF_VLAN_BYTES = 4,
    CF_TAG_BYTES = 8,   /* A VLAN tag and an MPLS label. */
    CF_LABEL = 18,      /* The MPLS label's offset in a frame. */
    CF_CLASS_BITS = 12, /* The label's low bits.  The origin is above them. */
    CF_TAG_KIND = 0xf00,
    CF_TAG_SHARD = 0x100,
    CF_TAG_BEACON = 0x200,
    CF_TAG_EXIT = 0x400,
    CF_TAG_UNCLASSIFIED = 0x800,
    CF_ETH_VLAN = 0x8100,
    CF_ETH_MPLS = 0x8847,
    /* Set in the label's traffic class once a rewriter has steered the packet.  The label's TTL
       then counts the steers, and the three bits of the traffic class are the packet's marks. */
    CF_LABEL_STEERED = CF_RESUMED << 8,
    CF_LABEL_BOTTOM = 0x100,
    CF_MAX_STEERS = 255,
};

/* Moves the MAC addresses, to add or remove a tag behind them.  Returns the frame's new start. */
CF_INLINE uint8_t *cf_move_macs(uint8_t *frame, int by)
{
    uint64_t front = cf_load64(frame);
    uint32_t back = cf_load32(frame + 8);
    cf_store64(frame + by, front);
    cf_store32(frame + by + 8, back);
    return frame + by;
}

/* Removes the tags of a plain frame, in one store.  Returns its new start. */
CF_INLINE uint8_t *cf_untag_ipv4(uint8_t *frame, uint32_t tag_bytes)
{
    cf_lanes header;
    memcpy(&header, frame, sizeof header);
    header[CF_ETH_TYPE / 2] = __builtin_bswap16(CF_ETH_IPV4);
    header[CF_IP / 2] = cf_load16(frame + tag_bytes + CF_IP);
    memcpy(frame + tag_bytes, &header, sizeof header);
    return frame + tag_bytes;
}

CF_INLINE void cf_move_start(struct cf_packet *packet, int by)
{
    packet->data = cf_move_macs(packet->data, by);
    packet->length = (uint16_t)(packet->length - by);
}

/* The node with state that the low bits of a label name, or NULL. */
CF_INLINE const struct cf_node *cf_class_of(const struct cf_program *program, uint32_t label)
{
    uint32_t number = label & 0xfff;
    bool known = number < program->node_count && program->nodes[number].sharded;
    return known ? &program->nodes[number] : NULL;
}

/* Readies a frame of at least CF_IP bytes that enters the chain at `port`.  Returns CF_UNDECIDED,
 * or why it is dropped. */
CF_INLINE enum cf_verdict cf_enter(struct cf_packet *packet, const struct cf_program *program,
                                   uint32_t port)
{
    if (CF_UNLIKELY(!program)) {
        return CF_DROP_NO_PROGRAM;
    }
    packet->program = program;
    packet->entry = (uint8_t)port;
    packet->steered = 0;
    cf_packet_parse(packet, program->plain);
    packet->node = program->entries[port].to[packet->plain];
    return CF_LIKELY(packet->node) ? CF_UNDECIDED : CF_DROP_NOT_AN_ENTRY;
}

/* The shard that a frame's tag names, or at least CF_SHARDS if it names none. */
CF_INLINE uint32_t cf_tagged_shard(const uint8_t *frame, uint32_t length)
{
    if (length < CF_IP + CF_TAG_BYTES || cf_load_be16(frame + CF_ETH_TYPE) != CF_ETH_VLAN) {
        return CF_SHARDS;
    }
    return (cf_load_be16(frame + CF_IP) & 0xfff) ^ CF_TAG_SHARD;
}

/* Like cf_enter for a tagged frame, whose tags it removes. */
CF_INLINE enum cf_verdict cf_untag(struct cf_packet *packet, const struct cf_catalog *catalog)
{
    const uint8_t *tag = packet->data + CF_ETH_TYPE;
    if (CF_UNLIKELY(packet->length < CF_IP + CF_VLAN_BYTES || cf_load_be16(tag) != CF_ETH_VLAN)) {
        return CF_DROP_TAG;
    }
    uint32_t vid = cf_load_be16(tag + 2);
    if ((vid & CF_TAG_KIND) == CF_TAG_UNCLASSIFIED) {
        cf_move_start(packet, CF_VLAN_BYTES);
        return cf_enter(packet, catalog->by_origin[vid % CF_ORIGINS], vid & CF_MAX_PORTS);
    }
    if (CF_UNLIKELY((vid & CF_TAG_KIND) != CF_TAG_SHARD || packet->length < CF_IP + CF_TAG_BYTES ||
                    cf_load_be16(tag + 4) != CF_ETH_MPLS)) {
        return (vid & 0xfff) == CF_TAG_BEACON ? CF_DROP_BEACON : CF_DROP_TAG;
    }
    uint32_t label = __builtin_bswap32(cf_load32(tag + 6));
    const struct cf_program *program = catalog->by_origin[label >> 24];
    cf_move_start(packet, CF_TAG_BYTES);
    bool steered = label & CF_LABEL_STEERED;
    uint8_t marks = steered ? label >> 8 & (CF_ARP | CF_SHARD_CHOSEN | CF_RESUMED) : 0;
    cf_store_be16(packet->data + CF_ETH_TYPE, marks & CF_ARP ? CF_ETH_ARP : CF_ETH_IPV4);
    enum cf_verdict verdict = cf_enter(packet, program, label >> 24 & CF_MAX_PORTS);
    if (CF_UNLIKELY(verdict != CF_UNDECIDED)) {
        return verdict;
    }
    const struct cf_node *named = cf_class_of(program, label >> 12);
    if (CF_UNLIKELY(!named)) {
        return CF_DROP_TAG;
    }
    /* A switch may have misread a frame that is not plain, so that one starts from its entry. */
    packet->marks = named->kind == CF_NODE_INVOKE ? marks : 0;
    packet->steered = steered ? (uint8_t)label : 0;
    packet->to = vid % CF_SHARDS;
    packet->node = CF_LIKELY(packet->plain) || steered ? named : packet->node;
    return CF_UNDECIDED;
}

/* This and the functions below need CF_TAG_BYTES of headroom before the frame. */
CF_INLINE uint8_t *cf_push_vlan(uint8_t *frame, uint32_t vid)
{
    frame = cf_move_macs(frame, -CF_VLAN_BYTES);
    cf_store32(frame + CF_ETH_TYPE, __builtin_bswap32((uint32_t)CF_ETH_VLAN << 16 | vid));
    return frame;
}

CF_INLINE uint8_t *cf_tag_exit(uint8_t *frame, uint32_t port)
{
    return cf_push_vlan(frame, CF_TAG_EXIT | port);
}

CF_INLINE uint8_t *cf_tag_unclassified(uint8_t *frame, const struct cf_program *program,
                                       uint32_t port)
{
    return cf_push_vlan(frame,
                        CF_TAG_UNCLASSIFIED | cf_origin(program->allocation.generation, port));
}

CF_INLINE void cf_tag_steer(struct cf_packet *packet)
{
    uint32_t label = cf_origin(packet->program->allocation.generation, packet->entry) << 12 |
                     packet->node->number;
    cf_move_start(packet, -CF_TAG_BYTES);
    uint8_t *tag = packet->data + CF_ETH_TYPE;
    cf_store_be16(tag, CF_ETH_VLAN);
    cf_store_be16(tag + 2, CF_TAG_SHARD | packet->to);
    cf_store_be16(tag + 4, CF_ETH_MPLS);
    cf_store32(tag + 6, __builtin_bswap32(label << 12 | CF_LABEL_STEERED | CF_LABEL_BOTTOM |
                                          (uint32_t)packet->marks << 8 | (packet->steered + 1U)));
}
