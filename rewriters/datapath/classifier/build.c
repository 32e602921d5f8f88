/* Builds classifiers.  classifier.h says what they are. */
#include "datapath/classifier/classifier.h"

#include <stdlib.h>

enum {
    WORTH_A_PART = 48,  /* Fewer rules than this cost less in the bitmap. */
    MAX_ALIKE = 8,      /* The most rules of a part that may share a bucket. */
    MAX_WORK = 1 << 28, /* The most pairs of rules that are tested for overlap. */
    SAMPLE = 16384,     /* Rules by which a mask is judged. */
};

/* The rules that are in no part yet. */
struct pool {
    const struct cf_rule *rules;
    uint32_t *members;
    uint32_t count;
    uint8_t *alike;         /* Scratch: how many rules have each hash. */
    struct cf_rule *hashed; /* Where rules go when a part takes them. */
    uint32_t hashed_count;
};

static uint32_t shift_for(uint32_t count)
{
    return (uint32_t)__builtin_clz(8 * count);
}

/* Whether every packet in the rule's box has the same bits under `mask`. */
static bool fixes(const struct cf_rule *rule, cf_words mask)
{
    cf_words varying = (cf_words)(rule->low ^ (rule->low + rule->span)) & mask;
    return (varying[0] | varying[1]) == 0;
}

static size_t slot_of(const struct cf_rule *rule, cf_words mask, uint32_t shift)
{
    return cf_part_hash(rule->low, mask) >> shift;
}

/* Fills `alike` from the pool's `count` rules from `start`. */
static void count_alike(struct pool *pool, uint32_t start, uint32_t count, cf_words mask)
{
    uint32_t shift = shift_for(count);
    memset(pool->alike, 0, (size_t)1 << (32 - shift));
    for (uint32_t i = start; i < start + count; i++) {
        const struct cf_rule *rule = &pool->rules[pool->members[i]];
        if (fixes(rule, mask)) {
            uint8_t *alike = &pool->alike[slot_of(rule, mask, shift)];
            *alike = *alike <= MAX_ALIKE ? *alike + 1 : *alike;
        }
    }
}

/* How many rules share this one's bucket under `mask`, or 0 if such a part cannot take it. */
static uint32_t bucket_size(const struct pool *pool, uint32_t member, cf_words mask, uint32_t shift)
{
    const struct cf_rule *rule = &pool->rules[pool->members[member]];
    uint32_t alike = fixes(rule, mask) ? pool->alike[slot_of(rule, mask, shift)] : 0;
    return alike <= MAX_ALIKE ? alike : 0;
}

static cf_words mask_of(uint32_t src_bits, uint32_t dst_bits, uint32_t ports)
{
    uint64_t src = ~(0xffffffffULL >> src_bits);
    uint64_t dst = ~(0xffffffffULL >> dst_bits);
    return (cf_words)(cf_lanes){
        (uint16_t)(src >> 16),  (uint16_t)src,          (uint16_t)(dst >> 16), (uint16_t)dst,
        ports & 1 ? 0xffff : 0, ports & 2 ? 0xffff : 0, ports ? 0xffff : 0,    0};
}

/* The mask whose part would take the most rules, with a discount for those that share a bucket.
 * Only a run of the pool is judged: neighbours in a list are the likeliest to collide. */
static cf_words best_mask(struct pool *pool)
{
    uint32_t count = pool->count < SAMPLE ? pool->count : SAMPLE;
    uint32_t start = (pool->count - count) / 2;
    uint32_t best_score = 0;
    cf_words best = {0};
    for (uint32_t choice = 0; choice < 9 * 9 * 4; choice++) {
        cf_words mask = mask_of(32 - choice % 9 * 4, 32 - choice / 9 % 9 * 4, choice / 81);
        uint32_t score = 0;
        count_alike(pool, start, count, mask);
        for (uint32_t i = start; i < start + count; i++) {
            uint32_t alike = bucket_size(pool, i, mask, shift_for(count));
            score += alike ? 2 * MAX_ALIKE - alike : 0;
        }
        if (score > best_score) {
            best_score = score;
            best = mask;
        }
    }
    return best;
}

/* Moves rules from the pool to `part`.  Returns 1, 0 if no part is worth it, or -1 on failure. Once
 * the pool fits a block, a part is worth it only if what it leaves fits a word. */
static int build_part(struct pool *pool, struct cf_part *part, struct cf_arena *arena)
{
    cf_words mask = best_mask(pool);
    uint32_t shift = shift_for(pool->count);
    uint32_t taken = 0;
    count_alike(pool, 0, pool->count, mask);
    for (uint32_t i = 0; i < pool->count; i++) {
        if (bucket_size(pool, i, mask, shift)) {
            taken++;
        }
    }
    bool saves_nothing = pool->count < CF_BLOCK_RULES && pool->count - taken >= CF_MAX_COLUMN_RULES;
    if (taken < WORTH_A_PART || saves_nothing) {
        return 0;
    }
    *part = (struct cf_part){.mask = mask, .shift = shift_for(taken)};
    uint32_t *buckets = cf_arena_alloc(arena, (size_t)1 << (32 - part->shift), sizeof *buckets);
    if (!buckets) {
        return -1;
    }
    uint32_t left = 0;
    uint32_t before = pool->hashed_count;
    struct cf_rule *rules = pool->hashed;
    for (uint32_t i = 0; i < pool->count; i++) {
        if (bucket_size(pool, i, mask, shift)) {
            rules[++pool->hashed_count] = pool->rules[pool->members[i]];
        } else {
            pool->members[left++] = pool->members[i];
        }
    }
    pool->count = left;
    for (uint32_t at = pool->hashed_count; at > before; at--) {
        uint32_t hash = cf_part_hash(rules[at].low, mask);
        uint32_t *bucket = &buckets[hash >> part->shift];
        rules[at].next = *bucket % CF_MAX_RULES;
        *bucket = (*bucket - rules[at].next) | 1U << CF_PART_TAG(hash) | at;
    }
    part->buckets = buckets;
    return 1;
}

static bool overlap(const struct cf_rule *a, const struct cf_rule *b)
{
    cf_words apart = (cf_words)((a->low - b->low > b->span) & (b->low - a->low > a->span));
    return (apart[0] | apart[1]) == 0;
}

/* Whether one of the rules from `other` to `end` overlaps and beats `rule`.  True if unsure. */
static bool is_rival(const struct cf_rule *rule, const struct cf_rule *other,
                     const struct cf_rule *end, uint64_t *work)
{
    for (; other < end && other->answer < rule->answer; other++) {
        if (++*work > MAX_WORK || overlap(rule, other)) {
            return true;
        }
    }
    return false;
}

/* Part n has the rules of `hashed` from `starts[n]` to `starts[n + 1]`. */
static void find_rivals(const struct cf_classifier *list, const struct pool *pool,
                        const uint32_t *starts)
{
    struct cf_rule *hashed = pool->hashed;
    uint64_t work = 0;
    for (uint32_t part = 0; part < list->part_count; part++) {
        for (uint32_t at = starts[part]; at < starts[part + 1]; at++) {
            for (uint32_t later = part + 1; later < list->part_count; later++) {
                bool rival = is_rival(&hashed[at], &hashed[starts[later]],
                                      &hashed[starts[later + 1]], &work);
                hashed[at].rivals |= (uint32_t)rival << later;
            }
            bool rival = false;
            for (size_t block = 0; !rival && block * CF_BLOCK_RULES < pool->count; block++) {
                const struct cf_rule *first = list->mapped + block * (CF_BLOCK_RULES + 1);
                rival = is_rival(&hashed[at], first, first + CF_BLOCK_RULES, &work);
            }
            hashed[at].rivals |= (uint32_t)rival << CF_BITMAP;
        }
    }
}

struct byte_range {
    uint32_t low, high;
};

/* The values that a byte of the lanes takes in a rule's box.  Even bytes are the low ones. */
static struct byte_range byte_range(const struct cf_rule *rule, uint32_t byte)
{
    uint32_t low = rule->low[byte / 2];
    uint32_t high = low + rule->span[byte / 2];
    if (byte % 2) {
        return (struct byte_range){low >> 8, high >> 8};
    }
    return low >> 8 == high >> 8 ? (struct byte_range){low & 0xff, high & 0xff}
                                 : (struct byte_range){0, 0xff};
}

static bool is_product_of_bytes(const struct cf_rule *rule)
{
    for (uint32_t lane = 0; lane < CF_LANES; lane++) {
        struct byte_range low = byte_range(rule, 2 * lane);
        struct byte_range high = byte_range(rule, 2 * lane + 1);
        if ((high.high - high.low + 1) * (low.high - low.low + 1) != rule->span[lane] + 1U) {
            return false;
        }
    }
    return true;
}

static bool allows_ttl(const struct cf_rule *rule, uint32_t ttl)
{
    for (uint32_t i = 0; i < rule->check_count; i++) {
        const struct cf_check *check = &rule->checks[i];
        if (check->base == CF_CHECK_FRAME && check->offset == CF_IP_TTL && check->size == 1 &&
            !cf_check_accepts(check, ttl)) {
            return false;
        }
    }
    return true;
}

/* The key bytes in which the rule does not allow every value. */
static uint32_t bytes_read_by(const struct cf_rule *rule)
{
    uint32_t bytes = 0;
    for (uint32_t byte = 0; byte < CF_KEY_ROWS; byte++) {
        struct byte_range range = byte_range(rule, byte < 12 ? byte ^ 1 : byte);
        bytes |= (uint32_t)(range.low > 0 || range.high < 0xff) << byte;
    }
    return bytes;
}

static bool build_bitmap(struct cf_classifier *list, const struct pool *pool,
                         struct cf_arena *arena)
{
    list->block_count = pool->count <= 64 ? 0 : (pool->count - 1) / CF_BLOCK_RULES + 1;
    size_t blocks = list->block_count ? list->block_count : 1;
    size_t words = list->block_count ? CF_BLOCK_WORDS : 1;
    size_t places = list->block_count ? blocks * (CF_BLOCK_RULES + 1) : pool->count + 1;
    uint64_t *rows = cf_arena_alloc(arena, blocks * CF_ROW_BYTES * 256 * words, sizeof *rows);
    cf_answer *answers = cf_arena_alloc(arena, places, sizeof *answers);
    struct cf_rule *mapped = cf_arena_alloc(arena, places, sizeof *mapped);
    struct cf_set_test *tests = cf_arena_alloc(arena, CF_MAX_SET_TESTS, sizeof *tests);
    if (!rows || !answers || !mapped || !tests) {
        return false;
    }
    for (size_t place = 0; place < places; place++) {
        mapped[place] = (struct cf_rule){.span = ~(cf_lanes){0}, .answer = UINT64_MAX};
        answers[place] = UINT64_MAX;
    }
    list->exact = true;
    for (size_t i = 0; i < pool->count; i++) {
        const struct cf_rule *rule = &pool->rules[pool->members[i]];
        size_t block = i / CF_BLOCK_RULES;
        mapped[i + block] = *rule;
        answers[i + block] = rule->answer;
        list->exact &= rule->check_count == 0 && is_product_of_bytes(rule) &&
                       rule->low[6] <= 0xff && rule->span[7] == 0xffff;
        list->bytes |= bytes_read_by(rule);
        for (uint32_t byte = 0; byte < CF_KEY_ROWS; byte++) {
            struct byte_range range = byte_range(rule, byte < 12 ? byte ^ 1 : byte);
            for (size_t value = range.low; value <= range.high; value++) {
                size_t row = (block * CF_ROW_BYTES + byte) * 256 + value;
                rows[row * words + i / 64 % words] |= (uint64_t)1 << i % 64;
            }
        }
        for (uint32_t ttl = 0; ttl < 256; ttl++) {
            size_t row = (block * CF_ROW_BYTES + CF_TTL_ROW) * 256 + ttl;
            bool allowed = allows_ttl(rule, ttl);
            rows[row * words + i / 64 % words] |= (uint64_t)allowed << i % 64;
            list->reads_ttl |= !allowed;
        }
        bool allowed[256];
        cf_fill_set_rows(list, tests, &mapped[i + block], allowed);
        for (size_t memberships = 0; memberships < 256; memberships++) {
            size_t row = (block * CF_ROW_BYTES + CF_SET_ROW) * 256 + memberships;
            rows[row * words + i / 64 % words] |= (uint64_t)allowed[memberships] << i % 64;
        }
    }
    if (list->bytes == 0) { /* Some row must be read, or bits that have no rule would stay set. */
        list->bytes = 1 << (CF_KEY_ROWS - 1);
    }
    list->set_tests = tests;
    list->rows = rows;
    list->answers = answers;
    list->mapped = mapped;
    return true;
}

static bool add_columns(struct cf_classifier *list, const struct pool *pool, struct cf_arena *arena)
{
    struct cf_column_search search;
    if (!cf_plan_columns(&search, pool->rules, pool->members, pool->count)) {
        return true;
    }
    struct cf_column_search *kept = cf_arena_alloc(arena, 1, sizeof *kept);
    list->by_columns = kept ? memcpy(kept, &search, sizeof search) : NULL;
    return kept != NULL;
}

bool cf_classifier_build(struct cf_classifier *classifier, const struct cf_rule *rules,
                         uint32_t count, struct cf_arena *arena)
{
    bool long_list = count > CF_MAX_COLUMN_RULES;
    struct cf_part *parts = cf_arena_alloc(arena, long_list ? CF_MAX_PARTS : 1, sizeof *parts);
    struct pool pool = {
        .rules = rules,
        .members = calloc(count, sizeof *pool.members),
        .count = count - 1,
        .alike = malloc((size_t)1 << (32 - shift_for(count))),
        .hashed = cf_arena_alloc(arena, long_list ? count : 1, sizeof *pool.hashed),
    };
    *classifier = (struct cf_classifier){.parts = parts, .hashed = pool.hashed};
    int status = parts && pool.members && pool.alike && pool.hashed ? 1 : -1;
    for (uint32_t i = 0; status > 0 && i < count; i++) {
        pool.members[i] = i;
    }
    uint32_t starts[CF_MAX_PARTS + 1] = {1};
    while (status > 0 && pool.count >= CF_MAX_COLUMN_RULES &&
           classifier->part_count < CF_MAX_PARTS) {
        status = build_part(&pool, &parts[classifier->part_count], arena);
        if (status > 0) {
            classifier->part_count++;
        }
        starts[classifier->part_count] = pool.hashed_count + 1;
    }
    bool built = status >= 0;
    if (built) {
        pool.members[pool.count++] = count - 1;
        built = build_bitmap(classifier, &pool, arena) && add_columns(classifier, &pool, arena);
    }
    if (built) {
        find_rivals(classifier, &pool, starts);
    }
    free(pool.members);
    free(pool.alike);
    return built && cf_plan_destinations(classifier, rules, count, arena);
}
