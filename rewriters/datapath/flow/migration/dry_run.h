/* Sends a made-up packet of an open connection through a program, to see what would become of it.
 * The trial reads no flow and changes nothing: its caller says which flows there are. */
#pragma once

#include "datapath/flow/migration/creation_sites.h"

enum { CF_MAX_LEGS = 8 };

/* What one flow does to a connection's forward tuple. */
struct cf_leg {
    const struct cf_maker *maker;
    struct cf_key in, out;
};

/* The flows that a connection passes, in order.  Where rewriters are folded there is just one. */
struct cf_passage {
    uint8_t entry;
    uint32_t count;
    struct cf_leg legs[CF_MAX_LEGS];
};

enum cf_outcome {
    CF_ARRIVES,  /* It passes every leg, and leaves. */
    CF_GOES_ON,  /* It passes every leg, and comes to a further rewriter. */
    CF_STOPPED,  /* The chain drops it. */
    CF_DIVERTED, /* It leaves, or is translated, in some other way. */
    CF_UNTOLD,   /* It comes to an action whose choice a trial cannot foresee. */
};

struct cf_trial {
    enum cf_outcome outcome;
    uint32_t legs_passed;
    uint8_t exit;                            /* If it arrives: the port... */
    struct cf_key tuple;                     /* ...and the tuple that it leaves with. */
    const struct cf_carrier_config *carrier; /* If it goes on to a carrier NAT, with that tuple. */
};

/* For a connection of TCP or UDP. */
struct cf_trial cf_try_request(const struct cf_program *program, const struct cf_passage *passage);

/* The answer to a `request` that has arrived comes in where that left. */
struct cf_trial cf_try_reply(const struct cf_program *program, const struct cf_passage *passage,
                             const struct cf_trial *request);
