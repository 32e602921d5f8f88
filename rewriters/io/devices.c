/* Sets up devices.  Each lcore has a transmit queue of its own on each device, and a receive queue
 * where the device has enough. */
#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_errno.h>

#include "io/pools.h"

enum { DESCRIPTORS = 1024 };

static void check(int status, uint16_t id, const char *doing)
{
    if (status < 0) {
        cf_die("device %u: cannot %s: %s", id, doing, rte_strerror(-status));
    }
}

static void configure_device(const struct cf_rewriter *rewriter, struct cf_device *device)
{
    const struct cf_settings *settings = &rewriter->settings;
    uint16_t id = device->id;
    uint16_t lcores = (uint16_t)rewriter->lcore_count;
    struct rte_eth_dev_info info;
    check(rte_eth_dev_info_get(id, &info), id, "query it");
    check(rte_eth_dev_get_name_by_port(id, device->name), id, "name it");
    if (info.max_tx_queues < lcores) {
        cf_die("device %u has %u transmit queues for %u cores; add queues or use fewer cores", id,
               info.max_tx_queues, lcores);
    }
    device->driver = cf_driver_named(info.driver_name);
    device->linux_index = strcmp(info.driver_name, "net_af_packet") == 0 ? info.if_index : 0;
    device->rx_queues = settings->stepped ? 1 : RTE_MIN(lcores, info.max_rx_queues);

    struct rte_eth_conf config = {.rxmode.mtu = settings->mtu};
    if (cf_needs_segments(settings)) {
        config.rxmode.offloads = info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER;
    }
    /* RSS spreads what no rule steers.  A packet whose state is elsewhere is handed over.  To i40e,
     * IP alone means neither TCP nor UDP.  A NIC that cannot see IP behind a label may still hash
     * the tag, which names the shard. */
    uint64_t hashed =
        info.flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_NONFRAG_IPV4_TCP |
                                       RTE_ETH_RSS_NONFRAG_IPV4_UDP | RTE_ETH_RSS_VLAN);
    if (device->rx_queues > 1 && hashed) {
        config.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        config.rx_adv_conf.rss_conf.rss_hf = hashed;
    }
    int status = rte_eth_dev_configure(id, device->rx_queues, lcores, &config);
    if (status == -EINVAL && settings->mtu > RTE_ETHER_MTU) {
        cf_die("device %s refused its settings, with --mtu %u; %s", device->name, settings->mtu,
               device->linux_index ? "leave that out, and set the MTU with `ip link`"
                                   : "DPDK's lines above give its limit");
    }
    check(status, id, "configure it");
    device->rx_descriptors = DESCRIPTORS;
    device->tx_descriptors = DESCRIPTORS;
    check(rte_eth_dev_adjust_nb_rx_tx_desc(id, &device->rx_descriptors, &device->tx_descriptors),
          id, "size its queues");
}

static void start_device(const struct cf_rewriter *rewriter, const struct cf_device *device)
{
    uint16_t id = device->id;
    unsigned socket = (unsigned)rte_eth_dev_socket_id(id);
    for (uint16_t queue = 0; queue < (uint16_t)rewriter->lcore_count; queue++) {
        if (queue < device->rx_queues) {
            check(rte_eth_rx_queue_setup(id, queue, device->rx_descriptors, socket, NULL,
                                         rewriter->pool),
                  id, "set up a receive queue");
        }
        check(rte_eth_tx_queue_setup(id, queue, device->tx_descriptors, socket, NULL), id,
              "set up a transmit queue");
    }
    check(rte_eth_dev_start(id), id, "start it");
    int status = rte_eth_promiscuous_enable(id);
    check(status == -ENOTSUP ? 0 : status, id, "make it promiscuous");
}

static bool has_port(const char *device)
{
    for (uint16_t id = 0; id < RTE_MAX_ETHPORTS; id++) {
        struct rte_eth_dev_info info;
        if (rte_eth_dev_is_valid_port(id) && rte_eth_dev_info_get(id, &info) == 0 &&
            strcmp(rte_dev_name(info.device), device) == 0) {
            return true;
        }
    }
    return false;
}

/* DPDK goes on without a --vdev that fails, and the devices after it would then take its ports. */
static void check_virtual_devices(void)
{
    struct rte_devargs *asked;
    RTE_EAL_DEVARGS_FOREACH("vdev", asked)
    {
        if (!has_port(asked->name)) {
            cf_die("--vdev %s did not start as a network device; check its arguments, and see "
                   "DPDK's messages above",
                   asked->name);
        }
    }
}

void cf_devices_configure(struct cf_rewriter *rewriter)
{
    cf_pci_check();
    check_virtual_devices();
    uint16_t id;
    RTE_ETH_FOREACH_DEV (id) {
        rewriter->devices[rewriter->device_count++].id = id;
    }
    if (rewriter->device_count == 0) {
        cf_die("there is no device; bind a NIC to DPDK, or give --vdev");
    }
    for (uint32_t i = 0; i < rewriter->device_count; i++) {
        configure_device(rewriter, &rewriter->devices[i]);
    }
}

void cf_devices_start(struct cf_rewriter *rewriter)
{
    cf_pools_make(rewriter);
    for (uint32_t i = 0; i < rewriter->device_count; i++) {
        start_device(rewriter, &rewriter->devices[i]);
    }
    cf_links_start(rewriter);
}

uint32_t cf_first_shard_core(const struct cf_rewriter *rewriter)
{
    /* Of two cores, the second would have to do all the translating. */
    if (rewriter->settings.software || rewriter->lcore_count < 3) {
        return 0;
    }
    for (uint32_t i = 0; i < rewriter->device_count; i++) {
        if (rewriter->devices[i].driver.mpls != CF_STOPS_AT_LABEL) {
            return 0;
        }
    }
    return 1;
}

void cf_devices_stop(struct cf_rewriter *rewriter)
{
    for (uint32_t i = 0; i < rewriter->device_count; i++) {
        rte_eth_dev_stop(rewriter->devices[i].id);
        rte_eth_dev_close(rewriter->devices[i].id);
    }
}
