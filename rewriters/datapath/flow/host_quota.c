#include "datapath/flow/host_quota.h"

#include "datapath/engine.h"

bool cf_host_quota_init(struct cf_host_quota *hosts, struct cf_store *flows)
{
    cf_store_subscribe(flows, 1 << CF_CREATED | 1 << CF_DELETED, 1 << CF_FLOW, cf_host_quota_count);
    return cf_tally_init(&hosts->tally, flows);
}

bool cf_host_quota_follow(struct cf_host_quota *hosts, const struct cf_catalog *catalog)
{
    bool any = false;
    memset(hosts->limited, 0, sizeof hosts->limited);
    for (uint32_t origin = 0; origin < CF_ORIGINS; origin++) {
        const struct cf_program *program = catalog->by_origin[origin];
        if (!program || (origin && program == catalog->by_origin[origin - 1])) {
            continue;
        }
        for (uint32_t n = 0; n < program->rule_count; n++) {
            if (program->rules[n].host_share) {
                hosts->limited[program->rules[n].id] = true;
                any = true;
            }
        }
    }
    return any;
}

/* The hashes of the two counts that a flow is in. */
struct hashes {
    uint64_t host, host_and_peer;
};

/* A host is a source address behind one of the chain's ports, in one table. */
CF_INLINE struct hashes hashes_of(const struct cf_engine *engine, struct cf_key forward,
                                  struct cf_key reply)
{
    const struct cf_index *index = &engine->flows.index;
    const uint64_t entry = (uint64_t)0xff << 40;
    const uint64_t space = (uint64_t)0xffff << 48;
    const uint64_t protocol_and_peer_port = 0xff0000ffff;
    struct cf_key host = {(uint32_t)forward.addresses,
                          (forward.rest & entry) | (reply.rest & space)};
    struct cf_key both = {host.addresses | reply.addresses << 32,
                          host.rest | (reply.rest & protocol_and_peer_port)};
    return (struct hashes){cf_secret_hash(index, host), cf_secret_hash(index, both)};
}

void cf_host_quota_count(struct cf_engine *engine, struct cf_record *flow,
                         enum cf_store_event event)
{
    struct cf_host_quota *hosts = &engine->napt.hosts;
    bool counted = flow->flags & CF_HOST_COUNTED;
    if (event == CF_DELETED && counted) {
        struct hashes hashes = hashes_of(engine, flow->keys[0], flow->keys[1]);
        cf_tally_decrement(&hosts->tally, hashes.host);
        cf_tally_decrement(&hosts->tally, hashes.host_and_peer);
    } else if (event != CF_DELETED && !counted && hosts->limited[flow->rule]) {
        struct hashes hashes = hashes_of(engine, flow->keys[0], flow->keys[1]);
        cf_tally_increment(&hosts->tally, hashes.host);
        cf_tally_increment(&hosts->tally, hashes.host_and_peer);
        flow->flags |= CF_HOST_COUNTED;
    }
}

void cf_host_quota_prefetch(const struct cf_engine *engine, struct cf_key forward,
                            struct cf_key reply)
{
    const struct cf_host_quota *hosts = &engine->napt.hosts;
    struct hashes hashes = hashes_of(engine, forward, reply);
    cf_tally_prefetch(&hosts->tally, hashes.host);
    cf_tally_prefetch(&hosts->tally, hashes.host_and_peer);
}

/* The shares are of what this core has, so a host whose flows are spread gets no more in all. */
bool cf_host_quota_reached(const struct cf_engine *engine, struct cf_key forward,
                           struct cf_key reply, const struct cf_nat_rule *rule)
{
    const struct cf_store *flows = &engine->flows;
    const struct cf_host_quota *hosts = &engine->napt.hosts;
    struct hashes hashes = hashes_of(engine, forward, reply);
    uint64_t records = cf_store_room_of(flows, rule->table, rule->capacity);
    uint32_t ports = rule->port_count;
    if (rule->shard_by_port) {
        ports = ports * (uint32_t)__builtin_popcountll(engine->owned) / CF_SHARDS;
    }
    return cf_tally_has_share(&hosts->tally, hashes.host, records, rule->host_share) ||
           (rule->port_count > 1 &&
            cf_tally_has_share(&hosts->tally, hashes.host_and_peer, ports, rule->host_share));
}
