/* Sets up packet buffers and devices.  Each lcore has a transmit queue of its own on each device,
 * and a receive queue where the device has enough. */
#include <rte_errno.h>

#include "opaque/opaque.h"
#include "packet/tag.h"

enum { DESCRIPTORS = 1024, POOL_CACHE = 256, LONG_BUFFERS = 511 };

static void check(int status, uint16_t id, const char *doing)
{
    if (status < 0) {
        cf_die("device %u: cannot %s: %s", id, doing, rte_strerror(-status));
    }
}

static struct rte_mempool *make_pool(const char *name, uint32_t count, uint32_t cache,
                                     uint32_t size)
{
    struct rte_mempool *pool = rte_pktmbuf_pool_create(
        name, count, cache, 0, (uint16_t)(RTE_PKTMBUF_HEADROOM + size), SOCKET_ID_ANY);
    if (!pool) {
        cf_die("cannot make %u buffers of %u bytes: %s; give DPDK more memory", count, size,
               rte_strerror(rte_errno));
    }
    return pool;
}

static void start_device(struct cf_rewriter *rewriter, struct cf_device *device)
{
    const struct cf_settings *settings = &rewriter->settings;
    uint16_t id = device->id;
    uint16_t lcores = (uint16_t)rewriter->lcore_count;
    struct rte_eth_dev_info info;
    check(rte_eth_dev_info_get(id, &info), id, "query it");
    if (info.max_tx_queues < lcores) {
        cf_die("device %u has %u transmit queues for %u cores; add queues or use fewer cores", id,
               info.max_tx_queues, lcores);
    }
    device->linux_index = strcmp(info.driver_name, "net_af_packet") == 0 ? info.if_index : 0;
    device->rx_queues = settings->stepped ? 1 : RTE_MIN(lcores, info.max_rx_queues);

    struct rte_eth_conf config = {.rxmode.mtu = settings->mtu};
    if (settings->mtu + CF_IP + CF_TAG_BYTES > settings->buffer_size) {
        config.rxmode.offloads = info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER;
    }
    /* RSS only spreads the classifying.  A packet whose state is elsewhere is handed over. */
    if (device->rx_queues > 1 && info.flow_type_rss_offloads & RTE_ETH_RSS_IP) {
        config.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        config.rx_adv_conf.rss_conf.rss_hf = info.flow_type_rss_offloads & RTE_ETH_RSS_IP;
    }
    check(rte_eth_dev_configure(id, device->rx_queues, lcores, &config), id, "configure it");
    uint16_t rx = DESCRIPTORS;
    uint16_t tx = DESCRIPTORS;
    check(rte_eth_dev_adjust_nb_rx_tx_desc(id, &rx, &tx), id, "size its queues");
    unsigned socket = (unsigned)rte_eth_dev_socket_id(id);
    for (uint16_t queue = 0; queue < lcores; queue++) {
        if (queue < device->rx_queues) {
            check(rte_eth_rx_queue_setup(id, queue, rx, socket, NULL, rewriter->pool), id,
                  "set up a receive queue");
        }
        check(rte_eth_tx_queue_setup(id, queue, tx, socket, NULL), id, "set up a transmit queue");
    }
    check(rte_eth_dev_start(id), id, "start it");
    int status = rte_eth_promiscuous_enable(id);
    check(status == -ENOTSUP ? 0 : status, id, "make it promiscuous");
}

void cf_devices_start(struct cf_rewriter *rewriter)
{
    const struct cf_settings *settings = &rewriter->settings;
    uint16_t id;
    RTE_ETH_FOREACH_DEV (id) {
        rewriter->devices[rewriter->device_count++].id = id;
    }
    if (rewriter->device_count == 0) {
        cf_die("there is no device; bind a NIC to DPDK, or give --vdev");
    }
    uint32_t enough =
        rewriter->lcore_count * (2 * DESCRIPTORS * rewriter->device_count + CF_HANDOFF_RING_SIZE);
    enough += enough / (CF_OFFLOAD_FRACTION - 1);
    rewriter->pool = make_pool("packets", settings->buffers ? settings->buffers : enough,
                               POOL_CACHE, settings->buffer_size);
    rewriter->long_pool = make_pool("long", LONG_BUFFERS, 0, CF_LONGEST_FRAME + CF_TAG_BYTES);
    for (uint32_t i = 0; i < rewriter->device_count; i++) {
        start_device(rewriter, &rewriter->devices[i]);
    }
    cf_links_start(rewriter);
}

void cf_devices_stop(struct cf_rewriter *rewriter)
{
    for (uint32_t i = 0; i < rewriter->device_count; i++) {
        rte_eth_dev_stop(rewriter->devices[i].id);
        rte_eth_dev_close(rewriter->devices[i].id);
    }
}
