/* Reads a file with a pattern on each line.  docs/foreign.md describes it. */
#pragma once

#include "automaton.h"

/* Exits with a message if the file is not valid.  The patterns last as long as the process. */
size_t patterns_read(const char *path, struct pattern **patterns);
