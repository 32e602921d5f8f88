#include "packet/packet.h"

/* Parses a frame that is not plain.  Absent bytes read as zero, so the program tests the depth
 * before it trusts the key. */
void cf_packet_parse_exception(struct cf_packet *packet)
{
    uint8_t header[CF_IP_OPTIONS] = {0};
    uint32_t length = packet->length;
    memcpy(header, packet->data, length < sizeof header ? length : sizeof header);
    packet->key.addresses = cf_load64(header + CF_IP_ADDRESSES);
    packet->key.rest = (uint64_t)header[CF_IP_PROTO] << 32;
    packet->plain = false;
    packet->depth = CF_NOT_IP;
    packet->transport = 0;

    uint32_t transport = CF_IP + 4 * (header[CF_IP] & 15U);
    if (cf_load_be16(header + CF_ETH_TYPE) != CF_ETH_IPV4 || header[CF_IP] >> 4 != 4 ||
        transport < CF_IP_OPTIONS || transport > length) {
        return;
    }
    packet->transport = (uint8_t)transport;
    if (cf_load_be16(header + CF_IP_FRAGMENT) & CF_IP_OFFSET) {
        packet->depth = CF_LATER_FRAGMENT;
        return;
    }
    uint32_t present = length - transport;
    uint32_t ports = 0;
    memcpy(&ports, packet->data + transport, present < sizeof ports ? present : sizeof ports);
    packet->key.rest |= ports;
    packet->depth = (uint16_t)(CF_FIRST + present);
}
