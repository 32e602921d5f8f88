/* The ports and blocks that are held according to a log, as its entries are applied in order. */
#include "holddown/log_scan.h"

#include <stdlib.h>

enum { FIRST_SIZE = 1024, FETCH_AHEAD = 16 };

static size_t home_of(const struct cf_hold_set *set, struct cf_hold hold)
{
    uint64_t hash = (hold.ports + hold.terms * 31) * 0x9e3779b97f4a7c15;
    return (size_t)(hash >> (64 - __builtin_ctzll(set->size)));
}

/* The slot of `hold`, or the empty one where it would go. */
static size_t place_of(const struct cf_hold_set *set, struct cf_hold hold)
{
    size_t at = home_of(set, hold);
    while (set->slots[at].address &&
           (set->slots[at].ports != hold.ports || set->slots[at].terms != hold.terms)) {
        at = (at + 1) & (set->size - 1);
    }
    return at;
}

static void grow(struct cf_hold_set *set)
{
    struct cf_hold_set old = *set;
    set->size = old.size ? 2 * old.size : FIRST_SIZE;
    set->slots = calloc(set->size, sizeof *set->slots);
    if (!set->slots) {
        cf_die("there is no memory for the ports in the logs");
    }
    for (size_t n = 0; n < old.size; n++) {
        if (old.slots[n].address) {
            set->slots[place_of(set, old.slots[n])] = old.slots[n];
        }
    }
    free(old.slots);
}

static void add(struct cf_hold_set *set, struct cf_hold hold)
{
    if (4 * set->count >= set->size) {
        grow(set);
    }
    struct cf_hold *slot = &set->slots[place_of(set, hold)];
    if (!slot->address) {
        set->count++;
    }
    *slot = hold;
}

/* Later entries move back into the gap, unless that would put them before their home. */
static void drop(struct cf_hold_set *set, struct cf_hold hold)
{
    size_t mask = set->size - 1;
    size_t gap = set->size ? place_of(set, hold) : 0;
    if (!set->size || !set->slots[gap].address) {
        return;
    }
    for (size_t at = (gap + 1) & mask; set->slots[at].address; at = (at + 1) & mask) {
        if (((at - home_of(set, set->slots[at])) & mask) >= ((at - gap) & mask)) {
            set->slots[gap] = set->slots[at];
            gap = at;
        }
    }
    set->slots[gap] = (struct cf_hold){0};
    set->count--;
}

void cf_hold_set_apply(struct cf_hold_set *set, const struct cf_hold_change *changes, size_t count)
{
    for (size_t n = 0; n < count; n++) {
        if (set->size && n + FETCH_AHEAD < count) {
            __builtin_prefetch(&set->slots[home_of(set, changes[n + FETCH_AHEAD].hold)], 1);
        }
        if (changes[n].frees) {
            drop(set, changes[n].hold);
        } else {
            add(set, changes[n].hold);
        }
    }
}
