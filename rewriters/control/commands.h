/* The commands of the control socket, which docs/formats.md describes.
 *
 * To add one, put its name in CF_COMMANDS and write cf_cmd_NAME in the file of its subject.  That
 * function runs on the control thread, and returns NULL or the text of an error.
 */
#pragma once

#include "io/json.h"
#include "io/rewriter.h"

/* clang-format off */
#define CF_COMMANDS(X) \
    X(stats) X(term) X(pulse)                      /* commands.c */ \
    X(load) X(stage) X(activate) X(unload) X(hits) /* cmd_program.c */ \
    X(assess)                                      /* cmd_assess.c */ \
    X(bequeath)                                    /* cmd_flow_migration.c */ \
    X(shards)                                      /* cmd_shards.c */ \
    X(export) X(import)                            /* cmd_export.c */ \
    X(sessions) X(clear)                           /* cmd_sessions.c */ \
    X(connections)                                 /* cmd_connections.c */ \
    X(gateways)                                    /* cmd_gateways.c */ \
    X(table) X(forget) X(page) X(lookup)           /* cmd_tables.c */ \
    X(hops)                                        /* cmd_next_hops.c */ \
    X(address)                                     /* cmd_address.c */ \
    X(capture)                                     /* cmd_capture.c */ \
    X(rest) X(hold) X(held) X(strays)              /* cmd_holddown.c */ \
    X(spare) X(fetch) X(drop) X(keep)              /* cmd_spare_log.c */ \
    X(clock) X(step)                               /* cmd_replay.c */
/* clang-format on */

#define CF_NOT_LOADED "no such program is loaded"
#define CF_STOPPING "the rewriter is stopping"

enum { CF_MAX_NUMBERS = 160 };

struct cf_client {
    uint32_t term;                    /* 0 unless it is a rack's controller. */
    bool wants_heartbeat, wants_feed; /* Another thread then takes over the connection. */
};

struct cf_request {
    struct cf_rewriter *rewriter;
    struct cf_state_ids *names;
    struct cf_client *client;
    uint32_t count;
    uint32_t numbers[CF_MAX_NUMBERS]; /* 0 past the count. */
    const uint8_t *body;              /* A 0 follows it. */
    size_t body_size;
    json_t **found; /* The reply's list of results: see cf_add_found. */
    FILE *attached; /* For bytes that follow the reply. */
};

#define CF_AS_HANDLER(name) const char *cf_cmd_##name(const struct cf_request *request);
CF_COMMANDS(CF_AS_HANDLER)

/* commands.c: runs the command in `line`, and sends its reply.  False if that cannot be sent. */
bool cf_run_command(struct cf_request request, char *line, int socket);
/* Adds `item` to the reply's results, and takes it over. */
void cf_add_found(const struct cf_request *request, json_t *item);

/* stats_json.c: what every reply has besides its results. */
json_t *cf_stats_json(const struct cf_rewriter *rewriter);
extern const char *const cf_drop_names[];
extern const char *const cf_protocol_names[];

/* cmd_program.c: the loaded program whose generation and chain are the request's first two numbers,
 * or NULL. */
struct cf_program *cf_named_program(const struct cf_request *request);
/* The generation of a chain that is in use, or NULL. */
struct cf_program *cf_active_program(const struct cf_rewriter *rewriter, uint32_t chain);
/* The program in a request like that of `stage`.  Returns NULL and sets `*error` on failure. */
struct cf_program *cf_read_staged(const struct cf_request *request, struct cf_state_ids *names,
                                  const char **error);

/* cmd_flow_migration.c: readies the flows of `old` for `new`.  `entries` is a port map, or NULL if
 * ports keep their numbers.  Flows that other rewriters need go to `attached`, if that is given. */
const char *cf_begin_flow_migration(const struct cf_request *request, struct cf_program *old,
                                    struct cf_program *new, const uint8_t *entries, FILE *attached);
/* Before `old` is unloaded: passes on what its flows have seen since they were copied. */
void cf_renew_copies(const struct cf_rewriter *rewriter, const struct cf_program *old);
/* Removes each of the chain's flows that its active program has no use for. */
void cf_end_flow_migration(const struct cf_rewriter *rewriter, uint32_t chain);
/* Ends the chain's migration in favour of its active program, if one is under way. */
void cf_settle_flow_migration(const struct cf_rewriter *rewriter, uint32_t chain);

/* cmd_tables.c: a request about a run-time table.  Its body starts with the name and a 0. */
struct cf_table_request {
    uint64_t identity;
    uint32_t id;           /* If the table is new, this is the next free id, or CF_MAX_TABLES. */
    struct cf_table *live; /* The version that is in effect, or NULL. */
    const uint8_t *rest;   /* The body after the name. */
    size_t rest_size;
};
/* False if the body does not start with a name. */
bool cf_read_table_request(const struct cf_request *request, uint32_t chain,
                           struct cf_table_request *about);
/* Gives up the tables that a client has begun and not ended. */
void cf_drop_drafts(const struct cf_client *client);
json_t *cf_tables_json(const struct cf_rewriter *rewriter);

/* cmd_connections.c: the program's settings for a table of connections, or NULL if it has none. */
const struct cf_conntrack_config *cf_tracker_of(const struct cf_program *program, uint16_t table);
json_t *cf_connection_tables_json(const struct cf_rewriter *rewriter,
                                  const struct cf_program *program);

/* cmd_export.c: writes what precedes the records of exported state. */
void cf_write_state_header(const struct cf_state_ids *names, FILE *out);
