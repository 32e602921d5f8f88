#include "packet/edit.h"

uint32_t cf_sum(const uint8_t *bytes, size_t size)
{
    uint32_t sum = size % 2 ? bytes[size - 1] : 0;
    for (size_t at = 0; at + 1 < size; at += 2) {
        sum += cf_load16(bytes + at);
    }
    return (sum & 0xffff) + (sum >> 16);
}

uint32_t cf_pseudo_sum(const uint8_t *frame, uint32_t length)
{
    return cf_sum(frame + CF_IP_ADDRESSES, 8) + (uint32_t)(frame[CF_IP_PROTO] << 8) +
           __builtin_bswap16((uint16_t)length);
}

uint32_t cf_replace(uint8_t *at, const void *bytes, size_t size)
{
    uint32_t removed = 0xffff - cf_sum(at, size) % 0xffff;
    memcpy(at, bytes, size);
    return removed + cf_sum(at, size);
}

void cf_set_address(struct cf_packet *packet, uint32_t at, uint32_t address)
{
    uint32_t change = cf_replace(packet->data + at, &address, sizeof address);
    uint8_t *transport = packet->data + packet->transport;
    uint8_t proto = cf_key_proto(packet->key);
    cf_patch_header(packet->data, change);
    if ((proto == CF_TCP && packet->depth >= CF_FIRST + CF_TCP_CHECKSUM + 2) ||
        (proto == CF_UDP && packet->depth >= CF_FIRST + CF_UDP_CHECKSUM + 2)) {
        cf_write_ports(transport, cf_load32(transport), change, proto == CF_UDP);
    }
}

void cf_checksum_header(uint8_t *frame)
{
    cf_store16(frame + CF_IP_CHECKSUM, 0);
    cf_store16(frame + CF_IP_CHECKSUM,
               cf_checksum_patch(0xffff, cf_sum(frame + CF_IP, (size_t)4 * (frame[CF_IP] & 15U))));
}

uint32_t cf_write_tuple(struct cf_packet *packet)
{
    uint8_t *transport = packet->data + packet->transport;
    bool udp = cf_key_proto(packet->key) != CF_TCP;
    bool has_checksum = packet->depth >= CF_FIRST + (udp ? CF_UDP_CHECKSUM : CF_TCP_CHECKSUM) + 2;
    struct cf_key old = {cf_load64(packet->data + CF_IP_ADDRESSES),
                         has_checksum ? cf_load32(transport) : 0};
    struct cf_changes changes = cf_changes_of(old, packet->key);
    cf_store64(packet->data + CF_IP_ADDRESSES, packet->key.addresses);
    if (has_checksum) {
        cf_write_ports(transport, (uint32_t)packet->key.rest, changes.transport, udp);
    }
    packet->translated = false;
    return changes.header;
}

enum cf_verdict cf_edit_apply(struct cf_packet *packet, const struct cf_edit *edit)
{
    uint8_t *data = packet->data;
    if (packet->transport > CF_IP_OPTIONS && !cf_options_fill(packet, edit)) {
        return CF_DROP_OPTIONS;
    }
    if (packet->depth == CF_NOT_IP) {
        uint8_t padded[sizeof(cf_words)] = {0};
        memcpy(padded, data, CF_IP);
        cf_write_ethernet(padded, edit->kept, edit->ethernet);
        memcpy(data, padded, CF_IP);
        return CF_SEND;
    }
    if (data[CF_IP_TTL] < cf_least_ttl(edit->ttl)) {
        return CF_DROP_TTL;
    }
    if (edit->sets_tuple) {
        struct cf_key *key = &packet->key;
        key->addresses = (key->addresses & edit->tuple_kept.addresses) | edit->tuple.addresses;
        key->rest = (key->rest & edit->tuple_kept.rest) | edit->tuple.rest;
        packet->translated = true;
    }
    if (packet->translated || edit->ttl) {
        cf_write_ttl(data, edit->ttl, packet->translated ? cf_write_tuple(packet) : 0);
    }
    cf_write_ethernet(data, edit->kept, edit->ethernet);
    return CF_SEND;
}
