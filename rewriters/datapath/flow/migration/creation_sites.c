#include "datapath/flow/migration/creation_sites.h"

#include "actions/related/related.h"

struct builder {
    struct cf_site_graph *graph;
    struct cf_arena *arena;
    struct cf_site *sites;
    uint32_t *first_site; /* By node.  A node's sites end where the next one's start. */
    uint32_t *seen_in;    /* By node: the last search that came to it. */
    uint32_t search;
    const struct cf_node **waiting;
    uint32_t waiting_count;
    const struct cf_site **found;
    bool answered[CF_MAX_NAT_RULES], leads[CF_MAX_TABLES];
    bool failed;
};

static void *allocate(struct builder *builder, size_t count, size_t size)
{
    void *memory = cf_arena_alloc(builder->arena, count + 1, size);
    builder->failed |= memory == NULL;
    return memory;
}

/* How many rules a node creates flows by. */
static uint32_t site_count(const struct cf_node *node)
{
    const struct cf_action *action = &node->action;
    if (node->kind == CF_NODE_LOOKUP) {
        return node->lookup.create ? node->lookup.hit_count : 0;
    }
    if (node->kind != CF_NODE_INVOKE || action->rule_count == 0) {
        return 0;
    }
    bool maps_pings = cf_action_has(action, CF_MAPS_PINGS);
    if (cf_action_has(action, CF_MAPS_ADDRESSES) ||
        (maps_pings && !cf_action_has(action, CF_RELATED))) {
        uint32_t own = action->words[CF_WORD_OWN_COUNT];
        return own < action->rule_count ? own : action->rule_count;
    }
    return maps_pings && !cf_is_reply_rule(action, 0) ? 1 : 0;
}

static struct cf_site site_at(const struct builder *builder, const struct cf_node *node, uint32_t n)
{
    const struct cf_action *action = &node->action;
    struct cf_site site = {.node = node, .shard_byte = CF_ONE_SHARD};
    if (node->kind == CF_NODE_LOOKUP) {
        site.rule = node->lookup.hits[n].rule;
        site.space = node->lookup.space;
        site.shard_byte = node->lookup.shard_byte;
        site.answered = builder->answered[site.rule->id];
        return site;
    }
    if (!cf_action_has(action, CF_RELATED)) {
        n += action->words[CF_WORD_FIRST_OWN];
    } else if (!builder->graph->program->pinned) {
        bool from_outside = action->words[CF_WORD_FROM_OUTSIDE];
        site.shard_byte = from_outside ? CF_INCOMING_PING_SHARD_BYTE : CF_PING_SHARD_BYTE;
    }
    site.rule = action->rules[n % action->rule_count];
    site.space = cf_flow_space(site.rule->table, false, false);
    site.kind = cf_action_has(action, CF_MAPS_ADDRESSES) ? CF_OF_ADDRESSES : CF_OF_PINGS;
    return site;
}

static void visit(struct builder *builder, const struct cf_node *node)
{
    if (node && builder->seen_in[node->number] != builder->search) {
        builder->seen_in[node->number] = builder->search;
        builder->waiting[builder->waiting_count++] = node;
    }
}

/* Follows only the links for frames that are not plain, which reach every leaf that the others
 * do. */
static void visit_successors(struct builder *builder, const struct cf_node *node)
{
    if (node->kind == CF_NODE_DECISION) {
        for (uint32_t n = 0; n < node->decision.target_count; n++) {
            visit(builder, node->decision.targets[n]);
        }
    } else if (node->kind == CF_NODE_LOOKUP) {
        visit(builder, node->lookup.miss.to[false]);
        for (uint32_t n = 0; n < node->lookup.hit_count; n++) {
            visit(builder, node->lookup.hits[n].next.to[false]);
        }
    } else if (node->kind == CF_NODE_INVOKE) {
        for (uint32_t n = 0; n < node->action.output_count; n++) {
            visit(builder, node->action.outputs[n].to[false]);
        }
    } else if (node->kind == CF_NODE_SPLIT) {
        visit(builder, node->split.first.to[false]);
    } else if (node->kind == CF_NODE_APPLY) {
        visit(builder, node->next.to[false]);
    }
}

static struct cf_site_list keep_found(struct builder *builder, uint32_t count)
{
    size_t size = sizeof(const struct cf_site *);
    const struct cf_site **all = count ? allocate(builder, count, size) : NULL;
    if (!all) {
        return (struct cf_site_list){0};
    }
    memcpy((void *)all, (const void *)builder->found, count * size);
    return (struct cf_site_list){all, count};
}

/* Finishes the search, and returns the first sites of this kind on each path from the visited
 * nodes. */
static struct cf_site_list nearest_sites(struct builder *builder, uint8_t kind)
{
    uint32_t count = 0;
    for (uint32_t at = 0; at < builder->waiting_count; at++) {
        const struct cf_node *node = builder->waiting[at];
        uint32_t first = builder->first_site[node->number];
        uint32_t end = builder->first_site[node->number + 1];
        if (first == end || builder->sites[first].kind != kind) {
            visit_successors(builder, node);
            continue;
        }
        for (uint32_t n = first; n < end; n++) {
            builder->found[count++] = &builder->sites[n];
        }
    }
    builder->waiting_count = 0;
    builder->search++;
    return keep_found(builder, count);
}

static void find_followers(struct builder *builder, uint32_t number)
{
    struct cf_site_graph *graph = builder->graph;
    struct cf_site *site = &builder->sites[number];
    const struct cf_node *node = site->node;
    if (node->kind == CF_NODE_LOOKUP) {
        uint32_t hit = number - builder->first_site[node->number];
        visit(builder, node->lookup.hits[hit].next.to[false]);
    } else {
        visit_successors(builder, node);
    }
    site->next = nearest_sites(builder, site->kind);
    for (uint32_t n = 0; n < site->next.count; n++) {
        builder->sites[site->next.all[n] - builder->sites].follows = true;
    }
    if (site->next.count && !builder->leads[site->rule->table]) {
        builder->leads[site->rule->table] = true;
        graph->leading[graph->leading_count++] = site->rule->table;
    }
}

/* Returns how many sites there are. */
static uint32_t number_sites(struct builder *builder)
{
    const struct cf_program *program = builder->graph->program;
    for (uint32_t n = 0; n < program->node_count; n++) {
        const struct cf_node *node = &program->nodes[n];
        builder->first_site[n + 1] = builder->first_site[n] + site_count(node);
        bool replies = node->kind == CF_NODE_LOOKUP && node->lookup.reply;
        for (uint32_t i = 0; replies && i < node->lookup.hit_count; i++) {
            builder->answered[node->lookup.hits[i].id] = true;
        }
    }
    return builder->first_site[program->node_count];
}

static void list_sites(struct builder *builder, uint32_t count)
{
    struct cf_site_graph *graph = builder->graph;
    for (uint32_t n = 0; n < graph->program->node_count; n++) {
        for (uint32_t i = builder->first_site[n]; i < builder->first_site[n + 1]; i++) {
            struct cf_site *site = &builder->sites[i];
            *site = site_at(builder, &graph->program->nodes[n], i - builder->first_site[n]);
            site->same_rule = graph->by_rule[site->rule->id];
            graph->by_rule[site->rule->id] = builder->found[i] = site;
        }
    }
    graph->every = keep_found(builder, count);
}

static void link_sites(struct builder *builder, uint32_t count)
{
    struct cf_site_graph *graph = builder->graph;
    for (uint32_t n = 0; n < count; n++) {
        find_followers(builder, n);
    }
    for (uint32_t port = 0; count && port < graph->program->port_end; port++) {
        for (int kind = 0; kind < CF_FLOW_KINDS; kind++) {
            visit(builder, graph->program->entries[port].to[false]);
            graph->first[port][kind] = nearest_sites(builder, (uint8_t)kind);
        }
    }
    uint32_t followers = 0;
    for (uint32_t n = 0; n < count; n++) {
        if (builder->sites[n].follows) {
            builder->found[followers++] = &builder->sites[n];
        }
    }
    graph->followers = keep_found(builder, followers);
}

const struct cf_site_graph *cf_site_graph_build(const struct cf_program *program,
                                                struct cf_arena *arena)
{
    struct builder builder = {.arena = arena, .search = 1};
    builder.graph = allocate(&builder, 0, sizeof *builder.graph);
    builder.first_site = allocate(&builder, program->node_count, sizeof *builder.first_site);
    builder.seen_in = allocate(&builder, program->node_count, sizeof *builder.seen_in);
    builder.waiting = allocate(&builder, program->node_count, sizeof(const struct cf_node *));
    if (builder.failed) {
        return NULL;
    }
    builder.graph->program = program;
    uint32_t count = number_sites(&builder);
    builder.sites = allocate(&builder, count, sizeof *builder.sites);
    builder.found = allocate(&builder, count, sizeof(const struct cf_site *));
    if (builder.failed) {
        return NULL;
    }
    list_sites(&builder, count);
    link_sites(&builder, count);
    return builder.failed ? NULL : builder.graph;
}
