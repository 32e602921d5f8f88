/* Searches a classifier for a set of plain frames at once.  Almost no branch here depends on a
 * frame, and the cache misses of different frames overlap. */
#pragma once

#include "packet/columns.h"

CF_INLINE cf_lanes cf_lanes_at(const struct cf_burst *burst, size_t i)
{
    uint32_t depth = CF_FIRST + burst->lengths[i] - CF_IP_OPTIONS;
#ifdef CF_AVX2
    __m128i order = _mm_setr_epi8(5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14, 1, -1, -1, -1);
    __m128i header = _mm_loadu_si128((const void *)(burst->frames[i] + CF_IP_TTL));
    return (cf_lanes)_mm_insert_epi16(_mm_shuffle_epi8(header, order), (int16_t)depth, 7);
#else
    return cf_lanes_of(cf_key_of(burst->frames[i]), depth);
#endif
}

CF_INLINE bool cf_rule_holds(const struct cf_rule *rule, const struct cf_burst *burst, size_t i,
                             cf_lanes lanes)
{
    if (CF_LIKELY(rule->burst_check_count == 0)) {
        return cf_inside(rule, lanes);
    }
    struct cf_packet packet = {.data = burst->frames[i],
                               .length = (uint16_t)burst->lengths[i],
                               .depth = lanes[7],
                               .transport = CF_IP_OPTIONS};
    return cf_inside(rule, lanes) &&
           cf_checks_hold(rule->checks, rule->burst_check_count, &packet, lanes, burst->tables);
}

CF_INLINE uint8_t cf_row_byte(const struct cf_burst *burst, size_t i, size_t row)
{
    size_t at = row < 12 ? CF_IP_ADDRESSES + row : row == CF_TTL_ROW ? CF_IP_TTL : CF_IP_PROTO;
    return row == CF_SET_ROW ? burst->memberships[i] : burst->frames[i][at];
}

/* ANDs into `bits` the row that each of `bytes` picks.  A macro, for both widths of row. */
#define CF_AND_ROWS(bits, rows, bytes, burst, i)                                                   \
    CF_UNROLL                                                                                      \
    for (size_t n = 0; n < CF_ROW_BYTES; n++) {                                                    \
        if ((bytes) >> n & 1) {                                                                    \
            (bits) &= ((rows) + 256 * n)[cf_row_byte(burst, i, n)];                                \
        }                                                                                          \
    }

/* The list's last rule is in the bitmap, so every frame finds a bit. */
CF_INLINE cf_answer cf_search_word(const struct cf_classifier *list, const struct cf_burst *burst,
                                   size_t i, uint32_t bytes, bool exact)
{
    uint64_t bits = ~(uint64_t)0;
    CF_AND_ROWS(bits, (const uint64_t *)list->rows, bytes, burst, i)
    while (!exact && CF_UNLIKELY(!cf_rule_holds(&list->mapped[__builtin_ctzll(bits)], burst, i,
                                                cf_lanes_at(burst, i)))) {
        bits &= bits - 1;
    }
    return list->answers[__builtin_ctzll(bits)];
}

/* The lowest bit of `block`, or CF_BLOCK_RULES. */
CF_INLINE size_t cf_block_first(const cf_block *block)
{
#ifdef CF_AVX2
    /* If no word has a bit, the last is taken, and its count of zeros is 64. */
    uint32_t live = ~(uint32_t)_mm256_movemask_pd((__m256d)(*block == 0));
    size_t word = _tzcnt_u32(live | 1 << (CF_BLOCK_WORDS - 1));
    return 64 * word + _tzcnt_u64((*block)[word]);
#else
    for (size_t word = 0; word < CF_BLOCK_WORDS; word++) {
        if ((*block)[word]) {
            return 64 * word + (size_t)__builtin_ctzll((*block)[word]);
        }
    }
    return CF_BLOCK_RULES;
#endif
}

CF_INLINE void cf_keep_best(cf_answer *best, cf_answer found)
{
    *best = found < *best ? found : *best;
}

/* Finds each frame's first bit in a block, and then tests the rules of those bits.  Two short loops
 * let the processor work on more frames at once than one long loop does. */
CF_INLINE void cf_search_block(const cf_block *rows, const struct cf_rule *rules,
                               const struct cf_burst *burst, cf_set set, uint32_t bytes,
                               cf_answer *answers)
{
    cf_block allowed[CF_MAX_BURST];
    uint32_t firsts[CF_MAX_BURST];
    __asm__("" : "+r"(rows)); /* Or GCC works out the block's address anew for each row. */
    CF_FOR_EACH (i, set) {
        cf_block bits = ~(cf_block){0};
        CF_AND_ROWS(bits, rows, bytes, burst, i)
        allowed[i] = bits;
    }
    while (set) {
        CF_FOR_EACH (i, set) {
            firsts[i] = (uint32_t)cf_block_first(&allowed[i]);
        }
        cf_set failed = 0;
        CF_FOR_EACH (i, set) {
            const struct cf_rule *rule = &rules[firsts[i]];
            cf_answer fails = !cf_rule_holds(rule, burst, i, cf_lanes_at(burst, i));
            cf_keep_best(&answers[i], rule->answer | -fails);
            failed |= fails << i;
        }
        set = failed;
        CF_FOR_EACH (i, set) {
            allowed[i][firsts[i] / 64] ^= (uint64_t)1 << firsts[i] % 64;
        }
    }
}

/* Searches block by block.  A frame drops out at the first block that cannot beat its answer. */
CF_INLINE void cf_search_bitmap(const struct cf_classifier *list, const struct cf_burst *burst,
                                cf_set set, uint32_t bytes, cf_answer *answers)
{
    CF_FOR_EACH (i, list->block_count ? 0 : set) {
        cf_keep_best(&answers[i], cf_search_word(list, burst, i, bytes, false));
    }
    for (size_t block = 0; set && block < list->block_count; block++) {
        const cf_block *rows = (const cf_block *)list->rows + block * CF_ROW_BYTES * 256;
        const struct cf_rule *rules = list->mapped + block * (CF_BLOCK_RULES + 1);
        CF_FOR_EACH (i, block ? set : 0) {
            set ^= (cf_set)(answers[i] < rules->answer) << i;
        }
        cf_search_block(rows, rules, burst, set, bytes, answers);
    }
}

/* Finds each frame's bucket in the part.  Returns the frames whose tag it has. */
CF_INLINE cf_set cf_probe_part(const struct cf_part part, const struct cf_burst *burst, cf_set set,
                               uint32_t *candidates)
{
    const cf_lanes mask = (cf_lanes)part.mask;
    cf_set tagged = 0;
    CF_FOR_EACH_VECTOR (at, set) {
        cf_vector source = cf_column_at(burst, CF_COLUMN_SOURCE, at) & cf_word_of(mask, 0);
        cf_vector destination =
            cf_column_at(burst, CF_COLUMN_DESTINATION, at) & cf_word_of(mask, 2);
        cf_vector ports = cf_column_at(burst, CF_COLUMN_PORTS, at) & cf_word_of(mask, 4);
        cf_vector protocol =
            cf_column_at(burst, CF_COLUMN_TTL, at) & 0xff0000 & cf_word_of(mask, 6);
        cf_vector sum = CF_PART_SUM(source, destination, ports, protocol);
        cf_vector hash = CF_PART_HASH(sum);
        cf_vector buckets = cf_gather(part.buckets, hash >> part.shift);
        cf_store_vector(&candidates[at], buckets % CF_MAX_RULES);
        tagged |= (cf_set)cf_bits_of((cf_flags)(buckets << (31 - CF_PART_TAG(hash)))) << at;
    }
    return set & tagged;
}

/* Tests the candidates in rounds: the first of each bucket, then the next of those that failed, and
 * so on.  Returns the frames that have matched. */
CF_INLINE cf_set cf_search_part(const struct cf_part part, const struct cf_rule *rules,
                                const struct cf_burst *burst, cf_set set, cf_answer *answers,
                                uint32_t *rivals)
{
    uint32_t candidates[CF_MAX_BURST];
    cf_set open = cf_probe_part(part, burst, set, candidates);
    cf_set matched = 0;
    CF_FOR_EACH (i, open) {
        __builtin_prefetch(&rules[candidates[i]]);
    }
    while (open) {
        set = open;
        open = 0;
        CF_FOR_EACH (i, set) {
            const struct cf_rule *rule = &rules[candidates[i]];
            cf_answer holds = cf_rule_holds(rule, burst, i, cf_lanes_at(burst, i));
            cf_answer failed = holds - 1;
            cf_keep_best(&answers[i], rule->answer | failed);
            rivals[i] &= rule->rivals | (uint32_t)failed;
            candidates[i] = rule->next & (uint32_t)failed;
            __builtin_prefetch(&rules[candidates[i]]);
            open |= (cf_set)(candidates[i] != 0) << i;
            matched |= holds << i;
        }
    }
    return matched;
}

/* Looks the frames up in each address set that the bitmap tests. */
static __attribute__((noinline)) void cf_find_memberships(const struct cf_set_test *tests,
                                                          uint32_t count, struct cf_burst *burst,
                                                          cf_set set)
{
    memset(burst->memberships, 0, sizeof burst->memberships);
    cf_refresh_columns(burst, set);
    for (uint32_t bit = 0; bit < count; bit++) {
        uint32_t values[CF_MAX_BURST];
        cf_table_values(burst->tables->by_id[tests[bit].table],
                        burst->columns[CF_COLUMN_SOURCE + tests[bit].side], set, values);
        CF_FOR_EACH (i, cf_set_in_range(set, values, UINT32_MAX, 1, UINT16_MAX)) {
            burst->memberships[i] |= (uint8_t)(1 << bit);
        }
    }
}

/* Returns the frames that it leaves for the search by columns, because no hash part has their rule.
 */
static __attribute__((noinline)) cf_set cf_search_long(const struct cf_classifier list,
                                                       struct cf_burst *burst, cf_set set,
                                                       uint32_t *outcomes)
{
    cf_answer answers[CF_MAX_BURST];
    memset(answers, 0xff, sizeof answers);
    cf_set left = 0;
    if (list.part_count) {
        uint32_t rivals[CF_MAX_BURST];
        memset(rivals, 0xff, sizeof rivals);
        cf_refresh_columns(burst, set);
        cf_set matched = 0;
        for (uint32_t n = 0; n < list.part_count; n++) {
            cf_set searching = matched ? cf_set_with_bit(set, rivals, n) : set;
            matched |=
                cf_search_part(list.parts[n], list.hashed, burst, searching, answers, rivals);
        }
        left = list.by_columns ? set ^ matched : 0;
        set = cf_set_with_bit(set ^ left, rivals, CF_BITMAP);
    }
    if (list.set_test_count) {
        cf_find_memberships(list.set_tests, list.set_test_count, burst, set);
        cf_search_bitmap(&list, burst, set, CF_WITH_SETS, answers);
    } else if (list.reads_ttl) {
        cf_search_bitmap(&list, burst, set, CF_WITH_TTL, answers);
    } else {
        cf_search_bitmap(&list, burst, set, CF_ALL_BYTES, answers);
    }
    for (size_t i = 0; i < CF_MAX_BURST; i++) {
        outcomes[i] = (uint32_t)answers[i];
    }
    return left;
}

CF_INLINE void cf_search_short(const struct cf_classifier list, const struct cf_burst *burst,
                               cf_set set, uint32_t bytes, uint32_t *outcomes)
{
    CF_FOR_EACH (i, set) {
        outcomes[i] = (uint32_t)cf_search_word(&list, burst, i, bytes, true);
    }
}

/* Gives frames their outcomes, by the hash parts and the bitmap.  Returns those that it leaves for
 * the search by columns. */
CF_INLINE cf_set cf_search_list(const struct cf_classifier *list, struct cf_burst *burst,
                                cf_set set, uint32_t outcomes[CF_MAX_BURST])
{
    if (list->by_columns && !list->part_count) {
        return set;
    }
    if (list->block_count || list->part_count || !list->exact) {
        return cf_search_long(*list, burst, set, outcomes);
    }
    if ((list->bytes & ~(uint32_t)CF_ROUTE_BYTES) == 0) {
        cf_search_short(*list, burst, set, CF_ROUTE_BYTES, outcomes);
    } else {
        cf_search_short(*list, burst, set, CF_ALL_BYTES, outcomes);
    }
    return 0;
}
