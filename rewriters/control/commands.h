/* What the files that carry out control commands share.  Each returns NULL, or what went wrong. */
#pragma once

#include "io/rewriter.h"

#define CF_NO_MEMORY "there is no memory"
#define CF_NOT_LOADED "no such program is loaded"
#define CF_STOPPING "the rewriter is stopping"

enum { CF_MAX_NUMBERS = 160 };

struct cf_request {
    struct cf_rewriter *rewriter;
    struct cf_state_ids *names;
    struct cf_client *client;
    uint32_t count;
    uint32_t numbers[CF_MAX_NUMBERS]; /* 0 past the count. */
    const uint8_t *body;              /* A 0 follows it. */
    size_t body_size;
    FILE *found;    /* For the items of the answer's list, each with a comma before it. */
    FILE *attached; /* For bytes that follow the answer. */
};

/* commands.c: returns once no worker can still be using what was published before the call. */
void cf_await_new_rounds(const struct cf_rewriter *rewriter);

/* stats_json.c */
extern const char *const cf_drop_names[];
void cf_print_state(const struct cf_rewriter *rewriter, const char *found, size_t attached,
                    FILE *out);

/* cmd_program.c */
const char *cf_load(const struct cf_request *request);
const char *cf_stage(const struct cf_request *request);
const char *cf_activate(const struct cf_request *request);
const char *cf_unload(const struct cf_request *request);
const char *cf_list_hits(const struct cf_request *request);
/* By the first two numbers, a generation and a chain.  NULL if it is not loaded. */
struct cf_program *cf_named_program(const struct cf_request *request);
/* The generation of a chain that is in use, or NULL. */
struct cf_program *cf_active_program(const struct cf_rewriter *rewriter, uint32_t chain);
/* The program in a request like that of `stage`.  Returns NULL and sets `*error` on failure. */
struct cf_program *cf_read_staged(const struct cf_request *request, struct cf_state_ids *names,
                                  const char **error);

/* core_jobs.c: each worker repeats `step` on its own one of `states`, which are `size` bytes apart.
 * After each step this thread calls `collect`, which returns whether another is needed.  False if a
 * worker stopped first. */
typedef bool cf_collect_fn(void *state);
bool cf_sweep_cores(const struct cf_rewriter *rewriter, cf_task_fn *step, cf_collect_fn *collect,
                    void *states, size_t size);

/* flow_migration.c */
const char *cf_hand_over_flows(const struct cf_request *request);
/* Readies the flows of `old` for `new`.  `entries` is as for cf_succession_make.  The flows that
 * other rewriters need are written to `attached`, if that is given. */
const char *cf_begin_handover(const struct cf_request *request, struct cf_program *old,
                              struct cf_program *new, const uint8_t *entries, FILE *attached);
/* Before `old` is unloaded: passes on what its flows have seen since they were copied. */
void cf_renew_copies(const struct cf_rewriter *rewriter, const struct cf_program *old);
/* Removes each of the chain's flows that its active program has no use for. */
void cf_end_handover(const struct cf_rewriter *rewriter, uint32_t chain);
/* Ends the chain's handover in favour of its active program, if one is under way. */
void cf_settle_handover(const struct cf_rewriter *rewriter, uint32_t chain);

/* cmd_assess.c */
const char *cf_assess(const struct cf_request *request);

/* cmd_shards.c, cmd_migrate.c and io/capture.c */
const char *cf_assign(const struct cf_request *request);
void cf_write_state_header(const struct cf_state_ids *names, FILE *out);
const char *cf_export(const struct cf_request *request);
const char *cf_import(const struct cf_request *request);
const char *cf_capture(const struct cf_request *request);

/* natlog/handover.c */
const char *cf_list_spare(const struct cf_request *request);
const char *cf_fetch_spare(const struct cf_request *request);
const char *cf_drop_spare(const struct cf_request *request);
const char *cf_keep_log_file(const struct cf_request *request);

/* holddown/resting.c and holddown/feed.c.  The first two go around a change of catalog. */
void cf_before_change(const struct cf_rewriter *rewriter);
void cf_after_change(struct cf_rewriter *rewriter);
const char *cf_rest_ports(const struct cf_request *request);
const char *cf_hold_ports(const struct cf_request *request);
const char *cf_take_strays(const struct cf_request *request);
const char *cf_ask_for_feed(const struct cf_request *request);

/* cmd_inspect.c */

/* Before a catalog goes live: gives each worker a table if it needs one, and logs the settings. */
const char *cf_prepare_carriers(struct cf_rewriter *rewriter, const struct cf_catalog *catalog);

const char *cf_list_sessions(const struct cf_request *request);
const char *cf_clear_sessions(const struct cf_request *request);
const char *cf_watch_gateways(const struct cf_request *request);
