#include "base/arena.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/compiler.h"

#define SMALL_PAGE ((size_t)4096)

struct cf_block {
    struct cf_block *next;
    size_t size, used;
};

static size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

void *cf_pages_reserve(size_t size, size_t huge_size)
{
    size = round_up(size, CF_HUGE_PAGE);
    char *mapped =
        mmap(NULL, size + CF_HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) {
        return NULL;
    }
    size_t before = round_up((uintptr_t)mapped, CF_HUGE_PAGE) - (uintptr_t)mapped;
    char *pages = mapped + before;
    if (before) {
        munmap(mapped, before);
    }
    munmap(pages + size, CF_HUGE_PAGE - before);
    madvise(pages, huge_size, MADV_HUGEPAGE);
    return pages;
}

void *cf_pages_alloc(size_t size)
{
    size = round_up(size, CF_HUGE_PAGE);
    void *pages = cf_pages_reserve(size, size);
    for (size_t at = 0; pages && at < size; at += SMALL_PAGE) {
        ((volatile char *)pages)[at] = 0;
    }
    return pages;
}

void cf_pages_free(void *pages, size_t size)
{
    if (pages) {
        munmap(pages, round_up(size, CF_HUGE_PAGE));
    }
}

void *cf_arena_alloc(struct cf_arena *arena, size_t count, size_t size)
{
    if (count > ((size_t)1 << 36) / size) {
        return NULL;
    }
    size = round_up(count * size, CF_CACHE_LINE);
    struct cf_block *block = arena->blocks;
    if (!block || block->size - block->used < size) {
#ifdef __SANITIZE_ADDRESS__ /* Each piece is a heap block of its own, so that overruns show. */
        size_t wanted = CF_CACHE_LINE + size;
        block = aligned_alloc(CF_CACHE_LINE, wanted);
#else
        size_t wanted = round_up(CF_CACHE_LINE + size, CF_HUGE_PAGE);
        block = cf_pages_alloc(wanted);
#endif
        if (!block) {
            return NULL;
        }
        *block = (struct cf_block){arena->blocks, wanted, CF_CACHE_LINE};
        arena->blocks = block;
    }
    block->used += size;
    return memset((char *)block + block->used - size, 0, size);
}

void cf_arena_free(struct cf_arena *arena)
{
    for (struct cf_block *block = arena->blocks, *next; block; block = next) {
        next = block->next;
#ifdef __SANITIZE_ADDRESS__
        free(block);
#else
        cf_pages_free(block, block->size);
#endif
    }
    arena->blocks = NULL;
}
