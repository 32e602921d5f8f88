#include "datapath/flow/migration/migration.h"

#include <stdlib.h>

#include "actions/related/related.h"

struct cf_succession *cf_succession_make(const struct cf_program *old, const struct cf_program *new,
                                         const uint8_t *entries)
{
    struct cf_succession *succession = calloc(1, sizeof *succession);
    if (!succession) {
        return NULL;
    }
    for (uint32_t port = 0; port <= CF_MAX_PORTS; port++) {
        succession->entries[port] = entries ? entries[port] : (uint8_t)port;
    }
    succession->old = cf_atlas_make(old, &succession->arena);
    succession->new = cf_atlas_make(new, &succession->arena);
    if (!succession->old || !succession->new) {
        cf_succession_free(succession);
        return NULL;
    }
    return succession;
}

void cf_succession_free(struct cf_succession *succession)
{
    if (succession) {
        cf_arena_free(&succession->arena);
        free(succession);
    }
}

static struct cf_label label_of(const struct cf_flow *flow)
{
    return (struct cf_label){flow->mapping, flow->shard, flow->shard_skew};
}

bool cf_show_to(const struct cf_program *program, struct cf_flow *flow)
{
    bool is_new = program->inherits;
    if (flow->standing == (is_new ? CF_SHOWS_OLD : CF_SHOWS_NEW)) {
        struct cf_label other = flow->other;
        flow->other = label_of(flow);
        flow->mapping = other.mapping;
        flow->shard = other.shard;
        flow->shard_skew = other.shard_skew;
        flow->standing = is_new ? CF_SHOWS_NEW : CF_SHOWS_OLD;
    }
    return flow->standing != (is_new ? CF_SUPERSEDED : CF_PROVISIONAL);
}

/* The first flow with this key whose standing is not `hidden`, or NULL. */
static struct cf_flow *find_except(const struct cf_flows *flows, struct cf_key key, uint64_t hash,
                                   enum cf_standing hidden)
{
    struct cf_bucket *bucket = cf_index_bucket(&flows->index, hash);
    for (uint64_t tried = 0; tried < flows->index.count; tried++) {
        CF_FOR_EACH (slot, cf_bucket_matches(bucket, cf_index_mark(hash))) {
            struct cf_flow *flow = &flows->flows[bucket->refs[slot] / 2];
            if (cf_key_equal(flow->keys[bucket->refs[slot] % 2], key) && flow->standing != hidden) {
                return flow;
            }
        }
        if (bucket->overflows == 0) {
            break;
        }
        bucket = cf_index_next(&flows->index, bucket);
    }
    return NULL;
}

struct cf_flow *cf_find_shown(const struct cf_flows *flows, const struct cf_program *program,
                              struct cf_key key, uint64_t hash)
{
    struct cf_flow *flow =
        find_except(flows, key, hash, program->inherits ? CF_SUPERSEDED : CF_PROVISIONAL);
    return flow && cf_show_to(program, flow) ? flow : NULL;
}

static bool has_keys_of(const struct cf_flow *one, const struct cf_flow *other)
{
    return cf_key_equal(one->keys[0], other->keys[0]) && cf_key_equal(one->keys[1], other->keys[1]);
}

bool cf_inherit(struct cf_flows *flows, const struct cf_flow *copy)
{
    for (int side = 0; side < 2; side++) {
        struct cf_key key = copy->keys[side];
        struct cf_flow *holder =
            find_except(flows, key, cf_index_hash(&flows->index, key), CF_SUPERSEDED);
        if (holder && has_keys_of(holder, copy)) {
            if ((int32_t)(copy->expires - holder->expires) > 0) {
                holder->expires = copy->expires;
                holder->progress = copy->progress;
            }
            return true;
        }
        if (holder && holder->standing == CF_PROVISIONAL) {
            cf_flows_remove(flows, holder);
        } else if (holder && holder->standing != CF_SHOWS_NEW) {
            holder->standing = CF_SUPERSEDED;
        }
    }
    return cf_flows_add(flows, copy) != NULL;
}

/* The flow that the new program needs for leg `n`. */
static struct cf_flow flow_of_leg(const struct cf_prospect *prospect, uint32_t n)
{
    const struct cf_leg *leg = &prospect->after.legs[n];
    const struct cf_maker *maker = leg->maker;
    struct cf_flow flow = {.keys = {leg->in, cf_key_mirror(leg->out)},
                           .expires = prospect->flows[0]->expires,
                           .mapping = maker->mapping->id,
                           .progress = prospect->flows[0]->progress,
                           .shard = (uint8_t)cf_shard_of(leg->in, false, maker->shard_byte),
                           .standing = CF_PROVISIONAL};
    flow.keys[0].rest |= maker->space | (uint64_t)prospect->after.entry << 40;
    flow.keys[1].rest |= cf_flow_space(maker->mapping->table, true, false);
    /* A port that was handed out before ports chose the shard may lead its replies to another. */
    if (maker->answered) {
        flow.shard_skew = flow.shard ^ (uint8_t)cf_shard_of(leg->out, false, maker->shard_byte);
    }
    return flow;
}

/* The place of the old flow that can serve as `wanted` on this core, or CF_MAX_LEGS. */
static uint32_t reusable(const struct cf_engine *engine, const struct cf_prospect *prospect,
                         const struct cf_flow *wanted)
{
    bool here = engine->kept & cf_shards_of(wanted->shard, wanted->shard_skew);
    for (uint32_t n = 0; here && n < prospect->before.count; n++) {
        if (has_keys_of(prospect->flows[n], wanted)) {
            return n;
        }
    }
    return CF_MAX_LEGS;
}

uint32_t cf_copies_needed(const struct cf_engine *engine, const struct cf_prospect *prospect)
{
    uint32_t count = 0;
    for (uint32_t n = 0; n < prospect->after.count; n++) {
        struct cf_flow wanted = flow_of_leg(prospect, n);
        count += reusable(engine, prospect, &wanted) == CF_MAX_LEGS;
    }
    return count;
}

static void relabel(struct cf_flow *flow, struct cf_label label)
{
    bool same = flow->mapping == label.mapping && flow->shard == label.shard &&
                flow->shard_skew == label.shard_skew;
    flow->other = label;
    flow->standing = same ? CF_SHARED : CF_SHOWS_OLD;
}

uint32_t cf_bequeath(struct cf_engine *engine, const struct cf_prospect *prospect,
                     struct cf_moved *elsewhere)
{
    uint32_t count = 0;
    for (uint32_t n = 0; n < prospect->before.count; n++) {
        prospect->flows[n]->standing = CF_SUPERSEDED;
    }
    for (uint32_t n = 0; n < prospect->after.count; n++) {
        struct cf_flow wanted = flow_of_leg(prospect, n);
        cf_shard_set shards = cf_shards_of(wanted.shard, wanted.shard_skew);
        uint32_t old = reusable(engine, prospect, &wanted);
        if (old < CF_MAX_LEGS) {
            relabel(prospect->flows[old], label_of(&wanted));
        } else if (shards & engine->kept) {
            cf_inherit(&engine->flows, &wanted); /* If there is no room, `assess` has said so. */
        }
        if (shards & ~engine->kept) {
            elsewhere[count] = cf_describe_flow(&wanted, engine->now);
            elsewhere[count++].flags = CF_BEQUEATHED;
        }
    }
    return count;
}

bool cf_bequeath_fresh(struct cf_engine *engine, const struct cf_succession *succession,
                       struct cf_flow *flow)
{
    struct cf_prospect prospect;
    struct cf_moved elsewhere[CF_MAX_LEGS];
    if (!cf_gather(engine, succession->old, flow, &prospect)) {
        return true;
    }
    cf_match(engine, succession, &prospect);
    bool guarded = (int32_t)(succession->guarded_until - engine->now) > 0;
    for (uint32_t n = 0; guarded && n < prospect.after.count; n++) {
        struct cf_flow wanted = flow_of_leg(&prospect, n);
        if (cf_shards_of(wanted.shard, wanted.shard_skew) & ~engine->kept) {
            cf_flows_remove(&engine->flows, flow);
            return false;
        }
    }
    cf_bequeath(engine, &prospect, elsewhere);
    return true;
}
