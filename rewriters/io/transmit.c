#include "io/transmit.h"

#include "packet/flow_hash.h"
#include "packet/tag.h"

enum { BEACON_DEVICE = 10 }; /* The byte of a beacon's source address that says who sent it. */

void cf_discard(struct cf_lcore *lcore, struct rte_mbuf **buffers, uint32_t count, uint32_t why)
{
    rte_pktmbuf_free_bulk(buffers, count);
    cf_count(&lcore->counters.drops[why], count);
}

void cf_transmit(struct cf_lcore *lcore, uint32_t device, struct rte_mbuf **buffers, uint32_t count)
{
    uint16_t id = lcore->rewriter->devices[device].id;
    uint32_t sent = rte_eth_tx_burst(id, lcore->index, buffers, (uint16_t)count);
    if (CF_UNLIKELY(sent < count)) {
        cf_discard(lcore, buffers + sent, count - sent, CF_DROP_TX_FULL);
    }
    cf_count(&lcore->counters.transmitted, sent);
}

/* The bucket of a tagged frame's flow.  Whatever is not IPv4 shares the first. */
static uint32_t link_bucket(const struct rte_mbuf *buffer)
{
    const uint8_t *tagged = rte_pktmbuf_mtod(buffer, const uint8_t *);
    uint16_t type = cf_load_be16(tagged + CF_ETH_TYPE + CF_VLAN_BYTES);
    uint32_t tag_bytes = type == CF_ETH_MPLS ? CF_TAG_BYTES : CF_VLAN_BYTES;
    const uint8_t *frame = tagged + tag_bytes; /* Right from the IP header on. */
    uint32_t length = buffer->data_len - tag_bytes;
    if ((type != CF_ETH_MPLS && type != CF_ETH_IPV4) || length < CF_IP_OPTIONS ||
        frame[CF_IP] >> 4 != 4) {
        return 0;
    }
    uint32_t transport = CF_IP + 4 * (frame[CF_IP] & 15U);
    uint32_t ports = transport + sizeof ports <= length ? cf_load32(frame + transport) : 0;
    struct cf_key key = {cf_load64(frame + CF_IP_ADDRESSES),
                         ports | (uint64_t)frame[CF_IP_PROTO] << 32};
    bool is_fragment = cf_load_be16(frame + CF_IP_FRAGMENT) & (CF_IP_MF | CF_IP_OFFSET);
    return cf_flow_hash(key, is_fragment) % CF_LINK_BUCKETS;
}

static __attribute__((noinline)) void spread(struct cf_lcore *lcore, struct rte_mbuf **buffers,
                                             uint32_t count)
{
    uint32_t devices[CF_MAX_BURST] = {0};
    for (uint32_t i = 0; i < count; i++) {
        devices[i] = atomic_load_explicit(&lcore->rewriter->links.devices[link_bucket(buffers[i])],
                                          memory_order_relaxed);
    }
    for (cf_set left = cf_set_of_first(count); left;) {
        struct rte_mbuf *chosen[CF_MAX_BURST];
        uint32_t device;
        uint32_t taken = 0;
        CF_FOR_EACH (i, cf_set_take_alike(&left, devices, &device)) {
            chosen[taken++] = buffers[i];
        }
        cf_transmit(lcore, device, chosen, taken);
    }
}

void cf_transmit_to_switch(struct cf_lcore *lcore, struct rte_mbuf **buffers, uint32_t count)
{
    if (lcore->rewriter->device_count == 1) {
        cf_transmit(lcore, 0, buffers, count);
    } else {
        spread(lcore, buffers, count);
    }
}

void cf_send_beacons(struct cf_lcore *lcore)
{
    /* The frame goes between two local MAC addresses, with the EtherType for experiments. */
    uint8_t frame[RTE_ETHER_MIN_LEN] = {
        2, [6] = 2, [11] = 1, CF_ETH_VLAN >> 8, 0, CF_TAG_BEACON >> 8, 0, 0x88, 0xb5};
    CF_FOR_EACH (device, lcore->rewriter->links.up) {
        struct rte_mbuf *buffer = rte_pktmbuf_alloc(lcore->rewriter->pool);
        uint16_t id = lcore->rewriter->devices[device].id;
        if (buffer) {
            frame[BEACON_DEVICE] = (uint8_t)device;
            memcpy(rte_pktmbuf_append(buffer, sizeof frame), frame, sizeof frame);
            rte_pktmbuf_free(rte_eth_tx_burst(id, lcore->index, &buffer, 1) ? NULL : buffer);
        }
    }
}

void cf_note_echo(struct cf_lcore *lcore, const uint8_t *frame)
{
    if (frame[BEACON_DEVICE] < lcore->rewriter->device_count) {
        cf_count(&lcore->counters.devices[frame[BEACON_DEVICE]].echoes, 1);
    }
}
