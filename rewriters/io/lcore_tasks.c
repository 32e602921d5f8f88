/* Lets the control thread wait for the lcores, and give them work to do between their bursts. */
#include <unistd.h>

#include "io/rewriter.h"

enum { WAIT_US = 20 };

void cf_await_new_rounds(const struct cf_rewriter *rewriter)
{
    for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
        const cf_counter *rounds = &rewriter->lcores[i]->counters.rounds;
        for (uint64_t seen = *rounds; *rounds - seen < 2 && !rewriter->stopping;) {
            usleep(WAIT_US);
        }
    }
}

bool cf_handoffs_done(const struct cf_rewriter *rewriter)
{
    /* A packet is counted in only after whatever it caused is counted out.  So read "in" first. */
    uint64_t in = 0;
    uint64_t out = 0;
    for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
        in += rewriter->lcores[i]->counters.handed_in + rewriter->lcores[i]->counters.returned;
    }
    for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
        out += rewriter->lcores[i]->counters.handed_out + rewriter->lcores[i]->counters.offloaded;
    }
    return in == out;
}

static bool run_on(const struct cf_rewriter *rewriter, cf_set busy, cf_task_fn *task,
                   cf_collect_fn *collect, void *arguments, size_t size)
{
    bool stopped = false;
    CF_FOR_EACH (core, busy) {
        rewriter->lcores[core]->task_argument = (char *)arguments + core * size;
        rewriter->lcores[core]->task = task;
    }
    while (busy) {
        usleep(WAIT_US);
        CF_FOR_EACH (core, busy) {
            struct cf_lcore *lcore = rewriter->lcores[core];
            if (lcore->task && lcore->started) {
                continue;
            }
            stopped |= atomic_exchange(&lcore->task, NULL) != NULL;
            if (!stopped && collect) {
                collect(lcore->task_argument);
            }
            if (!stopped && lcore->task_has_more) {
                lcore->task = task;
            } else {
                busy &= ~((cf_set)1 << core);
            }
        }
    }
    return !stopped;
}

bool cf_lcore_do(struct cf_lcore *lcore, cf_task_fn *task, cf_collect_fn *collect, void *argument)
{
    return run_on(lcore->rewriter, (cf_set)1 << lcore->index, task, collect, argument, 0);
}

bool cf_all_lcores_do(const struct cf_rewriter *rewriter, cf_task_fn *task, cf_collect_fn *collect,
                      void *arguments, size_t size)
{
    return run_on(rewriter, cf_set_of_first(rewriter->lcore_count), task, collect, arguments, size);
}
