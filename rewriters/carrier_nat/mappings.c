/* Finds and makes mappings and their sessions, within each subscriber's quotas. */
#include "carrier_nat/carrier.h"

enum {
    BURST_TICKS = 4 * CF_TICKS_PER_SECOND, /* A subscriber saves up credit for this long. */
    SWEEP_WHEN_FULL = 64,
    MOST_AT_ONCE = 6, /* A subscriber, slice, block, mapping, peer and connection. */
};

struct cf_record *cf_find_alive(struct cf_engine *engine, const struct cf_carrier_config *config,
                                enum cf_kind kind, bool inbound, struct cf_key tuple)
{
    struct cf_record *record =
        cf_records_find(&engine->carrier->records, cf_key_for(config->state, kind, inbound, tuple));
    if (record && !cf_is_alive(record, engine->now)) {
        cf_release(engine, record);
        return NULL;
    }
    return record && record->kind == kind ? record : NULL;
}

bool cf_look_through(struct cf_engine *engine, const struct cf_carrier_config *config, bool inbound,
                     struct cf_key tuple, struct cf_endpoint *result)
{
    uint8_t proto = cf_key_proto(tuple);
    const struct cf_endpoint *forward =
        cf_static_for(config, inbound, proto, cf_own_end(tuple, inbound));
    if (forward) {
        *result = *forward;
        return true;
    }
    /* From the leaves up, since the end of one may be the end of the next. */
    bool known = proto == CF_TCP && cf_find_alive(engine, config, CF_CONNECTION, inbound, tuple);
    known |= config->is.by_address && cf_find_alive(engine, config, CF_PEER, inbound, tuple);
    const struct cf_record *mapping = cf_find_alive(engine, config, CF_MAPPING, inbound, tuple);
    if (!mapping) {
        return false;
    }
    *result = cf_own_end(mapping->keys[!inbound], !inbound);
    bool open = mapping->flags & CF_LEASED || !(config->is.by_address || mapping->flags & CF_SHUT);
    return !inbound || known || open;
}

/* One attempt to make state. */
struct opening {
    struct cf_engine *engine;
    const struct cf_carrier_config *config;
    struct cf_records *records;
    struct cf_key tuple;
    struct cf_record *subscriber;
    enum cf_verdict why;
    const struct cf_endpoint *given; /* The port that it had on another rewriter. */
};

/* Logs a refusal, once in eight seconds for each subscriber. */
static void *refuse(struct opening *attempt, enum cf_verdict why, enum cf_news news, uint32_t limit)
{
    struct cf_engine *engine = attempt->engine;
    struct cf_record *subscriber = attempt->subscriber;
    uint8_t period = (uint8_t)(engine->now / (8 * CF_TICKS_PER_SECOND) | 0x80);
    uint32_t last = subscriber ? subscriber->flags : engine->carrier->last_complaint;
    if (last != period) {
        cf_journal_add(&engine->carrier->journal,
                       (struct cf_entry){.time = engine->time,
                                         .inside = cf_own_end(attempt->tuple, false).address,
                                         .public = subscriber ? subscriber->subscriber.address : 0,
                                         .limit = limit,
                                         .state = attempt->config->state,
                                         .news = (uint8_t)news,
                                         .proto = cf_key_proto(attempt->tuple)});
    }
    if (subscriber) {
        subscriber->flags = period;
    } else {
        engine->carrier->last_complaint = period;
    }
    attempt->why = why;
    return NULL;
}

static struct cf_record *subscriber_for(const struct opening *attempt)
{
    const struct cf_carrier_config *config = attempt->config;
    uint32_t address = cf_own_end(attempt->tuple, false).address;
    uint32_t shard = cf_subscriber_shard(config, address);
    struct cf_key key = {(uint64_t)config->geometry << 32 | address,
                         shard | cf_space(config->state, CF_SUBSCRIBER, false)};
    struct cf_record *found = cf_records_find(attempt->records, key);
    return found ? found
                 : cf_records_add(attempt->records,
                                  &(struct cf_record){.key = key,
                                                      .expires = attempt->engine->now,
                                                      .kind = CF_SUBSCRIBER,
                                                      .shard = (uint8_t)shard});
}

/* The record lasts until its credit would be whole again, so its expiry is the bucket's clock. */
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

static bool has_room(const struct opening *attempt)
{
    const struct cf_records *records = attempt->records;
    return cf_room_allows(&records->room, attempt->config->state,
                          records->capacity - records->count, MOST_AT_ONCE) &&
           records->of_state[attempt->config->state] < attempt->config->allocation->capacity;
}

/* Checks all that does not depend on a port. */
static bool begin(struct opening *attempt, uint32_t sessions)
{
    const struct cf_carrier_settings *is = &attempt->config->is;
    uint32_t shard =
        cf_subscriber_shard(attempt->config, cf_own_end(attempt->tuple, false).address);
    if (attempt->engine->carrier->frozen >> shard & 1) {
        attempt->why = CF_DROP_MOVING;
        return false;
    }
    struct cf_carrier *carrier = attempt->engine->carrier;
    if (!has_room(attempt) && carrier->full_until != attempt->engine->now + 1) {
        uint32_t before = attempt->records->count;
        cf_carrier_sweep(attempt->engine, SWEEP_WHEN_FULL);
        if (attempt->records->count == before) {
            carrier->full_until = attempt->engine->now + 1;
        }
    }
    if (!has_room(attempt)) {
        return refuse(attempt, CF_DROP_TABLE_FULL, CF_NEWS_FULL, attempt->records->capacity);
    }
    attempt->subscriber = subscriber_for(attempt);
    if (!spend_credit(attempt->subscriber, is->rate, attempt->engine->now)) {
        return refuse(attempt, CF_DROP_RATE, CF_NEWS_QUOTA, is->rate);
    }
    if (attempt->subscriber->subscriber.sessions + sessions > is->most_sessions) {
        return refuse(attempt, CF_DROP_QUOTA, CF_NEWS_QUOTA, is->most_sessions);
    }
    return true;
}

static struct cf_record translating(const struct opening *attempt, enum cf_kind kind,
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

/* A subscriber's resting ports are limited too, or it could fill a slice with them. */
static bool choose(struct opening *attempt, struct cf_record *draft, uint32_t wish)
{
    const struct cf_carrier_settings *is = &attempt->config->is;
    const struct cf_subscriber *subscriber = &attempt->subscriber->subscriber;
    uint8_t proto = cf_key_proto(attempt->tuple);
    uint32_t n = cf_protocol_number(proto);
    uint32_t quota = proto == CF_ICMP ? is->most_identifiers : is->most_ports;
    if (attempt->given) {
        attempt->why = cf_claim_port(attempt->engine, attempt->config, draft, *attempt->given);
        return attempt->why == CF_UNDECIDED;
    }
    if (subscriber->live[n] >= quota ||
        (uint32_t)subscriber->live[n] + subscriber->resting[n] >= 2 * quota) {
        return refuse(attempt, CF_DROP_QUOTA, CF_NEWS_QUOTA, quota);
    }
    attempt->why = cf_choose_port(attempt->engine, attempt->config, draft, wish);
    if (attempt->why == CF_DROP_NO_PORT) {
        bool paired = subscriber->address;
        cf_bump(&attempt->engine->carrier->refused[attempt->config->state], 1);
        refuse(attempt, CF_DROP_NO_PORT, paired ? CF_NEWS_NO_PORT : CF_NEWS_NO_ADDRESS, 0);
    }
    return attempt->why == CF_UNDECIDED;
}

static bool is_vacant(const struct opening *attempt, struct cf_key key)
{
    return cf_records_find(attempt->records, key) == NULL;
}

static struct cf_record *map(struct opening *attempt, uint32_t wish)
{
    struct cf_engine *engine = attempt->engine;
    struct cf_endpoint inside = cf_own_end(attempt->tuple, false);
    uint8_t proto = cf_key_proto(attempt->tuple);
    const struct cf_endpoint *forward = cf_static_for(attempt->config, false, proto, inside);
    struct cf_record draft =
        translating(attempt, CF_MAPPING, attempt->subscriber, forward ? *forward : inside);
    if (!is_vacant(attempt, draft.keys[0])) { /* Its end has yet to be logged. */
        attempt->why = CF_DROP_LOG_FULL;
        return NULL;
    }
    struct cf_record *former = forward ? cf_records_find(attempt->records, draft.keys[1]) : NULL;
    if (former) { /* From before the forward. */
        cf_cut_short(engine, former);
    }
    if (forward ? !is_vacant(attempt, draft.keys[1]) : !choose(attempt, &draft, wish)) {
        return NULL;
    }
    struct cf_record mapping =
        translating(attempt, CF_MAPPING, attempt->subscriber, cf_public_of(&draft));
    mapping.holder = draft.holder;
    mapping.born = engine->now;
    mapping.flags = forward ? CF_FORWARDED : draft.flags;
    if (!forward) {
        attempt->subscriber->subscriber.live[cf_protocol_number(proto)]++;
    }
    engine->carrier->created += !attempt->given;
    return cf_records_add(attempt->records, &mapping);
}

static void count_session(struct opening *attempt, const struct cf_record *under)
{
    while (under->kind != CF_SUBSCRIBER) {
        under = cf_record_at(attempt->engine, under->parent);
    }
    cf_record_at(attempt->engine, cf_number_of(attempt->records, under))->subscriber.sessions++;
}

static struct cf_record *add_session(struct opening *attempt, enum cf_kind kind,
                                     const struct cf_record *parent)
{
    struct cf_record session = translating(attempt, kind, parent, cf_public_of(parent));
    count_session(attempt, parent);
    return cf_records_add(attempt->records, &session);
}

static struct opening attempt_at(struct cf_engine *engine, const struct cf_carrier_config *config,
                                 struct cf_key tuple)
{
    return (struct opening){engine,          config, &engine->carrier->records, tuple, NULL,
                            CF_DROP_NO_PORT, NULL};
}

static struct cf_record *open_for_packet(struct opening *attempt)
{
    struct cf_engine *engine = attempt->engine;
    const struct cf_carrier_config *config = attempt->config;
    bool tcp = cf_key_proto(attempt->tuple) == CF_TCP;
    bool peers = config->is.by_address;
    struct cf_record *peer =
        peers ? cf_find_alive(engine, config, CF_PEER, false, attempt->tuple) : NULL;
    struct cf_record *record = cf_find_alive(engine, config, CF_MAPPING, false, attempt->tuple);
    if (!record && !(record = map(attempt, 0))) {
        return NULL;
    }
    record->flags &= (uint8_t)~CF_SHUT;
    if (peers) {
        record = peer ? peer : add_session(attempt, CF_PEER, record);
    }
    return tcp ? add_session(attempt, CF_CONNECTION, record) : record;
}

struct cf_record *cf_open(struct cf_engine *engine, const struct cf_carrier_config *config,
                          struct cf_key tuple, enum cf_verdict *why)
{
    struct opening attempt = attempt_at(engine, config, tuple);
    uint32_t sessions = (cf_key_proto(tuple) == CF_TCP) + config->is.by_address;
    struct cf_record *record = begin(&attempt, sessions) ? open_for_packet(&attempt) : NULL;
    *why = attempt.why;
    return record;
}

static struct cf_record *add_lease(struct opening *attempt, struct cf_record *mapping)
{
    mapping->flags |= CF_LEASED;
    count_session(attempt, mapping);
    return cf_records_add(attempt->records,
                          &(struct cf_record){.key = cf_key_for(attempt->config->state, CF_LEASE,
                                                                false, attempt->tuple),
                                              .parent = cf_number_of(attempt->records, mapping),
                                              .kind = CF_LEASE,
                                              .shard = mapping->shard});
}

static struct cf_record *open_for_request(struct opening *attempt, uint32_t wish)
{
    const struct cf_carrier_config *config = attempt->config;
    struct cf_record *mapping =
        cf_find_alive(attempt->engine, config, CF_MAPPING, false, attempt->tuple);
    uint8_t made = mapping ? 0 : CF_REQUESTED;
    if (!mapping && !(mapping = map(attempt, wish))) {
        return NULL;
    }
    mapping->flags = (mapping->flags & (uint8_t)~CF_SHUT) | made;
    return add_lease(attempt, mapping);
}

struct cf_record *cf_open_lease(struct cf_engine *engine, const struct cf_carrier_config *config,
                                struct cf_key tuple, uint32_t wish, enum cf_verdict *why)
{
    struct opening attempt = attempt_at(engine, config, tuple);
    struct cf_record *lease = begin(&attempt, 1) ? open_for_request(&attempt, wish) : NULL;
    *why = attempt.why;
    return lease;
}

struct cf_record *cf_reopen(struct cf_engine *engine, const struct cf_carrier_config *config,
                            enum cf_kind kind, struct cf_key tuple, struct cf_endpoint public,
                            enum cf_verdict *why)
{
    struct opening attempt = attempt_at(engine, config, tuple);
    const struct cf_records *records = attempt.records;
    bool fits = cf_room_can_spare(&records->room, config->state, records->capacity - records->count,
                                  MOST_AT_ONCE);
    *why = fits ? CF_UNDECIDED : CF_DROP_TABLE_FULL;
    if (*why != CF_UNDECIDED ||
        !is_vacant(&attempt, cf_key_for(config->state, kind, false, tuple))) {
        return NULL;
    }
    if (kind == CF_MAPPING) {
        attempt.given = &public;
        attempt.subscriber = subscriber_for(&attempt);
        struct cf_record *mapping = map(&attempt, 0);
        *why = attempt.why == CF_DROP_LOG_FULL ? attempt.why : CF_UNDECIDED;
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
