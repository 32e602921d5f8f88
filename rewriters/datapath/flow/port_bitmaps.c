#include "datapath/flow/port_bitmaps.h"

#include "datapath/flow/port_search.h"

enum { WAYS = 4, FLOWS_PER_PAGE = 32, FEWEST_SETS = 256 };

/* The page after a peer's last lists the sets of ports that are exhausted, in two words each. */
enum { EXHAUSTED = 65536 / CF_PAGE_PORTS };

static struct cf_key page_key(struct cf_key peer, uint32_t number)
{
    return (struct cf_key){peer.addresses, (peer.rest & ~(uint64_t)0xffff0000) | number << 16};
}

/* The first of the places that a page with this key may have. */
static uint32_t set_of(const struct cf_port_bitmaps *bitmaps, struct cf_key key)
{
    uint64_t hash = cf_secret_hash(bitmaps->index, key);
    return (uint32_t)((hash >> 32) * (bitmaps->count / WAYS) >> 32) * WAYS;
}

static struct cf_port_page *find(const struct cf_port_bitmaps *bitmaps, struct cf_key key)
{
    uint32_t first = set_of(bitmaps, key);
    for (uint32_t at = first; at < first + WAYS; at++) {
        if (cf_key_equal(bitmaps->keys[at], key)) {
            return &bitmaps->pages[at];
        }
    }
    return NULL;
}

static struct cf_port_page *find_or_add(struct cf_port_bitmaps *bitmaps, struct cf_key key)
{
    struct cf_port_page *page = find(bitmaps, key);
    if (page) {
        return page;
    }
    uint32_t first = set_of(bitmaps, key);
    uint32_t at = first;
    while (at < first + WAYS && bitmaps->keys[at].rest) {
        at++;
    }
    if (at < first + WAYS) {
        bitmaps->used++;
    } else {
        at = first + bitmaps->evictions++ % WAYS;
    }
    bitmaps->keys[at] = key;
    bitmaps->pages[at] = (struct cf_port_page){0};
    return &bitmaps->pages[at];
}

static void forget(struct cf_port_bitmaps *bitmaps, const struct cf_port_page *page)
{
    bitmaps->keys[page - bitmaps->pages] = (struct cf_key){0};
    bitmaps->used--;
}

uint32_t cf_bitmaps_next(const struct cf_port_bitmaps *bitmaps, struct cf_key peer,
                         struct cf_port_set ports)
{
    uint32_t port = ports.low;
    while (port <= ports.high) {
        const struct cf_port_page *page = find(bitmaps, page_key(peer, port / CF_PAGE_PORTS));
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

void cf_bitmaps_note_taken(struct cf_port_bitmaps *bitmaps, struct cf_key peer, uint32_t port)
{
    struct cf_port_page *page = find_or_add(bitmaps, page_key(peer, port / CF_PAGE_PORTS));
    page->words[port / 64 % CF_PAGE_WORDS] |= (uint64_t)1 << port % 64;
}

static void note_free(struct cf_engine *engine, struct cf_record *flow,
                      CF_UNUSED enum cf_store_event event)
{
    static const struct cf_port_page empty;
    struct cf_port_bitmaps *bitmaps = &engine->napt.bitmaps;
    if (CF_LIKELY(!bitmaps->used)) {
        return;
    }
    struct cf_key peer = flow->keys[1];
    uint32_t port = cf_public_port(peer);
    struct cf_port_page *page = find(bitmaps, page_key(peer, EXHAUSTED));
    if (page) {
        forget(bitmaps, page);
    }
    page = find(bitmaps, page_key(peer, port / CF_PAGE_PORTS));
    if (page) {
        page->words[port / 64 % CF_PAGE_WORDS] &= ~((uint64_t)1 << port % 64);
        if (memcmp(page, &empty, sizeof empty) == 0) {
            forget(bitmaps, page);
        }
    }
}

bool cf_bitmaps_init(struct cf_port_bitmaps *bitmaps, struct cf_store *flows)
{
    bitmaps->index = &flows->index;
    bitmaps->count = (flows->capacity / FLOWS_PER_PAGE / WAYS + FEWEST_SETS) * WAYS;
    bitmaps->keys =
        cf_store_map(flows, bitmaps->count * (sizeof *bitmaps->keys + sizeof *bitmaps->pages));
    bitmaps->pages = bitmaps->keys ? (void *)(bitmaps->keys + bitmaps->count) : NULL;
    cf_store_subscribe(flows, 1 << CF_DELETED, 1 << CF_FLOW, note_free);
    return bitmaps->keys;
}

static uint64_t range_of(struct cf_port_set ports)
{
    return (uint64_t)ports.high << 32 | ports.low;
}

void cf_bitmaps_note_exhausted(struct cf_port_bitmaps *bitmaps, struct cf_key peer,
                               struct cf_port_set ports)
{
    uint64_t *words = find_or_add(bitmaps, page_key(peer, EXHAUSTED))->words;
    memmove(words + 2, words, (CF_PAGE_WORDS - 2) * sizeof *words);
    words[0] = range_of(ports);
    words[1] = ports.shards;
}

bool cf_bitmaps_is_exhausted(const struct cf_port_bitmaps *bitmaps, struct cf_key peer,
                             struct cf_port_set ports)
{
    const struct cf_port_page *page = find(bitmaps, page_key(peer, EXHAUSTED));
    for (uint32_t n = 0; page && n < CF_PAGE_WORDS; n += 2) {
        if (page->words[n] == range_of(ports) && page->words[n + 1] == ports.shards) {
            return true;
        }
    }
    return false;
}
