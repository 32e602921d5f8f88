#include "conntrack/keys.h"

enum { ECHO_REPLY = 0, ECHO = 8, TIMESTAMP = 13, ADDRESS_MASK_REPLY = 18 };
enum { ERROR_TYPES = 1 << 3 | 1 << 4 | 1 << 5 | 1 << 11 | 1 << 12 };

/* From the timestamp on, each request has an odd type, and its reply the next. */
static enum cf_message icmp_message(uint8_t type)
{
    if (type > ADDRESS_MASK_REPLY) {
        return CF_UNTRACKABLE;
    }
    if (type >= TIMESTAMP) {
        return type % 2 ? CF_MAY_OPEN : CF_ICMP_REPLY;
    }
    if (type == ECHO || type == ECHO_REPLY) {
        return type == ECHO ? CF_MAY_OPEN : CF_ICMP_REPLY;
    }
    return ERROR_TYPES >> type & 1 ? CF_ICMP_ERROR : CF_UNTRACKABLE;
}

enum cf_message cf_read_connection_key(struct cf_key tuple, const uint8_t *transport, uint32_t size,
                                       uint64_t space, bool inbound, struct cf_key *key)
{
    uint8_t proto = cf_key_proto(tuple);
    tuple.rest = (uint64_t)proto << 32;
    bool has_ports = proto == CF_TCP || proto == CF_UDP;
    if (has_ports && size >= sizeof(uint32_t)) {
        tuple.rest |= cf_load32(transport);
    }
    *key = cf_connection_key(tuple, space, inbound);
    if (proto != CF_ICMP) {
        return has_ports && size < sizeof(uint32_t) ? CF_UNTRACKABLE : CF_MAY_OPEN;
    }
    enum cf_message message = size < CF_ICMP_HEADER ? CF_UNTRACKABLE : icmp_message(transport[0]);
    if (message == CF_MAY_OPEN || message == CF_ICMP_REPLY) {
        bool is_reply = message == CF_ICMP_REPLY;
        uint32_t request = transport[0] == ECHO_REPLY ? ECHO : (uint32_t)transport[0] - is_reply;
        key->rest |=
            cf_load16(transport + CF_ICMP_ID) | request << 16 | (uint32_t)transport[1] << 24;
        key->rest |= inbound != is_reply ? CF_ASKED_FROM_OUTSIDE : 0;
    }
    return message;
}
