/* The memory that one core of a rewriter shares with one thread of a worker.
 *
 * There is one ring, and it serves both directions.  The rewriter fills slots and advances `head`.
 * The worker judges them where they lie, in order, and advances `done`.  Both indexes count frames
 * and wrap at 2^32; frame n has slot n % CFW_SLOTS.  Each is stored with release and loaded with
 * acquire ordering, once for a batch of frames.
 *
 * To sleep, the worker exchanges `asleep` for 1, loads `head` again, and if that has not moved
 * waits on `asleep` as a futex.  To wake it, the rewriter stores `head`, exchanges `asleep` for 0,
 * and wakes the futex if it was 1.  Whichever exchange comes second sees what the other side did
 * before its own, so no wake-up is lost.
 *
 * chainfold_worker.h does all of this for a worker in C or C++.
 */
#pragma once

#include <stdint.h>

enum {
    CFW_MAGIC = 0x47524643, /* "CFRG" */
    CFW_VERSION = 1,
    CFW_SLOTS = 1024,
    CFW_UNIT = 64, /* Bytes.  A frame starts at a multiple of it. */
    CFW_UNITS = 16384,
    CFW_SHORTEST = 14,
    CFW_APART = 128, /* Processors fetch cache lines in pairs. */
};

enum cfw_side { CFW_INSIDE, CFW_OUTSIDE };

enum cfw_verdict {
    CFW_DROP,
    CFW_PASS,    /* Out of the other side, as it came.  What was written to it is ignored. */
    CFW_CHANGED, /* Out of the other side, with the bytes and the length that it has now. */
    CFW_ANSWER,  /* Changed as above, and out of the side that it came in by. */
};

struct cfw_slot {
    uint16_t unit;   /* Where the frame starts in `bytes`. */
    uint16_t room;   /* The longest that it may become. */
    uint16_t length; /* The worker may change it. */
    uint8_t side;    /* The side that the frame comes in by. */
    uint8_t verdict; /* The worker sets it. */
};

struct cfw_ring {
    uint32_t head __attribute__((aligned(CFW_APART)));
    uint32_t done __attribute__((aligned(CFW_APART)));
    uint32_t asleep __attribute__((aligned(CFW_APART)));
    struct cfw_slot slots[CFW_SLOTS] __attribute__((aligned(CFW_APART)));
    uint8_t bytes[CFW_UNITS * CFW_UNIT];
};

/* The one message on a worker's socket, which is of type SOCK_SEQPACKET.  With it comes a sealed
 * memfd that holds the rings, one after another.  They serve until either side closes the socket.
 */
struct cfw_greeting {
    uint32_t magic, version;
    uint32_t rings; /* 0 if another worker has them. */
    uint32_t ring_bytes;
};
