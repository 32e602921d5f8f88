/* Makes and frees the versions of a table.  Each block that an edit touches gets a new list and a
 * new leaf. */
#include <stdlib.h>

#include "base/arena.h"
#include "tables/table.h"

#define NO_MEMORY "there is no memory for the table"

enum { BLOCK_LENGTH = 16, LEAF_LENGTH = 24, MALLOC_OVERHEAD = 16 };
enum { PLACE_BITS = 20 }; /* Enough to number a change's edits. */

/* Sorted edits, with one for each prefix. */
struct edits {
    const cf_entry *at, *end;
};

static bool is_wide(cf_entry entry)
{
    return cf_entry_length(entry) <= BLOCK_LENGTH;
}

static uint32_t block_of(cf_entry entry)
{
    return cf_entry_address(entry) >> 16;
}

static bool is_prefix(cf_entry entry)
{
    uint32_t length = cf_entry_length(entry);
    return entry >> 56 == 0 && length <= 32 && !(cf_entry_address(entry) & ~cf_netmask(length));
}

static int compare_keys(const void *a, const void *b)
{
    return (cf_load64(a) > cf_load64(b)) - (cf_load64(a) < cf_load64(b));
}

/* Sorts the edits into `to`, the wide ones first.  Keeps only the last for each prefix. */
static struct edits sort_edits(const struct cf_table_change *change, cf_entry *to)
{
    for (size_t n = 0; n < change->edit_count; n++) {
        cf_entry edit = cf_load64(change->edits + n * sizeof edit);
        to[n] = (uint64_t)!is_wide(edit) << 63 | edit >> 16 << PLACE_BITS | n;
    }
    qsort(to, change->edit_count, sizeof *to, compare_keys);
    size_t kept = 0;
    for (size_t n = 0; n < change->edit_count; n++) {
        if (n + 1 == change->edit_count || to[n] >> PLACE_BITS != to[n + 1] >> PLACE_BITS) {
            to[kept++] = cf_load64(change->edits + to[n] % (1 << PLACE_BITS) * sizeof *to);
        }
    }
    return (struct edits){to, to + kept};
}

/* Writes the entries that the edits leave of `old` to `to`, unless that is NULL, and counts them.
 */
static size_t merge(const struct cf_entries *old, struct edits edits, cf_entry *to)
{
    size_t old_count = old ? old->count : 0;
    size_t count = 0;
    for (size_t n = 0; n < old_count || edits.at < edits.end;) {
        cf_entry entry;
        if (n < old_count && (edits.at == edits.end || old->sorted[n] >> 16 < *edits.at >> 16)) {
            entry = old->sorted[n++];
        } else {
            entry = *edits.at++;
            n += n < old_count && old->sorted[n] >> 16 == entry >> 16;
        }
        if ((uint16_t)entry && to) {
            to[count] = entry;
        }
        count += (uint16_t)entry != 0;
    }
    return count;
}

/* Sets `*list` to an edited copy of itself, or to NULL if that would be empty.  False if there is
 * no memory. */
static bool edit_list(struct cf_table *table, struct cf_entries **list, struct edits edits)
{
    const struct cf_entries *old = *list;
    size_t count = merge(old, edits, NULL);
    struct cf_entries *new = NULL;
    if (count) {
        new = malloc(sizeof *new + count * sizeof *new->sorted);
        if (!new) {
            return false;
        }
        new->count = merge(old, edits, new->sorted);
    }
    table->prefix_count += count - (old ? old->count : 0);
    table->list_count += (size_t)(new != NULL) - (old != NULL);
    *list = new;
    return true;
}

/* Fills in `values`, each of which stands for a prefix of `length` bits.  An entry is painted over
 * those that contain it, because it sorts after them. */
static void paint(uint16_t *values, size_t count, uint32_t length, const struct cf_entries *list)
{
    memset(values, 0, count * sizeof *values);
    for (size_t n = 0; list && n < list->count; n++) {
        cf_entry entry = list->sorted[n];
        uint16_t *first = &values[(cf_entry_address(entry) >> (32 - length)) & (count - 1)];
        if (cf_entry_length(entry) > length) {
            *first = CF_DEEP;
            continue;
        }
        for (size_t i = 0; i < (size_t)1 << (length - cf_entry_length(entry)); i++) {
            first[i] = (uint16_t)entry;
        }
    }
}

static bool edit_block(struct cf_table *table, struct edits edits)
{
    struct cf_trie *trie = table->trie;
    uint32_t *leaf = &table->root->leaf[block_of(*edits.at)];
    struct cf_entries *list = trie->lists[*leaf];
    if (!edit_list(table, &list, edits)) {
        return false;
    }
    *leaf = 0;
    if (list) {
        *leaf = trie->spare_count ? trie->spares[--trie->spare_count] : ++trie->last_leaf;
        trie->lists[*leaf] = list;
        paint(trie->leaves[*leaf], CF_LEAF_VALUES, LEAF_LENGTH, list);
    }
    return true;
}

/* Gives the table a root that no other version uses.  False if there is no memory. */
static bool copy_root(struct cf_table *table)
{
    if (!table->trie) {
        table->trie = cf_pages_reserve(sizeof *table->trie, offsetof(struct cf_trie, lists));
        table->root = table->trie ? table->trie->roots : NULL;
        return table->trie != NULL;
    }
    struct cf_root *other = &table->trie->roots[table->root == table->trie->roots];
    table->root = memcpy(other, table->root, sizeof *other);
    return true;
}

/* False if there is no memory. */
static bool make_edits(struct cf_table *table, struct edits all)
{
    struct edits some = {all.at, all.at};
    while (some.end < all.end && is_wide(*some.end)) {
        some.end++;
    }
    if (some.end > some.at) {
        if (!edit_list(table, &table->wide, some)) {
            return false;
        }
        paint(table->root->value, CF_BLOCKS, BLOCK_LENGTH, table->wide);
    }
    while (some.end < all.end) {
        some.at = some.end;
        while (some.end < all.end && block_of(*some.end) == block_of(*some.at)) {
            some.end++;
        }
        if (!edit_block(table, some)) {
            return false;
        }
    }
    return true;
}

/* Returns NULL, or why the edits are refused. */
static const char *edit_prefixes(struct cf_table *table, const struct cf_table_change *change)
{
    if (change->edit_count > CF_MAX_EDITS) {
        return "a command takes up to 131072 edits";
    }
    for (size_t n = 0; n < change->edit_count; n++) {
        if (!is_prefix(cf_load64(change->edits + n * sizeof(cf_entry)))) {
            return "a prefix is longer than 32 bits, or has bits set beyond its length";
        }
    }
    bool had_trie = table->trie != NULL;
    cf_entry *sorted = malloc(change->edit_count * sizeof *sorted);
    bool made = sorted && copy_root(table) && make_edits(table, sort_edits(change, sorted));
    free(sorted);
    if (!made) {
        return NO_MEMORY;
    }
    if (table->prefix_count == 0) { /* An older version's trie is freed with that version. */
        cf_pages_free(had_trie ? NULL : table->trie, sizeof *table->trie);
        table->trie = NULL;
        table->root = NULL;
    }
    return table->prefix_count > CF_MAX_PREFIXES ? "a table holds up to 8388608 prefixes" : NULL;
}

struct cf_table *cf_table_edit(const struct cf_table *old, const struct cf_table_change *change,
                               const char **error)
{
    struct cf_table *table = malloc(sizeof *table);
    *error = table ? NULL : NO_MEMORY;
    if (!table) {
        return NULL;
    }
    *table = old ? *old : (struct cf_table){0};
    if (change->group_bytes) {
        table->groups = cf_groups_edit(table->groups, change, error);
    }
    if (change->edit_count && !*error) {
        *error = edit_prefixes(table, change);
    }
    if (*error) {
        cf_table_free(table, old);
        return NULL;
    }
    return table;
}

static void free_leaves(const struct cf_table *table, const struct cf_table *kept)
{
    struct cf_trie *trie = table->trie;
    bool shares = trie == kept->trie;
    for (size_t block = 0; block < CF_BLOCKS; block++) {
        uint32_t leaf = table->root->leaf[block];
        if (leaf != (shares ? kept->root->leaf[block] : 0) && leaf) {
            free(trie->lists[leaf]);
            trie->spares[trie->spare_count++] = leaf;
        }
    }
    cf_pages_free(shares ? NULL : trie, sizeof *trie);
}

void cf_table_free(struct cf_table *table, const struct cf_table *kept)
{
    static const struct cf_table nothing;
    if (!table) {
        return;
    }
    kept = kept ? kept : &nothing;
    if (table->root && table->root != kept->root) {
        free_leaves(table, kept);
    }
    free(table->wide == kept->wide ? NULL : table->wide);
    free(table->groups == kept->groups ? NULL : table->groups);
    free(table);
}

size_t cf_table_bytes(const struct cf_table *table)
{
    const struct cf_trie *trie = table->trie;
    const struct cf_groups *groups = table->groups;
    size_t bytes = sizeof *table + table->prefix_count * sizeof(cf_entry) +
                   table->list_count * (sizeof(struct cf_entries) + MALLOC_OVERHEAD);
    if (trie) {
        size_t used = sizeof trie->roots + (trie->last_leaf + 1) * sizeof *trie->leaves;
        bytes += (used + CF_HUGE_PAGE - 1) / CF_HUGE_PAGE * CF_HUGE_PAGE;
        bytes += trie->last_leaf * (sizeof(void *) + sizeof *trie->spares);
    }
    if (groups) {
        bytes += groups->end * sizeof *groups->starts +
                 groups->starts[groups->end] * sizeof *groups->buckets;
    }
    return bytes;
}
