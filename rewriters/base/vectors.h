/* Arithmetic on eight 32-bit values at once, one from each of eight frames. */
#pragma once

#include "base/compiler.h"

enum { CF_VECTOR = 8 };

typedef uint32_t cf_vector __attribute__((vector_size(32)));
typedef int32_t cf_flags __attribute__((vector_size(32))); /* Each is all ones or all zeros. */
typedef uint32_t cf_half_vector __attribute__((vector_size(16)));

CF_INLINE cf_vector cf_vector_at(const uint32_t *values)
{
    cf_vector vector;
    memcpy(&vector, values, sizeof vector);
    return vector;
}

CF_INLINE void cf_store_vector(uint32_t *values, cf_vector vector)
{
    memcpy(values, &vector, sizeof vector);
}

/* It loads the values one by one, because the instruction that does it all is slow on AMD's
 * processors, and on Intel's since the fix for Downfall. */
CF_INLINE cf_vector cf_gather(const uint32_t *values, cf_vector places)
{
    uint32_t at[CF_VECTOR];
    cf_store_vector(at, places);
    __asm__("" : "+m"(at)); /* Reading them back costs less than taking the vector apart. */
    return (cf_vector){values[at[0]], values[at[1]], values[at[2]], values[at[3]],
                       values[at[4]], values[at[5]], values[at[6]], values[at[7]]};
}

/* Sixteen bytes from each of two places. */
CF_INLINE cf_vector cf_vector_of_halves(const uint8_t *low, const uint8_t *high)
{
#ifdef CF_AVX2
    return (cf_vector)_mm256_loadu2_m128i((const void *)high, (const void *)low);
#else
    cf_vector vector;
    memcpy(&vector, low, sizeof(cf_half_vector));
    memcpy((uint8_t *)&vector + sizeof(cf_half_vector), high, sizeof(cf_half_vector));
    return vector;
#endif
}

/* `yes` where a flag is set, and `no` where it is clear. */
CF_INLINE cf_vector cf_select(cf_vector flags, cf_vector yes, cf_vector no)
{
    return (yes & flags) | (no & ~flags);
}

/* The whole products of the values at even places, and of those at odd places. */
CF_INLINE cf_block cf_even_products(cf_vector a, cf_vector b)
{
#ifdef CF_AVX2
    return (cf_block)_mm256_mul_epu32((__m256i)a, (__m256i)b);
#else
    return ((cf_block)a & UINT32_MAX) * ((cf_block)b & UINT32_MAX);
#endif
}

CF_INLINE cf_block cf_odd_products(cf_vector a, cf_vector b)
{
    return cf_even_products((cf_vector)((cf_block)a >> 32), (cf_vector)((cf_block)b >> 32));
}

/* The low and the high words of such products, each in its own place again. */
CF_INLINE cf_vector cf_low_words(cf_block even, cf_block odd)
{
    return __builtin_shufflevector((cf_vector)even, (cf_vector)(odd << 32), 0, 9, 2, 11, 4, 13, 6,
                                   15);
}

CF_INLINE cf_vector cf_high_words(cf_block even, cf_block odd)
{
    return __builtin_shufflevector((cf_vector)(even >> 32), (cf_vector)odd, 0, 9, 2, 11, 4, 13, 6,
                                   15);
}

/* Turns network order into host order. */
CF_INLINE cf_vector cf_vector_swapped(cf_vector vector)
{
#ifdef CF_AVX2
    __m128i order = _mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12);
    return (cf_vector)_mm256_shuffle_epi8((__m256i)vector, _mm256_broadcastsi128_si256(order));
#else
    vector = vector << 16 | vector >> 16;
    return (vector & 0xff00ff) << 8 | (vector >> 8 & 0xff00ff);
#endif
}

/* Which values lie outside the range from `low` to `low + span`.  The offset of 2^31 makes a signed
 * comparison do, which is the only kind that AVX2 has. */
CF_INLINE cf_flags cf_outside(cf_vector values, uint32_t low, uint32_t span)
{
    return (cf_flags)(values + (0x80000000 - low)) > (int32_t)(span ^ 0x80000000);
}

/* One bit for each value: its highest. */
CF_INLINE uint32_t cf_bits_of(cf_flags flags)
{
#ifdef CF_AVX2
    return (uint32_t)_mm256_movemask_ps((__m256)flags);
#else
    cf_block bits = (cf_block)(flags >> 31 & (cf_flags){1, 2, 4, 8, 16, 32, 64, 128});
    uint64_t both = bits[0] | bits[1] | bits[2] | bits[3];
    return (uint32_t)(both | both >> 32);
#endif
}

/* The same for 32 values, in fewer steps. */
CF_INLINE uint32_t cf_bits_of_four(cf_flags a, cf_flags b, cf_flags c, cf_flags d)
{
#ifdef CF_AVX2
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b),
                                       _mm256_packs_epi32((__m256i)c, (__m256i)d));
    bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    return (uint32_t)_mm256_movemask_epi8(bytes);
#else
    return cf_bits_of(a) | cf_bits_of(b) << 8 | cf_bits_of(c) << 16 | cf_bits_of(d) << 24;
#endif
}

/* Turns four words from each of eight frames into four vectors.  On entry, `rows[n]` has the words
 * of frame n, and then those of frame n + 4. */
CF_INLINE void cf_transpose(cf_vector rows[4])
{
    cf_vector front = __builtin_shufflevector(rows[0], rows[1], 0, 8, 1, 9, 4, 12, 5, 13);
    cf_vector back = __builtin_shufflevector(rows[0], rows[1], 2, 10, 3, 11, 6, 14, 7, 15);
    cf_vector next_front = __builtin_shufflevector(rows[2], rows[3], 0, 8, 1, 9, 4, 12, 5, 13);
    cf_vector next_back = __builtin_shufflevector(rows[2], rows[3], 2, 10, 3, 11, 6, 14, 7, 15);
    rows[0] = __builtin_shufflevector(front, next_front, 0, 1, 8, 9, 4, 5, 12, 13);
    rows[1] = __builtin_shufflevector(front, next_front, 2, 3, 10, 11, 6, 7, 14, 15);
    rows[2] = __builtin_shufflevector(back, next_back, 0, 1, 8, 9, 4, 5, 12, 13);
    rows[3] = __builtin_shufflevector(back, next_back, 2, 3, 10, 11, 6, 7, 14, 15);
}
