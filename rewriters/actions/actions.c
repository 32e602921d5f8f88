/* The actions that keep no state, and the choice among all of them. */
#include "actions/actions.h"

#include "actions/related/related.h"
#include "carrier_nat/carrier.h"
#include "packet/ip_options.h"

enum { MAC = 6, VLAN = 4, TCP_HEADER = 20, UDP_HEADER = 8, UDP_LENGTH = 4, TCP_SEQUENCE = 4 };

uint32_t cf_next_hop(const struct cf_packet *packet)
{
    const struct cf_action *action = &packet->node->action;
    if (action->next_hop_from <= CF_HOP_GIVEN) {
        return __builtin_bswap32(action->next_hop);
    }
    return (uint32_t)(packet->key.addresses >> (action->next_hop_from == CF_HOP_SOURCE ? 0 : 32));
}

uint32_t cf_sum(const uint8_t *bytes, size_t size)
{
    uint32_t sum = size % 2 ? bytes[size - 1] : 0;
    for (size_t at = 0; at + 1 < size; at += 2) {
        sum += cf_load16(bytes + at);
    }
    return (sum & 0xffff) + (sum >> 16);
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
        (proto == CF_UDP && packet->depth >= CF_FIRST + UDP_HEADER)) {
        cf_write_ports(transport, cf_load32(transport), change, proto == CF_UDP);
    }
}

static void swap(uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        uint8_t first = bytes[i];
        bytes[i] = bytes[size + i];
        bytes[size + i] = first;
    }
}

static int hash(const struct cf_packet *packet, uint32_t offset, uint32_t length, uint32_t count)
{
    uint32_t sum = 0;
    if (count == 0 || (uint64_t)offset + length > packet->length) {
        return 0;
    }
    for (uint32_t i = 0; i < length; i++) {
        sum += packet->data[offset + i];
    }
    return (int)((count == 2 || count == 4 || count == 8 ? sum ^ sum >> 4 : sum) % count);
}

static int check(struct cf_packet *packet, bool with_checksum)
{
    uint32_t end = CF_IP + cf_load_be16(packet->data + CF_IP_LENGTH);
    if (end < packet->transport || end > packet->length ||
        (with_checksum && !cf_ip_checksum_ok(packet->data, packet->transport))) {
        packet->verdict = CF_DROP_MALFORMED;
        return 1;
    }
    packet->length = (uint16_t)end;
    return 0;
}

static int store(struct cf_packet *packet, const struct cf_action *action)
{
    uint32_t address = cf_next_hop(packet);
    uint32_t size = action->next_hop_from ? sizeof address : action->word_count - 1;
    if ((uint64_t)action->words[0] + size > packet->length || (action->next_hop_from && !address)) {
        return 1;
    }
    for (uint32_t i = 0; i < size; i++) {
        packet->data[action->words[0] + i] =
            (uint8_t)(action->next_hop_from ? address >> 8 * i : action->words[1 + i]);
    }
    return 0;
}

static int set_checksum(struct cf_packet *packet, uint32_t proto)
{
    uint8_t *data = packet->data;
    uint8_t *transport = data + packet->transport;
    uint32_t present = (uint32_t)packet->length - packet->transport;
    uint32_t length = CF_IP + (uint32_t)cf_load_be16(data + CF_IP_LENGTH) - packet->transport;
    if (proto == CF_UDP) {
        bool fragment = cf_load_be16(data + CF_IP_FRAGMENT) & (CF_IP_MF | CF_IP_OFFSET);
        if (fragment || present < UDP_HEADER ||
            (length = cf_load_be16(transport + UDP_LENGTH)) > present) {
            return 1;
        }
    } else if (proto != CF_TCP) {
        cf_checksum_header(data);
        return 0;
    } else if (length < TCP_HEADER || length > present) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    uint8_t *at = transport + (proto == CF_UDP ? CF_UDP_CHECKSUM : CF_TCP_CHECKSUM);
    cf_store16(at, 0);
    uint32_t pseudo = cf_sum(data + CF_IP_ADDRESSES, 8) + (uint32_t)(data[CF_IP_PROTO] << 8) +
                      __builtin_bswap16((uint16_t)length);
    uint16_t sum = cf_checksum_patch(0xffff, pseudo + cf_sum(transport, length));
    cf_store16(at, sum == 0 && proto == CF_UDP ? 0xffff : sum);
    return 0;
}

static int mirror_ip(struct cf_packet *packet)
{
    uint8_t *transport = packet->data + packet->transport;
    uint8_t proto = cf_key_proto(packet->key);
    swap(packet->data + CF_IP_ADDRESSES, 4);
    if ((proto == CF_TCP || proto == CF_UDP) && packet->depth >= CF_FIRST + UDP_HEADER) {
        swap(transport, 2);
    }
    if (proto == CF_TCP && packet->depth >= CF_FIRST + TCP_SEQUENCE + 8) {
        swap(transport + TCP_SEQUENCE, 4);
    }
    return 0;
}

static int pop_vlan(struct cf_packet *packet, bool notes)
{
    if (packet->length < CF_IP + VLAN) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    packet->tci = notes ? cf_load_be16(packet->data + CF_IP) : packet->tci;
    memmove(packet->data + VLAN, packet->data, CF_ETH_TYPE);
    packet->data += VLAN;
    packet->length -= VLAN;
    return 0;
}

static int serve_ip(struct cf_engine *engine, struct cf_packet *packet,
                    const struct cf_action *action)
{
    uint8_t *data = packet->data;
    const uint32_t *words = action->words;
    uint32_t address = action->next_hop_from ? cf_next_hop(packet) : __builtin_bswap32(words[0]);
    switch (action->op) {
    case CF_ACTION_CHECK:
        return check(packet, words[0]);
    case CF_ACTION_OPTIONS:
        return !cf_options_fill_for(packet, words, action->word_count);
    case CF_ACTION_SET_SOURCE:
    case CF_ACTION_SET_DESTINATION:
        cf_set_address(packet, CF_IP_ADDRESSES + 4U * (action->op != CF_ACTION_SET_SOURCE),
                       address);
        return 0;
    case CF_ACTION_FIX_SOURCE:
        cf_store32(data + CF_IP_ADDRESSES, address);
        cf_checksum_header(data);
        return 0;
    case CF_ACTION_DSCP: {
        uint8_t start[] = {data[CF_IP], (uint8_t)(words[0] << 2 | (data[CF_IP + 1] & 3))};
        cf_patch_header(data, cf_replace(data + CF_IP, start, sizeof start));
        return 0;
    }
    case CF_ACTION_CHECKSUM:
        return set_checksum(packet, words[0]);
    case CF_ACTION_MIRROR_IP:
        return mirror_ip(packet);
    case CF_ACTION_ECHO:
        return cf_answer_ping(packet);
    case CF_ACTION_RESOLVE:
        return cf_resolve(engine, packet, 1);
    case CF_ACTION_PING_NAT:
        return cf_translate_ping(engine, packet);
    case CF_ACTION_ADDRESS_NAT:
        return cf_translate_address(engine, packet);
    case CF_ACTION_ERROR_NAT:
        return cf_translate_error(engine, packet);
    case CF_ACTION_CARRIER_NAT_OUT:
    case CF_ACTION_CARRIER_NAT_IN:
        return cf_carry(engine, packet, action->op == CF_ACTION_CARRIER_NAT_IN);
    case CF_ACTION_PCP:
        return cf_take_request(engine, packet);
    case CF_ACTION_FLOW_PING:
        return cf_translate_flow_ping(engine, packet);
    case CF_ACTION_FLOW_ERROR:
        return cf_translate_flow_error(engine, packet);
    case CF_ACTION_FLOW_FRAGMENT:
        return cf_translate_flow_fragment(engine, packet);
    default:
        return CF_MUST_SPAWN;
    }
}

int cf_invoke(struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_action *action = &packet->node->action;
    uint32_t *turn = &engine->turns[action->state];
    switch (action->op) {
    case CF_ACTION_HASH:
        return hash(packet, action->words[0], action->words[1], action->output_count);
    case CF_ACTION_TURN:
        *turn = *turn < action->output_count ? *turn + 1 : 1;
        return (int)*turn - 1;
    case CF_ACTION_POP_VLAN:
        return pop_vlan(packet, action->words[0]);
    case CF_ACTION_STORE:
        return store(packet, action);
    case CF_ACTION_MIRROR_ETHERNET:
        swap(packet->data, MAC);
        return 0;
    case CF_ACTION_ANSWER:
        return cf_answer_arp(packet);
    case CF_ACTION_NEXT_HOP:
        return cf_find_next_hop(engine, packet);
    case CF_ACTION_HEAR:
        return cf_take_arp(engine, packet);
    case CF_ACTION_PUSH_NOTED:
        return (packet->tci & 0xfffU) == action->words[1] ? 0 : CF_MUST_SPAWN;
    case CF_ACTION_COPY:
    case CF_ACTION_SPLICE:
    case CF_ACTION_PUSH_VLAN:
    case CF_ACTION_LEARN:
        return CF_MUST_SPAWN;
    default:
        return packet->depth == CF_NOT_IP ? cf_drop(packet, CF_DROP_MALFORMED)
                                          : serve_ip(engine, packet, action);
    }
}

void cf_spawn(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink)
{
    if (packet->node->kind == CF_NODE_LOOKUP) {
        const struct cf_lookup *lookup = &packet->node->lookup;
        const struct cf_hit *hit = &lookup->hits[packet->hit];
        cf_send_first_fragment(packet, hit->mapping, lookup->reply, &hit->next, sink);
        return;
    }
    const struct cf_action *action = &packet->node->action;
    const uint32_t *words = action->words;
    uint8_t head[CF_ETH_TYPE + VLAN];
    switch (action->op) {
    case CF_ACTION_COPY:
        for (uint32_t n = 0; n < action->output_count; n++) {
            sink->send(sink, packet, cf_output(packet, n), packet->data, 0, packet->data,
                       packet->length);
        }
        break;
    case CF_ACTION_SPLICE: { /* A new Ethernet header in place of the first words[0] bytes. */
        uint32_t cut = words[0] < packet->length ? words[0] : packet->length;
        for (size_t i = 0; i < CF_IP; i++) {
            head[i] = (uint8_t)words[1 + i];
        }
        sink->send(sink, packet, cf_output(packet, 0), head, CF_IP, packet->data + cut,
                   packet->length - cut);
        break;
    }
    case CF_ACTION_PUSH_VLAN:
    case CF_ACTION_PUSH_NOTED:
        memcpy(head, packet->data, CF_ETH_TYPE);
        cf_store_be16(head + CF_ETH_TYPE, words[0]);
        cf_store_be16(head + CF_IP, action->op == CF_ACTION_PUSH_VLAN ? words[1] : packet->tci);
        sink->send(sink, packet, cf_output(packet, 0), head, sizeof head,
                   packet->data + CF_ETH_TYPE, packet->length - (uint32_t)CF_ETH_TYPE);
        break;
    case CF_ACTION_ERROR:
        cf_report_error(engine, packet, sink);
        break;
    case CF_ACTION_RESOLVE:
        cf_ask(engine, packet, sink);
        break;
    case CF_ACTION_NEXT_HOP:
    case CF_ACTION_HEAR:
        cf_pursue_next_hop(engine, packet, sink);
        break;
    case CF_ACTION_CARRIER_NAT_OUT:
    case CF_ACTION_CARRIER_NAT_IN:
        cf_carry_on(engine, packet, sink);
        break;
    case CF_ACTION_PCP:
        cf_answer_request(engine, packet, sink);
        break;
    case CF_ACTION_FLOW_PING:
        cf_send_first_fragment(packet, action->mappings[0], cf_is_reply_way(action, 0),
                               cf_output(packet, 0), sink);
        break;
    case CF_ACTION_FLOW_FRAGMENT:
        cf_release_flow_fragments(engine, packet, sink);
        break;
    default:
        cf_learn(engine, packet, sink);
    }
}
