/* The control commands.  docs/formats.md describes them. */
#include <stdlib.h>
#include <unistd.h>

#include "control/commands.h"
#include "natlog/log.h"

enum { WAIT_US = 20 };

void cf_await_new_rounds(const struct cf_rewriter *rewriter)
{
    for (uint32_t i = 0; i < rewriter->worker_count; i++) {
        const cf_counter *rounds = &rewriter->workers[i]->counters.rounds;
        for (uint64_t seen = *rounds; *rounds - seen < 2 && !rewriter->stopping;) {
            usleep(WAIT_US);
        }
    }
}

/* So that runs repeat: waits for every step and hand-off, and lets no journal fill. */
static void settle(const struct cf_rewriter *rewriter)
{
    while (rewriter->settings.stepped && (rewriter->step_count || !cf_hand_offs_done(rewriter)) &&
           !rewriter->stopping) {
        usleep(WAIT_US);
    }
    while (cf_log_lags(rewriter->log) && !rewriter->stopping) {
        usleep(WAIT_US);
    }
}

static const char *set_clock(const struct cf_request *request)
{
    struct cf_rewriter *rewriter = request->rewriter;
    if (request->count < 1 || request->count > 2 || !rewriter->settings.manual_clock) {
        return "clock takes a time in ticks, and needs --manual-clock";
    }
    rewriter->time =
        ((uint64_t)request->numbers[1] << 32 | request->numbers[0]) * (1000 / CF_TICKS_PER_SECOND);
    cf_await_new_rounds(rewriter);
    settle(rewriter);
    return NULL;
}

static const char *step(const struct cf_request *request)
{
    struct cf_rewriter *rewriter = request->rewriter;
    if (request->count != 2 || request->numbers[0] >= rewriter->device_count ||
        !rewriter->settings.stepped) {
        return "step takes a device and a count, and needs --stepped";
    }
    rewriter->step_device = request->numbers[0];
    rewriter->step_count = request->numbers[1];
    settle(rewriter);
    return NULL;
}

/* From then on, a controller with a lower term can do nothing. */
static const char *take_term(const struct cf_request *request)
{
    if (request->count != 1 || request->numbers[0] < request->rewriter->term) {
        return "a newer controller is in charge";
    }
    request->client->term = request->rewriter->term = request->numbers[0];
    return NULL;
}

static const char *ask_for_pulse(const struct cf_request *request)
{
    request->client->wants_pulse = true;
    return NULL;
}

static const char *do_nothing(const struct cf_request *request)
{
    (void)request;
    return NULL;
}

static const char *run(struct cf_request *request, char *line)
{
    static const struct {
        const char *name;
        const char *(*run)(const struct cf_request *);
    } commands[] = {
        {"stats", do_nothing},
        {"load", cf_load},
        {"stage", cf_stage},
        {"assess", cf_assess},
        {"bequeath", cf_hand_over_flows},
        {"activate", cf_activate},
        {"unload", cf_unload},
        {"shards", cf_assign},
        {"export", cf_export},
        {"import", cf_import},
        {"term", take_term},
        {"pulse", ask_for_pulse},
        {"hits", cf_list_hits},
        {"capture", cf_capture},
        {"sessions", cf_list_sessions},
        {"clear", cf_clear_sessions},
        {"rest", cf_rest_ports},
        {"hold", cf_hold_ports},
        {"held", cf_ask_for_feed},
        {"strays", cf_take_strays},
        {"gateways", cf_watch_gateways},
        {"spare", cf_list_spare},
        {"fetch", cf_fetch_spare},
        {"drop", cf_drop_spare},
        {"keep", cf_keep_log_file},
        {"clock", set_clock},
        {"step", step},
    };
    char *at = line + strcspn(line, " ");
    bool more = *at != '\0';
    *at = '\0';
    while (more) {
        char *start = at + 1;
        unsigned long long number = strtoull(start, &at, 10);
        if (at == start || number > UINT32_MAX || request->count == CF_MAX_NUMBERS ||
            (*at && *at != ' ')) {
            return "a command takes up to 160 numbers, with one space before each";
        }
        request->numbers[request->count++] = (uint32_t)number;
        more = *at != '\0';
    }
    if (request->client->term && request->client->term < request->rewriter->term) {
        return "a newer controller is in charge";
    }
    for (size_t i = 0; i < RTE_DIM(commands); i++) {
        if (strcmp(line, commands[i].name) == 0) {
            return commands[i].run(request);
        }
    }
    return "unknown command";
}

void cf_command(struct cf_rewriter *rewriter, struct cf_client *client, char *line,
                const uint8_t *body, size_t body_size, FILE *answer)
{
    static struct cf_state_ids names;
    char *found = NULL;
    char *attached = NULL;
    size_t found_size = 0;
    size_t attached_size = 0;
    struct cf_request request = {.rewriter = rewriter,
                                 .names = &names,
                                 .client = client,
                                 .body = body,
                                 .body_size = body_size,
                                 .found = open_memstream(&found, &found_size),
                                 .attached = open_memstream(&attached, &attached_size)};
    const char *error = request.found && request.attached ? run(&request, line) : CF_NO_MEMORY;
    if (request.found && (ferror(request.found) | fclose(request.found))) {
        error = CF_NO_MEMORY;
    }
    if (request.attached && (ferror(request.attached) | fclose(request.attached))) {
        error = CF_NO_MEMORY;
    }
    if (error) {
        (void)fprintf(answer, "{\"error\":\"%s\"}\n", error);
    } else {
        cf_print_state(rewriter, found, attached_size, answer);
        (void)fwrite(attached, 1, attached_size, answer);
    }
    free(found);
    free(attached);
}
