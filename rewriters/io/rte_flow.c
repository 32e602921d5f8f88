/* Asks each NIC to put a packet straight on the queue of the core that owns its shard.
 *
 * This only saves work.  A packet that reaches another core, because the NIC refuses the rules or
 * because a rule guessed wrong, is handed over on a ring.
 */
#include <rte_flow.h>

#include "io/rewriter.h"
#include "packet/tag.h"

static bool add_rule(uint16_t device, enum rte_flow_item_type type, const void *spec,
                     const void *mask, uint16_t queue)
{
    const struct rte_flow_attr attributes = {.ingress = 1};
    const struct rte_flow_item pattern[] = {
        {.type = RTE_FLOW_ITEM_TYPE_ETH},
        {.type = type, .spec = spec, .mask = mask},
        {.type = RTE_FLOW_ITEM_TYPE_END},
    };
    const struct rte_flow_action_queue to = {queue};
    const struct rte_flow_action actions[] = {
        {RTE_FLOW_ACTION_TYPE_QUEUE, &to},
        {RTE_FLOW_ACTION_TYPE_END, NULL},
    };
    struct rte_flow_error error;
    return rte_flow_create(device, &attributes, pattern, actions, &error) != NULL;
}

static bool steer_by_tag(uint16_t device, uint32_t shard, uint16_t queue)
{
    const struct rte_flow_item_vlan spec = {.hdr.vlan_tci = rte_cpu_to_be_16(CF_TAG_SHARD | shard)};
    const struct rte_flow_item_vlan mask = {.hdr.vlan_tci = RTE_BE16(0xfff)};
    return add_rule(device, RTE_FLOW_ITEM_TYPE_VLAN, &spec, &mask, queue);
}

/* Tables that are split by a port are left to the rings. */
static bool steer_by_address(uint16_t device, uint32_t key_byte, uint32_t shard, uint16_t queue)
{
    struct rte_flow_item_ipv4 spec = {0};
    struct rte_flow_item_ipv4 mask = {0};
    if (key_byte >= sizeof(uint64_t)) {
        return false;
    }
    size_t at = offsetof(struct rte_ipv4_hdr, src_addr) + key_byte;
    ((uint8_t *)&spec.hdr)[at] = (uint8_t)shard;
    ((uint8_t *)&mask.hdr)[at] = CF_SHARDS - 1;
    return add_rule(device, RTE_FLOW_ITEM_TYPE_IPV4, &spec, &mask, queue);
}

static bool steer_device(const struct cf_rewriter *rewriter, uint32_t number)
{
    const struct cf_device *device = &rewriter->devices[number];
    const struct cf_program *program = ((const struct cf_catalog *)rewriter->catalog)->current;
    const struct cf_node *entry = program ? program->entries[number].to[true] : NULL;
    const struct cf_lookup *lookup = entry ? entry->usual_lookup : NULL;
    bool software = rewriter->settings.software;
    bool taken = !software || lookup;
    for (uint32_t shard = 0; taken && shard < CF_SHARDS; shard++) {
        uint16_t owner = rewriter->owners[shard];
        if (owner < device->rx_queues) {
            taken = software ? steer_by_address(device->id, lookup->shard_byte, shard, owner)
                             : steer_by_tag(device->id, shard, owner);
        }
    }
    return taken;
}

void cf_steering_update(struct cf_rewriter *rewriter)
{
    struct rte_flow_error error;
    for (uint32_t i = 0; i < rewriter->device_count; i++) {
        struct cf_device *device = &rewriter->devices[i];
        if (device->rx_queues > 1) {
            rte_flow_flush(device->id, &error);
            device->steers = steer_device(rewriter, i);
            if (!device->steers) {
                rte_flow_flush(device->id, &error);
            }
        }
    }
}
