/* The fuzzer's frames. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { FUZZ_LONGEST = 2100 };

/* Makes what is mostly a sound packet between a few hosts, with some bytes changed, and returns its
 * length.  For a program that `tracks` connections, more of them can open and keep one. */
uint32_t fuzz_frame(uint8_t *frame, bool tracks);
