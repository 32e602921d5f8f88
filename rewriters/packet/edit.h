/* The one write: the translated tuple, the TTL and the MAC addresses, with checksums patched once.
 *
 * Checksums are adjusted (RFC 1624), never recomputed, so a wrong one stays wrong.  Sums are taken
 * over words as they lie in memory, which RFC 1071 shows to be independent of byte order.
 */
#pragma once

#include "packet/packet.h"

struct cf_edit {
    cf_words ethernet; /* New values for the frame's first bytes... */
    cf_words kept;     /* ...and a mask of those to leave. */
    uint8_t ttl;       /* How much to subtract. */
    bool sets_ethernet, sets_tuple;
    struct cf_key tuple; /* New values for the key, and a mask of the bits to leave. */
    struct cf_key tuple_kept;
    uint32_t gateway_count;
    const uint32_t *gateways; /* For each: a count, then that many addresses in host order. */
};

/* The TTL that a packet needs to survive so many hops. */
CF_INLINE uint32_t cf_least_ttl(uint32_t hops)
{
    return hops ? hops + 1 : 0;
}

/* Fills in the IP options for each gateway in turn.  False if one is malformed. */
bool cf_options_fill(struct cf_packet *packet, const struct cf_edit *edit);

/* Whether cf_options_fill would succeed.  It changes nothing. */
bool cf_options_pass(const struct cf_packet *packet, const struct cf_edit *edit);

/* Like cf_options_fill, for one gateway's addresses in host order.  A failure sets `fault`. */
bool cf_options_fill_for(struct cf_packet *packet, const uint32_t *addresses, uint32_t count);

/* Recomputes the IP checksum of a frame whose IP header is whole. */
void cf_checksum_header(uint8_t *frame);

/* `change` is a sum of new words and of the complements of the old. */
CF_INLINE uint16_t cf_checksum_patch(uint16_t checksum, uint32_t change)
{
    /* Adding a number to itself with its halves swapped leaves their sum, carry and all, on top. */
    uint32_t sum = (checksum ^ 0xffffU) + change;
    return (uint16_t)(~(sum + (sum << 16 | sum >> 16)) >> 16);
}

/* The ones' complement sum of the words, as a change for cf_checksum_patch. */
uint32_t cf_sum(const uint8_t *bytes, size_t size);

/* As cf_sum, for the pseudo-header of a TCP or UDP segment of `length` bytes. */
uint32_t cf_pseudo_sum(const uint8_t *frame, uint32_t length);

/* Overwrites an even number of bytes.  Returns the change to any checksum over them. */
uint32_t cf_replace(uint8_t *at, const void *bytes, size_t size);

CF_INLINE void cf_patch_at(uint8_t *checksum, uint32_t change)
{
    cf_store16(checksum, cf_checksum_patch(cf_load16(checksum), change));
}

/* Sets the address at this offset of the frame, and patches the IP and TCP or UDP checksums. */
void cf_set_address(struct cf_packet *packet, uint32_t at, uint32_t address);

/* What rewriting a tuple does to each checksum. */
struct cf_changes {
    uint16_t header, transport;
};

CF_INLINE struct cf_changes cf_changes_of(struct cf_key from, struct cf_key to)
{
    uint64_t removed = ~from.addresses;
    uint64_t header = (removed & 0xffffffff) + (removed >> 32) + (to.addresses & 0xffffffff) +
                      (to.addresses >> 32);
    uint64_t transport = header + (uint32_t)~from.rest + (uint32_t)to.rest;
    return (struct cf_changes){(uint16_t)(header % 0xffff), (uint16_t)(transport % 0xffff)};
}

CF_INLINE void cf_write_ports(uint8_t *transport, uint32_t ports, uint32_t change, bool udp)
{
    /* No branch picks the offset, because a mix of TCP and UDP would mispredict it. */
    uint8_t *at = transport + CF_TCP_CHECKSUM - (size_t)udp * (CF_TCP_CHECKSUM - CF_UDP_CHECKSUM);
    uint16_t old = cf_load16(at);
    uint16_t sum = cf_checksum_patch(old, change);
    /* RFC 768: in UDP, zero means no checksum, and a computed zero is sent as all ones. */
    if (CF_UNLIKELY((uint32_t)old * sum == 0) && udp) {
        sum = old ? 0xffff : 0;
    }
    cf_store32(transport, ports);
    cf_store16(at, sum);
}

CF_INLINE void cf_patch_header(uint8_t *frame, uint32_t change)
{
    cf_patch_at(frame + CF_IP_CHECKSUM, change);
}

/* Subtracts from the TTL, and patches the header's checksum for that and for `change`. */
CF_INLINE void cf_write_ttl(uint8_t *frame, uint32_t hops, uint32_t change)
{
    frame[CF_IP_TTL] = (uint8_t)(frame[CF_IP_TTL] - hops);
    cf_patch_header(frame, 0xffff - hops + change);
}

/* cf_write_ttl with no other change, on the word that holds the TTL and the checksum.  The TTL must
 * be more than `hops`.  The checksum rises by as much as the TTL falls, and wraps at 0xffff. */
CF_INLINE uint32_t cf_ttl_word_after(uint32_t word, uint32_t hops)
{
    uint32_t wrapped;
    bool wraps = __builtin_add_overflow(word, 0xffff * hops + 0x10000, &wrapped);
    return wraps ? wrapped : wrapped - 0x10000;
}

/* For a frame of at least 16 bytes. */
CF_INLINE void cf_write_ethernet(uint8_t *frame, cf_words kept, cf_words values)
{
    cf_words ethernet;
    memcpy(&ethernet, frame, sizeof ethernet);
    ethernet = (ethernet & kept) | values;
    memcpy(frame, &ethernet, sizeof ethernet);
}

/* Writes the key's tuple into the bytes.  Returns the change that the IP checksum needs. */
uint32_t cf_write_tuple(struct cf_packet *packet);

/* Returns CF_SEND, or why the packet is dropped. */
enum cf_verdict cf_edit_apply(struct cf_packet *packet, const struct cf_edit *edit);
