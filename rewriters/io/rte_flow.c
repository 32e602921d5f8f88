/* Asks each NIC to put a packet straight on the queue of the core that owns its shard.
 *
 * This only saves work.  A packet that reaches another core, because the NIC refuses a rule or
 * because a rule guessed wrong, is handed over on a ring.  But a flow whose packets change from one
 * way to the other may be reordered, so a rule is touched only when it has to change.
 */
#include <rte_flow.h>

#include "io/rewriter.h"
#include "packet/tag.h"

enum { MOST_PATTERNS = 3 };

/* What is asked of a NIC for one shard.  All zeros asks nothing. */
struct request {
    enum { NOTHING, BY_TAG, BY_ADDRESS } match;
    uint32_t key_byte; /* With BY_ADDRESS: the byte of the two addresses that gives the shard. */
    uint16_t queue;
};

/* A request that was refused is remembered too, so that it is not made again at each change. */
struct steering {
    struct request request;
    struct rte_flow *rules[MOST_PATTERNS]; /* NULL for those that the NIC does not have. */
};

static struct rte_flow *add_rule(uint16_t device, const struct rte_flow_item *pattern,
                                 uint16_t queue)
{
    const struct rte_flow_attr attributes = {.ingress = 1};
    const struct rte_flow_action_queue to = {queue};
    const struct rte_flow_action actions[] = {
        {RTE_FLOW_ACTION_TYPE_QUEUE, &to},
        {RTE_FLOW_ACTION_TYPE_END, NULL},
    };
    struct rte_flow_error error;
    return rte_flow_create(device, &attributes, pattern, actions, &error);
}

static void steer_by_tag(const struct cf_device *device, uint32_t shard, struct steering *steering)
{
    const struct rte_flow_item_vlan spec = {.hdr.vlan_tci = rte_cpu_to_be_16(CF_TAG_SHARD | shard)};
    const struct rte_flow_item_vlan mask = {.hdr.vlan_tci = RTE_BE16(0xfff)};
    struct rte_flow_item pattern[] = {
        {.type = RTE_FLOW_ITEM_TYPE_ETH},
        {.type = RTE_FLOW_ITEM_TYPE_VLAN, .spec = &spec, .mask = &mask},
        {.type = RTE_FLOW_ITEM_TYPE_END},
        {.type = RTE_FLOW_ITEM_TYPE_END},
        {.type = RTE_FLOW_ITEM_TYPE_END},
    };
    if (device->driver.mpls != CF_SKIPS_LABEL) {
        steering->rules[0] = add_rule(device->id, pattern, steering->request.queue);
        return;
    }
    /* To such a NIC, a pattern that ends at IPv4 means the protocols that have no pattern. */
    const enum rte_flow_item_type transports[MOST_PATTERNS] = {
        RTE_FLOW_ITEM_TYPE_TCP, RTE_FLOW_ITEM_TYPE_UDP, RTE_FLOW_ITEM_TYPE_END};
    pattern[2].type = RTE_FLOW_ITEM_TYPE_IPV4;
    for (uint32_t n = 0; n < MOST_PATTERNS; n++) {
        pattern[3].type = transports[n];
        steering->rules[n] = add_rule(device->id, pattern, steering->request.queue);
    }
}

static void steer_by_address(const struct cf_device *device, uint32_t shard,
                             struct steering *steering)
{
    struct rte_flow_item_ipv4 spec = {0};
    struct rte_flow_item_ipv4 mask = {0};
    size_t at = offsetof(struct rte_ipv4_hdr, src_addr) + steering->request.key_byte;
    ((uint8_t *)&spec.hdr)[at] = (uint8_t)shard;
    ((uint8_t *)&mask.hdr)[at] = CF_SHARDS - 1;
    const struct rte_flow_item pattern[] = {
        {.type = RTE_FLOW_ITEM_TYPE_ETH},
        {.type = RTE_FLOW_ITEM_TYPE_IPV4, .spec = &spec, .mask = &mask},
        {.type = RTE_FLOW_ITEM_TYPE_END},
    };
    steering->rules[0] = add_rule(device->id, pattern, steering->request.queue);
}

static struct request request_for(const struct cf_rewriter *rewriter, uint32_t number,
                                  uint32_t shard)
{
    const struct cf_device *device = &rewriter->devices[number];
    const struct request nothing = {.match = NOTHING};
    uint16_t owner = rewriter->owners[shard];
    if (device->rx_queues == 1 || owner >= device->rx_queues) {
        return nothing;
    }
    if (!rewriter->settings.software) {
        bool can_match = device->driver.mpls != CF_STOPS_AT_LABEL;
        return can_match ? (struct request){BY_TAG, .queue = owner} : nothing;
    }
    const struct cf_program *program = ((const struct cf_catalog *)rewriter->catalog)->current;
    const struct cf_node *entry = program ? program->entries[number].to[true] : NULL;
    if (entry && entry->tracked_by && !entry->usual_lookup) {
        return (struct request){BY_ADDRESS, entry->tracked_by - 1U, owner};
    }
    const struct cf_lookup *lookup = entry ? entry->usual_lookup : NULL;
    /* Tables that are split by a port are left to the rings. */
    if (!lookup || lookup->shard_byte >= sizeof(uint64_t)) {
        return nothing;
    }
    return (struct request){BY_ADDRESS, lookup->shard_byte, owner};
}

static bool are_alike(struct request one, struct request other)
{
    return one.match == other.match && one.key_byte == other.key_byte && one.queue == other.queue;
}

static uint32_t count_rules(const struct steering *steering)
{
    uint32_t count = 0;
    for (uint32_t n = 0; n < MOST_PATTERNS; n++) {
        count += steering->rules[n] != NULL;
    }
    return count;
}

/* The old rules go first, since a NIC refuses two with the same pattern. */
static void replace(const struct cf_device *device, uint32_t shard, struct steering *steering,
                    struct request wanted)
{
    struct rte_flow_error error;
    for (uint32_t n = 0; n < MOST_PATTERNS; n++) {
        if (steering->rules[n] && rte_flow_destroy(device->id, steering->rules[n], &error) == 0) {
            steering->rules[n] = NULL;
        }
    }
    if (count_rules(steering) > 0) {
        return; /* The NIC has kept one.  The next update tries again. */
    }
    steering->request = wanted;
    if (wanted.match == BY_TAG) {
        steer_by_tag(device, shard, steering);
    } else if (wanted.match == BY_ADDRESS) {
        steer_by_address(device, shard, steering);
    }
}

void cf_steering_update(struct cf_rewriter *rewriter)
{
    static struct steering all[RTE_MAX_ETHPORTS][CF_SHARDS];
    for (uint32_t number = 0; number < rewriter->device_count; number++) {
        const struct cf_device *device = &rewriter->devices[number];
        struct cf_device_state *state = &rewriter->device_states[number];
        state->rules = 0;
        for (uint32_t shard = 0; shard < CF_SHARDS; shard++) {
            struct steering *steering = &all[number][shard];
            struct request wanted = request_for(rewriter, number, shard);
            if (!are_alike(wanted, steering->request)) {
                replace(device, shard, steering, wanted);
            }
            state->rules += count_rules(steering);
        }
    }
}
