/* Lets the rules judge a fragmented datagram once, as Linux does by reassembling it.
 *
 * GATHER_FRAGMENTS holds every fragment until its datagram is whole, and then sends the first one
 * on.  If the rules accept that, it comes to RELEASE_FRAGMENTS, which sends the others after it as
 * they came, but with its MAC addresses.  If they do not, the others are dropped a second later.
 *
 * Each source has a bounded share of the space, and displaces only its own datagrams once that is
 * full.  The two directions have separate space, so the outside cannot fill the inside's.
 */
#pragma once

#include "actions/table.h"

enum { CF_MAX_PIECES = 2048, CF_GATHERING_SOURCES = 4096 };

/* One fragment.  Pieces and datagrams have numbers from 1, and 0 ends a list. */
struct cf_piece {
    uint32_t start, end; /* Within the datagram's transport bytes. */
    uint16_t length;     /* Of its frame. */
    uint16_t next;       /* The next of its datagram, in order, or the next free one. */
    bool continues;      /* It came as the highest so far, and directly follows the one before. */
};

struct cf_gathered {
    struct cf_key key;  /* Zero while it is in no source's list. */
    uint32_t size;      /* Its transport bytes, once its last fragment has come. */
    uint32_t held;      /* How many of those are here. */
    uint32_t later_sum; /* The ones' complement sum of all but the first fragment's. */
    uint16_t pieces, piece_count;
    uint16_t source, next; /* The next of its source, which is younger, or the next free one. */
    bool is_whole;
    struct cf_held first; /* The first fragment once it has come, and before that, any. */
};

struct cf_gathering {
    struct {
        uint16_t oldest, piece_count;
    } sources[CF_GATHERING_SOURCES];
    uint16_t pieces_used, free_piece, datagrams_used, free_datagram, victim;
    uint32_t count;
    struct cf_gathered datagrams[CF_MAX_PIECES + 1];
    struct cf_piece pieces[CF_MAX_PIECES + 1];
    uint8_t frames[CF_MAX_PIECES + 1][CF_LONGEST_ORPHAN];
};

/* The datagram of a first fragment that GATHER_FRAGMENTS has sent on, or NULL. */
const struct cf_gathered *cf_whole_datagram(struct cf_engine *engine,
                                            const struct cf_packet *first);

void cf_expire_gathered(struct cf_engine *engine);

/* Both actions first take the fragment to the core of its two addresses. */
cf_apply_fn cf_steer_fragment;
cf_spawn_fn cf_gather_fragment, cf_release_datagram;
