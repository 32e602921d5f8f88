/* Preloaded in place of a NIC that takes rte_flow rules, which no virtual device here does.  It
 * steers nothing.  It notes each rule that is added or removed in the file rules<device>: + or -,
 * the queue, the second item's value and mask, and the names of any later items.
 *
 * With REFUSED_QUEUE in the environment it refuses rules for that queue, as bnxt does for 0. */
#include <stdio.h>
#include <stdlib.h>

#include <rte_flow.h>

struct rte_flow {
    char text[128];
};

static void print_bytes(FILE *file, const void *bytes, size_t size)
{
    (void)fputc(' ', file);
    for (size_t i = 0; i < size; i++) {
        (void)fprintf(file, "%02x", ((const uint8_t *)bytes)[i]);
    }
}

static int note(uint16_t port_id, char sign, const struct rte_flow *flow)
{
    char name[16];
    (void)snprintf(name, sizeof name, "rules%u", port_id);
    FILE *file = fopen(name, "a");
    if (!file) {
        return -1;
    }
    (void)fprintf(file, "%c %s\n", sign, flow->text);
    return fclose(file);
}

struct rte_flow *rte_flow_create(uint16_t port_id, const struct rte_flow_attr *attr,
                                 const struct rte_flow_item pattern[],
                                 const struct rte_flow_action actions[],
                                 struct rte_flow_error *error)
{
    static const char *const names[] = {[RTE_FLOW_ITEM_TYPE_IPV4] = "ipv4",
                                        [RTE_FLOW_ITEM_TYPE_TCP] = "tcp",
                                        [RTE_FLOW_ITEM_TYPE_UDP] = "udp"};
    (void)error;
    const char *refused = getenv("REFUSED_QUEUE");
    uint16_t queue = ((const struct rte_flow_action_queue *)actions[0].conf)->index;
    if (!attr->ingress || (refused && strtoul(refused, NULL, 10) == queue)) {
        return NULL;
    }
    struct rte_flow *flow = calloc(1, sizeof *flow);
    FILE *text = flow ? fmemopen(flow->text, sizeof flow->text, "w") : NULL;
    if (!text) {
        abort();
    }
    size_t size = pattern[1].type == RTE_FLOW_ITEM_TYPE_VLAN ? 2 : sizeof(struct rte_ipv4_hdr);
    (void)fprintf(text, "%x", queue);
    print_bytes(text, pattern[1].spec, size);
    print_bytes(text, pattern[1].mask, size);
    for (size_t n = 2; pattern[n].type != RTE_FLOW_ITEM_TYPE_END; n++) {
        (void)fprintf(text, " %s", names[pattern[n].type]);
    }
    if (fclose(text) != 0 || note(port_id, '+', flow) != 0) {
        abort();
    }
    return flow;
}

int rte_flow_destroy(uint16_t port_id, struct rte_flow *flow, struct rte_flow_error *error)
{
    (void)error;
    int status = note(port_id, '-', flow);
    free(flow);
    return status;
}

int rte_flow_flush(uint16_t port_id, struct rte_flow_error *error)
{
    (void)error;
    return note(port_id, '!', &(struct rte_flow){"all"});
}
