/* Divides a set of plain frames by their outcomes in a classifier, in the fastest way that it has.
 */
#pragma once

#include "datapath/classifier/lookup_burst.h"

/* The frames' outcomes, each with its frames.  One may come twice. */
struct cf_division {
    uint32_t count;
    uint32_t outcomes[CF_MAX_BURST];
    cf_set sets[CF_MAX_BURST];
};

CF_INLINE void cf_divide_by_values(struct cf_division *division, cf_set set, const uint32_t *values)
{
    for (; set; division->count++) {
        division->sets[division->count] =
            cf_set_take_alike(&set, values, &division->outcomes[division->count]);
    }
}

static __attribute__((noinline)) cf_set cf_test_members(const struct cf_test *test,
                                                        const struct cf_burst *burst, cf_set set)
{
    uint32_t values[CF_MAX_BURST];
    cf_table_values(burst->tables->by_id[test->table], burst->columns[test->column], set, values);
    cf_set outsiders = cf_set_in_range(set, values, UINT32_MAX, 0, 0);
    bool takes_outsiders = test->low == 0;
    bool takes_members = (test->mask & 1) - test->low <= test->span;
    return (takes_outsiders ? outsiders : 0) | (takes_members ? set ^ outsiders : 0);
}

/* The frames of `set` for which the whole rule holds, tried one by one. */
static __attribute__((noinline)) cf_set cf_try_each(const struct cf_rule *whole,
                                                    const struct cf_burst *burst, cf_set set)
{
    struct cf_rule rule = *whole;
    rule.burst_check_count = rule.check_count;
    CF_FOR_EACH (i, set) {
        set ^= (cf_set)!cf_rule_holds(&rule, burst, i, cf_lanes_at(burst, i)) << i;
    }
    return set;
}

/* Takes the rules in order.  A test that no frame passes sets aside every rule that has it. */
CF_INLINE void cf_divide_by_columns(const struct cf_classifier *list, const struct cf_burst *burst,
                                    cf_set set, struct cf_division *division)
{
    const struct cf_column_search *search = list->by_columns;
    cf_set passed[CF_MAX_TESTS];
    uint8_t places[CF_MAX_COLUMN_RULES]; /* In the division, by a rule's `ending`. */
    uint64_t made = 0;
    uint64_t reached = 0;
    for (uint64_t open = UINT64_MAX; set;) { /* The last rule has no test. */
        size_t index = (size_t)__builtin_ctzll(open);
        const struct cf_column_rule *rule = &search->rules[index];
        cf_set matched = set;
        open &= open - 1;
        for (size_t n = 0; n < rule->test_count && matched; n++) {
            size_t number = rule->tests[n];
            const struct cf_test *test = &search->tests[number];
            if (!(made >> number & 1)) {
                made |= (uint64_t)1 << number;
                passed[number] = CF_UNLIKELY(test->of_set)
                                     ? cf_test_members(test, burst, set)
                                     : cf_set_in_range(set, burst->columns[test->column],
                                                       test->mask, test->low, test->span);
            }
            open &= passed[number] & set ? UINT64_MAX : ~search->needed_by[number];
            matched &= passed[number];
        }
        if (CF_UNLIKELY(matched && rule->has_checks)) {
            matched = cf_try_each(&list->mapped[index], burst, matched);
        }
        if (!matched) {
            continue;
        }
        if (!(reached >> rule->ending & 1)) {
            reached |= (uint64_t)1 << rule->ending;
            places[rule->ending] = (uint8_t)division->count;
            division->outcomes[division->count] = (uint32_t)list->answers[index];
            division->sets[division->count++] = 0;
        }
        division->sets[places[rule->ending]] |= matched;
        set ^= matched;
    }
}

/* Neither loop has a branch, so the cache misses of many frames overlap. */
CF_INLINE void cf_search_destinations(const struct cf_destinations *table,
                                      const struct cf_burst *burst, cf_set set, uint32_t *outcomes)
{
    const uint32_t *destinations = burst->columns[CF_COLUMN_DESTINATION];
    const uint16_t *slots[CF_MAX_BURST];
    CF_FOR_EACH (i, set) {
        slots[i] = &table->leaves[table->leaf[destinations[i] >> 16]][destinations[i] >> 8 & 255];
        __builtin_prefetch(slots[i]);
    }
    CF_FOR_EACH (i, set) {
        outcomes[i] = *slots[i];
    }
}

CF_INLINE void cf_divide(const struct cf_classifier *list, struct cf_burst *burst, cf_set set,
                         struct cf_division *division)
{
    uint32_t outcomes[CF_MAX_BURST];
    division->count = 0;
    cf_set unsure = set;
    if (list->by_destination) {
        cf_refresh_columns(burst, set);
        cf_search_destinations(list->by_destination, burst, set, outcomes);
        unsure = cf_set_in_range(set, outcomes, UINT32_MAX, CF_UNSURE, 0);
        cf_divide_by_values(division, set ^ unsure, outcomes);
    }
    cf_set left = unsure ? cf_search_list(list, burst, unsure, outcomes) : 0;
    cf_divide_by_values(division, unsure ^ left, outcomes);
    if (left) {
        cf_refresh_columns(burst, left);
        cf_divide_by_columns(list, burst, left, division);
    }
}
