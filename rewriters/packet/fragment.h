/* Cuts a packet that has stopped at a SPLIT node into pieces (RFC 791, section 3.2). */
#pragma once

#include "packet/packet.h"

/* Writes the piece that starts `*done` bytes into the payload to `piece->data`, which must have
 * room for the whole packet, and readies the piece for the engine.  Start with `*done` at 0.
 * Returns whether another piece follows. */
bool cf_fragment(const struct cf_packet *whole, uint32_t *done, struct cf_packet *piece);
