/* Lets the control thread wait for the lcores, and give them work to do between their bursts. */
#include <unistd.h>

#include "io/rewriter.h"

enum { WAIT_US = 20 };

void cf_await_new_rounds(const struct cf_rewriter *rewriter)
{
    uint64_t seen[CF_MAX_LCORES];
    uint32_t count = rewriter->lcore_count;
    for (uint32_t i = 0; i < count; i++) {
        seen[i] = rewriter->lcores[i]->counters.rounds;
    }
    for (uint32_t i = 0; i < count; i++) {
        while (rewriter->lcores[i]->counters.rounds - seen[i] < 2 && !rewriter->stopping) {
            usleep(WAIT_US);
        }
    }
}

/* Returns once the lcores have finished the frames that are on their rings now. */
static void await_handoffs(const struct cf_rewriter *rewriter)
{
    for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
        const struct rte_ring *ring = rewriter->lcores[i]->handoff_ring;
        uint32_t added = ring->prod.tail;
        while ((int32_t)(ring->cons.tail - added) < 0 && !rewriter->stopping) {
            usleep(WAIT_US);
        }
    }
    cf_await_new_rounds(rewriter);
}

static uint64_t count_stragglers(const struct cf_rewriter *rewriter)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
        sum += rewriter->lcores[i]->counters.stragglers;
    }
    return sum;
}

void cf_switch_tables(struct cf_rewriter *rewriter, struct cf_tables *tables)
{
    tables->previous = rewriter->lcore_count > 1 ? rewriter->tables : NULL;
    rewriter->tables = tables;
    cf_await_new_rounds(rewriter);
    /* No packet starts under the old version now, but a straggler may be handed on again. */
    while (tables->previous) {
        uint64_t before = count_stragglers(rewriter);
        await_handoffs(rewriter);
        if (count_stragglers(rewriter) == before) {
            tables->previous = NULL;
            cf_await_new_rounds(rewriter);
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
