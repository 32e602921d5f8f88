/* Edits a table's groups of next hops. */
#include <stdlib.h>

#include "tables/table.h"

enum { GROUPS = 1 << 16, HEAD_BYTES = 8 };

struct group {
    const void *buckets;
    uint32_t count;
};

/* Puts the change's groups in `all`, and raises `*end` past them.  Returns NULL, or what is wrong.
 */
static const char *read_groups(const struct cf_table_change *change, struct group *all,
                               uint32_t *end)
{
    const uint8_t *at = change->groups;
    for (size_t left = change->group_bytes; left;) {
        if (left < HEAD_BYTES) {
            return "a group is cut short";
        }
        uint32_t number = cf_load32(at);
        uint32_t count = cf_load32(at + 4);
        size_t size = HEAD_BYTES + count * sizeof(struct cf_hop_bucket);
        if (number == 0 || number >= GROUPS || count > CF_MAX_BUCKETS) {
            return "a group has a number from 1 to 65535, and at most 64 buckets";
        }
        if (left < size) {
            return "a group is cut short";
        }
        all[number] = (struct group){at + HEAD_BYTES, count};
        *end = number < *end ? *end : number + 1;
        at += size;
        left -= size;
    }
    return NULL;
}

/* Copies the groups into one allocation.  NULL if there is no memory. */
static struct cf_groups *lay_out(const struct group *all, uint32_t end)
{
    size_t total = 0;
    for (uint32_t n = 0; n < end; n++) {
        total += all[n].count;
    }
    struct cf_groups *groups = malloc(sizeof *groups + (end + 1) * sizeof *groups->starts +
                                      total * sizeof *groups->buckets);
    if (!groups) {
        return NULL;
    }
    groups->end = end;
    groups->buckets = (struct cf_hop_bucket *)&groups->starts[end + 1];
    groups->starts[0] = 0;
    for (uint32_t n = 0; n < end; n++) {
        groups->starts[n + 1] = groups->starts[n] + all[n].count;
        if (all[n].count) {
            memcpy(&groups->buckets[groups->starts[n]], all[n].buckets,
                   all[n].count * sizeof *groups->buckets);
        }
    }
    return groups;
}

struct cf_groups *cf_groups_edit(const struct cf_groups *old, const struct cf_table_change *change,
                                 const char **error)
{
    uint32_t end = old ? old->end : 0;
    struct group *all = calloc(GROUPS, sizeof *all);
    for (uint32_t n = 0; all && n < end; n++) {
        all[n] = (struct group){&old->buckets[old->starts[n]], old->starts[n + 1] - old->starts[n]};
    }
    *error = all ? read_groups(change, all, &end) : NULL;
    struct cf_groups *groups = all && !*error ? lay_out(all, end) : NULL;
    if (!groups && !*error) {
        *error = "there is no memory for the groups";
    }
    free(all);
    return groups;
}
