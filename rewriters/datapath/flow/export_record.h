/* A flow, or a carrier NAT's record, on its way to another rewriter. */
#pragma once

#include "packet/packet.h"

/* A flow's flag: it is for a program that has yet to take over. */
enum { CF_FOR_NEXT_PROGRAM = 1 };

struct cf_export_record {
    struct cf_key keys[2];
    uint32_t ticks; /* How much longer it lives. */
    uint16_t id;    /* A flow's NAT rule, or a carrier NAT's state table. */
    uint8_t kind;   /* An enum cf_kind, but 0 for a flow. */
    uint8_t phase;
    uint8_t flags, shard;
    uint8_t shard_skew; /* Only in a flow. */
    uint8_t unused;
    uint8_t extra[12]; /* A connection's acknowledged numbers, or a lease's nonce. */
};

_Static_assert(sizeof(struct cf_export_record) == 56, "docs/formats.md gives its bytes");
