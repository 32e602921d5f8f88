#include "datapath/flow/migration/creation_sites.h"

#include "actions/related/related.h"

struct survey {
    struct cf_atlas *atlas;
    struct cf_arena *arena;
    struct cf_maker *makers;
    uint32_t *first_maker; /* By node.  A node's makers end where the next one's start. */
    uint32_t *seen_in;     /* By node: the last search that came to it. */
    uint32_t search;
    const struct cf_node **waiting;
    uint32_t waiting_count;
    const struct cf_maker **found;
    bool answered[CF_MAX_NAT_RULES], leads[CF_MAX_TABLES];
    bool failed;
};

static void *allocate(struct survey *survey, size_t count, size_t size)
{
    void *memory = cf_arena_alloc(survey->arena, count + 1, size);
    survey->failed |= memory == NULL;
    return memory;
}

/* How many mappings a node makes flows by. */
static uint32_t maker_count(const struct cf_node *node)
{
    const struct cf_action *action = &node->action;
    if (node->kind == CF_NODE_LOOKUP) {
        return node->lookup.create ? node->lookup.hit_count : 0;
    }
    if (node->kind != CF_NODE_INVOKE || action->mapping_count == 0) {
        return 0;
    }
    if (action->op == CF_ACTION_PING_NAT || action->op == CF_ACTION_ADDRESS_NAT) {
        uint32_t own = action->words[CF_WORD_OWN_COUNT];
        return own < action->mapping_count ? own : action->mapping_count;
    }
    return action->op == CF_ACTION_FLOW_PING && !cf_is_reply_way(action, 0);
}

static struct cf_maker maker_at(const struct survey *survey, const struct cf_node *node, uint32_t n)
{
    const struct cf_action *action = &node->action;
    struct cf_maker maker = {.node = node, .shard_byte = CF_ONE_SHARD};
    if (node->kind == CF_NODE_LOOKUP) {
        maker.mapping = node->lookup.hits[n].mapping;
        maker.space = node->lookup.space;
        maker.shard_byte = node->lookup.shard_byte;
        maker.answered = survey->answered[maker.mapping->id];
        return maker;
    }
    if (action->op != CF_ACTION_FLOW_PING) {
        n += action->words[CF_WORD_FIRST_OWN];
    } else if (!survey->atlas->program->pinned) {
        maker.shard_byte = CF_PING_SHARD_BYTE;
    }
    maker.mapping = action->mappings[n % action->mapping_count];
    maker.space = cf_flow_space(maker.mapping->table, false, false);
    maker.kind = action->op == CF_ACTION_ADDRESS_NAT ? CF_OF_ADDRESSES : CF_OF_PINGS;
    return maker;
}

static void visit(struct survey *survey, const struct cf_node *node)
{
    if (node && survey->seen_in[node->number] != survey->search) {
        survey->seen_in[node->number] = survey->search;
        survey->waiting[survey->waiting_count++] = node;
    }
}

/* Follows the links for any frame, which lead to all the leaves that those for plain ones do. */
static void visit_successors(struct survey *survey, const struct cf_node *node)
{
    if (node->kind == CF_NODE_DECISION) {
        for (uint32_t n = 0; n < node->decision.target_count; n++) {
            visit(survey, node->decision.targets[n]);
        }
    } else if (node->kind == CF_NODE_LOOKUP) {
        visit(survey, node->lookup.miss.to[false]);
        for (uint32_t n = 0; n < node->lookup.hit_count; n++) {
            visit(survey, node->lookup.hits[n].next.to[false]);
        }
    } else if (node->kind == CF_NODE_INVOKE) {
        for (uint32_t n = 0; n < node->action.output_count; n++) {
            visit(survey, node->action.outputs[n].to[false]);
        }
    } else if (node->kind == CF_NODE_SPLIT) {
        visit(survey, node->split.first.to[false]);
    } else if (node->kind == CF_NODE_APPLY) {
        visit(survey, node->next.to[false]);
    }
}

static struct cf_makers keep_found(struct survey *survey, uint32_t count)
{
    size_t size = sizeof(const struct cf_maker *);
    const struct cf_maker **all = count ? allocate(survey, count, size) : NULL;
    if (!all) {
        return (struct cf_makers){0};
    }
    memcpy((void *)all, (const void *)survey->found, count * size);
    return (struct cf_makers){all, count};
}

/* The makers of a kind that the visited nodes lead to with no other on the way.  Ends the search.
 */
static struct cf_makers nearest_makers(struct survey *survey, uint8_t kind)
{
    uint32_t count = 0;
    for (uint32_t at = 0; at < survey->waiting_count; at++) {
        const struct cf_node *node = survey->waiting[at];
        uint32_t first = survey->first_maker[node->number];
        uint32_t end = survey->first_maker[node->number + 1];
        if (first == end || survey->makers[first].kind != kind) {
            visit_successors(survey, node);
            continue;
        }
        for (uint32_t n = first; n < end; n++) {
            survey->found[count++] = &survey->makers[n];
        }
    }
    survey->waiting_count = 0;
    survey->search++;
    return keep_found(survey, count);
}

static void find_followers(struct survey *survey, uint32_t number)
{
    struct cf_atlas *atlas = survey->atlas;
    struct cf_maker *maker = &survey->makers[number];
    const struct cf_node *node = maker->node;
    if (node->kind == CF_NODE_LOOKUP) {
        uint32_t hit = number - survey->first_maker[node->number];
        visit(survey, node->lookup.hits[hit].next.to[false]);
    } else {
        visit_successors(survey, node);
    }
    maker->then = nearest_makers(survey, maker->kind);
    for (uint32_t n = 0; n < maker->then.count; n++) {
        survey->makers[maker->then.all[n] - survey->makers].follows = true;
    }
    if (maker->then.count && !survey->leads[maker->mapping->table]) {
        survey->leads[maker->mapping->table] = true;
        atlas->leading[atlas->leading_count++] = maker->mapping->table;
    }
}

/* Returns how many makers there are. */
static uint32_t number_makers(struct survey *survey)
{
    const struct cf_program *program = survey->atlas->program;
    for (uint32_t n = 0; n < program->node_count; n++) {
        const struct cf_node *node = &program->nodes[n];
        survey->first_maker[n + 1] = survey->first_maker[n] + maker_count(node);
        bool replies = node->kind == CF_NODE_LOOKUP && node->lookup.reply;
        for (uint32_t i = 0; replies && i < node->lookup.hit_count; i++) {
            survey->answered[node->lookup.hits[i].id] = true;
        }
    }
    return survey->first_maker[program->node_count];
}

static void list_makers(struct survey *survey, uint32_t count)
{
    struct cf_atlas *atlas = survey->atlas;
    for (uint32_t n = 0; n < atlas->program->node_count; n++) {
        for (uint32_t i = survey->first_maker[n]; i < survey->first_maker[n + 1]; i++) {
            struct cf_maker *maker = &survey->makers[i];
            *maker = maker_at(survey, &atlas->program->nodes[n], i - survey->first_maker[n]);
            maker->twin = atlas->by_mapping[maker->mapping->id];
            atlas->by_mapping[maker->mapping->id] = survey->found[i] = maker;
        }
    }
    atlas->every = keep_found(survey, count);
}

static void link_makers(struct survey *survey, uint32_t count)
{
    struct cf_atlas *atlas = survey->atlas;
    for (uint32_t n = 0; n < count; n++) {
        find_followers(survey, n);
    }
    for (uint32_t port = 0; count && port < atlas->program->port_end; port++) {
        for (int kind = 0; kind < CF_FLOW_KINDS; kind++) {
            visit(survey, atlas->program->entries[port].to[false]);
            atlas->first[port][kind] = nearest_makers(survey, (uint8_t)kind);
        }
    }
    uint32_t followers = 0;
    for (uint32_t n = 0; n < count; n++) {
        if (survey->makers[n].follows) {
            survey->found[followers++] = &survey->makers[n];
        }
    }
    atlas->followers = keep_found(survey, followers);
}

const struct cf_atlas *cf_atlas_make(const struct cf_program *program, struct cf_arena *arena)
{
    struct survey survey = {.arena = arena, .search = 1};
    survey.atlas = allocate(&survey, 0, sizeof *survey.atlas);
    survey.first_maker = allocate(&survey, program->node_count, sizeof *survey.first_maker);
    survey.seen_in = allocate(&survey, program->node_count, sizeof *survey.seen_in);
    survey.waiting = allocate(&survey, program->node_count, sizeof(const struct cf_node *));
    if (survey.failed) {
        return NULL;
    }
    survey.atlas->program = program;
    uint32_t count = number_makers(&survey);
    survey.makers = allocate(&survey, count, sizeof *survey.makers);
    survey.found = allocate(&survey, count, sizeof(const struct cf_maker *));
    if (survey.failed) {
        return NULL;
    }
    list_makers(&survey, count);
    link_makers(&survey, count);
    return survey.failed ? NULL : survey.atlas;
}
