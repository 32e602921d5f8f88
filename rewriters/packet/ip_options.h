/* Walks a list of IP options. */
#pragma once

#include <stdint.h>

enum { CF_OPTION_END = 0, CF_OPTION_NOP = 1, CF_OPTION_COPIED = 0x80 };

/* The size of the option at `option`: 0 at the end of the list, and -1 if it is malformed. */
static inline int cf_option_size(const uint8_t *option, const uint8_t *end)
{
    if (option >= end || option[0] == CF_OPTION_END) {
        return 0;
    }
    if (option[0] == CF_OPTION_NOP) {
        return 1;
    }
    return end - option < 2 || option[1] < 2 || option[1] > end - option ? -1 : option[1];
}
