#include "io/clock.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "holddown/holddown.h"

/* NTP slews the wall clock and the uptime alike, so only a step moves one against the other.
 * Smaller steps are noted once they add up to this. */
enum { LEAST_STEP_MS = 50 };

/* The steps so far, the latest first.  None is ever changed or freed, so readers need no lock. */
struct step {
    uint64_t from; /* In steady time. */
    int64_t total;
    const struct step *earlier;
};

static _Atomic(const struct step *) latest;

static uint64_t read_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

uint64_t cf_uptime_ms(void)
{
    return read_ms(CLOCK_BOOTTIME);
}

uint64_t cf_uptime_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t cf_wall_ms(void)
{
    return read_ms(CLOCK_REALTIME);
}

static struct cf_boot_id boot_id;

struct cf_boot_id cf_boot_id(void)
{
    return boot_id;
}

/* Reads again if the thread lost its processor between the two clocks, which looks like a step. */
static int64_t wall_less_uptime(void)
{
    for (;;) {
        uint64_t before = cf_uptime_ms();
        uint64_t wall = cf_wall_ms();
        if (cf_uptime_ms() - before <= 1) {
            return (int64_t)(wall - before);
        }
    }
}

int64_t cf_stepped_at(uint64_t time)
{
    const struct step *step = latest;
    while (step && step->from > time) {
        step = step->earlier;
    }
    return step ? step->total : 0;
}

static void note_step(const struct cf_rewriter *rewriter, uint64_t time)
{
    int64_t total = wall_less_uptime() - (int64_t)rewriter->booted;
    if (llabs(total - cf_stepped_at(time)) < LEAST_STEP_MS) {
        return;
    }
    struct step *step = malloc(sizeof *step);
    if (step) { /* Without memory, the next tick tries again. */
        *step = (struct step){time, total, latest};
        latest = step;
    }
}

/* A step is noted before the first time that it applies to is published. */
static void tick(struct cf_rewriter *rewriter)
{
    uint64_t time = rewriter->booted + cf_uptime_ms() / CF_TICK_MS * CF_TICK_MS;
    if (time != rewriter->time) {
        note_step(rewriter, time);
        rewriter->time = time;
    }
}

void cf_clock_start(struct cf_rewriter *rewriter)
{
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (!file || fscanf(file, "%36s", boot_id.text) != 1) {
        cf_die("cannot read /proc/sys/kernel/random/boot_id; mount /proc");
    }
    (void)fclose(file);
    if (!rewriter->settings.manual_clock) {
        rewriter->booted = (uint64_t)wall_less_uptime();
        tick(rewriter);
    }
}

void *cf_clock_main(void *argument)
{
    struct cf_rewriter *rewriter = argument;
    while (!rewriter->stopping && !rewriter->settings.manual_clock) {
        tick(rewriter);
        cf_holddown_mark_alive(rewriter->holddown, cf_tick_at(rewriter, rewriter->time));
        usleep(1000 * (CF_TICK_MS - cf_uptime_ms() % CF_TICK_MS));
    }
    return NULL;
}
