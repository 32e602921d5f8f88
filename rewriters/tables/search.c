/* Finds a longest prefix in a table's sorted lists. */
#include "tables/table.h"

/* How many of the first `count` entries sort no later than this prefix. */
static size_t count_up_to(const cf_entry *sorted, size_t count, uint32_t address, uint32_t length)
{
    cf_entry last = (cf_entry)(address & cf_netmask(length)) << 24 | length << 16 | 0xffff;
    size_t low = 0;
    while (low < count) {
        size_t middle = (low + count) / 2;
        if (sorted[middle] <= last) {
            low = middle + 1;
        } else {
            count = middle;
        }
    }
    return low;
}

/* The last entry before the address is the answer, if it covers the address.  If not, the answer
 * covers both of them, so it is no longer than the bits that they have in common. */
static cf_entry search_list(const struct cf_entries *list, uint32_t address)
{
    size_t count = list ? count_up_to(list->sorted, list->count, address, 32) : 0;
    while (count) {
        cf_entry entry = list->sorted[count - 1];
        uint32_t differing = cf_entry_address(entry) ^ address;
        if ((differing & cf_netmask(cf_entry_length(entry))) == 0) {
            return entry;
        }
        count = count_up_to(list->sorted, count - 1, address, (uint32_t)__builtin_clz(differing));
    }
    return 0;
}

cf_entry cf_table_search(const struct cf_table *table, uint32_t address)
{
    if (!cf_has_prefixes(table)) {
        return 0;
    }
    cf_entry entry = search_list(table->trie->lists[table->root->leaf[address >> 16]], address);
    return entry ? entry : search_list(table->wide, address);
}
