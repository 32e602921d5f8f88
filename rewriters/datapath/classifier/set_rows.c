/* Gives a classifier's bitmap its rows for address sets.  classifier.h says what they are. */
#include "datapath/classifier/classifier.h"

/* The check's bit in a frame's memberships.  Takes a new bit if need be, and returns
 * CF_MAX_SET_TESTS if none is left. */
static uint32_t bit_of(struct cf_classifier *list, struct cf_set_test *tests,
                       const struct cf_check *check)
{
    uint32_t bit = 0;
    while (bit < list->set_test_count &&
           (tests[bit].table != check->offset || tests[bit].side != check->size)) {
        bit++;
    }
    if (bit == list->set_test_count && bit < CF_MAX_SET_TESTS) {
        tests[list->set_test_count++] = (struct cf_set_test){check->offset, check->size};
    }
    return bit;
}

void cf_fill_set_rows(struct cf_classifier *list, struct cf_set_test *tests, struct cf_rule *rule,
                      bool allowed[256])
{
    memset(allowed, true, 256);
    for (; rule->burst_check_count > 0; rule->burst_check_count--) {
        const struct cf_check *check = &rule->checks[rule->burst_check_count - 1];
        uint32_t bit = check->base == CF_CHECK_SET ? bit_of(list, tests, check) : CF_MAX_SET_TESTS;
        if (bit == CF_MAX_SET_TESTS) {
            return;
        }
        for (uint32_t memberships = 0; memberships < 256; memberships++) {
            allowed[memberships] &= cf_check_accepts(check, memberships >> bit & 1);
        }
    }
}
