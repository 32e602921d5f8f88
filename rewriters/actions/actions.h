/* The actions' handlers, and the helpers that they share.
 *
 * The compiler has already made the tests that decide whether an action applies.  A handler still
 * checks every length that it relies on, since a program may be damaged.
 */
#pragma once

#include "actions/table.h"

/* Makes the new packets of a packet that has the verdict CF_SPAWN at an INVOKE or LOOKUP node. */
cf_spawn_fn cf_spawn;

CF_INLINE int cf_drop(struct cf_packet *packet, enum cf_verdict why)
{
    packet->verdict = (uint8_t)why;
    return CF_NO_OUTPUT;
}

/* Asks for the action's `spawn` handler, which finds `work` in `packet->deferred`. */
CF_INLINE int cf_defer(struct cf_packet *packet, uint8_t work)
{
    packet->deferred = work;
    return CF_MUST_SPAWN;
}

/* Notes that the packet has reached the core that has its state. */
CF_INLINE void cf_mark_stateful(struct cf_packet *packet)
{
    packet->steered = packet->steered ? packet->steered : 1;
}

/* Whether this core owns the shard.  If not, the packet is ready to be steered there. */
CF_INLINE bool cf_owns_shard(const struct cf_engine *engine, struct cf_packet *packet,
                             uint32_t shard)
{
    packet->to = (uint8_t)(packet->program->pinned ? 0 : shard);
    bool here = engine->owned >> packet->to & 1;
    packet->marks = here ? 0 : packet->marks_in | CF_RESUMED;
    return here;
}

/* Whether it is ARP that no core has steered yet.  While its shard moves, two servers claim the
 * shard, and only the switch knows which has it.  So this one takes the frame, and sends the switch
 * a copy. */
CF_INLINE bool cf_is_unsteered_arp(const struct cf_packet *packet)
{
    return packet->marks_in & CF_ARP && !packet->steered;
}

/* Gives a new frame to the action that `like` is at, as if it had been steered there. */
CF_INLINE void cf_resubmit(struct cf_sink *sink, const struct cf_packet *like, uint32_t marks,
                           const uint8_t *frame, uint32_t length)
{
    struct cf_packet packet = *like;
    packet.marks = (uint8_t)(marks | CF_RESUMED);
    sink->send(sink, &packet, &(struct cf_link){{like->node, like->node}}, frame, 0, frame, length);
}

CF_INLINE void cf_swap_macs(uint8_t *to, const uint8_t *from)
{
    memcpy(to, from + 6, 6);
    memcpy(to + 6, from, 6);
}

/* Click's destination annotation, in network order. */
CF_INLINE uint32_t cf_next_hop(const struct cf_packet *packet)
{
    const struct cf_action *action = &packet->node->action;
    if (action->next_hop_from <= CF_HOP_GIVEN) {
        return __builtin_bswap32(action->next_hop);
    }
    if (action->next_hop_from == CF_HOP_ROUTED) {
        return packet->next_hop;
    }
    return (uint32_t)(packet->key.addresses >> (action->next_hop_from == CF_HOP_SOURCE ? 0 : 32));
}

/* Where output `n` leads, or NULL. */
CF_INLINE const struct cf_link *cf_output(const struct cf_packet *packet, uint32_t n)
{
    const struct cf_action *action = &packet->node->action;
    return n < action->output_count ? &action->outputs[n] : NULL;
}

/* Sets both addresses of a packet that holds no checksum over them but its IP header's. */
CF_INLINE void cf_set_addresses(uint8_t *frame, uint64_t addresses)
{
    cf_patch_header(frame, cf_replace(frame + CF_IP_ADDRESSES, &addresses, sizeof addresses));
}

/* frame.c */
cf_apply_fn cf_hash_switch, cf_round_robin, cf_pass_native_vlan, cf_pop_vlan, cf_store_bytes,
    cf_mirror_ethernet;
cf_spawn_fn cf_copy, cf_replace_header, cf_push_given_vlan, cf_push_saved_vlan;

/* ip.c */
cf_apply_fn cf_check_ip, cf_process_options, cf_set_source, cf_set_destination, cf_fix_source,
    cf_set_dscp, cf_set_checksum, cf_mirror_ip;

/* icmp.c */
cf_apply_fn cf_answer_ping;
cf_spawn_fn cf_report_error;

struct cf_error {
    uint32_t source;  /* In host order. */
    uint32_t longest; /* The limit on the error's IP length. */
    uint32_t detail;  /* The four bytes after the checksum, as they lie in memory. */
    uint32_t rate;    /* The most in a second, of its kind and to one address.  0 is no limit. */
    uint8_t type, code;
    bool to_sender_mac; /* The error gets the packet's MAC addresses, swapped. */
};

void cf_send_error(struct cf_engine *engine, const struct cf_packet *packet,
                   const struct cf_error *error, const struct cf_link *onward,
                   struct cf_sink *sink);

/* For a packet with a whole ICMP header.  The identifier is in network order. */
void cf_set_echo_identifier(struct cf_packet *packet, uint16_t identifier);

/* arp.c */
cf_apply_fn cf_answer_arp, cf_arp_resolve;
cf_spawn_fn cf_arp_query, cf_arp_learn;

/* neighbour.c */
cf_apply_fn cf_find_next_hop, cf_steer_arp;
cf_spawn_fn cf_query_next_hop, cf_neighbour_learn;

enum cf_gateway { CF_GATEWAY_ELSEWHERE, CF_GATEWAY_SILENT, CF_GATEWAY_KNOWN };

/* Looks up a gateway, which is in host order, as a NEXT_HOP node would.  On that address's home
 * core, it also sends the ARP request that a packet would cause. */
enum cf_gateway cf_watch_gateway(struct cf_engine *engine, const struct cf_program *program,
                                 const struct cf_node *node, uint32_t gateway, uint8_t *mac,
                                 struct cf_sink *sink);

/* How a gateway has answered the probes before this one. */
struct cf_probed {
    bool answered;  /* It answered the latest probe. */
    bool known;     /* Packets are still sent to its MAC address. */
    uint8_t probes; /* The probes in a row that it has not answered. */
};

/* Sends an ARP request for the fixed next hop of a node with CF_RESOLVES, once a second at most,
 * however fresh its entry is.  Does nothing, and returns false, unless this is the address's home
 * core. */
bool cf_probe_gateway(struct cf_engine *engine, const struct cf_program *program,
                      const struct cf_node *node, struct cf_probed *found, struct cf_sink *sink);

/* icmp_and_address_nat.c */
cf_apply_fn cf_translate_ping, cf_translate_address, cf_translate_error;
