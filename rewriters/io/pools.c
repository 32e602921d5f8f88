#include "io/pools.h"

#include <rte_errno.h>
#include <rte_mbuf_pool_ops.h>

#include "opaque/opaque.h"
#include "packet/tag.h"

enum {
    POOL_CACHE = 256,
    ROUND_FRAMES = 512, /* What a core may have in hand: a round's frames, and a copy of each. */
    FEWEST_LONG_BUFFERS = 511,
};

bool cf_needs_segments(const struct cf_settings *settings)
{
    uint32_t mtu = settings->mtu ? settings->mtu : RTE_ETHER_MTU;
    uint32_t tags = 2 * CF_VLAN_BYTES; /* Drivers allow for so many. */
    return mtu + RTE_ETHER_HDR_LEN + tags + RTE_ETHER_CRC_LEN > settings->buffer_size;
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

/* With --no-huge, DPDK's memory is on small pages, and nearly every buffer misses the TLB.  This
 * pool lies on transparent hugepages instead.  No NIC could reach it. */
static struct rte_mempool *make_own_pool(const char *name, uint32_t count, uint32_t size)
{
    uint32_t object = (uint32_t)sizeof(struct rte_mbuf) + RTE_PKTMBUF_HEADROOM + size;
    size_t bytes = (size_t)count * rte_mempool_calc_obj_size(object, 0, NULL);
    void *pages = cf_pages_reserve(bytes, bytes);
    struct rte_mempool *pool = rte_mempool_create_empty(
        name, count, object, POOL_CACHE, sizeof(struct rte_pktmbuf_pool_private), SOCKET_ID_ANY,
        RTE_MEMPOOL_F_NO_IOVA_CONTIG);
    if (!pages || !pool || rte_mempool_set_ops_byname(pool, rte_mbuf_best_mempool_ops(), NULL) ||
        rte_mempool_populate_iova(pool, pages, RTE_BAD_IOVA, bytes, NULL, NULL) != (int)count) {
        cf_die("cannot make %u buffers of %u bytes; lower --buffers, or give DPDK more memory",
               count, size);
    }
    rte_pktmbuf_pool_init(pool, NULL);
    rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
    return pool;
}

/* Adds the part of a pool that workers may hold. */
static uint32_t with_workers_part(uint32_t buffers)
{
    return buffers + buffers / (CF_OFFLOAD_FRACTION - 1);
}

/* A NIC's driver frees a sent buffer only when later frames need its descriptor.  If the transmit
 * queues could hold a whole pool, there would be no later frames, and so no buffer ever again. */
void cf_pools_make(struct cf_rewriter *rewriter)
{
    const struct cf_settings *settings = &rewriter->settings;
    uint32_t lcores = rewriter->lcore_count;
    uint32_t in_queues = 0;
    uint32_t kept_after_sending = 0;
    for (uint32_t i = 0; i < rewriter->device_count; i++) {
        const struct cf_device *device = &rewriter->devices[i];
        in_queues += lcores * (device->rx_descriptors + device->tx_descriptors);
        kept_after_sending += device->driver.copies ? 0 : lcores * device->tx_descriptors;
    }
    /* A core's cache of buffers grows to half as much again as its nominal size. */
    uint32_t least = in_queues + lcores * (POOL_CACHE * 3 / 2 + ROUND_FRAMES);
    if (kept_after_sending && settings->buffers && settings->buffers < least) {
        cf_die("the queues and cores can hold %u buffers; raise --buffers, or leave it out", least);
    }
    uint32_t enough = with_workers_part(least + lcores * CF_HANDOFF_RING_SIZE);
    uint32_t buffers = settings->buffers ? settings->buffers : enough;
    if (kept_after_sending || rte_eal_has_hugepages()) {
        rewriter->pool = make_pool("packets", buffers, POOL_CACHE, settings->buffer_size);
    } else {
        rewriter->pool = make_own_pool("packets", buffers, settings->buffer_size);
    }

    uint32_t long_buffers = FEWEST_LONG_BUFFERS;
    if (kept_after_sending && cf_needs_segments(settings)) {
        long_buffers = with_workers_part(kept_after_sending + lcores * ROUND_FRAMES);
    }
    rewriter->long_pool = make_pool("long", long_buffers, 0, CF_LONGEST_FRAME + CF_TAG_BYTES);
}
