/* A run-time table: IPv4 prefixes with 16-bit values, searched by longest prefix.  In a table of
 * routes, a value is the number of a group of next hops.  The value 0 means that nothing matches.
 *
 * A lookup is two dependent loads.  The top 16 bits of the address pick a leaf, and the next 8 pick
 * one of its values.  A leaf shows only the prefixes that are longer than /16.  Where it has 0, the
 * root has the value of the shorter ones, so that an edit of a /0 or a /8 touches no leaf.  A /24
 * that holds longer prefixes is marked CF_DEEP, and is searched in its leaf's sorted list.
 *
 * A `struct cf_table` is one version, and never changes, so any number of cores may read it.  An
 * edit makes a new version, which shares with the old one all that the edit does not touch.  One
 * thread makes and frees the versions, and keeps at most two of each table.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/sets.h"

enum {
    CF_BLOCKS = 1 << 16, /* A block is a /16. */
    CF_LEAF_VALUES = 256,
    CF_DEEP = 0xffff, /* It may also be a true value, which the search then finds. */
    CF_MAX_PREFIXES = 1 << 23,
    CF_MAX_EDITS = 1 << 17, /* In one change. */
    CF_MAX_BUCKETS = 64,
};

/* An address (32 bits), a length (8) and a value (16), so that a prefix sorts before those inside
 * it.  As an edit, the value 0 removes the prefix. */
typedef uint64_t cf_entry;

CF_INLINE uint32_t cf_entry_address(cf_entry entry)
{
    return (uint32_t)(entry >> 24);
}

CF_INLINE uint32_t cf_entry_length(cf_entry entry)
{
    return entry >> 16 & 0xff;
}

CF_INLINE uint32_t cf_netmask(uint32_t length)
{
    return (uint32_t)(0xffffffff00000000 >> length);
}

struct cf_entries {
    size_t count;
    cf_entry sorted[];
};

struct cf_root {
    uint32_t leaf[CF_BLOCKS];  /* Leaf 0 is empty. */
    uint16_t value[CF_BLOCKS]; /* Of the longest prefix that covers the whole block. */
};

/* Address space for two versions of the largest table.  Only what is used takes memory. */
struct cf_trie {
    struct cf_root roots[2];
    uint16_t leaves[2 * CF_BLOCKS + 1][CF_LEAF_VALUES];
    struct cf_entries *lists[2 * CF_BLOCKS + 1]; /* By leaf. */
    uint32_t last_leaf, spare_count;
    uint32_t spares[2 * CF_BLOCKS]; /* Leaves that were used, and are free again. */
};

struct cf_hop_bucket {
    uint32_t way;     /* Stands for an interface. */
    uint32_t gateway; /* In host order.  0 if the destination itself is on the link. */
};

struct cf_groups {
    uint32_t end; /* One more than the highest group's number. */
    struct cf_hop_bucket *buckets;
    uint32_t starts[]; /* By group: its first bucket.  Its last is before the next group's first. */
};

struct cf_table {
    struct cf_trie *trie; /* This and the root are NULL if there is no prefix. */
    struct cf_root *root;
    struct cf_entries *wide;  /* The prefixes of /16 and shorter, or NULL. */
    struct cf_groups *groups; /* May be NULL. */
    size_t prefix_count, list_count;
};

/* What a command asks for.  Neither part need be aligned. */
struct cf_table_change {
    const uint8_t *groups; /* Words.  For each group: its number, a count, and that many buckets. */
    size_t group_bytes;
    const uint8_t *edits; /* Entries.  Of two for one prefix, the later wins. */
    size_t edit_count;
};

/* Makes the version that follows `old`, which may be NULL.  If the change is wrong or there is no
 * memory, returns NULL and sets `*error`.  `old` stays as it is in any case. */
struct cf_table *cf_table_edit(const struct cf_table *old, const struct cf_table_change *change,
                               const char **error);

/* Frees a version, but for what it shares with `kept`.  Either may be NULL. */
void cf_table_free(struct cf_table *table, const struct cf_table *kept);

/* The memory that the version takes. */
size_t cf_table_bytes(const struct cf_table *table);

/* For cf_table_edit: the groups of `old`, which may be NULL, with those of the change in their
 * place.  Fails in the same way.  The caller frees the result. */
struct cf_groups *cf_groups_edit(const struct cf_groups *old, const struct cf_table_change *change,
                                 const char **error);

/* The functions below take an address in host order. */

/* The longest prefix that covers the address, or 0.  Slower than the lookups that follow. */
cf_entry cf_table_search(const struct cf_table *table, uint32_t address);

CF_INLINE bool cf_has_prefixes(const struct cf_table *table)
{
    return table && table->root;
}

/* A lookup in a table that has prefixes, in two halves. */
CF_INLINE const uint16_t *cf_lookup_start(const struct cf_table *table, uint32_t address)
{
    const uint16_t *slot =
        &table->trie->leaves[table->root->leaf[address >> 16]][address >> 8 & 255];
    __builtin_prefetch(slot);
    return slot;
}

CF_INLINE uint32_t cf_lookup_finish(const struct cf_table *table, uint32_t address,
                                    const uint16_t *slot)
{
    uint32_t narrow = *slot;
    /* No branch picks between the two, because mixed traffic would mispredict it. */
    uint32_t value = narrow | (table->root->value[address >> 16] & -(uint32_t)(narrow == 0));
    return CF_UNLIKELY(narrow == CF_DEEP) ? (uint16_t)cf_table_search(table, address) : value;
}

CF_INLINE uint32_t cf_table_value(const struct cf_table *table, uint32_t address)
{
    if (!cf_has_prefixes(table)) {
        return 0;
    }
    return cf_lookup_finish(table, address, cf_lookup_start(table, address));
}

/* The same for the members of `set`.  Every lookup starts before any is finished, so that their
 * cache misses overlap. */
CF_INLINE void cf_table_values(const struct cf_table *shared, const uint32_t *addresses, cf_set set,
                               uint32_t values[CF_MAX_BURST])
{
    if (!cf_has_prefixes(shared)) {
        memset(values, 0, CF_MAX_BURST * sizeof *values);
        return;
    }
    const struct cf_table table = *shared;
    const uint16_t *slots[CF_MAX_BURST];
    CF_FOR_EACH (i, set) {
        slots[i] = cf_lookup_start(&table, addresses[i]);
        __builtin_prefetch(&table.root->value[addresses[i] >> 16]);
    }
    CF_FOR_EACH (i, set) {
        values[i] = cf_lookup_finish(&table, addresses[i], slots[i]);
    }
}

/* The bucket of a group that a flow's hash picks, or NULL if the group has none. */
CF_INLINE const struct cf_hop_bucket *cf_pick_bucket(const struct cf_groups *groups, uint32_t group,
                                                     uint32_t hash)
{
    if (CF_UNLIKELY(!groups || group >= groups->end)) {
        return NULL;
    }
    uint32_t first = groups->starts[group];
    uint64_t count = groups->starts[group + 1] - first;
    return CF_LIKELY(count) ? &groups->buckets[first + (hash * count >> 32)] : NULL;
}
