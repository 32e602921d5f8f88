/* The table of actions: everything that the rest of the rewriter knows about each of them.
 *
 * An action does to a frame what no header rewrite can express: ARP, ICMP, copies, VLAN tags,
 * carrier NAT.  Other code tests an action's flags and calls its handlers, and never its number.
 * synthesizer/ir/actions.py is the compiler's side of the table.
 */
#pragma once

#include "datapath/engine.h"

/* Each value is the type's width in bits.  A MAC address takes two words, high bits first. */
enum cf_argument_type { CF_BOOL = 1, CF_U6 = 6, CF_U8 = 8, CF_U16 = 16, CF_U32 = 32, CF_U48 = 48 };

struct cf_parameter {
    const char *name; /* NULL if there is no parameter in this place. */
    enum cf_argument_type type;
};

enum cf_action_flag {
    CF_NEEDS_IP = 1 << 0,       /* A frame that is not IPv4 is dropped before the handler runs. */
    CF_SHARDED = 1 << 1,        /* Steers each packet to its state, so a tag may name its node. */
    CF_KEEPS_TUPLE = 1 << 2,    /* A valid packet leaves by output 0 with the same five-tuple. */
    CF_REJECTS = 1 << 3,        /* Drops the packet, and tells its sender. */
    CF_HAIRPINS = 1 << 4,       /* Sends the frame back the way that it came. */
    CF_RESOLVES = 1 << 5,       /* Finds the next hop's MAC address by ARP. */
    CF_CARRIER_NAT = 1 << 6,    /* Translates by a carrier NAT's mappings... */
    CF_INBOUND = 1 << 7,        /* ...from the outside to a subscriber. */
    CF_MAPS_PINGS = 1 << 8,     /* Creates flows for pings. */
    CF_MAPS_ADDRESSES = 1 << 9, /* Creates flows for whole addresses. */
    CF_RELATED = 1 << 10,       /* Follows a NAPT's or load balancer's flows (related/related.h). */
    CF_ROUTES = 1 << 11,        /* Picks an output and a next hop by a run-time table. */
    CF_TRACKS = 1 << 15,        /* Finds or makes a firewall's connection, and changes no byte. */
    CF_STEP_STATE = 1 << 16,    /* Has buckets or a list (filter/states.h). */
};

/* What an action's `apply` handler returns in place of an output's number. */
enum {
    CF_NO_OUTPUT = -1,  /* Dropped, for the reason in the packet's verdict if it has one. */
    CF_MUST_SPAWN = -2, /* The action makes new packets, so cf_spawn must be called. */
    CF_MUST_STEER = -3, /* The action's state is on another core, where it starts again. */
};

/* The owner of the packet buffers.  `send` joins `head` and `tail` into a new frame, which enters
 * the program at `from` with the annotations of `like`. */
struct cf_sink {
    void (*send)(struct cf_sink *sink, const struct cf_packet *like, const struct cf_link *from,
                 const uint8_t *head, uint32_t head_length, const uint8_t *tail,
                 uint32_t tail_length);
};

/* What a burst handler did with a set of frames.  It has given any others their fates itself. */
struct cf_burst_result {
    cf_set forwarded; /* These go on by output 0, or with CF_ROUTES by the burst's `outputs`. */
    cf_set untouched; /* These are left to the slow path. */
    cf_set others;    /* These go on by output 1. */
};

/* Runs once, as the program loads.  Returns NULL, or why the program is refused. */
typedef const char *cf_prepare_fn(struct cf_program *program, struct cf_node *node);
/* Changes the packet in place, after its node's edit.  Returns an output, or a code above. */
typedef int cf_apply_fn(struct cf_engine *engine, struct cf_packet *packet);
/* Sends new packets to `sink`.  The packet itself is used up. */
typedef void cf_spawn_fn(struct cf_engine *engine, const struct cf_packet *packet,
                         struct cf_sink *sink);
/* Makes the node's edit and does the action on plain frames, as far as they need no new state. */
typedef struct cf_burst_result cf_burst_fn(struct cf_engine *engine, struct cf_burst *burst,
                                           cf_set set, const struct cf_node *node);

enum { CF_MAX_PARAMETERS = 8 };

struct cf_action_type {
    const char *name;
    uint32_t flags;
    struct cf_parameter parameters[CF_MAX_PARAMETERS + 1];
    struct cf_parameter rest; /* Any further words, of which there are at least `min_rest`. */
    size_t min_rest;
    cf_prepare_fn *prepare;      /* May be NULL. */
    cf_apply_fn *apply;          /* NULL if every packet goes straight to `spawn`. */
    cf_spawn_fn *spawn;          /* NULL if `apply` never asks for it. */
    cf_burst_fn *burst[CF_ISAS]; /* NULL if only the slow path can do the action. */
};

/* The action with this number in a program file, or NULL. */
const struct cf_action_type *cf_action_type(uint32_t number);

CF_INLINE bool cf_action_has(const struct cf_action *action, uint32_t flags)
{
    return (action->type->flags & flags) == flags;
}
