/* Actions on any Ethernet frame: choosing an output, copying, VLAN tags and raw bytes. */
#include "actions/actions.h"
#include "packet/tag.h"

void cf_copy(CF_UNUSED struct cf_engine *engine, const struct cf_packet *packet,
             struct cf_sink *sink)
{
    for (uint32_t n = 0; n < packet->node->action.output_count; n++) {
        sink->send(sink, packet, cf_output(packet, n), packet->data, 0, packet->data,
                   packet->length);
    }
}

/* The hash is that of Click's HashSwitch, so a packet takes the output that it does there. */
int cf_hash_switch(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_action *action = &packet->node->action;
    uint32_t offset = action->words[0];
    uint32_t length = action->words[1];
    uint32_t count = action->output_count;
    uint32_t sum = 0;
    if (count == 0 || (uint64_t)offset + length > packet->length) {
        return 0;
    }
    for (uint32_t i = 0; i < length; i++) {
        sum += packet->data[offset + i];
    }
    return (int)((count == 2 || count == 4 || count == 8 ? sum ^ sum >> 4 : sum) % count);
}

int cf_round_robin(struct cf_engine *engine, struct cf_packet *packet)
{
    uint32_t *turn = &engine->round_robin[packet->node->action.state];
    *turn = *turn < packet->node->action.output_count ? *turn + 1 : 1;
    return (int)*turn - 1;
}

void cf_replace_header(CF_UNUSED struct cf_engine *engine, const struct cf_packet *packet,
                       struct cf_sink *sink)
{
    const uint32_t *words = packet->node->action.words;
    uint32_t cut = words[0] < packet->length ? words[0] : packet->length;
    uint8_t head[CF_IP];
    for (size_t i = 0; i < CF_IP; i++) {
        head[i] = (uint8_t)words[1 + i];
    }
    sink->send(sink, packet, cf_output(packet, 0), head, CF_IP, packet->data + cut,
               packet->length - cut);
}

static void push_vlan(const struct cf_packet *packet, uint32_t tci, struct cf_sink *sink)
{
    uint8_t head[CF_ETH_TYPE + CF_VLAN_BYTES];
    memcpy(head, packet->data, CF_ETH_TYPE);
    cf_store_be16(head + CF_ETH_TYPE, packet->node->action.words[0]);
    cf_store_be16(head + CF_IP, tci);
    sink->send(sink, packet, cf_output(packet, 0), head, sizeof head, packet->data + CF_ETH_TYPE,
               packet->length - (uint32_t)CF_ETH_TYPE);
}

void cf_push_given_vlan(CF_UNUSED struct cf_engine *engine, const struct cf_packet *packet,
                        struct cf_sink *sink)
{
    push_vlan(packet, packet->node->action.words[1], sink);
}

void cf_push_saved_vlan(CF_UNUSED struct cf_engine *engine, const struct cf_packet *packet,
                        struct cf_sink *sink)
{
    push_vlan(packet, packet->tci, sink);
}

int cf_pass_native_vlan(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    return (packet->tci & 0xfffU) == packet->node->action.words[1] ? 0 : CF_MUST_SPAWN;
}

int cf_pop_vlan(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    if (packet->length < CF_IP + CF_VLAN_BYTES) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    if (packet->node->action.words[0]) {
        packet->tci = cf_load_be16(packet->data + CF_IP);
    }
    cf_move_start(packet, CF_VLAN_BYTES);
    return 0;
}

/* Stores the destination annotation, or else the given bytes.  Output 1 is for failure. */
int cf_store_bytes(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_action *action = &packet->node->action;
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

int cf_mirror_ethernet(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    uint8_t macs[CF_ETH_TYPE];
    cf_swap_macs(packet->data, memcpy(macs, packet->data, sizeof macs));
    return 0;
}
