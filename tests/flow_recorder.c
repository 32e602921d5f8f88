/* Preloaded in place of a NIC that takes rte_flow rules, which no virtual device here does.  It
 * keeps them in the file rules<device>: the queue, then the second item's value and mask. */
#include <stdio.h>

#include <rte_flow.h>

static void print_bytes(FILE *file, const void *bytes, size_t size)
{
    (void)fputc(' ', file);
    for (size_t i = 0; i < size; i++) {
        (void)fprintf(file, "%02x", ((const uint8_t *)bytes)[i]);
    }
}

struct rte_flow *rte_flow_create(uint16_t port_id, const struct rte_flow_attr *attr,
                                 const struct rte_flow_item pattern[],
                                 const struct rte_flow_action actions[],
                                 struct rte_flow_error *error)
{
    char name[16];
    (void)snprintf(name, sizeof name, "rules%u", port_id);
    FILE *file = attr->ingress ? fopen(name, "a") : NULL;
    if (!file) {
        return NULL;
    }
    size_t size = pattern[1].type == RTE_FLOW_ITEM_TYPE_VLAN ? 2 : sizeof(struct rte_ipv4_hdr);
    (void)fprintf(file, "%u", ((const struct rte_flow_action_queue *)actions[0].conf)->index);
    print_bytes(file, pattern[1].spec, size);
    print_bytes(file, pattern[1].mask, size);
    (void)fputc('\n', file);
    return fclose(file) == 0 ? (struct rte_flow *)error : NULL;
}

int rte_flow_flush(uint16_t port_id, struct rte_flow_error *error)
{
    char name[16];
    (void)error, (void)snprintf(name, sizeof name, "rules%u", port_id);
    (void)remove(name);
    return 0;
}
