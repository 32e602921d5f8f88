#include "datapath/flow/port_bitmaps.h"

#include "base/arena.h"

enum { WAYS = 4, FLOWS_PER_PAGE = 32, FEWEST_SETS = 256 };

/* The page after a peer's last lists the sets of ports that are exhausted, in two words each. */
enum { EXHAUSTED = 65536 / CF_PAGE_PORTS };

static size_t keys_size(const struct cf_crowds *crowds)
{
    return crowds->count * sizeof *crowds->keys;
}

size_t cf_crowds_bytes(const struct cf_crowds *crowds)
{
    return keys_size(crowds) + crowds->count * sizeof *crowds->pages;
}

bool cf_crowds_init(struct cf_crowds *crowds, uint32_t flows, const struct cf_index *index)
{
    *crowds = (struct cf_crowds){.index = index,
                                 .count = (flows / FLOWS_PER_PAGE / WAYS + FEWEST_SETS) * WAYS};
    crowds->keys = cf_pages_alloc(cf_crowds_bytes(crowds));
    crowds->pages = crowds->keys ? (void *)(crowds->keys + crowds->count) : NULL;
    return crowds->keys;
}

void cf_crowds_destroy(struct cf_crowds *crowds)
{
    cf_pages_free(crowds->keys, cf_crowds_bytes(crowds));
}

static struct cf_key page_key(struct cf_key peer, uint32_t number)
{
    return (struct cf_key){peer.addresses, (peer.rest & ~(uint64_t)0xffff0000) | number << 16};
}

/* The first of the places that a page with this key may have. */
static uint32_t set_of(const struct cf_crowds *crowds, struct cf_key key)
{
    uint64_t hash = cf_index_hash(crowds->index, key);
    return (uint32_t)((hash >> 32) * (crowds->count / WAYS) >> 32) * WAYS;
}

static struct cf_port_page *find(const struct cf_crowds *crowds, struct cf_key key)
{
    uint32_t first = set_of(crowds, key);
    for (uint32_t at = first; at < first + WAYS; at++) {
        if (cf_key_equal(crowds->keys[at], key)) {
            return &crowds->pages[at];
        }
    }
    return NULL;
}

static struct cf_port_page *find_or_add(struct cf_crowds *crowds, struct cf_key key)
{
    struct cf_port_page *page = find(crowds, key);
    if (page) {
        return page;
    }
    uint32_t first = set_of(crowds, key);
    uint32_t at = first;
    while (at < first + WAYS && crowds->keys[at].rest) {
        at++;
    }
    if (at < first + WAYS) {
        crowds->used++;
    } else {
        at = first + crowds->evictions++ % WAYS;
    }
    crowds->keys[at] = key;
    crowds->pages[at] = (struct cf_port_page){0};
    return &crowds->pages[at];
}

static void forget(struct cf_crowds *crowds, const struct cf_port_page *page)
{
    crowds->keys[page - crowds->pages] = (struct cf_key){0};
    crowds->used--;
}

uint32_t cf_crowds_next(const struct cf_crowds *crowds, struct cf_key peer,
                        struct cf_port_set ports)
{
    uint32_t port = ports.low;
    while (port <= ports.high) {
        const struct cf_port_page *page = find(crowds, page_key(peer, port / CF_PAGE_PORTS));
        do {
            uint64_t taken = page ? page->words[port / 64 % CF_PAGE_WORDS] : 0;
            uint64_t open = (ports.shards & ~taken) >> port % 64;
            if (open) {
                return port + (uint32_t)__builtin_ctzll(open);
            }
            port = (port | 63) + 1;
        } while (port % CF_PAGE_PORTS);
    }
    return port;
}

void cf_crowds_note_taken(struct cf_crowds *crowds, struct cf_key peer, uint32_t port)
{
    struct cf_port_page *page = find_or_add(crowds, page_key(peer, port / CF_PAGE_PORTS));
    page->words[port / 64 % CF_PAGE_WORDS] |= (uint64_t)1 << port % 64;
}

void cf_crowds_note_free(struct cf_crowds *crowds, struct cf_key peer, uint32_t port)
{
    static const struct cf_port_page empty;
    struct cf_port_page *page = find(crowds, page_key(peer, EXHAUSTED));
    if (page) {
        forget(crowds, page);
    }
    page = find(crowds, page_key(peer, port / CF_PAGE_PORTS));
    if (page) {
        page->words[port / 64 % CF_PAGE_WORDS] &= ~((uint64_t)1 << port % 64);
        if (memcmp(page, &empty, sizeof empty) == 0) {
            forget(crowds, page);
        }
    }
}

static uint64_t range_of(struct cf_port_set ports)
{
    return (uint64_t)ports.high << 32 | ports.low;
}

void cf_crowds_note_exhausted(struct cf_crowds *crowds, struct cf_key peer,
                              struct cf_port_set ports)
{
    uint64_t *words = find_or_add(crowds, page_key(peer, EXHAUSTED))->words;
    memmove(words + 2, words, (CF_PAGE_WORDS - 2) * sizeof *words);
    words[0] = range_of(ports);
    words[1] = ports.shards;
}

bool cf_crowds_is_exhausted(const struct cf_crowds *crowds, struct cf_key peer,
                            struct cf_port_set ports)
{
    const struct cf_port_page *page = find(crowds, page_key(peer, EXHAUSTED));
    for (uint32_t n = 0; page && n < CF_PAGE_WORDS; n += 2) {
        if (page->words[n] == range_of(ports) && page->words[n + 1] == ports.shards) {
            return true;
        }
    }
    return false;
}
