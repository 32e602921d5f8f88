/* Reads a list of match rules, and builds its classifier. */
#include "datapath/loader/reader.h"

static void read_check(struct reader *in, struct cf_check *check)
{
    check->base = below(in, CF_CHECK_SET + 1);
    bool of_set = check->base == CF_CHECK_SET;
    check->offset = below(in, of_set ? in->run_time_count : 1 << 16);
    check->size = below(in, of_set ? 2 : 5);
    check->mask = word(in);
    check->low = word(in);
    check->high = word(in);
    if (of_set && !in->error) {
        const struct run_time_table *table = &in->run_time[check->offset];
        require(in, table->state == ADDRESS_SET, "a rule tests a table that is no address set");
        check->offset = table->id;
    }
}

static void read_rule(struct reader *in, struct cf_rule *rule, uint32_t index)
{
    rule->answer = (cf_answer)index << 32 | below(in, 1 << 30);
    for (int lane = 0; lane < CF_LANES; lane++) {
        uint32_t range = word(in);
        require(in, (range & 0xffff) <= range >> 16, "a rule's range is empty");
        rule->low[lane] = (uint16_t)range;
        rule->span[lane] = (uint16_t)((range >> 16) - range);
    }
    rule->check_count = count(in);
    struct cf_check *checks =
        rule->check_count ? allocate(in, rule->check_count, sizeof *checks) : NULL;
    for (uint32_t first = 0, end = rule->check_count; checks && first < end && !in->error;) {
        struct cf_check check;
        read_check(in, &check);
        checks[check.base == CF_CHECK_SET ? --end : first++] = check;
    }
    rule->burst_check_count = rule->check_count;
    rule->checks = checks;
}

void cf_read_list(struct reader *in, uint32_t number)
{
    struct cf_arena scratch = {0};
    uint32_t rule_count = count(in);
    require(in, rule_count < CF_MAX_RULES, "a list has too many rules");
    struct cf_rule *rules =
        in->error ? NULL : cf_arena_alloc(&scratch, rule_count + 1, sizeof *rules);
    require(in, rules != NULL, "there is no memory for the program");
    uint32_t max_outcome = 0;
    for (uint32_t i = 0; i < rule_count && !in->error; i++) {
        read_rule(in, &rules[i], i);
        max_outcome =
            (uint32_t)rules[i].answer > max_outcome ? (uint32_t)rules[i].answer : max_outcome;
    }
    if (!in->error) {
        rules[rule_count] =
            (struct cf_rule){.span = ~(cf_lanes){0}, .answer = (cf_answer)rule_count << 32};
        in->outcome_counts[number] = max_outcome + 1;
        bool built =
            cf_classifier_build(&in->lists[number], rules, rule_count + 1, &in->program->arena);
        require(in, built, "there is no memory for a classifier");
    }
    cf_arena_free(&scratch);
}
