/* Answers a packet that a filter rejects, as Linux's REJECT does. */
#include "actions/filter/buckets.h"
#include "actions/filter/filter.h"

enum { SOURCE, CODE }; /* UNREACHABLE's arguments. */
enum { UNREACHABLE = 3, ANSWER_TTL = 64, LONGEST_QUOTE = 576 - CF_IP_HEADER - CF_ICMP_HEADER };
enum { NETWORK_CONTROL = 0xc0, KEPT_TOS = 0x1e }; /* Of an error's type of service. */
enum { FIN = 1, SYN = 2, RST = 4, ACK = 16 };

/* Linux's defaults: one error a second to each address after a burst of six, and 10,000 a second in
 * all, of which each shard has its share. */
enum { SHARE = 10000 / CF_SHARDS };
static const struct cf_rate TO_ONE = {CF_NS_PER_SECOND, 6 * CF_NS_PER_SECOND};
static const struct cf_rate TO_ALL = {CF_NS_PER_SECOND / SHARE, CF_NS_PER_SECOND};

struct error_limits {
    struct cf_bucket_table by_address;
    uint64_t in_all;
};

/* RFC 1812, section 4.3.2.7. */
static bool is_one_host(uint8_t first_byte)
{
    return first_byte != 0 && first_byte != 127 && first_byte < 224;
}

static bool may_be_answered(const struct cf_packet *packet)
{
    const uint8_t *frame = packet->data;
    return packet->depth >= CF_FIRST && !((frame[0] | frame[6]) & 1) &&
           cf_payload_length(packet) >= 0 && is_one_host(frame[CF_IP_ADDRESSES]) &&
           is_one_host(frame[CF_IP_ADDRESSES + 4]) && cf_ip_checksum_ok(frame, packet->transport);
}

/* Linux takes any protocol to have the Internet checksum, except for a few that it knows of. */
static bool is_intact(const struct cf_packet *packet)
{
    enum { GRE = 47, ESP = 50, AH = 51, SCTP = 132, UDP_LITE = 136 };
    const uint8_t *payload = packet->data + packet->transport;
    uint32_t length = (uint32_t)cf_payload_length(packet);
    uint8_t proto = cf_key_proto(packet->key);
    if (proto == CF_UDP && length < CF_UDP_HEADER) {
        return false;
    }
    if (proto == GRE || proto == ESP || proto == AH || proto == SCTP || proto == UDP_LITE ||
        (proto == CF_UDP && !cf_load16(payload + CF_UDP_CHECKSUM))) {
        return true;
    }
    uint32_t sum = proto == CF_TCP || proto == CF_UDP ? cf_pseudo_sum(packet->data, length) : 0;
    return (sum + cf_sum(payload, length)) % 0xffff == 0;
}

/* Fills in the Ethernet header of an answer, and the parts of its IP header that all answers share.
 */
static void address_answer(uint8_t *head, const struct cf_packet *packet, uint32_t source,
                           uint32_t payload_length)
{
    cf_swap_macs(head, packet->data);
    cf_store_be16(head + CF_ETH_TYPE, CF_ETH_IPV4);
    head[CF_IP] = 0x45;
    head[CF_IP_TTL] = ANSWER_TTL;
    cf_store_be16(head + CF_IP_LENGTH, CF_IP_HEADER + payload_length);
    source = source ? source : cf_address_in(packet->data, true);
    cf_store32(head + CF_IP_ADDRESSES, __builtin_bswap32(source));
    cf_store32(head + CF_IP_ADDRESSES + 4, cf_load32(packet->data + CF_IP_ADDRESSES));
    cf_checksum_header(head);
}

int cf_consider_reset(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    bool answered = cf_key_proto(packet->key) == CF_TCP && may_be_answered(packet) &&
                    cf_payload_length(packet) >= CF_TCP_HEADER &&
                    !(packet->data[packet->transport + CF_TCP_FLAGS] & RST) && is_intact(packet);
    return answered ? CF_MUST_SPAWN : CF_NO_OUTPUT;
}

/* RFC 9293, section 3.10.7.1.  A reset is never longer than its cause, so it needs no limit. */
void cf_send_reset(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink)
{
    uint8_t head[CF_IP_OPTIONS + CF_TCP_HEADER] = {
        [CF_IP_FRAGMENT] = CF_IP_DF >> 8, [CF_IP_PROTO] = CF_TCP};
    const uint8_t *tcp = packet->data + packet->transport;
    uint8_t *reset = head + CF_IP_OPTIONS;
    uint8_t flags = tcp[CF_TCP_FLAGS];
    address_answer(head, packet, 0, CF_TCP_HEADER);
    cf_store32(reset, (uint32_t)cf_key_mirror(packet->key).rest);
    reset[CF_TCP_OFFSET] = CF_TCP_HEADER / 4 << 4;
    if (flags & ACK) {
        memcpy(reset + CF_TCP_SEQUENCE, tcp + CF_TCP_ACKNOWLEDGED, 4);
        reset[CF_TCP_FLAGS] = RST;
    } else {
        uint32_t next = __builtin_bswap32(cf_load32(tcp + CF_TCP_SEQUENCE));
        next += (uint32_t)cf_payload_length(packet) - 4U * (tcp[CF_TCP_OFFSET] >> 4U);
        next += (flags & SYN ? 1U : 0) + (flags & FIN ? 1U : 0);
        cf_store32(reset + CF_TCP_ACKNOWLEDGED, __builtin_bswap32(next));
        reset[CF_TCP_FLAGS] = RST | ACK;
    }
    uint32_t sum = cf_pseudo_sum(head, CF_TCP_HEADER) + cf_sum(reset, CF_TCP_HEADER);
    cf_store16(reset + CF_TCP_CHECKSUM, cf_checksum_patch(0xffff, sum));
    cf_count_drop(engine, packet, CF_DROP_CHAIN);
    sink->send(sink, packet, cf_output(packet, 0), head, sizeof head, head, 0);
}

const char *cf_prepare_unreachable(struct cf_program *program, struct cf_node *node)
{
    return cf_need_step_state(program, node, CF_ERROR_LIMITS, 0, sizeof(struct error_limits));
}

/* Any ICMP message that is not known to be a query or its reply may be an error. */
static bool may_be_an_error(const struct cf_packet *packet)
{
    if (cf_key_proto(packet->key) != CF_ICMP) {
        return false;
    }
    if (cf_payload_length(packet) == 0) {
        return true;
    }
    uint8_t type = packet->data[packet->transport];
    return type != 0 && type != 8 && (type < 13 || type > 18);
}

int cf_consider_unreachable(struct cf_engine *engine, struct cf_packet *packet)
{
    if (!may_be_answered(packet) || may_be_an_error(packet)) {
        return CF_NO_OUTPUT;
    }
    uint32_t sender = cf_address_in(packet->data, false);
    if (!cf_owns_shard(engine, packet, sender % CF_SHARDS)) {
        return CF_MUST_STEER;
    }
    const struct cf_step_states *states = engine->catalog->steps;
    struct error_limits *limits =
        cf_step_part(cf_step_state_of(states, packet->node), sender % CF_SHARDS);
    uint64_t now = engine->step_ns;
    /* The limits come before the checksum, so that most of a flood's packets are never read. */
    uint64_t *own = cf_has_token(limits->in_all, TO_ALL, now)
                        ? cf_bucket_for(&limits->by_address, sender, TO_ONE, now, states->seed)
                        : NULL;
    if (!own || !cf_has_token(*own, TO_ONE, now) || !is_intact(packet)) {
        return CF_NO_OUTPUT;
    }
    cf_take_token(own, TO_ONE, now);
    cf_take_token(&limits->in_all, TO_ALL, now);
    return CF_MUST_SPAWN;
}

void cf_send_unreachable(struct cf_engine *engine, const struct cf_packet *packet,
                         struct cf_sink *sink)
{
    const uint32_t *words = packet->node->action.words;
    const uint8_t *quote = packet->data + CF_IP;
    uint32_t quoted = cf_load_be16(packet->data + CF_IP_LENGTH);
    quoted = quoted < LONGEST_QUOTE ? quoted : LONGEST_QUOTE;
    uint8_t head[CF_IP_OPTIONS + CF_ICMP_HEADER] = {[CF_IP_PROTO] = CF_ICMP};
    uint8_t *icmp = head + CF_IP_OPTIONS;
    head[CF_IP + 1] = NETWORK_CONTROL | (quote[1] & KEPT_TOS);
    cf_store_be16(head + CF_IP_ID, ++engine->icmp_ip_id);
    address_answer(head, packet, words[SOURCE], CF_ICMP_HEADER + quoted);
    icmp[0] = UNREACHABLE;
    icmp[1] = (uint8_t)words[CODE];
    uint32_t sum = cf_sum(icmp, CF_ICMP_HEADER) + cf_sum(quote, quoted);
    cf_store16(icmp + CF_ICMP_CHECKSUM, cf_checksum_patch(0xffff, sum));
    cf_count_drop(engine, packet, CF_DROP_CHAIN);
    sink->send(sink, packet, cf_output(packet, 0), head, sizeof head, quote, quoted);
}
