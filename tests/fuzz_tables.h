/* The fuzzer's run-time tables. */
#pragma once

#include "datapath/program.h"

enum { FUZZ_HOSTS = 4 };

/* From fuzz_engine.c: the addresses of most frames, and a random number. */
extern const uint8_t fuzz_hosts[FUZZ_HOSTS][4];
uint32_t fuzz_below(uint32_t limit);

/* Edits one of the first `count` tables at random, with next hops that suit the program.  Some
 * edits are malformed, and some run out of memory.  Returns in how many ways the table then differs
 * from a plain list that has had the same edits. */
uint64_t fuzz_edit_table(struct cf_tables *tables, uint32_t count,
                         const struct cf_program *program);
