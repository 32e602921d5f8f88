#include "io/links.h"

#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "io/rewriter.h"

enum { STREAK = 3 }; /* So many rounds of beacons in a row take a device out of use, or back in. */

struct health {
    uint64_t echoes, received; /* The counts at the last update. */
    uint32_t streak;           /* Rounds in a row that have spoken against `failed`. */
    bool failed;
};

bool cf_is_bundled(const struct cf_rewriter *rewriter)
{
    return rewriter->device_count > 1 && !rewriter->settings.software;
}

/* DPDK's af_packet driver always reports a link, so Linux is asked about its interface. */
static bool linux_has_link(unsigned index)
{
    struct ifreq request = {.ifr_ifindex = (int)index};
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        return true;
    }
    bool found = ioctl(fd, SIOCGIFNAME, &request) == 0 && ioctl(fd, SIOCGIFFLAGS, &request) == 0;
    close(fd);
    return found && request.ifr_flags & IFF_RUNNING;
}

bool cf_has_link(const struct cf_device *device)
{
    struct rte_eth_link link;
    if (device->linux_index) {
        return linux_has_link(device->linux_index);
    }
    return rte_eth_link_get_nowait(device->id, &link) != 0 || link.link_status == RTE_ETH_LINK_UP;
}

/* A bucket keeps its own device while that is in use, so a failure moves no other flow. */
static void use(struct cf_rewriter *rewriter, cf_set devices)
{
    uint8_t listed[RTE_MAX_ETHPORTS];
    uint32_t count = 0;
    CF_FOR_EACH (device, devices) {
        listed[count++] = (uint8_t)device;
    }
    for (uint32_t bucket = 0; count && bucket < CF_LINK_BUCKETS; bucket++) {
        uint32_t own = bucket % rewriter->device_count;
        rewriter->links.devices[bucket] =
            devices >> own & 1 ? (uint8_t)own : listed[bucket / rewriter->device_count % count];
    }
    rewriter->links.in_use = devices;
}

void cf_links_start(struct cf_rewriter *rewriter)
{
    rewriter->links.up = cf_set_of_first(rewriter->device_count);
    use(rewriter, rewriter->links.up);
}

/* Sets `*last` to `count`, and returns whether that changed it. */
static bool has_moved(uint64_t *last, uint64_t count)
{
    bool moved = *last != count;
    *last = count;
    return moved;
}

static void judge(struct health *health, bool silent)
{
    health->streak = silent == health->failed ? 0 : health->streak + 1;
    if (health->streak == STREAK) {
        health->failed = silent;
        health->streak = 0;
    }
}

void cf_links_update(struct cf_rewriter *rewriter, bool overloaded)
{
    static struct health all[RTE_MAX_ETHPORTS];
    cf_set up = 0;
    cf_set echoed = 0;
    cf_set receiving = 0;
    for (uint32_t n = 0; n < rewriter->device_count; n++) {
        uint64_t echoes = 0;
        uint64_t received = 0;
        for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
            echoes += rewriter->lcores[i]->counters.devices[n].echoes;
            received += rewriter->lcores[i]->counters.devices[n].received;
        }
        up |= (cf_set)cf_has_link(&rewriter->devices[n]) << n;
        echoed |= (cf_set)has_moved(&all[n].echoes, echoes) << n;
        receiving |= (cf_set)has_moved(&all[n].received, received) << n;
    }
    /* Silence says nothing about a device if the switch has returned no beacon at all, or if an
     * overload may have crowded its beacon out. */
    cf_set judged = echoed ? echoed | ~(overloaded ? receiving : 0) : 0;
    cf_set working = 0;
    for (uint32_t n = 0; n < rewriter->device_count; n++) {
        if (!(up >> n & 1)) {
            all[n].failed = true;
            all[n].streak = 0;
        } else if (judged >> n & 1) {
            judge(&all[n], !(echoed >> n & 1));
        }
        working |= (cf_set)!all[n].failed << n;
    }
    rewriter->links.up = up;
    if (working || up) {
        use(rewriter, working ? working : up);
    }
}
