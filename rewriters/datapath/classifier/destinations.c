/* Builds a long list's table by destination.  classifier.h says what it is.
 *
 * The rules are painted into it from the last to the first, so the first that covers a /24 wins.  A
 * rule that covers only a part of a /24, or that reads any other field, paints CF_UNSURE.
 */
#include "datapath/classifier/classifier.h"

#include <stdlib.h>

enum {
    FEWEST_RULES = CF_MAX_COLUMN_RULES + 1,
    MOST_OUTCOMES = 4096, /* Each has a leaf of its own, for the /16s that it wholly covers. */
    MOST_BLOCKS = 64 * CF_BLOCKS, /* The most /16s that all the rules together may cover. */
    HIGH_LANE = 2,
    LOW_LANE = 3,
};

/* The /24s that a rule's destinations touch, and what it paints there. */
struct stroke {
    uint32_t first, last;
    uint16_t value;
};

static bool reads_only_destination(const struct cf_rule *rule)
{
    for (uint32_t lane = 0; lane < CF_LANES; lane++) {
        if (lane != HIGH_LANE && lane != LOW_LANE && rule->span[lane] != 0xffff) {
            return false;
        }
    }
    return rule->check_count == 0;
}

static struct stroke stroke_of(const struct cf_rule *rule)
{
    cf_lanes high = rule->low + rule->span;
    uint32_t first = (uint32_t)rule->low[HIGH_LANE] << 16 | rule->low[LOW_LANE];
    uint32_t last = (uint32_t)high[HIGH_LANE] << 16 | high[LOW_LANE];
    bool has_no_gap = rule->span[HIGH_LANE] == 0 || rule->span[LOW_LANE] == 0xffff;
    bool sure = reads_only_destination(rule) && has_no_gap && (uint8_t)first == 0 &&
                (uint8_t)last == 0xff && (uint32_t)rule->answer < MOST_OUTCOMES;
    return (struct stroke){first >> 8, last >> 8, sure ? (uint16_t)rule->answer : CF_UNSURE};
}

struct survey {
    uint32_t sure_count, outcome_count;
    uint32_t leaf_count;        /* Of the /16s that some rule covers only in part. */
    uint32_t leaves[CF_BLOCKS]; /* Their numbers, from 1.  0 for any other /16. */
    uint64_t blocks;
    bool is_hidden; /* Some rule that reads other fields has any destination. */
};

static void need_leaf(struct survey *survey, uint32_t block)
{
    if (!survey->leaves[block]) {
        survey->leaves[block] = ++survey->leaf_count;
    }
}

static void take_stock(struct survey *survey, struct stroke stroke)
{
    uint32_t blocks = stroke.last / CF_LEAF_VALUES - stroke.first / CF_LEAF_VALUES + 1;
    survey->blocks += blocks;
    if (stroke.value == CF_UNSURE) {
        survey->is_hidden |= blocks == CF_BLOCKS && survey->sure_count == 0;
    } else {
        survey->sure_count++;
        if (stroke.value >= survey->outcome_count) {
            survey->outcome_count = stroke.value + 1U;
        }
    }
    if (stroke.first % CF_LEAF_VALUES != 0) {
        need_leaf(survey, stroke.first / CF_LEAF_VALUES);
    }
    if ((stroke.last + 1) % CF_LEAF_VALUES != 0) {
        need_leaf(survey, stroke.last / CF_LEAF_VALUES);
    }
}

static void fill(uint16_t *leaf, uint32_t first, uint32_t last, uint16_t value)
{
    for (uint32_t at = first; at <= last; at++) {
        leaf[at] = value;
    }
}

/* Leaf 0 is all CF_UNSURE.  The /16s' own leaves follow, and then one for each outcome. */
static void paint(struct cf_destinations *table, const struct survey *survey, struct stroke stroke)
{
    uint32_t first_block = stroke.first / CF_LEAF_VALUES;
    uint32_t last_block = stroke.last / CF_LEAF_VALUES;
    for (uint32_t block = first_block; block <= last_block; block++) {
        uint32_t first = block == first_block ? stroke.first % CF_LEAF_VALUES : 0;
        uint32_t last = block == last_block ? stroke.last % CF_LEAF_VALUES : CF_LEAF_VALUES - 1;
        uint32_t own = survey->leaves[block];
        if (last - first + 1 == CF_LEAF_VALUES) {
            table->leaf[block] =
                stroke.value == CF_UNSURE ? 0 : survey->leaf_count + 1 + stroke.value;
            continue;
        }
        if (table->leaf[block] != own) {
            memcpy(table->leaves[own], table->leaves[table->leaf[block]], sizeof *table->leaves);
            table->leaf[block] = own;
        }
        fill(table->leaves[own], first, last, stroke.value);
    }
}

static bool build(struct cf_classifier *list, const struct cf_rule *rules, uint32_t count,
                  const struct survey *survey, struct cf_arena *arena)
{
    size_t leaves = 1 + (size_t)survey->leaf_count + survey->outcome_count;
    struct cf_destinations *table =
        cf_arena_alloc(arena, 1, sizeof *table + leaves * sizeof *table->leaves);
    if (!table) {
        return false;
    }
    fill(table->leaves[0], 0, CF_LEAF_VALUES - 1, CF_UNSURE);
    for (uint32_t outcome = 0; outcome < survey->outcome_count; outcome++) {
        uint16_t *leaf = table->leaves[survey->leaf_count + 1 + outcome];
        fill(leaf, 0, CF_LEAF_VALUES - 1, (uint16_t)outcome);
    }
    for (uint32_t index = count; index > 0; index--) {
        paint(table, survey, stroke_of(&rules[index - 1]));
    }
    list->by_destination = table;
    return true;
}

bool cf_plan_destinations(struct cf_classifier *list, const struct cf_rule *rules, uint32_t count,
                          struct cf_arena *arena)
{
    if (count < FEWEST_RULES) {
        return true;
    }
    struct survey *survey = calloc(1, sizeof *survey);
    if (!survey) {
        return false;
    }
    for (uint32_t index = 0; index < count; index++) {
        take_stock(survey, stroke_of(&rules[index]));
    }
    bool suits =
        2 * survey->sure_count > count && !survey->is_hidden && survey->blocks <= MOST_BLOCKS;
    bool built = !suits || build(list, rules, count, survey, arena);
    free(survey);
    return built;
}
