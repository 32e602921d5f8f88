/* The command that resolves and probes a program's gateways by ARP. */
#include "control/commands.h"

struct watch {
    const struct cf_program *program;
    uint32_t count;
    struct {
        uint32_t number;
        enum cf_gateway state;
        uint8_t mac[6];
    } gateways[1 << 12]; /* The loader allows no more sharded actions. */
};

static bool watch_all(struct cf_engine *engine, void *argument)
{
    struct watch *watch = argument;
    for (uint32_t n = 0; n < watch->count; n++) {
        if (watch->gateways[n].state == CF_GATEWAY_ELSEWHERE) {
            const struct cf_node *node = &watch->program->nodes[watch->gateways[n].number];
            watch->gateways[n].state =
                cf_watch_gateway(engine, watch->program, node, node->action.next_hop,
                                 watch->gateways[n].mac, cf_lcore_of(engine)->task_sink);
        }
    }
    return false;
}

struct probe {
    const struct cf_program *program;
    const struct cf_node *node;
    bool is_done;
    struct cf_probed found;
};

static bool probe_one(struct cf_engine *engine, void *argument)
{
    struct probe *probe = argument;
    probe->is_done = cf_probe_gateway(engine, probe->program, probe->node, &probe->found,
                                      cf_lcore_of(engine)->task_sink);
    return false;
}

/* The first node that asks by ARP for this gateway, or NULL. */
static const struct cf_node *node_towards(const struct cf_program *program, uint32_t address)
{
    for (uint32_t n = 0; program && n < program->node_count; n++) {
        const struct cf_node *node = &program->nodes[n];
        if (node->kind == CF_NODE_INVOKE && cf_action_has(&node->action, CF_RESOLVES) &&
            node->action.next_hop_from == CF_HOP_GIVEN && node->action.next_hop == address) {
            return node;
        }
    }
    return NULL;
}

/* Probes the addresses that follow the generation and the chain in the request.  A gateway that
 * needs no ARP is reported as answering. */
static const char *probe_gateways(const struct cf_request *request)
{
    const struct cf_rewriter *rewriter = request->rewriter;
    const struct cf_program *program = cf_named_program(request);
    for (uint32_t n = 2; program && n < request->count; n++) {
        struct probe probe = {program, node_towards(program, request->numbers[n]), false, {0}};
        if (!probe.node) {
            probe.is_done = probe.found.answered = probe.found.known = true;
        }
        for (uint32_t i = 0; i < rewriter->lcore_count && !probe.is_done; i++) {
            if (!cf_lcore_do(rewriter->lcores[i], probe_one, NULL, &probe)) {
                return CF_STOPPING;
            }
        }
        if (probe.is_done) {
            cf_add_found(request, json_pack("{s:I, s:b, s:b, s:I}", "address",
                                            (json_int_t)request->numbers[n], "answered",
                                            probe.found.answered, "known", probe.found.known,
                                            "probes", (json_int_t)probe.found.probes));
        }
    }
    return NULL;
}

const char *cf_cmd_gateways(const struct cf_request *request)
{
    static struct watch watch;
    const struct cf_rewriter *rewriter = request->rewriter;
    if (request->count < 1 || request->numbers[0] > 1) {
        return "gateways takes a generation, 0 or 1";
    }
    if (request->count > 2) {
        return probe_gateways(request);
    }
    memset(&watch, 0, sizeof watch);
    watch.program = cf_named_program(request);
    for (uint32_t n = 0; watch.program && n < watch.program->node_count; n++) {
        const struct cf_node *node = &watch.program->nodes[n];
        if (node->kind == CF_NODE_INVOKE &&
            cf_action_has(&node->action, CF_RESOLVES | CF_SHARDED) &&
            node->action.next_hop_from == CF_HOP_GIVEN) {
            watch.gateways[watch.count++].number = n;
        }
    }
    for (uint32_t i = 0; i < rewriter->lcore_count && watch.count; i++) {
        if (!cf_lcore_do(rewriter->lcores[i], watch_all, NULL, &watch)) {
            return CF_STOPPING;
        }
    }
    for (uint32_t n = 0; n < watch.count; n++) {
        if (watch.gateways[n].state == CF_GATEWAY_KNOWN) {
            cf_add_found(request,
                         json_pack("{s:I, s:o}", "class", (json_int_t)watch.gateways[n].number,
                                   "mac", cf_json_mac(watch.gateways[n].mac)));
        }
    }
    return NULL;
}
