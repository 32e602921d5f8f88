/* Fragments are translated one by one, and never reassembled.  A first fragment leaves an entry
 * for the others of its datagram.  Any that come before it, the orphans, are held until it does.
 *
 * Each source has a bounded share of the entries and of the held frames, and displaces only its
 * own once that is full.  The two directions have separate space, so the outside cannot fill the
 * inside's.
 */
#pragma once

#include "actions/neighbour.h"

enum {
    CF_DATAGRAM_SETS = 8192,
    CF_DATAGRAM_WAYS = 4,
    CF_SOURCES = 4096,
    CF_MAX_ORPHANS = 1024,
    CF_LONGEST_ORPHAN = 9216 + CF_IP, /* A jumbo frame. */
};

/* Where a fragment is looked up.  A carrier NAT's inbound ones first go to a rendezvous shard,
 * which each of them can compute from its IP header. */
enum cf_stage { CF_GOING_OUT, CF_COMING_IN, CF_RENDEZVOUS };

struct cf_datagram {
    struct cf_key key;
    uint64_t seen; /* A bit for each offset, hashed, so that a duplicate is not counted. */
    union {
        /* For a carrier NAT: the new address, 0 for a drop, or at the rendezvous, a shard. */
        uint32_t result;
        uint64_t addresses; /* For other NATs: the new source and destination. */
    };
    uint32_t since;
    uint32_t bytes, total;
    uint16_t identification;
};

struct cf_orphan {
    struct cf_held held; /* Its key is the datagram's mark. */
    uint16_t next;
};

struct cf_orphans {
    struct {
        uint16_t first, last, count;
    } queues[CF_SOURCES];
    uint16_t used, free, victim;
    uint32_t count;
    struct cf_orphan all[CF_MAX_ORPHANS + 1]; /* From 1. */
};

struct cf_fragments {
    struct cf_datagram entries[2][CF_DATAGRAM_SETS][CF_DATAGRAM_WAYS];
    struct cf_orphans orphans[2];
    uint32_t turn;
    uint8_t frames[2][CF_MAX_ORPHANS + 1][CF_LONGEST_ORPHAN]; /* The orphans' bytes. */
};

struct cf_engine;
struct cf_sink;

/* The entry for an untranslated fragment.  A first fragment always gets one, which is zero but
 * for its key unless the datagram has been seen before.  A later fragment may get NULL. */
struct cf_datagram *cf_datagram_for(struct cf_engine *engine, const struct cf_packet *packet,
                                    enum cf_stage stage);

/* Counts the fragment.  The entry ends with its datagram, so that it cannot mislead the next
 * datagram with the same identification. */
void cf_datagram_count(struct cf_datagram *entry, const struct cf_packet *packet);

/* Holds a later fragment that has no entry.  Its source may have `most` of them. */
void cf_hold_fragment(struct cf_engine *engine, const struct cf_packet *packet, enum cf_stage stage,
                      uint32_t most);

/* Whether fragments may be waiting for this untranslated first fragment.  It also marks the
 * packet for cf_release_fragments. */
bool cf_is_awaited(struct cf_engine *engine, struct cf_packet *packet, enum cf_stage stage);

/* Gives the held fragments of that packet's datagram to their actions again. */
void cf_release_fragments(struct cf_engine *engine, const struct cf_packet *packet, bool inbound,
                          struct cf_sink *sink);

void cf_expire_fragments(struct cf_engine *engine);

/* Whether a later fragment would overwrite part of a TCP header (RFC 1858). */
CF_INLINE bool cf_overlaps_tcp_header(const struct cf_packet *packet)
{
    uint32_t offset = 8U * (cf_load_be16(packet->data + CF_IP_FRAGMENT) & CF_IP_OFFSET);
    return cf_key_proto(packet->key) == CF_TCP && offset < 20;
}
