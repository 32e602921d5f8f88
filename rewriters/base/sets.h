/* Sets of a burst's packets, one bit each.
 *
 * Packets that need the same work are gathered in a set and gone over together.  That replaces a
 * branch for each packet, which mixed traffic makes unpredictable, with one for each burst.
 */
#pragma once

#include "base/compiler.h"

enum { CF_MAX_BURST = 64 };

typedef uint64_t cf_set;

/* Runs what follows for each member `i`, lowest first.  `break` does not leave it. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared here. */
#define CF_FOR_EACH(i, set)                                                                        \
    for (uint64_t i##_left = (set), i; i##_left && (i = (uint64_t)__builtin_ctzll(i##_left), 1);   \
         i##_left &= i##_left - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

CF_INLINE cf_set cf_set_of_first(uint32_t count)
{
    return count ? ~(cf_set)0 >> (CF_MAX_BURST - count) : 0;
}

/* The members of `set` whose value has this bit set. */
CF_INLINE cf_set cf_set_with_bit(cf_set set, const uint32_t values[CF_MAX_BURST], uint32_t bit)
{
    cf_set found = 0;
#ifdef CF_AVX2
    for (int half = 0; half < CF_MAX_BURST && set >> half; half += 32) {
        CF_UNROLL
        for (int at = 0; at < 32; at += 8) {
            __m256i some = _mm256_loadu_si256((const void *)&values[half + at]);
            found |= (cf_set)_mm256_movemask_ps((__m256)_mm256_slli_epi32(some, (int)(31 - bit)))
                     << (half + at);
        }
    }
#else
    CF_FOR_EACH (i, set) {
        found |= (cf_set)(values[i] >> bit & 1) << i;
    }
#endif
    return found & set;
}

/* Takes out of `*set`, and returns, its first packet and all others that have the same value. */
CF_INLINE cf_set cf_set_take_alike(cf_set *set, const uint32_t values[CF_MAX_BURST],
                                   uint32_t *value)
{
    uint32_t wanted = *value = values[__builtin_ctzll(*set)];
    cf_set alike = 0;
#ifdef CF_AVX2
    for (int half = 0; half < CF_MAX_BURST && *set >> half; half += 32) {
        CF_UNROLL
        for (int at = 0; at < 32; at += 8) {
            __m256i equal = _mm256_cmpeq_epi32(_mm256_loadu_si256((const void *)&values[half + at]),
                                               _mm256_set1_epi32((int)wanted));
            alike |= (cf_set)_mm256_movemask_ps((__m256)equal) << (half + at);
        }
    }
#else
    CF_FOR_EACH (i, *set) {
        alike |= (cf_set)(values[i] == wanted) << i;
    }
#endif
    alike &= *set;
    *set ^= alike;
    return alike;
}
