/* Sets of a burst's packets, one bit each.
 *
 * Packets that need the same work are gathered in a set and gone over together.  That replaces a
 * branch for each packet, which mixed traffic makes unpredictable, with one for each burst.
 */
#pragma once

#include "base/vectors.h"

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

/* The members of `set` whose value, masked, is from `low` to `low + span`.  The values of other
 * packets are read too, and may be anything. */
CF_INLINE cf_set cf_set_in_range(cf_set set, const uint32_t values[CF_MAX_BURST], uint32_t mask,
                                 uint32_t low, uint32_t span)
{
    cf_set outside = 0;
    CF_UNROLL
    for (size_t half = 0; half < CF_MAX_BURST; half += 4 * (size_t)CF_VECTOR) {
        cf_flags flags[4];
        CF_UNROLL
        for (size_t n = 0; n < 4; n++) {
            flags[n] = cf_outside(cf_vector_at(values + half + n * CF_VECTOR) & mask, low, span);
        }
        outside |= (cf_set)cf_bits_of_four(flags[0], flags[1], flags[2], flags[3]) << half;
    }
    return set & ~outside;
}

/* The members of `set` whose value has this bit set. */
CF_INLINE cf_set cf_set_with_bit(cf_set set, const uint32_t values[CF_MAX_BURST], uint32_t bit)
{
    return cf_set_in_range(set, values, 1U << bit, 1U << bit, 0);
}

/* Takes out of `*set`, and returns, its first packet and all others that have the same value. */
CF_INLINE cf_set cf_set_take_alike(cf_set *set, const uint32_t values[CF_MAX_BURST],
                                   uint32_t *value)
{
    *value = values[__builtin_ctzll(*set)];
    cf_set alike = cf_set_in_range(*set, values, UINT32_MAX, *value, 0);
    *set ^= alike;
    return alike;
}
