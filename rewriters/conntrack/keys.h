/* A connection has one key for both directions: the tuple that its outbound packets have.
 *
 * An ICMP query has its identifier in place of the inside port, and its request's type and code in
 * place of the outside port.  Other protocols than these, TCP and UDP have no ports.  The top 24
 * bits are:
 *
 *     48 and up: a one, and the table    42: an outside host asks    40 and 41: the shard source
 */
#pragma once

#include "conntrack/config.h"

#define CF_ASKED_FROM_OUTSIDE ((uint64_t)1 << 42)

CF_INLINE uint64_t cf_connection_space(uint16_t table, enum cf_shard_source source)
{
    return (uint64_t)(1 << 15 | table) << 48 | (uint64_t)source << 40;
}

/* Takes a key's `rest`, or a space. */
CF_INLINE enum cf_shard_source cf_shard_source_of(uint64_t space)
{
    return space >> 40 & 3;
}

CF_INLINE uint32_t cf_connection_shard(struct cf_key key)
{
    uint32_t source = cf_shard_source_of(key.rest);
    uint32_t last_byte = (uint32_t)(key.addresses >> (source == CF_BY_INSIDE ? 24 : 56));
    return source == CF_BY_NOTHING ? 0 : last_byte % CF_SHARDS;
}

/* The key of a packet's tuple, which has its ports as a key has them. */
CF_INLINE struct cf_key cf_connection_key(struct cf_key tuple, uint64_t space, bool inbound)
{
    struct cf_key key = inbound ? cf_key_mirror(tuple) : tuple;
    key.rest |= space;
    return key;
}

/* The shard of any connection between a packet's two addresses. */
CF_INLINE uint32_t cf_shard_between(const struct cf_conntrack_config *config, struct cf_key tuple)
{
    return cf_connection_shard(cf_connection_key(tuple, config->space, config->inbound));
}

/* What a packet's first transport bytes say of it. */
enum cf_message {
    CF_UNTRACKABLE, /* It is cut short, or is ICMP of no kind below. */
    CF_MAY_OPEN,    /* An ICMP request, or any packet of another protocol. */
    CF_ICMP_REPLY,
    CF_ICMP_ERROR,
};

/* Finds the key of a packet that has these addresses and this protocol, and `size` transport bytes.
 * The key of an error, or of what is untrackable, has no ports. */
enum cf_message cf_read_connection_key(struct cf_key tuple, const uint8_t *transport, uint32_t size,
                                       uint64_t space, bool inbound, struct cf_key *key);
