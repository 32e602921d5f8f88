/* A packet in flight, and the one place where its lengths are checked.
 *
 * Nothing here or in the engine knows of DPDK: a packet is contiguous bytes that its caller owns.
 */
#pragma once

#include <stdbool.h>

#include "base/compiler.h"

enum {
    CF_ETH_TYPE = 12, /* Offsets in a frame. */
    CF_IP = 14,
    CF_IP_LENGTH = 16,
    CF_IP_ID = 18,
    CF_IP_FRAGMENT = 20,
    CF_IP_TTL = 22,
    CF_IP_PROTO = 23,
    CF_IP_CHECKSUM = 24,
    CF_IP_ADDRESSES = 26,
    CF_IP_OPTIONS = 34,

    CF_LONGEST_FRAME = 16384,
    CF_ETH_IPV4 = 0x0800,
    CF_ETH_ARP = 0x0806,
    CF_IP_DF = 0x4000,
    CF_IP_MF = 0x2000,
    CF_IP_OFFSET = 0x1fff,
    CF_ICMP = 1,
    CF_TCP = 6,
    CF_UDP = 17,
    CF_GRE = 47,
    CF_ESP = 50,

    /* Depths.  A first or only fragment has CF_FIRST plus the count of its transport bytes. */
    CF_NOT_IP = 0,
    CF_LATER_FRAGMENT = 1,
    CF_FIRST = 2,
};

/* The sizes of headers without options, and offsets in transport headers. */
enum { CF_IP_HEADER = 20, CF_TCP_HEADER = 20, CF_UDP_HEADER = 8, CF_ICMP_HEADER = 8 };
enum { CF_TCP_SEQUENCE = 4, CF_TCP_ACKNOWLEDGED = 8, CF_TCP_OFFSET = 12 };
enum { CF_TCP_FLAGS = 13, CF_TCP_CHECKSUM = 16 };
enum { CF_UDP_LENGTH = 4, CF_UDP_CHECKSUM = 6 };
enum { CF_ICMP_CHECKSUM = 2, CF_ICMP_ID = 4 };

/* What became of a packet.  Each drop is counted under its name. */
#define CF_DROPS(X)                                                                                \
    X(CHAIN, "chain")                                                                              \
    X(TTL, "ttl_expired")                                                                          \
    X(NOT_IPV4, "not_ipv4")                                                                        \
    X(MALFORMED, "malformed")                                                                      \
    X(OPTIONS, "bad_options")                                                                      \
    X(NO_FLOW, "no_flow")                                                                          \
    X(NO_PORT, "no_free_port")                                                                     \
    X(TABLE_FULL, "table_full")                                                                    \
    X(HOST_SHARE, "host_share")                                                                    \
    X(NO_NEIGHBOUR, "no_neighbour")                                                                \
    X(LOOP, "loop")                                                                                \
    X(TAG, "bad_tag")                                                                              \
    X(NO_PROGRAM, "no_program")                                                                    \
    X(NOT_AN_ENTRY, "not_an_entry")                                                                \
    X(TOO_LONG, "too_long")                                                                        \
    X(NO_BUFFER, "no_buffer")                                                                      \
    X(RING_FULL, "ring_full")                                                                      \
    X(TX_FULL, "tx_full")                                                                          \
    X(QUOTA, "quota")                                                                              \
    X(RATE, "setup_rate")                                                                          \
    X(PROTOCOL, "other_protocol")                                                                  \
    X(TUNNEL_TAKEN, "tunnel_taken")                                                                \
    X(ORPHAN, "orphan_fragment")                                                                   \
    X(LOG_FULL, "log_full")                                                                        \
    X(ICMP_RATE, "icmp_rate")                                                                      \
    X(MOVING, "shard_moving")                                                                      \
    X(WORKER, "worker")                                                                            \
    X(NO_WORKER, "no_worker")                                                                      \
    X(WORKER_FULL, "worker_full")                                                                  \
    X(WORKER_FAULT, "worker_fault")                                                                \
    X(BEACON, "beacon") /* The rewriter's own frame, back from the switch.  No loss, so last. */

enum cf_verdict {
#define CF_AS_ENUM(name, text) CF_DROP_##name,
    CF_DROPS(CF_AS_ENUM)
#undef CF_AS_ENUM
        CF_DROP_COUNT,
    CF_SEND = CF_DROP_COUNT, /* Out of the chain's port `to`. */
    CF_STEER,                /* To the owner of shard `to`, which resumes at `node`. */
    CF_SPAWN,                /* Into fragments or other new packets, as `node` says. */
    CF_UNDECIDED,
};

/* The fields that classifiers and flow tables read, in network order. */
struct cf_key {
    uint64_t addresses; /* Source, then destination. */
    uint64_t rest; /* Ports in the low half, then the protocol; flow keys use the top 24 bits. */
};

/* What a steered packet tells the action on the core that receives it. */
enum cf_mark {
    CF_ARP = 2,          /* It is no IP packet. */
    CF_SHARD_CHOSEN = 4, /* The sender chose the shard, so it is not derived from the packet. */
    CF_RESUMED = 8,      /* The node's edit has already been made. */
};

struct cf_node;
struct cf_program;

struct cf_packet {
    struct cf_key key; /* Lookups change this; the bytes are written once, at the end. */
    uint8_t *data;
    const struct cf_node *node; /* The node that the packet has reached. */
    const struct cf_program *program;
    uint16_t length;
    uint16_t depth;
    uint8_t transport; /* Offset of the transport header. */
    /* Whether it may take the fast path: it has whole IPv4 and transport headers, no options, is no
     * fragment, has no group MAC address, and is short enough for every fragmenter.  If the program
     * asks, its IP header is valid too.  Such a packet takes decisions that test none of that. */
    bool plain;
    bool translated; /* `key` differs from the bytes. */
    uint8_t entry;   /* The chain's port that it came in by. */
    uint8_t steered; /* How many times it was steered.  At least 1 once it has touched state. */
    uint8_t verdict;
    uint8_t to;              /* The port to send it by, or the shard to steer it to. */
    uint8_t fault;           /* The offset of a malformed IP option. */
    uint16_t tci;            /* Of the last VLAN tag that an action removed. */
    uint8_t marks, marks_in; /* cf_mark bits: for the next node, and from the last. */
    uint8_t deferred;        /* The work that an action has left for cf_spawn. */
    union {
        uint32_t datagram;
        uint32_t hit; /* The hit of the lookup at which a first fragment spawns. */
    };
    uint32_t quoted_flow; /* The flow that an ICMP error has been found to be about, or 0. */
    uint32_t next_hop;    /* That of its live route, in network order, or 0. */
};

CF_INLINE uint8_t cf_key_proto(struct cf_key key)
{
    return (uint8_t)(key.rest >> 32);
}

CF_INLINE bool cf_key_equal(struct cf_key a, struct cf_key b)
{
    return ((a.addresses ^ b.addresses) | (a.rest ^ b.rest)) == 0;
}

/* The tuple of the opposite direction, without the bits that flow keys add. */
CF_INLINE struct cf_key cf_key_mirror(struct cf_key key)
{
    uint32_t ports = (uint32_t)key.rest;
    ports = ports << 16 | ports >> 16;
    return (struct cf_key){key.addresses << 32 | key.addresses >> 32,
                           ports | (key.rest & 0xff00000000)};
}

CF_INLINE bool cf_is_fragment(const struct cf_packet *packet)
{
    return cf_load_be16(packet->data + CF_IP_FRAGMENT) & (CF_IP_MF | CF_IP_OFFSET);
}

/* For an IP packet: whether it starts a datagram that has further fragments. */
CF_INLINE bool cf_is_first_fragment(const struct cf_packet *packet)
{
    return (cf_load_be16(packet->data + CF_IP_FRAGMENT) & (CF_IP_MF | CF_IP_OFFSET)) == CF_IP_MF;
}

/* The key of a plain frame, read straight from its bytes. */
CF_INLINE struct cf_key cf_key_of(const uint8_t *frame)
{
    return (struct cf_key){cf_load64(frame + CF_IP_ADDRESSES),
                           cf_load32(frame + CF_IP_OPTIONS) | (uint64_t)frame[CF_IP_PROTO] << 32};
}

/* A program's own conditions for a plain frame. */
struct cf_plain_limits {
    uint32_t longest;
    bool ip_valid;
};

/* Whether the checksum of the IP header that ends at `end` holds. */
CF_INLINE bool cf_ip_checksum_ok(const uint8_t *frame, uint32_t end)
{
    uint64_t sum = 0;
    for (uint32_t at = CF_IP; at < end; at += 4) {
        sum += cf_load32(frame + at);
    }
    return sum % 0xffff == 0;
}

/* Whether the checksum and the IP length are right, so CheckIPHeader would pass it unchanged. */
CF_INLINE bool cf_ip_is_valid(const uint8_t *frame, uint32_t length, uint32_t transport)
{
    return (uint32_t)CF_IP + cf_load_be16(frame + CF_IP_LENGTH) == length &&
           cf_ip_checksum_ok(frame, transport);
}

void cf_packet_parse_exception(struct cf_packet *packet);

/* Sets the key, depth, transport and plain from the bytes, of which there are at least CF_IP. */
CF_INLINE void cf_packet_parse(struct cf_packet *packet, struct cf_plain_limits plain)
{
    const uint8_t *data = packet->data;
    uint32_t length = packet->length;
    packet->translated = false;
    packet->verdict = CF_UNDECIDED;
    if (CF_LIKELY(length >= CF_IP_OPTIONS + 8 && length <= plain.longest)) {
        uint64_t proto = data[CF_IP_PROTO];
        uint32_t exception =
            ((cf_load32(data + CF_ETH_TYPE) & 0xffffff) ^ 0x450008) | /* IPv4, 20 bytes */
            (cf_load16(data + CF_IP_FRAGMENT) & 0xff3f) | (data[0] & 1) |
            ((length < CF_IP_OPTIONS + 20) & (proto == CF_TCP));
        if (CF_LIKELY(exception == 0) &&
            (!plain.ip_valid || cf_ip_is_valid(data, length, CF_IP_OPTIONS))) {
            packet->key = cf_key_of(data);
            packet->depth = (uint16_t)(CF_FIRST + length - CF_IP_OPTIONS);
            packet->transport = CF_IP_OPTIONS;
            packet->plain = true;
            return;
        }
    }
    cf_packet_parse_exception(packet);
}
