/* Caches which ports are taken towards the few peers whose ports are scarce.
 *
 * A peer is a flow's reply key without the public port.  For most peers the first port that is
 * tried is free.  Where several in a row are taken, the search notes each taken port here, and
 * does not try it again while its flow lives.  A search that finds no port notes that too, so
 * the next refusal costs one lookup.
 *
 * The cache may forget that a port is taken, which costs another try, but it must be told of
 * every flow that ends.
 */
#pragma once

#include "datapath/flow/store.h"

enum { CF_PAGE_WORDS = 8, CF_PAGE_PORTS = 64 * CF_PAGE_WORDS };

/* One bit for each of 512 ports that is known to be taken. */
struct cf_port_page {
    uint64_t words[CF_PAGE_WORDS];
};

/* The ports from `low` to `high` that are among `shards` by their low six bits. */
struct cf_port_set {
    uint32_t low, high;
    uint64_t shards;
};

struct cf_port_bitmaps {
    /* Each page's peer, with the page number as the port.  Zero if the page is unused. */
    struct cf_key *keys;
    struct cf_port_page *pages;
    const struct cf_index *index; /* For its hash. */
    uint32_t count, used;
    uint32_t evictions;
};

bool cf_bitmaps_init(struct cf_port_bitmaps *bitmaps, struct cf_store *flows);

/* In all of these, the port in `peer` is ignored. */

/* The lowest of `ports` that is not known to be taken, or a number above them all. */
uint32_t cf_bitmaps_next(const struct cf_port_bitmaps *bitmaps, struct cf_key peer,
                         struct cf_port_set ports);
void cf_bitmaps_note_taken(struct cf_port_bitmaps *bitmaps, struct cf_key peer, uint32_t port);

/* Notes that all of `ports` are taken.  That holds until a port of the peer is freed. */
void cf_bitmaps_note_exhausted(struct cf_port_bitmaps *bitmaps, struct cf_key peer,
                               struct cf_port_set ports);
bool cf_bitmaps_is_exhausted(const struct cf_port_bitmaps *bitmaps, struct cf_key peer,
                             struct cf_port_set ports);
