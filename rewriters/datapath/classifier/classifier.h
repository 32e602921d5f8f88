/* An ordered list of rules, laid out so that a packet's first match is found quickly.
 *
 * A rule is a box over eight 16-bit lanes (both addresses, both ports, protocol and depth), which
 * one vector comparison tests, plus checks for the few rules that read anything else.
 *
 * A list is held in two ways at once:
 *
 * - Hash parts take the rules that are specific enough for a few key bits to single them out.  A
 *   part costs one probe, however many rules it has.  A match there says which others are still
 *   worth searching.
 * - The bitmap takes the rest, and all of a short list.  Each key byte indexes a row with one bit
 *   for each rule that the byte allows; the rows are ANDed, and the lowest bit left is the answer.
 *   The TTL has rows too, or every frame through a router would first try the rule for expiry.
 *   So do address sets: a burst is looked up in all of them first, which gives each frame a byte of
 *   memberships.
 *
 * Two shortcuts serve the commonest lists, for the bursts of the fast path:
 *
 * - A short bitmap whose rules share few distinct tests, as a router's or a NAT's do, is searched
 *   by columns.  Each test is made once for the whole burst, and only if a rule still needs it.
 * - A long list of routes has a table by destination, which answers in two loads.
 *
 * A classifier never changes once built, so any number of cores may read it.
 */
#pragma once

#include "base/arena.h"
#include "packet/packet.h"
#include "tables/tables.h"

enum {
    CF_LANES = 8,
    CF_KEY_ROWS = 13, /* The key bytes that have rows: addresses, ports and protocol. */
    CF_TTL_ROW = CF_KEY_ROWS,
    CF_SET_ROW = CF_TTL_ROW + 1,
    CF_ROW_BYTES = CF_SET_ROW + 1,
    CF_MAX_SET_TESTS = 8, /* The bits of that row's byte.  Any further test is an ordinary check. */
    CF_BLOCK_WORDS = 4,   /* The words of a row that are ANDed at once. */
    CF_BLOCK_RULES = 64 * CF_BLOCK_WORDS,
    CF_MAX_PARTS = 31,
    CF_BITMAP = CF_MAX_PARTS, /* The bitmap's number, as if it were the last part. */
    CF_MAX_RULES = 1 << 25,
};

/* Sets of key bytes.  A search is compiled for each, and reads the smallest that will do. */
enum {
    CF_ROUTE_BYTES = 0x10f0, /* The destination and the protocol. */
    CF_ALL_BYTES = 0x1fff,
    CF_WITH_TTL = CF_ALL_BYTES | 1 << CF_TTL_ROW,
    CF_WITH_SETS = CF_WITH_TTL | 1 << CF_SET_ROW,
};

/* A burst's headers, as one array of words in host order for each of these. */
enum cf_column {
    CF_COLUMN_LENGTH, /* Of the frame. */
    CF_COLUMN_TTL,    /* With the protocol and the checksum below it. */
    CF_COLUMN_SOURCE,
    CF_COLUMN_DESTINATION,
    CF_COLUMN_PORTS,
    CF_COLUMNS
};

enum { CF_MAX_TESTS = 64, CF_MAX_COLUMN_RULES = 64, CF_MOST_RULE_TESTS = 12 };
enum { CF_UNSURE = 0xffff }; /* In the table by destination: the list itself must be searched. */

/* A rule's index in the list, above its outcome.  Of two matches, the smaller answer wins. */
typedef uint64_t cf_answer;

enum cf_check_base {
    CF_CHECK_FRAME,
    CF_CHECK_TRANSPORT,
    CF_CHECK_LANE,
    CF_CHECK_LENGTH,
    CF_CHECK_IP_VALID,
    /* 1 if an address is in the run-time table whose id is `offset`.  `size` is 0 for the source,
     * and 1 for the destination. */
    CF_CHECK_SET,
};

/* Holds if `size` big-endian bytes at `offset`, masked, are in the range.  Absent bytes fail. */
struct cf_check {
    uint32_t base, offset, size, mask, low, high;
};

CF_INLINE bool cf_check_accepts(const struct cf_check *check, uint32_t value)
{
    return check->low <= (value & check->mask) && (value & check->mask) <= check->high;
}

struct cf_set_test {
    uint32_t table, side; /* As in a check. */
};

struct cf_rule {
    cf_lanes low, span;
    cf_answer answer;
    const struct cf_check *checks;
    uint32_t check_count;       /* Those of address sets come last. */
    uint32_t burst_check_count; /* The same, without those that the rows decide for a burst. */
    uint32_t next;              /* In a hash part: the bucket's next rule, or 0. */
    uint32_t rivals; /* In a hash part: bit n if part n may have an earlier, overlapping rule. */
} __attribute__((aligned(CF_CACHE_LINE)));

/* A bucket has the index of its first rule in `hashed`, or 0.  Above that is a bit for the tag of
 * each of its rules, by which most packets that match none are turned away at once. */
enum { CF_PART_TAGS = 7, CF_FIRST_TAG = 32 - CF_PART_TAGS };
_Static_assert(CF_MAX_RULES == 1 << CF_FIRST_TAG, "a bucket has room for any index");

struct cf_part {
    cf_words mask;
    const uint32_t *buckets;
    uint32_t shift; /* A hash, shifted right by this, is a bucket's index. */
};

/* Holds if a column's word, masked, is from `low` to `low + span`.  With `of_set`, the word is
 * first replaced by 1 if it is in the run-time table `table`, and by 0 if not. */
struct cf_test {
    uint32_t mask, low, span;
    uint16_t table;
    uint8_t column;
    bool of_set;
};

struct cf_column_rule {
    uint8_t tests[CF_MOST_RULE_TESTS]; /* Those that are likeliest to fail come first. */
    uint8_t test_count;
    bool has_checks; /* It reads something that no column has, so each frame is tried as well. */
    uint8_t ending;  /* The first rule that has the same outcome. */
};

struct cf_column_search {
    struct cf_test tests[CF_MAX_TESTS];
    uint64_t needed_by[CF_MAX_TESTS]; /* One bit for each rule that has the test. */
    struct cf_column_rule rules[CF_MAX_COLUMN_RULES];
};

/* The top 16 bits of a destination pick a leaf, and the next 8 an outcome or CF_UNSURE. */
struct cf_destinations {
    uint32_t leaf[CF_BLOCKS];
    uint16_t leaves[][CF_LEAF_VALUES];
};

struct cf_classifier {
    const struct cf_column_search *by_columns;    /* May be NULL. */
    const struct cf_destinations *by_destination; /* May be NULL. */
    uint32_t part_count;
    uint32_t block_count; /* 0 if a row is a single word. */
    uint32_t bytes;       /* Bit n: some rule of the bitmap reads key byte n. */
    bool exact;           /* The rows alone decide every rule, so a match needs no second test. */
    bool reads_ttl;       /* The TTL's rows exclude some rule.  The rules' checks still decide. */
    uint8_t set_test_count;
    const void *rows; /* [block][key byte][value] */
    /* By a row's bit.  After each block's rules comes one that matches all and beats none. */
    const cf_answer *answers;
    const struct cf_rule *mapped;
    const struct cf_rule *hashed; /* The rules of all hash parts, from index 1. */
    const struct cf_part *parts;
    const struct cf_set_test *set_tests; /* By their bit in a frame's memberships. */
};

/* `rules` must end with one that matches everything.  They are copied, but their checks are not.
 * False if there is no memory. */
bool cf_classifier_build(struct cf_classifier *classifier, const struct cf_rule *rules,
                         uint32_t count, struct cf_arena *arena);

/* The outcome for any one packet.  lookup_burst.h does the same for many plain ones. */
uint32_t cf_classify(const struct cf_classifier *list, const struct cf_packet *packet,
                     const struct cf_tables *tables);

/* For the builder: fills `search` from so many of the rules.  False if they do not suit columns. */
bool cf_plan_columns(struct cf_column_search *search, const struct cf_rule *rules,
                     const uint32_t *members, uint32_t count);

/* For the builder: adds a table by destination if that suits.  False if there is no memory. */
bool cf_plan_destinations(struct cf_classifier *list, const struct cf_rule *rules, uint32_t count,
                          struct cf_arena *arena);

/* For the builder: says which memberships a rule of the bitmap allows, adds its tests to `tests`,
 * and lowers its `burst_check_count`. */
void cf_fill_set_rows(struct cf_classifier *list, struct cf_set_test *tests, struct cf_rule *rule,
                      bool allowed[256]);

bool cf_checks_hold(const struct cf_check *checks, uint32_t count, const struct cf_packet *packet,
                    cf_lanes lanes, const struct cf_tables *tables);

/* Macros, so that they serve one packet and a vector of them alike. */
#define CF_PART_SUM(source, destination, ports, protocol)                                          \
    ((source)*0x9e3779b1U + (destination)*0x85ebca6bU + (ports)*0xc2b2ae35U + (protocol))
#define CF_PART_HASH(sum) (((sum) ^ (sum) >> 15) * 0x27d4eb2fU)
#define CF_PART_TAG(hash) (CF_FIRST_TAG + (((hash)&0xff) * CF_PART_TAGS >> 8))

/* Two lanes, as the column that holds both has them. */
CF_INLINE uint32_t cf_word_of(cf_lanes lanes, size_t first)
{
    return (uint32_t)lanes[first] << 16 | lanes[first + 1];
}

CF_INLINE uint32_t cf_part_hash(cf_lanes lanes, cf_words mask)
{
    lanes &= (cf_lanes)mask;
    uint32_t sum = CF_PART_SUM(cf_word_of(lanes, 0), cf_word_of(lanes, 2), cf_word_of(lanes, 4),
                               cf_word_of(lanes, 6));
    return CF_PART_HASH(sum);
}

CF_INLINE bool cf_inside(const struct cf_rule *rule, cf_lanes lanes)
{
#ifdef CF_AVX2
    __m128i beyond = _mm_subs_epu16((__m128i)(lanes - rule->low), (__m128i)rule->span);
    return _mm_testz_si128(beyond, beyond);
#else
    cf_words outside = (cf_words)(lanes - rule->low > rule->span);
    return (outside[0] | outside[1]) == 0;
#endif
}

CF_INLINE cf_lanes cf_lanes_of(struct cf_key key, uint32_t depth)
{
    cf_lanes lanes = (cf_lanes)(cf_words){key.addresses, key.rest};
    lanes = lanes << 8 | lanes >> 8;
    lanes[6] = cf_key_proto(key);
    lanes[7] = (uint16_t)depth;
    return lanes;
}
