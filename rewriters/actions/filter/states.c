#include "actions/filter/states.h"

#include <stdlib.h>

#include "actions/table.h"

static const char NO_MEMORY[] = "there is no memory for a filter's rate limits and recent lists";

const char *cf_need_step_state(struct cf_program *program, struct cf_node *node,
                               enum cf_step_kind kind, uint64_t name, size_t part_size)
{
    struct cf_step_need *need = cf_arena_alloc(&program->arena, 1, sizeof *need);
    if (!need) {
        return NO_MEMORY;
    }
    /* The low bits are no hash, so that states of different layouts are never taken for one. */
    uint64_t identity =
        (name << 16 | node->action.state) << 3 | (uint64_t)kind << 1 | program->pinned;
    *need = (struct cf_step_need){identity, (uint32_t)part_size,
                                  kind == CF_ONE_BUCKET ? 1 : CF_SHARDS, program->pinned};
    node->action.need = need;
    program->step_count++;
    return NULL;
}

/* The state of `earlier` if that is large enough, and otherwise an empty one.  NULL if there is no
 * memory.  The pages of a large state are not resident until packets have used them. */
static struct cf_step_state *state_for(struct cf_step_need need,
                                       const struct cf_step_states *earlier)
{
    uint32_t at = earlier ? cf_step_state_place(earlier, need.identity) : 0;
    struct cf_step_state *state = earlier && at < earlier->count ? earlier->all[at] : NULL;
    if (state && state->need.identity == need.identity && state->need.part_size >= need.part_size) {
        return state;
    }
    state = calloc(1, sizeof *state + (size_t)need.part_count * need.part_size);
    if (state) {
        state->need = need;
    }
    return state;
}

/* By identity, and then the largest first. */
static int compare_needs(const void *one, const void *other)
{
    const struct cf_step_need *a = one;
    const struct cf_step_need *b = other;
    if (a->identity != b->identity) {
        return a->identity < b->identity ? -1 : 1;
    }
    return (a->part_size < b->part_size) - (a->part_size > b->part_size);
}

static void list_needs(struct cf_step_need *needs, struct cf_program *const *programs,
                       uint32_t count)
{
    size_t listed = 0;
    for (uint32_t n = 0; n < count; n++) {
        const struct cf_program *program = programs[n];
        for (uint32_t at = 0; program && program->step_count && at < program->node_count; at++) {
            const struct cf_node *node = &program->nodes[at];
            if (node->kind == CF_NODE_INVOKE && cf_action_has(&node->action, CF_STEP_STATE)) {
                needs[listed++] = *node->action.need;
            }
        }
    }
    qsort(needs, listed, sizeof *needs, compare_needs);
}

const char *cf_step_states_make(struct cf_step_states **states, struct cf_program *const *programs,
                                uint32_t count, const struct cf_step_states *earlier, uint64_t seed)
{
    size_t total = 0;
    for (uint32_t n = 0; n < count; n++) {
        total += programs[n] ? programs[n]->step_count : 0;
    }
    *states = NULL;
    if (total == 0) {
        return NULL;
    }
    struct cf_step_need *needs = calloc(total, sizeof *needs);
    struct cf_step_states *made = calloc(1, sizeof *made + total * sizeof(struct cf_step_state *));
    bool failed = !needs || !made;
    if (!failed) {
        list_needs(needs, programs, count);
    }
    for (size_t n = 0; n < total && !failed; n++) {
        if (n > 0 && needs[n].identity == needs[n - 1].identity) {
            continue;
        }
        struct cf_step_state *state = state_for(needs[n], earlier);
        failed = !state;
        if (state) {
            state->users++;
            made->all[made->count++] = state;
        }
    }
    free(needs);
    if (failed) {
        cf_step_states_free(made);
        return NO_MEMORY;
    }
    made->seed = seed;
    *states = made;
    return NULL;
}

void cf_step_states_free(struct cf_step_states *states)
{
    for (uint32_t n = 0; states && n < states->count; n++) {
        if (--states->all[n]->users == 0) {
            free(states->all[n]);
        }
    }
    free(states);
}

void cf_step_states_forget(const struct cf_step_states *states, cf_shard_set lost)
{
    for (uint32_t n = 0; states && n < states->count; n++) {
        struct cf_step_state *state = states->all[n];
        for (uint32_t shard = 0; shard < state->need.part_count; shard++) {
            if (lost >> (state->need.pinned ? 0 : shard) & 1) {
                memset(cf_step_part(state, shard), 0, state->need.part_size);
            }
        }
    }
}
