/* Takes all the workers through a long job at once, each in brief steps between its bursts. */
#include <unistd.h>

#include "control/commands.h"

enum { WAIT_US = 20 };

bool cf_sweep_cores(const struct cf_rewriter *rewriter, cf_task_fn *step, cf_collect_fn *collect,
                    void *states, size_t size)
{
    cf_set busy = cf_set_of_first(rewriter->worker_count);
    bool stopped = false;
    CF_FOR_EACH (core, busy) {
        rewriter->workers[core]->task_argument = (char *)states + core * size;
        rewriter->workers[core]->task = step;
    }
    while (busy) {
        usleep(WAIT_US);
        CF_FOR_EACH (core, busy) {
            struct cf_worker *worker = rewriter->workers[core];
            if (worker->task && worker->started) {
                continue;
            }
            stopped |= atomic_exchange(&worker->task, NULL) != NULL;
            if (!stopped && collect(worker->task_argument)) {
                worker->task = step;
            } else {
                busy &= ~((cf_set)1 << core);
            }
        }
    }
    return !stopped;
}
