/* Reads what only a device knows: its link, and the frames that it has lost.  Also judges whether
 * it steers, since a NIC may accept rules that match nothing.
 *
 * The control thread does this.  A NIC may take milliseconds to answer, so it is asked a few times
 * a second, and not for each command. */
#include "io/clock.h"
#include "io/rewriter.h"

enum {
    INTERVAL_MS = 250,
    SAMPLE_FRAMES = 1024, /* Steering is judged over at least so many frames. */
    /* One frame in so many may still change cores: those that the switch could not classify. */
    STRAY_RATIO = 8,
};

static void read_device(struct cf_rewriter *rewriter, uint32_t number)
{
    const struct cf_device *device = &rewriter->devices[number];
    struct cf_device_state *state = &rewriter->device_states[number];
    struct rte_eth_stats stats;
    if (rte_eth_stats_get(device->id, &stats) == 0) {
        state->stats = stats;
    }
    /* The heartbeat's thread asks for the links of a bundle. */
    state->has_link =
        cf_is_bundled(rewriter) ? rewriter->links.up >> number & 1 : cf_has_link(device);
}

/* The frames that have come in by a device, other than beacons. */
static int64_t traffic_of(const struct cf_rewriter *rewriter, uint32_t number)
{
    int64_t frames = 0;
    for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
        const struct cf_counters *counters = &rewriter->lcores[i]->counters;
        frames += (int64_t)counters->devices[number].received;
        frames -= (int64_t)counters->devices[number].echoes;
    }
    return frames;
}

/* Cores count the frames that they pass on, but not by device.  So each device that has brought a
 * part of the sample gets the verdict of the whole. */
static void judge_steering(struct cf_rewriter *rewriter)
{
    static int64_t traffic_before[RTE_MAX_ETHPORTS];
    static int64_t passed_on_before;
    int64_t traffic[RTE_MAX_ETHPORTS];
    int64_t sample = 0;
    for (uint32_t n = 0; n < rewriter->device_count; n++) {
        traffic[n] = traffic_of(rewriter, n);
        sample += traffic[n] - traffic_before[n];
    }
    if (sample < SAMPLE_FRAMES) {
        return;
    }
    int64_t passed_on = 0;
    for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
        passed_on += (int64_t)rewriter->lcores[i]->counters.passed_on;
    }
    int64_t strays = passed_on - passed_on_before;
    for (uint32_t n = 0; n < rewriter->device_count; n++) {
        if (traffic[n] > traffic_before[n]) {
            rewriter->device_states[n].hits_owners = strays * STRAY_RATIO <= sample;
        }
        traffic_before[n] = traffic[n];
    }
    passed_on_before = passed_on;
}

void cf_devices_watch(struct cf_rewriter *rewriter)
{
    static uint64_t due;
    uint64_t now = cf_uptime_ms();
    if (now < due) {
        return;
    }
    due = now + INTERVAL_MS;
    for (uint32_t n = 0; n < rewriter->device_count; n++) {
        read_device(rewriter, n);
    }
    judge_steering(rewriter);
}
