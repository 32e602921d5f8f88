/* TCP's option for the maximum segment size. */
#pragma once

#include "packet/edit.h"

enum { CF_MSS_OPTION = 2 };

/* Lowers each such option in the first `size` bytes of a TCP header to `most`, and patches the
 * checksum.  Returns whether there is any. */
static inline bool cf_lower_mss(uint8_t *tcp, uint32_t size, uint32_t most)
{
    bool found = false;
    for (uint32_t at = CF_TCP_HEADER; at + 4 <= size && tcp[at];) {
        bool is_mss = tcp[at] == CF_MSS_OPTION && tcp[at + 1] == 4;
        if (is_mss && cf_load_be16(tcp + at + 2) > most) {
            uint8_t lower[2];
            cf_store_be16(lower, most);
            uint16_t change = (uint16_t)(cf_replace(tcp + at + 2, lower, sizeof lower) % 0xffff);
            cf_patch_at(tcp + CF_TCP_CHECKSUM, at % 2 ? __builtin_bswap16(change) : change);
        }
        found |= is_mss;
        at += tcp[at] == 1 || tcp[at + 1] == 0 ? 1U : tcp[at + 1];
    }
    return found;
}
