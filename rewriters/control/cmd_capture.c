/* The command that captures one subscriber's frames: see io/capture.h. */
#include "control/commands.h"

enum { MAX_CAPTURED = 100000 };

static json_t *snapshot_json(const struct cf_snapshot *snapshot)
{
    static const char digits[] = "0123456789abcdef";
    char hex[2 * CF_SNAPSHOT + 1] = {0};
    for (size_t i = 0; i < snapshot->length && i < CF_SNAPSHOT; i++) {
        hex[2 * i] = digits[snapshot->bytes[i] >> 4];
        hex[2 * i + 1] = digits[snapshot->bytes[i] & 15];
    }
    return json_pack("{s:I, s:s}", "length", (json_int_t)snapshot->length, "frame", hex);
}

static json_t *captured_json(const struct cf_captured *captured)
{
    uint32_t fate = captured->fate;
    json_t *item =
        json_pack("{s:I, s:I, s:o, s:o}", "microseconds", (json_int_t)captured->microseconds,
                  "entry", (json_int_t)captured->entry, "before", snapshot_json(&captured->before),
                  "after", snapshot_json(&captured->after));
    if (fate >= CF_EXIT) {
        return cf_json_set(item, "exit", json_integer(fate - CF_EXIT));
    }
    if (fate < CF_DROP_COUNT) {
        return cf_json_set(item, "drop", json_string(cf_drop_names[fate]));
    }
    return cf_json_set(item, "onward", json_string(fate == CF_STEER ? "shard" : "service"));
}

/* Hands over what the last capture saw, and starts another unless it is given no room. */
const char *cf_cmd_capture(const struct cf_request *request)
{
    struct cf_rewriter *rewriter = request->rewriter;
    uint32_t room = request->numbers[1];
    struct cf_capture *old[CF_MAX_LCORES] = {0};
    const char *error = NULL;
    if (request->count != 2 || room > MAX_CAPTURED) {
        return "capture takes an address, and up to 100000 frames for each core";
    }
    for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
        struct cf_capture *capture =
            room ? calloc(1, sizeof *capture + room * sizeof *capture->seen) : NULL;
        if (capture) {
            capture->address = __builtin_bswap32(request->numbers[0]);
            capture->room = room;
        } else if (room) {
            error = CF_NO_MEMORY;
        }
        old[i] = atomic_exchange(&rewriter->lcores[i]->wanted_capture, capture);
    }
    cf_await_new_rounds(rewriter);
    for (uint32_t i = 0; i < rewriter->lcore_count && !rewriter->stopping; i++) {
        for (uint32_t n = 0; old[i] && n < old[i]->count; n++) {
            cf_add_found(request, captured_json(&old[i]->seen[n]));
        }
        free(old[i]);
    }
    return error;
}
