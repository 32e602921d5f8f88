/* What ARP has learned, and the packets that wait for it.  All its memory is taken at start-up. */
#pragma once

#include "datapath/program.h"

enum {
    CF_NEIGHBOUR_SETS = 8192,
    CF_NEIGHBOUR_WAYS = 8,
    CF_MAX_HELD = 2048,
    CF_LONGEST_HELD = 2000,
    CF_WAITING_SOURCES = 4096,
};

struct cf_neighbour {
    uint64_t key;                   /* The querier's state and the address.  0 is a free place. */
    uint32_t heard, expires, asked; /* In ticks. */
    bool known;
    uint8_t mac[6];
    uint8_t probes;  /* Health probes sent since the last that was answered. */
    uint32_t probed; /* The tick of the latest probe. */
    uint64_t askers; /* The shards whose cores have asked this one for the address. */
};

struct cf_held {
    uint64_t key;    /* The key of the neighbour that it waits for, or 0. */
    uint64_t serial; /* The serial of the packet's program, which may since have been unloaded. */
    uint32_t since;
    struct cf_packet packet;
};

struct cf_neighbours {
    struct cf_neighbour sets[CF_NEIGHBOUR_SETS][CF_NEIGHBOUR_WAYS];
    struct {
        uint16_t second, count;
    } waiting[CF_WAITING_SOURCES]; /* By a hash of the source: packets that found no neighbour. */
    uint32_t next;                 /* The oldest place of `held`, which is a ring. */
    struct cf_held held[CF_MAX_HELD];
    uint8_t frames[CF_MAX_HELD][CF_LONGEST_HELD];
};
