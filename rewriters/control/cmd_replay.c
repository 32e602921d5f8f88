/* The commands that drive a repeatable run: they set the clock, and say when to receive. */
#include <unistd.h>

#include "control/commands.h"
#include "natlog/log.h"

enum { WAIT_US = 20 };

/* Waits until every frame is finished and no journal is near full, so that runs repeat exactly. */
static void wait_until_idle(const struct cf_rewriter *rewriter)
{
    while (rewriter->settings.stepped && (rewriter->step_count || !cf_handoffs_done(rewriter)) &&
           !rewriter->stopping) {
        usleep(WAIT_US);
    }
    while (cf_log_lags(rewriter->log) && !rewriter->stopping) {
        usleep(WAIT_US);
    }
}

const char *cf_cmd_clock(const struct cf_request *request)
{
    struct cf_rewriter *rewriter = request->rewriter;
    if (request->count < 1 || request->count > 2 || !rewriter->settings.manual_clock) {
        return "clock takes a time in ticks, and needs --manual-clock";
    }
    rewriter->time = ((uint64_t)request->numbers[1] << 32 | request->numbers[0]) * CF_TICK_MS;
    cf_await_new_rounds(rewriter);
    wait_until_idle(rewriter);
    return NULL;
}

const char *cf_cmd_step(const struct cf_request *request)
{
    struct cf_rewriter *rewriter = request->rewriter;
    if (request->count != 2 || request->numbers[0] >= rewriter->device_count ||
        !rewriter->settings.stepped) {
        return "step takes a device and a count, and needs --stepped";
    }
    rewriter->step_device = request->numbers[0];
    rewriter->step_count = request->numbers[1];
    wait_until_idle(rewriter);
    return NULL;
}
