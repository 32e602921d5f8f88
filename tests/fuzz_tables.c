#include "fuzz_tables.h"

#include <stdlib.h>

#include "actions/route.h"

enum { TABLES = 8, MOST_EDITS = 12, MOST_PREFIXES = 48, GROUPS = 4, BUCKETS = 4 };

struct model {
    uint32_t count;
    cf_entry entries[MOST_PREFIXES + MOST_EDITS];
};

static struct model models[TABLES];
static uint32_t failing; /* Counts down to the allocation that fails, unless it is 0. */

/* The linker sends the product's calls of malloc here. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__real_malloc(size_t size);

void *__wrap_malloc(size_t size)
{
    return failing && --failing == 0 ? NULL : __real_malloc(size);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static uint32_t any_host(void)
{
    return __builtin_bswap32(cf_load32(fuzz_hosts[fuzz_below(FUZZ_HOSTS)]));
}

static uint32_t near_a_host(void)
{
    return any_host() ^ fuzz_below(1U << fuzz_below(20));
}

static cf_entry random_edit(const struct model *model, bool removes)
{
    if (removes && model->count) {
        return model->entries[fuzz_below(model->count)] >> 16 << 16;
    }
    uint32_t length = fuzz_below(33);
    uint32_t value = fuzz_below(16) ? fuzz_below(GROUPS + 1) : CF_DEEP;
    return (cf_entry)(near_a_host() & cf_netmask(length)) << 24 | length << 16 | value;
}

static void edit_model(struct model *model, cf_entry edit)
{
    for (uint32_t n = 0; n < model->count; n++) {
        if (model->entries[n] >> 16 == edit >> 16) {
            model->entries[n] = model->entries[--model->count];
        }
    }
    if ((uint16_t)edit) {
        model->entries[model->count++] = edit;
    }
}

static cf_entry search_model(const struct model *model, uint32_t address)
{
    cf_entry best = 0;
    for (uint32_t n = 0; n < model->count; n++) {
        cf_entry entry = model->entries[n];
        uint32_t length = cf_entry_length(entry);
        if ((address & cf_netmask(length)) == cf_entry_address(entry) &&
            length >= cf_entry_length(best)) {
            best = entry;
        }
    }
    return best;
}

/* The way of an output of some ROUTE action, or now and then one that is unknown. */
static uint32_t random_way(const struct cf_program *program)
{
    for (uint32_t tries = 0; tries < 2 * program->node_count; tries++) {
        const struct cf_node *node = &program->nodes[fuzz_below(program->node_count)];
        if (node->kind == CF_NODE_INVOKE && cf_action_has(&node->action, CF_ROUTES)) {
            return node->action.route->exits[fuzz_below(node->action.output_count)].way;
        }
    }
    return 0;
}

/* Returns the number of words. */
static size_t random_group(const struct cf_program *program, uint32_t *words)
{
    size_t count = 0;
    words[count++] = fuzz_below(GROUPS + 1);
    words[count++] = fuzz_below(BUCKETS + 1);
    for (uint32_t n = 0; n < words[1]; n++) {
        words[count++] = random_way(program);
        words[count++] = fuzz_below(4) ? any_host() : 0;
    }
    return count;
}

uint64_t fuzz_edit_table(struct cf_tables *tables, uint32_t count, const struct cf_program *program)
{
    uint32_t id = fuzz_below(count < TABLES ? count : TABLES);
    struct model *model = &models[id];
    struct model edited = *model;
    cf_entry edits[MOST_EDITS];
    uint32_t words[2 + 2 * BUCKETS];
    struct cf_table_change change = {(const uint8_t *)words, 0, (const uint8_t *)edits,
                                     fuzz_below(MOST_EDITS + 1)};
    for (size_t n = 0; n < change.edit_count; n++) {
        edits[n] = random_edit(&edited, edited.count >= MOST_PREFIXES || fuzz_below(2));
        edits[n] ^= (cf_entry)(fuzz_below(128) == 0) << fuzz_below(64);
        edit_model(&edited, edits[n]);
    }
    if (fuzz_below(2)) {
        change.group_bytes = sizeof *words * random_group(program, words) - (fuzz_below(32) == 0);
    }
    const char *error = NULL;
    failing = fuzz_below(4) ? 0 : fuzz_below(8);
    struct cf_table *table = cf_table_edit(tables->by_id[id], &change, &error);
    failing = 0;
    if (table) {
        cf_table_free(tables->by_id[id], table);
        tables->by_id[id] = table;
        *model = edited;
    }
    table = tables->by_id[id];
    uint64_t differences = (table ? table->prefix_count : 0) != model->count;
    for (int n = 0; n < 64; n++) {
        uint32_t address = near_a_host();
        cf_entry expected = search_model(model, address);
        differences += cf_table_search(table, address) != expected ||
                       cf_table_value(table, address) != (uint16_t)expected;
    }
    return differences;
}
