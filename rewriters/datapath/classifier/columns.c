/* Turns a short list's rules into tests on a burst's columns.  classifier.h says what they are. */
#include "datapath/classifier/classifier.h"

/* A burst costs about one test for each that leads a rule.  Beyond this many, the bitmap is faster.
 */
enum { MOST_LEADING_TESTS = 24 };
enum { PROTOCOL_LANE = 6, DEPTH_LANE = 7, PROTOCOL_SHIFT = 16, TTL_SHIFT = 24 };

/* The tests of one rule. */
struct draft {
    struct cf_test tests[CF_MOST_RULE_TESTS];
    uint32_t count;
    bool has_checks;
};

static void add(struct draft *draft, struct cf_test test)
{
    if (draft->count == CF_MOST_RULE_TESTS) {
        draft->has_checks = true;
    } else {
        draft->tests[draft->count++] = test;
    }
}

/* Adds the test that a field, which lies `shift` bits up in its column, is within a range. */
static void add_range(struct draft *draft, enum cf_column column, uint32_t shift, uint32_t mask,
                      uint32_t low, uint32_t high)
{
    high = high < mask ? high : mask;
    if (low > high) { /* No masked word is 1. */
        add(draft, (struct cf_test){.low = 1});
    } else if (low > 0 || high < mask) {
        add(draft, (struct cf_test){mask << shift, low << shift, (high - low) << shift,
                                    .column = (uint8_t)column});
    }
}

static uint32_t high_of(const struct cf_rule *rule, uint32_t lane)
{
    return (uint32_t)rule->low[lane] + rule->span[lane];
}

static void add_lane(struct draft *draft, const struct cf_rule *rule, uint32_t lane)
{
    add_range(draft, CF_COLUMN_SOURCE + lane / 2, lane % 2 ? 0 : 16, 0xffff, rule->low[lane],
              high_of(rule, lane));
}

/* An address has two lanes.  A prefix, and many a range, needs one test for both. */
static void add_address(struct draft *draft, const struct cf_rule *rule, uint32_t lane)
{
    if (rule->span[lane] && rule->span[lane + 1] != 0xffff) {
        add_lane(draft, rule, lane);
        add_lane(draft, rule, lane + 1);
        return;
    }
    add_range(draft, CF_COLUMN_SOURCE + lane / 2, 0, UINT32_MAX,
              (uint32_t)rule->low[lane] << 16 | rule->low[lane + 1],
              high_of(rule, lane) << 16 | high_of(rule, lane + 1));
}

/* A plain frame's depth follows from its length. */
static void add_depth(struct draft *draft, const struct cf_rule *rule)
{
    const uint32_t rest = CF_IP_OPTIONS - CF_FIRST;
    uint32_t low = rule->low[DEPTH_LANE];
    uint32_t high = high_of(rule, DEPTH_LANE);
    add_range(draft, CF_COLUMN_LENGTH, 0, UINT32_MAX, low ? low + rest : 0,
              high < 0xffff ? high + rest : UINT32_MAX);
}

static void add_check(struct draft *draft, const struct cf_check *check)
{
    if (check->base == CF_CHECK_FRAME && check->offset == CF_IP_TTL && check->size == 1) {
        add_range(draft, CF_COLUMN_TTL, TTL_SHIFT, check->mask & 0xff, check->low, check->high);
    } else if (check->base == CF_CHECK_LENGTH) {
        add_range(draft, CF_COLUMN_LENGTH, 0, check->mask, check->low, check->high);
    } else if (check->base == CF_CHECK_SET && check->low <= check->high) {
        add(draft, (struct cf_test){check->mask, check->low, check->high - check->low,
                                    (uint16_t)check->offset,
                                    (uint8_t)(CF_COLUMN_SOURCE + check->size), true});
    } else {
        draft->has_checks = true;
    }
}

/* Lower for a test that fewer bursts are likely to pass.  Many rules are only for ICMP or for an
 * expiring TTL, so one test that fails sets them all aside. */
static uint64_t rank_of(struct cf_test test)
{
    enum { RARE, DESTINATION, OTHER, COMMON };
    uint64_t kind = test.column == CF_COLUMN_DESTINATION ? DESTINATION : OTHER;
    if (test.column == CF_COLUMN_TTL) {
        bool is_expiry = test.mask >> TTL_SHIFT && test.low == 0 && test.span >> TTL_SHIFT < 16;
        bool is_icmp = test.low == CF_ICMP << PROTOCOL_SHIFT && test.span == 0;
        kind = is_expiry || is_icmp ? RARE : COMMON;
    } else if (test.column == CF_COLUMN_LENGTH) {
        kind = COMMON;
    } else if (test.of_set) {
        kind = test.low ? RARE : COMMON;
    }
    return kind << 32 | test.span;
}

static struct draft draft_of(const struct cf_rule *rule)
{
    struct draft draft = {0};
    add_address(&draft, rule, 0);
    add_address(&draft, rule, 2);
    add_lane(&draft, rule, 4);
    add_lane(&draft, rule, 5);
    add_range(&draft, CF_COLUMN_TTL, PROTOCOL_SHIFT, 0xff, rule->low[PROTOCOL_LANE],
              high_of(rule, PROTOCOL_LANE));
    add_depth(&draft, rule);
    for (uint32_t n = 0; n < rule->check_count; n++) {
        add_check(&draft, &rule->checks[n]);
    }
    for (uint32_t end = 1; end < draft.count; end++) {
        struct cf_test *test = &draft.tests[end];
        for (; test > draft.tests && rank_of(test[0]) < rank_of(test[-1]); test--) {
            struct cf_test earlier = test[-1];
            test[-1] = test[0];
            test[0] = earlier;
        }
    }
    return draft;
}

/* The test's number, which is CF_MAX_TESTS if it is new and there is no room for it. */
static uint32_t number_of(struct cf_column_search *search, struct cf_test test)
{
    uint32_t number = 0;
    while (number < CF_MAX_TESTS && search->needed_by[number] &&
           memcmp(&search->tests[number], &test, sizeof test) != 0) {
        number++;
    }
    return number;
}

bool cf_plan_columns(struct cf_column_search *search, const struct cf_rule *rules,
                     const uint32_t *members, uint32_t count)
{
    if (count > CF_MAX_COLUMN_RULES) {
        return false;
    }
    *search = (struct cf_column_search){0};
    uint64_t leading = 0;
    for (uint32_t index = 0; index < count; index++) {
        const struct cf_rule *whole = &rules[members[index]];
        struct draft draft = draft_of(whole);
        struct cf_column_rule *rule = &search->rules[index];
        rule->has_checks = draft.has_checks;
        for (uint32_t n = 0; n < draft.count; n++) {
            uint32_t number = number_of(search, draft.tests[n]);
            if (number == CF_MAX_TESTS) {
                return false;
            }
            search->tests[number] = draft.tests[n];
            search->needed_by[number] |= (uint64_t)1 << index;
            rule->tests[rule->test_count++] = (uint8_t)number;
            leading |= (uint64_t)(n == 0) << number;
        }
        while ((uint32_t)rules[members[rule->ending]].answer != (uint32_t)whole->answer) {
            rule->ending++;
        }
    }
    return __builtin_popcountll(leading) <= MOST_LEADING_TESTS;
}
