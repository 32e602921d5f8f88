/* Rate limits.  Each bucket is in one shard, so the rate holds however many cores there are. */
#include "actions/filter/buckets.h"
#include "actions/filter/filter.h"

enum { PACKETS = 2, SECONDS, BURST, SOURCE_MASK, DESTINATION_MASK }; /* RATE_LIMIT's arguments. */

uint64_t *cf_bucket_for(struct cf_bucket_table *table, uint64_t key, struct cf_rate rate,
                        uint64_t now, uint64_t seed)
{
    uint64_t hash = cf_mix(key ^ seed, 0xd6e8feb86659fd93) * 0x9e3779b97f4a7c15;
    struct cf_keyed_bucket *vacant[2] = {NULL, NULL};
    uint32_t vacancies[2] = {0, 0};
    for (uint32_t choice = 0; choice < 2; choice++) {
        struct cf_keyed_bucket *set = table->sets[(hash >> (56 - 8 * choice)) % CF_BUCKET_SETS];
        for (struct cf_keyed_bucket *bucket = set; bucket < set + CF_BUCKET_WAYS; bucket++) {
            if (cf_bucket_debt(bucket->full_at, rate, now) == 0) {
                vacant[choice] = bucket;
                vacancies[choice]++;
            } else if (bucket->key == key) {
                return &bucket->full_at;
            }
        }
    }
    struct cf_keyed_bucket *bucket = vacant[vacancies[1] > vacancies[0]];
    if (!bucket) {
        return NULL;
    }
    bucket->key = key;
    return &bucket->full_at;
}

static struct cf_rate rate_of(const uint32_t *words)
{
    const uint64_t longest = UINT64_C(1) << 63;
    struct cf_rate rate = {.cost = words[SECONDS] * CF_NS_PER_SECOND / words[PACKETS]};
    rate.cost += rate.cost == 0;
    if (__builtin_mul_overflow(rate.cost, words[BURST], &rate.span) || rate.span > longest) {
        rate.span = longest;
    }
    return rate;
}

static bool is_keyed(const uint32_t *words)
{
    return words[SOURCE_MASK] || words[DESTINATION_MASK];
}

const char *cf_prepare_limit(struct cf_program *program, struct cf_node *node)
{
    const uint32_t *words = node->action.words;
    if (!words[PACKETS] || !words[SECONDS] || !words[BURST] || node->action.output_count != 2) {
        return "a rate limit is malformed";
    }
    /* Under other terms it is another limit, whose buckets start full. */
    uint64_t name = cf_step_name(&node->action);
    for (int n = PACKETS; n <= DESTINATION_MASK; n++) {
        name = cf_mix(name ^ words[n] ^ 0x9e3779b97f4a7c15, 0xd6e8feb86659fd93);
    }
    return is_keyed(words) ? cf_need_step_state(program, node, CF_KEYED_BUCKETS, name,
                                                sizeof(struct cf_bucket_table))
                           : cf_need_step_state(program, node, CF_ONE_BUCKET, name, CF_CACHE_LINE);
}

static uint32_t shard_of(const uint32_t *words, const uint8_t *frame)
{
    bool by_destination = !words[SOURCE_MASK];
    return cf_shard_under(cf_address_in(frame, by_destination),
                          words[by_destination ? DESTINATION_MASK : SOURCE_MASK]);
}

/* A packet for whose bucket there is no room is over the limit.  To evict another would refill it.
 */
CF_INLINE bool admits(const struct cf_engine *engine, const uint32_t *words, struct cf_rate rate,
                      void *part, const uint8_t *frame)
{
    uint64_t *bucket = part;
    if (is_keyed(words)) {
        uint64_t key = cf_address_in(frame, false) & words[SOURCE_MASK];
        key = key << 32 | (cf_address_in(frame, true) & words[DESTINATION_MASK]);
        bucket = cf_bucket_for(part, key, rate, engine->step_ns, engine->catalog->steps->seed);
    }
    return bucket && cf_take_token(bucket, rate, engine->step_ns);
}

int cf_test_limit(struct cf_engine *engine, struct cf_packet *packet)
{
    const uint32_t *words = packet->node->action.words;
    uint32_t shard = shard_of(words, packet->data);
    if (!cf_owns_shard(engine, packet, shard)) {
        return CF_MUST_STEER;
    }
    void *part = cf_step_part(cf_step_state_of(engine->catalog->steps, packet->node), shard);
    return admits(engine, words, rate_of(words), part, packet->data) ? CF_HOLDS : CF_FAILS;
}

struct cf_burst_result cf_limit_burst(struct cf_engine *engine, struct cf_burst *burst, cf_set set,
                                      const struct cf_node *node)
{
    const uint32_t *words = node->action.words;
    const struct cf_rate rate = rate_of(words);
    struct cf_step_state *state = cf_step_state_of(engine->catalog->steps, node);
    uint32_t shards[CF_MAX_BURST];
    cf_set untouched = 0;
    CF_FOR_EACH (i, set) {
        shards[i] = shard_of(words, burst->frames[i]);
        untouched |= (cf_set) !(engine->owned >> (state->need.pinned ? 0 : shards[i]) & 1) << i;
    }
    untouched |= cf_edit_frames(burst, set ^ untouched, &node->edit);
    cf_set failed = 0;
    CF_FOR_EACH (i, set ^ untouched) {
        bool holds = admits(engine, words, rate, cf_step_part(state, shards[i]), burst->frames[i]);
        failed |= (cf_set)!holds << i;
    }
    return (struct cf_burst_result){set ^ untouched ^ failed, untouched, failed};
}
