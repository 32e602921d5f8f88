/* The rewriter's own arguments, which follow DPDK's and a "--". */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/sets.h"
#include "packet/packet.h"

struct cf_settings {
    const char *control; /* Path of the Unix socket. */
    const char *log;     /* A folder, or NULL. */
    const char *ipfix;   /* ADDRESS:PORT, or NULL. */
    const char *engine;  /* NULL for the fastest. */
    bool software;       /* Device n is the chain's port n, instead of a link to the switch. */
    bool sleep;
    bool attached;
    bool manual_clock;
    bool stepped;
    uint64_t seed;
    uint32_t flows;
    uint32_t buffers;
    uint32_t buffer_size;
    uint32_t mtu; /* 0 leaves the devices' own. */
    uint32_t burst;
    uint32_t log_size; /* Of one file, in kibibytes. */
    uint32_t log_days; /* 0 keeps every file. */
    uint32_t ipfix_domain;
};

/* Exits with a message if the arguments are wrong. */
struct cf_settings cf_settings_parse(int argc, char **argv);

/* Prints the message and exits with status 2. */
void cf_die(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

extern const char CF_USAGE[];
