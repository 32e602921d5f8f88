#include "datapath/flow/flows.h"

#include "datapath/flow/port_search.h"

void cf_flow_expire(struct cf_engine *engine, struct cf_record *flow)
{
    engine->flows.expired++;
    cf_store_remove(&engine->flows, flow);
}

/* A live flow is visited only after a change of program, which may have given its host a limit. */
static void visit(struct cf_engine *engine, struct cf_record *flow)
{
    if (cf_has_expired(flow, engine->now)) {
        cf_flow_expire(engine, flow);
    } else {
        cf_host_quota_count(engine, flow, CF_UPDATED);
    }
}

static void prefetch_removal(struct cf_engine *engine, struct cf_record *flow)
{
    if (flow->flags & CF_HOST_COUNTED) {
        cf_host_quota_prefetch(engine, flow->keys[0], flow->keys[1]);
    }
}

bool cf_flows_init(struct cf_engine *engine, uint32_t capacity, uint64_t seed)
{
    struct cf_store *flows = &engine->flows;
    struct cf_napt *napt = memset(&engine->napt, 0, sizeof *napt);
    if (!cf_store_init(flows, engine, capacity, seed)) {
        return false;
    }
    flows->visit = visit;
    flows->prefetch = prefetch_removal;
    cf_tracker_init(&napt->tracker, CF_TRACK_CLICK, 0);
    return cf_bitmaps_init(&napt->bitmaps, flows) && cf_host_quota_init(&napt->hosts, flows);
}

/* Counts the tables among which the controller has divided the chain's share of flows. */
static uint32_t count_tables(const struct cf_program *program)
{
    bool seen[CF_MAX_TABLES] = {0};
    uint32_t count = 0;
    for (uint32_t n = 0; n < program->rule_count; n++) {
        const struct cf_nat_rule *rule = &program->rules[n];
        if (rule->looked_up && !seen[rule->table]) {
            seen[rule->table] = true;
            count++;
        }
    }
    return count;
}

void cf_flows_follow(struct cf_engine *engine)
{
    struct cf_store *flows = &engine->flows;
    flows->version = engine->catalog->version;
    cf_reservations_plan(&flows->reservations, engine->catalog, flows->table_sizes, count_tables);
    if (cf_host_quota_follow(&engine->napt.hosts, engine->catalog)) {
        cf_store_recheck(flows);
    }
}

CF_INLINE struct cf_key reply_key(struct cf_key key, const struct cf_nat_rule *rule)
{
    struct cf_key reply = cf_key_mirror(cf_apply_rule(rule, key));
    reply.rest |= cf_flow_space(rule->table, true, false);
    return reply;
}

void cf_flow_prefetch(const struct cf_engine *engine, struct cf_key key, uint64_t hash,
                      const struct cf_nat_rule *rule)
{
    struct cf_key reply = reply_key(key, rule);
    if (rule->port_count > 1) {
        uint32_t own = cf_source_port(key);
        cf_set_public_port(&reply,
                           cf_may_keep_port(own, rule) ? own : cf_search_start(engine, hash, rule));
    }
    cf_store_prefetch_bucket(&engine->flows, reply);
    if (rule->host_share) {
        cf_host_quota_prefetch(engine, key, reply);
    }
}

CF_INLINE void set_checksum_changes(struct cf_record *flow, struct cf_key key, struct cf_key reply)
{
    flow->changes[0] = cf_changes_of(key, cf_key_mirror(reply));
    flow->changes[1] = cf_changes_of(reply, cf_key_mirror(key));
}

struct cf_record *cf_flow_create(struct cf_engine *engine, struct cf_key key, uint64_t hash,
                                 const struct cf_nat_rule *rule, uint8_t shard,
                                 enum cf_verdict *why)
{
    struct cf_store *flows = &engine->flows;
    if (CF_UNLIKELY(!cf_store_has_room(flows, rule->table, rule->capacity, 1))) {
        cf_store_reclaim(flows, engine->now);
        if (!cf_store_has_room(flows, rule->table, rule->capacity, 1)) {
            *why = CF_DROP_TABLE_FULL;
            return NULL;
        }
    }
    struct cf_key reply = reply_key(key, rule);
    if (rule->host_share && cf_host_quota_reached(engine, key, reply, rule)) {
        *why = CF_DROP_HOST_SHARE;
        return NULL;
    }
    if (rule->port_count > 1) {
        if (!cf_allocate_port(engine, &reply, cf_source_port(key), hash, rule)) {
            *why = CF_DROP_NO_PORT;
            return NULL;
        }
    } else if (!cf_vacate(engine, reply)) { /* With no port to choose, the newer flow wins. */
        cf_store_remove(flows, cf_store_find(flows, reply));
    }
    flows->created++;
    struct cf_record *flow = cf_store_allocate(flows);
    *flow =
        (struct cf_record){.keys = {key, reply}, .rule = rule->id, .kind = CF_FLOW, .shard = shard};
    set_checksum_changes(flow, key, reply);
    cf_store_insert(flows, flow, hash);
    return flow;
}

bool cf_flow_add(struct cf_store *flows, struct cf_record draft)
{
    draft.kind = CF_FLOW;
    if (!cf_store_can_spare(flows, cf_table_of(&draft), 1)) {
        return false;
    }
    set_checksum_changes(&draft, draft.keys[0], draft.keys[1]);
    cf_store_add(flows, &draft);
    return true;
}

bool cf_flow_import(struct cf_store *flows, const struct cf_record *draft)
{
    for (int side = 0; side < 2; side++) {
        struct cf_record *holder = cf_store_find(flows, draft->keys[side]);
        if (holder) {
            cf_store_remove(flows, holder);
        }
    }
    return cf_flow_add(flows, *draft);
}
