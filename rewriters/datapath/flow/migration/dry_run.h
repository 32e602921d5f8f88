/* Sends a made-up packet of an open connection through a program, to see what would become of
 * it.  A dry run reads no flow and changes nothing: its caller says which flows exist.
 * Address sets count as they are now.  A live route may change, so it is unpredictable. */
#pragma once

#include "datapath/flow/migration/creation_sites.h"

enum { CF_MAX_LEGS = 8 };

/* What one flow does to a connection's forward tuple. */
struct cf_leg {
    const struct cf_site *site;
    struct cf_key in, out;
};

/* The flows that a connection passes, in order.  Where rewriters are folded there is just one. */
struct cf_flow_path {
    uint8_t entry;
    uint32_t count;
    struct cf_leg legs[CF_MAX_LEGS];
};

enum cf_dry_run_outcome {
    CF_ARRIVES,       /* It passes every leg, and leaves. */
    CF_REACHES_NAT,   /* It passes every leg, and comes to a further rewriter. */
    CF_STOPPED,       /* The chain drops it. */
    CF_DIVERTED,      /* It leaves, or is translated, in some other way. */
    CF_UNPREDICTABLE, /* It reaches an action whose choice cannot be foreseen. */
};

struct cf_dry_run {
    enum cf_dry_run_outcome outcome;
    uint32_t legs_passed;
    uint8_t exit;                            /* If it arrives, the port that it leaves by. */
    struct cf_key tuple;                     /* Its tuple as it leaves, or reaches a carrier NAT. */
    const struct cf_carrier_config *carrier; /* The carrier NAT that it reaches, or NULL. */
};

/* Runs a TCP or UDP connection's forward packet. */
struct cf_dry_run cf_dry_run_request(const struct cf_tables *tables,
                                     const struct cf_program *program,
                                     const struct cf_flow_path *path);

/* Runs the answer to a `request` that has arrived, from the port by which that left. */
struct cf_dry_run cf_dry_run_reply(const struct cf_tables *tables, const struct cf_program *program,
                                   const struct cf_flow_path *path,
                                   const struct cf_dry_run *request);
