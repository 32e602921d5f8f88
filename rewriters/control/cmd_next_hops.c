/* The command that resolves the next hops of live routes by ARP. */
#include <stdlib.h>

#include "actions/route.h"
#include "control/commands.h"

enum { GENERATION, CHAIN }; /* The command's numbers. */
enum { MAX_HOPS = 4096 };

struct hop {
    struct cf_hop_bucket asked;
    const struct cf_node *node; /* The NEXT_HOP action that resolves it, or NULL. */
    enum cf_gateway state;
    uint8_t mac[6];
};

struct watch {
    const struct cf_program *program;
    uint32_t count;
    struct hop hops[MAX_HOPS];
};

/* A walk over the nodes that follow one output. */
struct search {
    uint32_t number, waiting_count;
    uint32_t *seen_in; /* By node: the number of the last search that came to it. */
    const struct cf_node **waiting;
};

static void visit(struct search *search, const struct cf_node *node)
{
    if (search->seen_in[node->number] != search->number) {
        search->seen_in[node->number] = search->number;
        search->waiting[search->waiting_count++] = node;
    }
}

/* The action that reads the next hop of a routed packet that has come to `node`, or NULL.  The
 * search stops at ICMP errors, since those are routed afresh. */
static const struct cf_node *resolver_after(struct search *search, const struct cf_node *node)
{
    search->number++;
    search->waiting_count = 0;
    visit(search, node);
    while (search->waiting_count) {
        node = search->waiting[--search->waiting_count];
        const struct cf_action *action = node->kind == CF_NODE_INVOKE ? &node->action : NULL;
        if (action && cf_action_has(action, CF_RESOLVES)) {
            if (node->sharded && action->next_hop_from == CF_HOP_ROUTED) {
                return node;
            }
        } else if (action && cf_action_has(action, CF_KEEPS_TUPLE) && action->output_count) {
            visit(search, action->outputs[0].to[false]);
        } else if (node->kind == CF_NODE_DECISION) {
            for (uint32_t n = 0; n < node->decision.target_count; n++) {
                visit(search, node->decision.targets[n]);
            }
        } else if (node->kind == CF_NODE_APPLY) {
            visit(search, node->next.to[false]);
        } else if (node->kind == CF_NODE_SPLIT) {
            visit(search, node->split.first.to[false]);
        }
    }
    return NULL;
}

/* Gives a node to each of the hops that lack one, and that this ROUTE action leads to. */
static void find_resolvers(struct watch *watch, struct search *search,
                           const struct cf_action *route)
{
    uint32_t searched = CF_OWN_ROUTES;
    const struct cf_node *found = NULL;
    for (struct hop *hop = watch->hops; hop < watch->hops + watch->count; hop++) {
        if (hop->node || !hop->asked.gateway) {
            continue;
        }
        uint32_t output = cf_route_output(route, hop->asked.way, hop->asked.gateway);
        if (output != searched) {
            searched = output;
            found = output == CF_OWN_ROUTES
                        ? NULL
                        : resolver_after(search, route->outputs[output].to[false]);
        }
        hop->node = found;
    }
}

/* False if there is no memory. */
static bool find_all_resolvers(struct watch *watch, uint32_t table)
{
    const struct cf_program *program = watch->program;
    struct search search = {.seen_in = calloc(program->node_count + 1, sizeof *search.seen_in),
                            .waiting =
                                calloc(program->node_count + 1, sizeof(const struct cf_node *))};
    bool has_memory = search.seen_in && search.waiting;
    for (uint32_t n = 0; has_memory && n < program->node_count; n++) {
        const struct cf_node *node = &program->nodes[n];
        if (node->kind == CF_NODE_INVOKE && cf_action_has(&node->action, CF_ROUTES) &&
            node->action.state == table) {
            find_resolvers(watch, &search, &node->action);
        }
    }
    free(search.seen_in);
    free((void *)search.waiting);
    return has_memory;
}

static bool watch_all(struct cf_engine *engine, void *argument)
{
    struct watch *watch = argument;
    for (struct hop *hop = watch->hops; hop < watch->hops + watch->count; hop++) {
        if (hop->node && hop->state == CF_GATEWAY_ELSEWHERE) {
            hop->state = cf_watch_gateway(engine, watch->program, hop->node, hop->asked.gateway,
                                          hop->mac, cf_lcore_of(engine)->task_sink);
        }
    }
    return false;
}

const char *cf_cmd_hops(const struct cf_request *request)
{
    static struct watch watch;
    const struct cf_rewriter *rewriter = request->rewriter;
    const size_t size = sizeof(struct cf_hop_bucket);
    struct cf_table_request about;
    if (request->count != CHAIN + 1 ||
        !cf_read_table_request(request, request->numbers[CHAIN], &about) ||
        about.rest_size % size || about.rest_size > MAX_HOPS * size) {
        return "hops takes a generation and a chain, and a name and up to 4096 next hops";
    }
    watch.program = cf_named_program(request);
    watch.count = watch.program ? (uint32_t)(about.rest_size / size) : 0;
    for (uint32_t n = 0; n < watch.count; n++) {
        watch.hops[n] = (struct hop){.state = CF_GATEWAY_ELSEWHERE};
        memcpy(&watch.hops[n].asked, about.rest + n * size, size);
    }
    if (watch.count && !find_all_resolvers(&watch, about.id)) {
        return CF_NO_MEMORY;
    }
    for (uint32_t i = 0; i < rewriter->lcore_count && watch.count; i++) {
        if (!cf_lcore_do(rewriter->lcores[i], watch_all, NULL, &watch)) {
            return CF_STOPPING;
        }
    }
    for (const struct hop *hop = watch.hops; hop < watch.hops + watch.count; hop++) {
        if (hop->state == CF_GATEWAY_KNOWN) {
            cf_add_found(request,
                         json_pack("{s:I, s:I, s:o}", "way", (json_int_t)hop->asked.way, "gateway",
                                   (json_int_t)hop->asked.gateway, "mac", cf_json_mac(hop->mac)));
        }
    }
    return NULL;
}
