/* The commands with which a controller passes held ports between rewriters: see holddown.h. */
#include "control/commands.h"
#include "holddown/state.h"

const char *cf_cmd_hold(const struct cf_request *request)
{
    struct cf_holddown *held = request->rewriter->holddown;
    struct cf_hold_clock theirs = {request->numbers[0], (int32_t)request->numbers[1]};
    size_t count = request->body_size / sizeof(struct cf_hold);
    if (request->count != 2 || request->body_size % sizeof(struct cf_hold)) {
        return "hold takes two numbers of ticks, and four words for each run of ports";
    }
    return !held || cf_holddown_inherit(held, request->body, count, theirs) ? NULL : CF_NO_MEMORY;
}

const char *cf_cmd_rest(const struct cf_request *request)
{
    struct {
        uint32_t address, proto, first, last, seconds, chain;
    } run;
    if (request->body_size % sizeof run) {
        return "rest takes six words for each run of ports";
    }
    struct cf_holddown *held = request->rewriter->holddown;
    struct cf_holds holds = {0};
    bool good = true;
    for (size_t at = 0; good && at < request->body_size; at += sizeof run) {
        memcpy(&run, request->body + at, sizeof run);
        struct cf_hold hold = {.address = run.address,
                               .first = (uint16_t)run.first,
                               .last = (uint16_t)run.last,
                               .until = run.seconds % (1 << 27) * CF_TICKS_PER_SECOND,
                               .proto = (uint8_t)run.proto,
                               .chain = run.chain == UINT32_MAX ? CF_EVERY_CHAIN : run.chain};
        good = cf_holds_add(&holds, hold);
    }
    good = good &&
           (!held || cf_holddown_inherit(held, holds.all, holds.count, (struct cf_hold_clock){0}));
    free(holds.all);
    return good ? NULL : CF_NO_MEMORY;
}

const char *cf_cmd_strays(const struct cf_request *request)
{
    struct cf_holddown *held = request->rewriter->holddown;
    if (held && held->displaced.count) {
        cf_add_found(request, json_pack("{s:I}", "now", (json_int_t)cf_holddown_now(held)));
        (void)fwrite(held->displaced.all, sizeof *held->displaced.all, held->displaced.count,
                     request->attached);
        held->displaced.count = 0;
    }
    return NULL;
}

const char *cf_cmd_held(const struct cf_request *request)
{
    request->client->wants_feed = request->rewriter->holddown != NULL;
    return request->rewriter->holddown ? NULL : "without --log it hands out no ports";
}
