#include "holddown/tally.h"

#include <stdlib.h>

#include "io/settings.h"

enum { FIRST_SIZE = 1024, FETCH_AHEAD = 16 };

static size_t home_of(const struct cf_tally *tally, struct cf_hold hold)
{
    uint64_t hash = (hold.ports + hold.terms * 31) * 0x9e3779b97f4a7c15;
    return (size_t)(hash >> (64 - __builtin_ctzll(tally->size)));
}

/* Its slot, or the empty one where it would go. */
static size_t place_of(const struct cf_tally *tally, struct cf_hold hold)
{
    size_t at = home_of(tally, hold);
    while (tally->slots[at].address &&
           (tally->slots[at].ports != hold.ports || tally->slots[at].terms != hold.terms)) {
        at = (at + 1) & (tally->size - 1);
    }
    return at;
}

static void grow(struct cf_tally *tally)
{
    struct cf_tally old = *tally;
    tally->size = old.size ? 2 * old.size : FIRST_SIZE;
    tally->slots = calloc(tally->size, sizeof *tally->slots);
    if (!tally->slots) {
        cf_die("there is no memory for the ports in the logs");
    }
    for (size_t n = 0; n < old.size; n++) {
        if (old.slots[n].address) {
            tally->slots[place_of(tally, old.slots[n])] = old.slots[n];
        }
    }
    free(old.slots);
}

static void add(struct cf_tally *tally, struct cf_hold hold)
{
    if (4 * tally->count >= tally->size) {
        grow(tally);
    }
    struct cf_hold *slot = &tally->slots[place_of(tally, hold)];
    tally->count += !slot->address;
    *slot = hold;
}

/* Later entries move back into the gap, unless that would put them before their home. */
static void drop(struct cf_tally *tally, struct cf_hold hold)
{
    size_t mask = tally->size - 1;
    size_t gap = tally->size ? place_of(tally, hold) : 0;
    if (!tally->size || !tally->slots[gap].address) {
        return;
    }
    for (size_t at = (gap + 1) & mask; tally->slots[at].address; at = (at + 1) & mask) {
        if (((at - home_of(tally, tally->slots[at])) & mask) >= ((at - gap) & mask)) {
            tally->slots[gap] = tally->slots[at];
            gap = at;
        }
    }
    tally->slots[gap] = (struct cf_hold){0};
    tally->count--;
}

void cf_tally_apply(struct cf_tally *tally, const struct cf_hold_change *changes, size_t count)
{
    for (size_t n = 0; n < count; n++) {
        if (tally->size && n + FETCH_AHEAD < count) {
            __builtin_prefetch(&tally->slots[home_of(tally, changes[n + FETCH_AHEAD].hold)], 1);
        }
        if (changes[n].frees) {
            drop(tally, changes[n].hold);
        } else {
            add(tally, changes[n].hold);
        }
    }
}
