/* Fragments are translated one by one, never put together.  A first fragment leaves a note for the
 * others of its datagram, and any that come before it are held.
 *
 * Each source has a bounded share of the notes and of the held frames, and displaces only its own
 * once that is full.  The two directions share nothing that the outside could fill.
 */
#pragma once

#include "actions/neighbour.h"

enum {
    CF_NOTE_SETS = 8192,
    CF_NOTE_WAYS = 4,
    CF_SOURCES = 4096,
    CF_MAX_ORPHANS = 1024,
    CF_LONGEST_ORPHAN = 9216 + CF_IP, /* A jumbo frame. */
};

/* Where a fragment is.  Inbound ones first meet at a shard that all of them can name. */
enum cf_stage { CF_GOING_OUT, CF_COMING_IN, CF_MEETING };

struct cf_note {
    struct cf_key key;
    uint64_t seen; /* A bit for each offset, hashed, so that a duplicate is not counted. */
    union {
        uint32_t result; /* A carrier NAT's: an address, 0 for a drop, or at the meeting a shard. */
        uint64_t addresses; /* Any other's: the new source and destination. */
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
    struct cf_note notes[2][CF_NOTE_SETS][CF_NOTE_WAYS];
    struct cf_orphans orphans[2];
    uint32_t turn;
    uint8_t frames[2][CF_MAX_ORPHANS + 1][CF_LONGEST_ORPHAN]; /* Of the orphans. */
};

struct cf_engine;
struct cf_sink;

/* The note for an untranslated fragment.  A first fragment always gets one, which is all zero but
 * for its key unless the datagram has been seen before.  A later one may get NULL. */
struct cf_note *cf_note_for(struct cf_engine *engine, const struct cf_packet *packet,
                            enum cf_stage stage);

/* Counts the fragment.  The note ends with its datagram, lest it mislead the next of that number.
 */
void cf_note_passed(struct cf_note *note, const struct cf_packet *packet);

/* Keeps a later fragment that has no note.  Its source may have `most` of them. */
void cf_hold_fragment(struct cf_engine *engine, const struct cf_packet *packet, enum cf_stage stage,
                      uint32_t most);

/* For an untranslated first fragment.  If it is true, the packet is marked for the next call. */
bool cf_is_awaited(struct cf_engine *engine, struct cf_packet *packet, enum cf_stage stage);

/* Gives the held fragments of that packet's datagram to their actions again. */
void cf_release_fragments(struct cf_engine *engine, const struct cf_packet *packet, bool inbound,
                          struct cf_sink *sink);

void cf_expire_fragments(struct cf_engine *engine);
