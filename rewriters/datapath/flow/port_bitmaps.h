/* Remembers which ports are taken towards the few peers whose ports are scarce.
 *
 * A peer is a flow's reply key without the public port.  A port is free if the flow table lacks the
 * whole key, and for most peers the first port that is tried is free.  Where several in a row are
 * taken, the search notes each taken port here, and never tries it again while its flow lives.  A
 * search that finds no port notes that too, so the next refusal costs one lookup.
 *
 * This is a cache.  It may forget that a port is taken, which costs another try, but it must be
 * told of every flow that ends.
 */
#pragma once

#include "datapath/flow/hash_index.h"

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

struct cf_crowds {
    struct cf_key *keys; /* Of each page: its peer, with its number for the port.  Or all zero. */
    struct cf_port_page *pages;
    const struct cf_index *index; /* For its hash. */
    uint32_t count, used;
    uint32_t evictions;
};

bool cf_crowds_init(struct cf_crowds *crowds, uint32_t flows, const struct cf_index *index);
void cf_crowds_destroy(struct cf_crowds *crowds);
size_t cf_crowds_bytes(const struct cf_crowds *crowds);

/* In all of these, the port in `peer` is ignored. */

/* The lowest of `ports` that is not known to be taken, or a number above them all. */
uint32_t cf_crowds_next(const struct cf_crowds *crowds, struct cf_key peer,
                        struct cf_port_set ports);
void cf_crowds_note_taken(struct cf_crowds *crowds, struct cf_key peer, uint32_t port);
void cf_crowds_note_free(struct cf_crowds *crowds, struct cf_key peer, uint32_t port);

/* That all of `ports` are taken.  It holds until a port of the peer is freed. */
void cf_crowds_note_exhausted(struct cf_crowds *crowds, struct cf_key peer,
                              struct cf_port_set ports);
bool cf_crowds_is_exhausted(const struct cf_crowds *crowds, struct cf_key peer,
                            struct cf_port_set ports);
