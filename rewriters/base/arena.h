/* Memory that is allocated piece by piece while a program loads, and freed all at once. */
#pragma once

#include <stddef.h>

#define CF_HUGE_PAGE ((size_t)2 << 20)

struct cf_arena {
    struct cf_block *blocks;
};

/* Zeroed, and aligned to a cache line.  NULL if there is no memory. */
void *cf_arena_alloc(struct cf_arena *arena, size_t count, size_t size);
void cf_arena_free(struct cf_arena *arena);

/* Zeroed, faulted in, and on transparent huge pages where the kernel has them.  Call it on the core
 * that will use the memory, so that it comes from that core's NUMA node.  NULL if there is none. */
void *cf_pages_alloc(size_t size);
/* The same, but a page takes memory only once it is written, and only the first `huge_size` bytes
 * may be on huge pages. */
void *cf_pages_reserve(size_t size, size_t huge_size);
void cf_pages_free(void *pages, size_t size);
