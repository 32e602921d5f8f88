/* Preloaded to make a virtual device behave as a NIC does.
 *
 * - Its driver has the name in the environment's DRIVER.
 * - It offers to hash IP, TCP and UDP, and notes those that are asked for in the file `hashed`.
 * - Its transmit queues send nothing, and keep each buffer until its descriptor is used again.
 * - With VECTORS in the environment, it receives frames only in whole eights.
 * - The file `counters` gives its imissed, rx_nombuf, ierrors and oerrors.
 * - It has no link while the file `cut` exists.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <rte_ethdev.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

enum { DESCRIPTORS = 1024 };

int rte_eth_dev_info_get(uint16_t port_id, struct rte_eth_dev_info *dev_info)
{
    int status = REAL(rte_eth_dev_info_get)(port_id, dev_info);
    dev_info->driver_name = getenv("DRIVER");
    dev_info->flow_type_rss_offloads = RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP;
    return status;
}

int rte_eth_dev_configure(uint16_t port_id, uint16_t nb_rx_queue, uint16_t nb_tx_queue,
                          const struct rte_eth_conf *eth_conf)
{
    FILE *file = fopen("hashed", "w");
    uint64_t hashed = eth_conf->rx_adv_conf.rss_conf.rss_hf;
    if (!file) {
        abort();
    }
    (void)fputs(hashed & RTE_ETH_RSS_IPV4 ? "ipv4 " : "", file);
    (void)fputs(hashed & RTE_ETH_RSS_NONFRAG_IPV4_TCP ? "tcp " : "", file);
    (void)fputs(hashed & RTE_ETH_RSS_NONFRAG_IPV4_UDP ? "udp " : "", file);
    (void)fclose(file);
    const struct rte_eth_conf plain = {0};
    return REAL(rte_eth_dev_configure)(port_id, nb_rx_queue, nb_tx_queue, &plain);
}

/* Each core is a thread, and has one queue. */
static uint16_t transmit(void *queue, struct rte_mbuf **buffers, uint16_t count)
{
    static _Thread_local struct rte_mbuf *kept[DESCRIPTORS];
    static _Thread_local uint32_t next;
    (void)queue;
    for (uint16_t i = 0; i < count; i++) {
        rte_pktmbuf_free(kept[next]);
        kept[next] = buffers[i];
        next = (next + 1) % DESCRIPTORS;
    }
    return count;
}

static eth_rx_burst_t real_receive;

static uint16_t receive_in_eights(void *queue, struct rte_mbuf **buffers, uint16_t most)
{
    return real_receive(queue, buffers, (uint16_t)(most - most % 8));
}

int rte_eth_dev_start(uint16_t port_id)
{
    int status = REAL(rte_eth_dev_start)(port_id);
    if (getenv("VECTORS")) {
        real_receive = rte_eth_fp_ops[port_id].rx_pkt_burst;
        rte_eth_fp_ops[port_id].rx_pkt_burst = receive_in_eights;
    }
    rte_eth_fp_ops[port_id].tx_pkt_burst = transmit;
    return status;
}

int rte_eth_stats_get(uint16_t port_id, struct rte_eth_stats *stats)
{
    int status = REAL(rte_eth_stats_get)(port_id, stats);
    char text[128] = "";
    FILE *file = fopen("counters", "r");
    if (file) {
        char *at = fgets(text, sizeof text, file) ? text : "";
        stats->imissed = strtoull(at, &at, 10);
        stats->rx_nombuf = strtoull(at, &at, 10);
        stats->ierrors = strtoull(at, &at, 10);
        stats->oerrors = strtoull(at, &at, 10);
        (void)fclose(file);
    }
    return status;
}

int rte_eth_link_get_nowait(uint16_t port_id, struct rte_eth_link *link)
{
    int status = REAL(rte_eth_link_get_nowait)(port_id, link);
    link->link_status = access("cut", F_OK) == 0 ? RTE_ETH_LINK_DOWN : RTE_ETH_LINK_UP;
    return status;
}
