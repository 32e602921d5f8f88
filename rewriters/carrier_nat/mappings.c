/* Finds and makes mappings and their sessions, within each subscriber's quotas. */
#include "carrier_nat/carrier.h"

enum {
    BURST_TICKS = 4 * CF_TICKS_PER_SECOND, /* A subscriber saves up credit for this long. */
    MAX_NEW_RECORDS = 6, /* A subscriber, slice, block, mapping, peer and connection. */
};

struct cf_record *cf_find_alive(struct cf_engine *engine, const struct cf_carrier_config *config,
                                enum cf_kind kind, bool inbound, struct cf_key tuple)
{
    struct cf_record *record =
        cf_store_find(&engine->carrier->records, cf_key_for(config->state, kind, inbound, tuple));
    if (record && !cf_is_alive(record, engine->now)) {
        cf_carrier_release(engine, record);
        return NULL;
    }
    return record && record->kind == kind ? record : NULL;
}

bool cf_carrier_peek(struct cf_engine *engine, const struct cf_carrier_config *config, bool inbound,
                     struct cf_key tuple, struct cf_endpoint *result)
{
    uint8_t proto = cf_key_proto(tuple);
    const struct cf_endpoint *forward =
        cf_static_for(config, inbound, proto, cf_own_end(tuple, inbound));
    if (forward) {
        *result = *forward;
        return true;
    }
    /* Children are looked up first, because releasing a dead one may end its parent. */
    bool known = proto == CF_TCP && cf_find_alive(engine, config, CF_CONNECTION, inbound, tuple);
    if (config->settings.by_address && cf_find_alive(engine, config, CF_PEER, inbound, tuple)) {
        known = true;
    }
    const struct cf_record *mapping = cf_find_alive(engine, config, CF_MAPPING, inbound, tuple);
    if (!mapping) {
        return false;
    }
    *result = cf_own_end(mapping->keys[!inbound], !inbound);
    bool open =
        mapping->flags & CF_LEASED || !(config->settings.by_address || mapping->flags & CF_SHUT);
    return !inbound || known || open;
}

/* One attempt to make state. */
struct attempt {
    struct cf_engine *engine;
    const struct cf_carrier_config *config;
    struct cf_store *records;
    struct cf_key tuple;
    enum cf_verdict *why; /* Where a failure puts its reason. */
    struct cf_record *subscriber;
    const struct cf_endpoint *given; /* An imported mapping's endpoint, or NULL. */
};

/* Sets the verdict and returns false.  Logs the refusal at most once in eight seconds for each
 * subscriber, whose `flags` hold the last such period. */
static bool refuse(struct attempt *attempt, enum cf_verdict why, enum cf_nat_event_type type,
                   uint32_t limit)
{
    struct cf_engine *engine = attempt->engine;
    struct cf_record *subscriber = attempt->subscriber;
    uint8_t period = (uint8_t)(engine->now / (8 * CF_TICKS_PER_SECOND) | 0x80);
    uint32_t last = subscriber ? subscriber->flags : engine->carrier->full_logged;
    if (last != period) {
        cf_journal_add(
            &engine->carrier->journal,
            (struct cf_nat_event){.time = engine->time,
                                  .inside = cf_own_end(attempt->tuple, false).address,
                                  .public = subscriber ? subscriber->subscriber.address : 0,
                                  .limit = limit,
                                  .state = attempt->config->state,
                                  .type = (uint8_t)type,
                                  .proto = cf_key_proto(attempt->tuple)});
    }
    if (subscriber) {
        subscriber->flags = period;
    } else {
        engine->carrier->full_logged = period;
    }
    *attempt->why = why;
    return false;
}

static struct cf_record *subscriber_for(const struct attempt *attempt)
{
    const struct cf_carrier_config *config = attempt->config;
    uint32_t address = cf_own_end(attempt->tuple, false).address;
    uint32_t shard = cf_subscriber_shard(config, address);
    struct cf_key key = cf_address_key(config, CF_SUBSCRIBER, address, shard);
    return cf_find_or_add(attempt->records, key, CF_SUBSCRIBER, shard, attempt->engine->now);
}

/* A token bucket for a subscriber's new flows.  The record lives until the bucket would be full
 * again, so its expiry also says when the bucket was last used. */
static bool spend_credit(struct cf_record *record, uint32_t rate, uint32_t now)
{
    uint32_t elapsed = now + BURST_TICKS - record->expires;
    uint64_t credit = record->subscriber.credit + (uint64_t)elapsed * rate;
    credit = credit < (uint64_t)BURST_TICKS * rate ? credit : (uint64_t)BURST_TICKS * rate;
    bool enough = credit >= CF_TICKS_PER_SECOND;
    record->subscriber.credit = (uint32_t)credit - (enough ? CF_TICKS_PER_SECOND : 0);
    record->expires = now + BURST_TICKS;
    return enough;
}

static bool has_room(const struct attempt *attempt)
{
    return cf_store_has_room(attempt->records, attempt->config->state,
                             attempt->config->allocation->capacity, MAX_NEW_RECORDS);
}

/* Checks the limits that do not depend on a port, and finds or makes the subscriber's record. */
static bool admit(struct attempt *attempt, uint32_t sessions)
{
    const struct cf_carrier_settings *settings = &attempt->config->settings;
    uint32_t shard =
        cf_subscriber_shard(attempt->config, cf_own_end(attempt->tuple, false).address);
    if (attempt->engine->carrier->frozen >> shard & 1) {
        *attempt->why = CF_DROP_MOVING;
        return false;
    }
    if (!has_room(attempt)) {
        cf_store_reclaim(attempt->records, attempt->engine->now);
    }
    if (!has_room(attempt)) {
        return refuse(attempt, CF_DROP_TABLE_FULL, CF_NAT_EVENT_FULL, attempt->records->capacity);
    }
    attempt->subscriber = subscriber_for(attempt);
    if (!spend_credit(attempt->subscriber, settings->rate, attempt->engine->now)) {
        return refuse(attempt, CF_DROP_RATE, CF_NAT_EVENT_QUOTA, settings->rate);
    }
    if (attempt->subscriber->subscriber.sessions + sessions > settings->max_sessions) {
        return refuse(attempt, CF_DROP_QUOTA, CF_NAT_EVENT_QUOTA, settings->max_sessions);
    }
    return true;
}

static struct cf_record draft_record(const struct attempt *attempt, enum cf_kind kind,
                                     const struct cf_record *parent, struct cf_endpoint public)
{
    uint16_t state = attempt->config->state;
    uint8_t proto = cf_key_proto(attempt->tuple);
    struct cf_key sent = cf_with_own_end(attempt->tuple, false, public);
    enum cf_phase phase = proto == CF_UDP ? CF_DATAGRAMS : CF_QUERIES;
    if (proto == CF_TCP) {
        phase = kind == CF_CONNECTION ? CF_OPENING : CF_INERT;
    }
    return (struct cf_record){
        .keys = {cf_key_for(state, kind, false, attempt->tuple),
                 cf_key_for(state, kind, true, cf_key_mirror(sent))},
        .changes = {cf_changes_of(attempt->tuple, sent), cf_changes_of(sent, attempt->tuple)},
        .expires = attempt->engine->now - 1,
        .parent = cf_number_of(attempt->records, parent),
        .kind = (uint8_t)kind,
        .phase = (uint8_t)phase,
        .shard = parent->shard,
    };
}

/* A subscriber's ports in hold-down are limited too, or it could fill a slice with them. */
static bool choose_port(struct attempt *attempt, struct cf_record *draft, uint32_t wish)
{
    const struct cf_carrier_settings *settings = &attempt->config->settings;
    const struct cf_subscriber *subscriber = &attempt->subscriber->subscriber;
    uint8_t proto = cf_key_proto(attempt->tuple);
    uint32_t n = cf_protocol_number(proto);
    uint32_t quota = proto == CF_ICMP ? settings->max_identifiers : settings->max_ports;
    if (attempt->given) {
        *attempt->why = cf_claim_port(attempt->engine, attempt->config, draft, *attempt->given);
        return *attempt->why == CF_UNDECIDED;
    }
    if (subscriber->live[n] >= quota ||
        (uint32_t)subscriber->live[n] + subscriber->held[n] >= 2 * quota) {
        return refuse(attempt, CF_DROP_QUOTA, CF_NAT_EVENT_QUOTA, quota);
    }
    *attempt->why = cf_choose_port(attempt->engine, attempt->config, draft, wish);
    if (*attempt->why == CF_DROP_NO_PORT) {
        bool paired = subscriber->address;
        cf_bump(&attempt->engine->carrier->refused[attempt->config->state], 1);
        refuse(attempt, CF_DROP_NO_PORT, paired ? CF_NAT_EVENT_NO_PORT : CF_NAT_EVENT_NO_ADDRESS,
               0);
    }
    return *attempt->why == CF_UNDECIDED;
}

static bool is_vacant(const struct attempt *attempt, struct cf_key key)
{
    return cf_store_find(attempt->records, key) == NULL;
}

static struct cf_record *map(struct attempt *attempt, uint32_t wish)
{
    struct cf_engine *engine = attempt->engine;
    struct cf_endpoint inside = cf_own_end(attempt->tuple, false);
    uint8_t proto = cf_key_proto(attempt->tuple);
    const struct cf_endpoint *forward = cf_static_for(attempt->config, false, proto, inside);
    struct cf_record draft =
        draft_record(attempt, CF_MAPPING, attempt->subscriber, forward ? *forward : inside);
    /* A dead mapping is waiting for room in the journal. */
    if (!is_vacant(attempt, draft.keys[0])) {
        *attempt->why = CF_DROP_LOG_FULL;
        return NULL;
    }
    struct cf_record *former = forward ? cf_store_find(attempt->records, draft.keys[1]) : NULL;
    if (former) { /* A mapping from before the forward was configured. */
        cf_carrier_end_now(engine, former);
    }
    if (forward ? !is_vacant(attempt, draft.keys[1]) : !choose_port(attempt, &draft, wish)) {
        return NULL;
    }
    struct cf_record mapping =
        draft_record(attempt, CF_MAPPING, attempt->subscriber, cf_public_of(&draft));
    mapping.holder = draft.holder;
    mapping.born = engine->now;
    mapping.flags = forward ? CF_FORWARDED : draft.flags;
    if (!forward) {
        attempt->subscriber->subscriber.live[cf_protocol_number(proto)]++;
    }
    if (!attempt->given) {
        attempt->records->created++;
    }
    return cf_store_add(attempt->records, &mapping);
}

static struct cf_record *add_session(struct attempt *attempt, enum cf_kind kind,
                                     const struct cf_record *parent)
{
    struct cf_record session = draft_record(attempt, kind, parent, cf_public_of(parent));
    cf_ancestor(attempt->engine, parent, CF_SUBSCRIBER)->subscriber.sessions++;
    return cf_store_add(attempt->records, &session);
}

static struct attempt attempt_at(struct cf_engine *engine, const struct cf_carrier_config *config,
                                 struct cf_key tuple, enum cf_verdict *why)
{
    *why = CF_DROP_NO_PORT;
    return (struct attempt){engine, config, &engine->carrier->records, tuple, why, NULL, NULL};
}

struct cf_record *cf_carrier_open(struct cf_engine *engine, const struct cf_carrier_config *config,
                                  struct cf_key tuple, enum cf_verdict *why)
{
    struct attempt attempt = attempt_at(engine, config, tuple, why);
    bool tcp = cf_key_proto(tuple) == CF_TCP;
    bool peers = config->settings.by_address;
    if (!admit(&attempt, (tcp ? 1U : 0) + (peers ? 1U : 0))) {
        return NULL;
    }
    struct cf_record *peer = peers ? cf_find_alive(engine, config, CF_PEER, false, tuple) : NULL;
    struct cf_record *record = cf_find_alive(engine, config, CF_MAPPING, false, tuple);
    if (!record && !(record = map(&attempt, 0))) {
        return NULL;
    }
    record->flags &= (uint8_t)~CF_SHUT;
    if (peers) {
        record = peer ? peer : add_session(&attempt, CF_PEER, record);
    }
    return tcp ? add_session(&attempt, CF_CONNECTION, record) : record;
}

struct cf_record *cf_carrier_admit_tunnel(struct cf_engine *engine,
                                          const struct cf_carrier_config *config,
                                          struct cf_key tuple, enum cf_verdict *why)
{
    struct attempt attempt = attempt_at(engine, config, tuple, why);
    if (!admit(&attempt, 0)) {
        return NULL;
    }
    if (attempt.subscriber->tunnels >= config->max_tunnels) {
        refuse(&attempt, CF_DROP_QUOTA, CF_NAT_EVENT_QUOTA, config->max_tunnels);
        return NULL;
    }
    if (!cf_pair_subscriber(engine, config, attempt.subscriber)) {
        cf_bump(&engine->carrier->refused[config->state], 1);
        refuse(&attempt, CF_DROP_NO_PORT, CF_NAT_EVENT_NO_ADDRESS, 0);
        return NULL;
    }
    return attempt.subscriber;
}

void cf_carrier_learn_peer(struct cf_engine *engine, const struct cf_carrier_config *config,
                           struct cf_key tuple, const struct cf_record *mapping)
{
    const struct cf_carrier_config *stricter = engine->carrier->stricter_configs[config->state];
    if (!stricter || engine->carrier->frozen >> mapping->shard & 1) {
        return;
    }
    enum cf_verdict unused = CF_UNDECIDED;
    struct attempt attempt = attempt_at(engine, config, tuple, &unused);
    struct cf_record *peer = cf_find_alive(engine, config, CF_PEER, false, tuple);
    /* Half of either generation's quota is left for TCP, which must go on getting through. */
    uint32_t sessions = cf_ancestor(engine, mapping, CF_SUBSCRIBER)->subscriber.sessions;
    bool within_quota = sessions < config->settings.max_sessions / 2 &&
                        sessions < stricter->settings.max_sessions / 2;
    if (!peer && within_quota && has_room(&attempt)) {
        peer = add_session(&attempt, CF_PEER, mapping);
    }
    if (peer) {
        cf_store_extend(attempt.records, peer, mapping->expires);
    }
}

static struct cf_record *add_lease(struct attempt *attempt, struct cf_record *mapping)
{
    mapping->flags |= CF_LEASED;
    cf_ancestor(attempt->engine, mapping, CF_SUBSCRIBER)->subscriber.sessions++;
    return cf_store_add(attempt->records,
                        &(struct cf_record){.key = cf_key_for(attempt->config->state, CF_LEASE,
                                                              false, attempt->tuple),
                                            .parent = cf_number_of(attempt->records, mapping),
                                            .kind = CF_LEASE,
                                            .shard = mapping->shard});
}

struct cf_record *cf_carrier_open_lease(struct cf_engine *engine,
                                        const struct cf_carrier_config *config, struct cf_key tuple,
                                        uint32_t wish, enum cf_verdict *why)
{
    struct attempt attempt = attempt_at(engine, config, tuple, why);
    if (!admit(&attempt, 1)) {
        return NULL;
    }
    struct cf_record *mapping = cf_find_alive(engine, config, CF_MAPPING, false, tuple);
    uint8_t made = mapping ? 0 : CF_REQUESTED;
    if (!mapping && !(mapping = map(&attempt, wish))) {
        return NULL;
    }
    mapping->flags = (mapping->flags & (uint8_t)~CF_SHUT) | made;
    return add_lease(&attempt, mapping);
}

struct cf_record *cf_carrier_restore(struct cf_engine *engine,
                                     const struct cf_carrier_config *config, enum cf_kind kind,
                                     struct cf_key tuple, struct cf_endpoint public,
                                     enum cf_verdict *why)
{
    struct attempt attempt = attempt_at(engine, config, tuple, why);
    bool fits = cf_store_can_spare(attempt.records, config->state, MAX_NEW_RECORDS);
    *why = fits ? CF_UNDECIDED : CF_DROP_TABLE_FULL;
    if (*why != CF_UNDECIDED ||
        !is_vacant(&attempt, cf_key_for(config->state, kind, false, tuple))) {
        return NULL;
    }
    if (kind == CF_MAPPING) {
        attempt.given = &public;
        attempt.subscriber = subscriber_for(&attempt);
        struct cf_record *mapping = map(&attempt, 0);
        *why = *why == CF_DROP_LOG_FULL ? CF_DROP_LOG_FULL : CF_UNDECIDED;
        return mapping;
    }
    /* A connection may be older than the NAT's `filtering`, so either parent is possible. */
    struct cf_record *parent =
        kind == CF_CONNECTION ? cf_find_alive(engine, config, CF_PEER, false, tuple) : NULL;
    parent = parent ? parent : cf_find_alive(engine, config, CF_MAPPING, false, tuple);
    if (!parent) {
        return NULL;
    }
    return kind == CF_LEASE ? add_lease(&attempt, parent) : add_session(&attempt, kind, parent);
}
