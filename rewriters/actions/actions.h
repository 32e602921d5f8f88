/* What is done to a real frame where no rewrite could say it: ARP, ICMP, copies, tags and the like.
 *
 * The synthesizer has already made the tests that decide whether an action applies.  An action
 * still checks every length that it relies on, since a program may be damaged.
 */
#pragma once

#include "datapath/engine.h"

/* synthesizer/actions.py has the same list.  With each, the fewest words that it takes. */
#define CF_OPS(X)                                                                                  \
    X(COPY, 0)                                                                                     \
    X(HASH, 2)                                                                                     \
    X(TURN, 0)                                                                                     \
    X(CHECK, 1)                                                                                    \
    X(OPTIONS, 1)                                                                                  \
    X(SPLICE, 15)                                                                                  \
    X(PUSH_VLAN, 2)                                                                                \
    X(PUSH_NOTED, 2)                                                                               \
    X(POP_VLAN, 1)                                                                                 \
    X(STORE, 1)                                                                                    \
    X(SET_SOURCE, 1)                                                                               \
    X(SET_DESTINATION, 1)                                                                          \
    X(FIX_SOURCE, 1)                                                                               \
    X(DSCP, 1)                                                                                     \
    X(CHECKSUM, 1)                                                                                 \
    X(MIRROR_ETHERNET, 0)                                                                          \
    X(MIRROR_IP, 0)                                                                                \
    X(ERROR, 5)                                                                                    \
    X(ECHO, 0)                                                                                     \
    X(ANSWER, 2)                                                                                   \
    X(RESOLVE, 5)                                                                                  \
    X(LEARN, 1)                                                                                    \
    X(PING_NAT, 2)                                                                                 \
    X(ADDRESS_NAT, 2)                                                                              \
    X(ERROR_NAT, 0)                                                                                \
    X(NEXT_HOP, 6)                                                                                 \
    X(HEAR, 1)                                                                                     \
    X(CARRIER_NAT_OUT, 0)                                                                          \
    X(CARRIER_NAT_IN, 0)                                                                           \
    X(PCP, 0)                                                                                      \
    X(FLOW_PING, 3)                                                                                \
    X(FLOW_ERROR, 3)                                                                               \
    X(FLOW_FRAGMENT, 3)

enum cf_op {
#define CF_AS_OP(name, words) CF_ACTION_##name,
    CF_OPS(CF_AS_OP)
#undef CF_AS_OP
        CF_ACTION_COUNT
};

/* What an action returns: one of its outputs, or one of these. */
enum {
    CF_NO_OUTPUT = -1,  /* Dropped, for the reason in the packet's verdict if it has one. */
    CF_MUST_SPAWN = -2, /* It makes new packets, so cf_spawn must be called. */
    CF_MUST_STEER = -3, /* Its state is on another core, where the action starts again. */
};

/* Whoever owns the buffers.  `send` joins two runs of bytes into a new frame, and takes that from
 * `from` on as a packet with the annotations of `like`. */
struct cf_sink {
    void (*send)(struct cf_sink *sink, const struct cf_packet *like, const struct cf_link *from,
                 const uint8_t *head, uint32_t head_length, const uint8_t *tail,
                 uint32_t tail_length);
};

/* Does the action of the packet's node in place.  Nothing is pending on the packet. */
int cf_invoke(struct cf_engine *engine, struct cf_packet *packet);

/* Does the rest, for a packet with the verdict CF_SPAWN at a INVOKE or LOOKUP node.  The packet is
 * used up. */
void cf_spawn(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink);

/* For the actions' own files. */

CF_INLINE int cf_drop(struct cf_packet *packet, enum cf_verdict why)
{
    packet->verdict = (uint8_t)why;
    return CF_NO_OUTPUT;
}

/* Whether this core owns the shard.  If not, the packet is ready to be steered there. */
CF_INLINE bool cf_owns_shard(const struct cf_engine *engine, struct cf_packet *packet,
                             uint32_t shard)
{
    packet->to = (uint8_t)(packet->program->pinned ? 0 : shard);
    bool here = engine->owned >> packet->to & 1;
    packet->marks = here ? 0 : packet->came_with | CF_RESUMED;
    return here;
}

/* Whether it is ARP that no core has steered yet.  If its shard is moving, two servers count that
 * as theirs, and only the switch knows better.  So this one takes it, and a copy goes that way. */
CF_INLINE bool cf_is_unsteered_arp(const struct cf_packet *packet)
{
    return packet->came_with & CF_ARP && !packet->steered;
}

/* Gives the action of `like` a new frame, as if that had been steered to it. */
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

/* The destination annotation, in network order. */
uint32_t cf_next_hop(const struct cf_packet *packet);

/* Where output `n` leads, or NULL. */
CF_INLINE const struct cf_link *cf_output(const struct cf_packet *packet, uint32_t n)
{
    const struct cf_action *action = &packet->node->action;
    return n < action->output_count ? &action->outputs[n] : NULL;
}

/* The ones' complement sum of the words, as a change for cf_checksum_patch. */
uint32_t cf_sum(const uint8_t *bytes, size_t size);

/* Overwrites an even number of bytes.  Returns the change to any checksum over them. */
uint32_t cf_replace(uint8_t *at, const void *bytes, size_t size);

CF_INLINE void cf_patch_at(uint8_t *checksum, uint32_t change)
{
    cf_store16(checksum, cf_checksum_patch(cf_load16(checksum), change));
}

/* Sets the address at this offset of the frame, and patches the IP and TCP or UDP checksums. */
void cf_set_address(struct cf_packet *packet, uint32_t at, uint32_t address);

/* Sets both addresses of a packet that holds no checksum over them but its IP header's. */
CF_INLINE void cf_set_addresses(uint8_t *frame, uint64_t addresses)
{
    cf_patch_header(frame, cf_replace(frame + CF_IP_ADDRESSES, &addresses, sizeof addresses));
}

/* icmp.c */
struct cf_error {
    uint32_t source;  /* In host order. */
    uint32_t longest; /* Of its IP packet. */
    uint32_t detail;  /* The four bytes after the checksum, as they lie in memory. */
    uint32_t rate;    /* The most in a second, of its kind and to one address.  0 is no limit. */
    uint8_t type, code;
    bool turns_back; /* It gets the packet's MAC addresses, swapped. */
};

void cf_send_error(struct cf_engine *engine, const struct cf_packet *packet,
                   const struct cf_error *error, const struct cf_link *onward,
                   struct cf_sink *sink);
int cf_answer_ping(struct cf_packet *packet);
/* For a packet with a whole ICMP header.  The identifier is in network order. */
void cf_set_echo_identifier(struct cf_packet *packet, uint16_t identifier);
void cf_report_error(struct cf_engine *engine, const struct cf_packet *packet,
                     struct cf_sink *sink);

/* arp.c */
int cf_answer_arp(struct cf_packet *packet);
int cf_resolve(struct cf_engine *engine, struct cf_packet *packet, uint32_t ticks_apart);
void cf_ask(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink);
void cf_learn(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink);

/* neighbour.c */
enum cf_gateway { CF_GATEWAY_ELSEWHERE, CF_GATEWAY_SILENT, CF_GATEWAY_KNOWN };

int cf_find_next_hop(struct cf_engine *engine, struct cf_packet *packet);
int cf_take_arp(struct cf_engine *engine, struct cf_packet *packet);
void cf_pursue_next_hop(struct cf_engine *engine, const struct cf_packet *packet,
                        struct cf_sink *sink);
/* For a NEXT_HOP node whose next hop is given.  On its home core, asks for it as a packet would. */
enum cf_gateway cf_watch_gateway(struct cf_engine *engine, const struct cf_program *program,
                                 const struct cf_node *node, uint8_t *mac, struct cf_sink *sink);

/* How a gateway had met its probes before this one. */
struct cf_probed {
    bool answered;  /* The latest. */
    bool known;     /* Packets are still sent to its MAC address. */
    uint8_t probes; /* In a row that it has not answered. */
};

/* For a NEXT_HOP or RESOLVE node whose next hop is given.  Asks for it, once a second at most,
 * however fresh its address is.  False, and nothing is done, unless this is its home core. */
bool cf_probe_gateway(struct cf_engine *engine, const struct cf_program *program,
                      const struct cf_node *node, struct cf_probed *found, struct cf_sink *sink);

/* icmp_and_address_nat.c */
int cf_translate_ping(struct cf_engine *engine, struct cf_packet *packet);
int cf_translate_address(struct cf_engine *engine, struct cf_packet *packet);
int cf_translate_error(struct cf_engine *engine, struct cf_packet *packet);
