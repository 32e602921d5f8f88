/* What this code asks of the compiler beyond C11. */
#pragma once

#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The rewriter runs on little-endian machines only."
#endif

/* The fast path is compiled once for each instruction set.  All other code is portable, so tests on
 * x86 also run what arm64 would. */
enum { CF_ISA_PORTABLE, CF_ISA_AVX2, CF_ISAS };
#ifdef CF_AVX2
#include <immintrin.h>
#define CF_ISA CF_ISA_AVX2
#define CF_FOR_ISA(name) name##_avx2
#else
#define CF_ISA CF_ISA_PORTABLE
#define CF_FOR_ISA(name) name##_portable
#endif

#define CF_UNUSED __attribute__((unused))
#define CF_LIKELY(x) __builtin_expect(!!(x), 1)
#define CF_UNLIKELY(x) __builtin_expect(!!(x), 0)
#define CF_INLINE static inline __attribute__((always_inline))
#define CF_UNROLL _Pragma("GCC unroll 16")
#define CF_CACHE_LINE 64

typedef uint16_t cf_lanes __attribute__((vector_size(16)));
typedef uint64_t cf_words __attribute__((vector_size(16)));
typedef uint64_t cf_block __attribute__((vector_size(32)));

/* Loads and stores that need no alignment.  They do not swap bytes unless their name says so. */
#define CF_ACCESSORS(bits)                                                                         \
    CF_INLINE uint##bits##_t cf_load##bits(const void *from)                                       \
    {                                                                                              \
        uint##bits##_t value;                                                                      \
        memcpy(&value, from, sizeof value);                                                        \
        return value;                                                                              \
    }                                                                                              \
    CF_INLINE void cf_store##bits(void *to, uint##bits##_t value)                                  \
    {                                                                                              \
        memcpy(to, &value, sizeof value);                                                          \
    }
CF_ACCESSORS(16)
CF_ACCESSORS(32)
CF_ACCESSORS(64)

CF_INLINE uint16_t cf_load_be16(const void *from)
{
    return __builtin_bswap16(cf_load16(from));
}

CF_INLINE uint32_t cf_load_be32(const void *at)
{
    return __builtin_bswap32(cf_load32(at));
}

CF_INLINE void cf_store_be16(void *to, uint32_t value)
{
    cf_store16(to, __builtin_bswap16((uint16_t)value));
}

/* Hashes 128 bits: one wide multiplication, with its halves folded together. */
CF_INLINE uint64_t cf_mix(uint64_t a, uint64_t b)
{
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Adds to a counter that one thread writes, and that another reads with cf_peek. */
CF_INLINE void cf_bump(uint64_t *count, uint64_t amount)
{
    __atomic_store_n(count, *count + amount, __ATOMIC_RELAXED);
}

CF_INLINE uint64_t cf_peek(const uint64_t *count)
{
    return __atomic_load_n(count, __ATOMIC_RELAXED);
}
