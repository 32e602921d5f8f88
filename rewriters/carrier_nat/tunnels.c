/* Carries ESP and GRE, which have no ports.  An inbound packet shows only the public address, the
 * remote address and the protocol, so one subscriber at a time may hold each such triple.
 *
 * Several shards may share a public address.  All of its triples are kept by its *home*, the shard
 * of its first lane, to which the switch sends inbound packets that show no port.  So an outbound
 * packet renews two records, which may be on two cores:
 *
 *   1. A request, in the subscriber's shard.  It counts against the subscriber's quota, and keeps
 *      the subscriber on its public address, which its IKE or PPTP connection has too.
 *   2. The tunnel, at the home.  It alone says who holds the triple, and it is what is logged.
 *
 * The home judges every packet, so the loss of either shard's state cannot give a triple to two
 * subscribers.  Each fragment shows the triple, so fragments wait for nothing, and since a triple
 * has one sender, they keep their identification.
 */
#include "carrier_nat/tunnels.h"

/* `own` is the subscriber's address in a request's key, and the public one in a tunnel's. */
static struct cf_key key_of(uint16_t state, enum cf_kind kind, uint32_t own, struct cf_key outbound)
{
    struct cf_key key = {outbound.addresses, (uint64_t)cf_key_proto(outbound) << 32};
    key = cf_with_own_end(key, false, (struct cf_endpoint){own, 0});
    key.rest |= cf_space(state, kind, false);
    return key;
}

static struct cf_key outbound_tuple_of(const struct cf_record *record)
{
    return cf_with_own_end(cf_part_of(record->key, CF_CONNECTION, false), false,
                           (struct cf_endpoint){cf_tunnel_subscriber(record), 0});
}

uint32_t cf_home_shard(const struct cf_carrier_config *config, uint32_t public)
{
    uint32_t group = cf_group_of(config, public);
    if (group == CF_SHARDS) {
        return CF_SHARDS;
    }
    return group + config->settings.groups * config->ownership.lane_rows[0];
}

static uint32_t shard_for(const struct cf_carrier_config *config, const struct cf_record *record)
{
    return record->kind == CF_TUNNEL ? cf_home_shard(config, cf_tunnel_public(record))
                                     : cf_subscriber_shard(config, cf_tunnel_subscriber(record));
}

/* Whether the NAT could pair the subscriber with this public address. */
static bool could_pair(const struct cf_carrier_config *config, uint32_t subscriber, uint32_t public)
{
    if (!cf_is_among(&config->subscribers, subscriber) ||
        cf_one_to_one(config, false, subscriber)) {
        return false;
    }
    if (config->settings.range) {
        struct cf_endpoint start = {0};
        return cf_range_of(config, subscriber, &start) && start.address == public;
    }
    return cf_group_of(config, public) ==
           cf_subscriber_shard(config, subscriber) % config->settings.groups;
}

bool cf_tunnel_fits(const struct cf_engine *engine, const struct cf_record *record,
                    const struct cf_carrier_config *config)
{
    if (record->parent &&
        cf_record_at(engine, record->parent)->key.addresses >> 32 != config->geometry) {
        return false;
    }
    return config->max_tunnels && record->shard == shard_for(config, record) &&
           could_pair(config, cf_tunnel_subscriber(record), cf_tunnel_public(record));
}

enum cf_impact cf_impact_on_tunnel(const struct cf_engine *engine, const struct cf_record *tunnel,
                                   const struct cf_migration *migration,
                                   const struct cf_program *next)
{
    for (uint32_t n = 0; n < next->config_count; n++) {
        const struct cf_carrier_config *config = next->configs[n];
        if (config->state == cf_table_of(tunnel) && cf_tunnel_fits(engine, tunnel, config)) {
            /* Its packets' whole tuple is known, as a connection's is. */
            struct cf_record like = {.key = outbound_tuple_of(tunnel), .kind = CF_CONNECTION};
            like.key.rest |= cf_space(config->state, CF_CONNECTION, false);
            return cf_impact_on_path(engine->tables, migration, &like);
        }
    }
    return CF_ENDS;
}

static struct cf_record *find_alive(struct cf_engine *engine, struct cf_key key)
{
    struct cf_record *record = cf_store_find(&engine->carrier->records, key);
    if (record && !cf_is_alive(record, engine->now)) {
        cf_carrier_release(engine, record);
        return NULL;
    }
    return record;
}

/* As find_alive, but it ends a record that earlier settings made and these would not. */
static struct cf_record *find_fitting(struct cf_engine *engine,
                                      const struct cf_carrier_config *config, struct cf_key key)
{
    struct cf_record *record = find_alive(engine, key);
    if (record && !cf_tunnel_fits(engine, record, config)) {
        cf_carrier_end_now(engine, record);
        return NULL;
    }
    return record;
}

static struct cf_record draft_record(const struct cf_engine *engine,
                                     const struct cf_carrier_config *config, enum cf_kind kind,
                                     struct cf_key outbound, uint32_t public)
{
    uint32_t subscriber = cf_own_end(outbound, false).address;
    bool at_home = kind == CF_TUNNEL;
    struct cf_record draft = {
        .key = key_of(config->state, kind, at_home ? public : subscriber, outbound),
        .tunnel = {.address = at_home ? subscriber : public, .born = engine->now},
        .expires = engine->now + config->tunnel_ticks,
        .kind = (uint8_t)kind};
    draft.shard = (uint8_t)shard_for(config, &draft);
    return draft;
}

static struct cf_record *add_request(struct cf_store *records, struct cf_record draft,
                                     struct cf_record *subscriber)
{
    draft.parent = cf_number_of(records, subscriber);
    subscriber->subscriber.address = draft.tunnel.address;
    subscriber->tunnels++;
    return cf_store_add(records, &draft);
}

/* A tunnel that has ended keeps its key for as long as its end cannot be logged. */
static bool can_be_logged(const struct cf_carrier *carrier, const struct cf_record *draft)
{
    return cf_journal_has_room(&carrier->journal) && !cf_store_find(&carrier->records, draft->key);
}

/* The first step, in the subscriber's shard.  Finds the public address, or says why there is none.
 * Only a packet that `opens` makes or renews state, here and in the next step. */
static enum cf_verdict request(struct cf_engine *engine, const struct cf_carrier_config *config,
                               struct cf_key outbound, bool opens, uint32_t *public)
{
    uint32_t sender = cf_own_end(outbound, false).address;
    struct cf_record *record =
        find_fitting(engine, config, key_of(config->state, CF_TUNNEL_REQUEST, sender, outbound));
    enum cf_verdict why = CF_DROP_NO_FLOW;
    if (!record) {
        struct cf_record *subscriber =
            opens ? cf_carrier_admit_tunnel(engine, config, outbound, &why) : NULL;
        if (!subscriber) {
            return why;
        }
        struct cf_record draft = draft_record(engine, config, CF_TUNNEL_REQUEST, outbound,
                                              subscriber->subscriber.address);
        record = add_request(&engine->carrier->records, draft, subscriber);
    }
    if (opens) {
        record->expires = engine->now + config->tunnel_ticks;
    }
    *public = cf_tunnel_public(record);
    return CF_UNDECIDED;
}

/* The second step, at the home.  Returns CF_UNDECIDED if the sender holds the triple. */
static enum cf_verdict hold(struct cf_engine *engine, const struct cf_carrier_config *config,
                            struct cf_key outbound, bool opens, uint32_t public)
{
    struct cf_carrier *carrier = engine->carrier;
    struct cf_record draft = draft_record(engine, config, CF_TUNNEL, outbound, public);
    struct cf_record *tunnel = find_fitting(engine, config, draft.key);
    bool is_holder = tunnel && tunnel->tunnel.address == draft.tunnel.address;
    if (!opens) {
        return is_holder ? CF_UNDECIDED : CF_DROP_NO_FLOW;
    }
    if (is_holder) {
        tunnel->expires = draft.expires;
        return CF_UNDECIDED;
    }
    if (tunnel) {
        return CF_DROP_TUNNEL_TAKEN;
    }
    if (carrier->frozen >> draft.shard & 1) {
        return CF_DROP_MOVING;
    }
    if (!cf_store_has_room(&carrier->records, config->state, config->allocation->capacity, 1)) {
        return CF_DROP_TABLE_FULL;
    }
    if (!can_be_logged(carrier, &draft)) {
        return CF_DROP_LOG_FULL;
    }
    cf_store_add(&carrier->records, &draft);
    return CF_UNDECIDED;
}

/* On its way from the first step to the second, a packet must name both its subscriber and its
 * public address, and its tags have no bits to spare.  So it has the mark CF_SHARD_CHOSEN, which
 * only a rewriter can set, and its IP checksum is replaced by the address's place in the pool. */
static int find_public(struct cf_engine *engine, const struct cf_carrier_config *config,
                       struct cf_packet *packet, struct cf_key outbound, bool opens,
                       uint32_t *public)
{
    uint8_t *checksum = packet->data + CF_IP_CHECKSUM;
    enum cf_verdict why = CF_UNDECIDED;
    if (!(packet->marks_in & CF_SHARD_CHOSEN)) {
        uint32_t subscriber = cf_own_end(outbound, false).address;
        if (!cf_ip_checksum_ok(packet->data, packet->transport)) {
            return cf_drop(packet, CF_DROP_MALFORMED);
        }
        if (!cf_owns_shard(engine, packet, cf_subscriber_shard(config, subscriber))) {
            return CF_MUST_STEER;
        }
        cf_mark_stateful(packet);
        why = request(engine, config, outbound, opens, public);
        if (why != CF_UNDECIDED) {
            return cf_carrier_refuse(engine, packet, why);
        }
        cf_store_be16(checksum, cf_place_of(&config->pool, *public));
        packet->marks_in |= CF_SHARD_CHOSEN;
    }
    if (cf_load_be16(checksum) >= config->pool.total) {
        return cf_drop(packet, CF_DROP_TAG);
    }
    *public = cf_address_at(&config->pool, cf_load_be16(checksum));
    if (!cf_owns_shard(engine, packet, cf_home_shard(config, *public))) {
        return CF_MUST_STEER;
    }
    cf_checksum_header(packet->data);
    why = hold(engine, config, outbound, opens, *public);
    return why == CF_UNDECIDED ? 0 : cf_carrier_refuse(engine, packet, why);
}

static int find_subscriber(struct cf_engine *engine, const struct cf_carrier_config *config,
                           struct cf_packet *packet, struct cf_key inbound, uint32_t *subscriber)
{
    uint32_t public = cf_own_end(inbound, true).address;
    uint32_t home = cf_home_shard(config, public);
    if (home == CF_SHARDS) {
        return cf_drop(packet, CF_DROP_NO_FLOW);
    }
    if (!cf_owns_shard(engine, packet, home)) {
        return CF_MUST_STEER;
    }
    cf_mark_stateful(packet);
    const struct cf_record *tunnel =
        find_alive(engine, key_of(config->state, CF_TUNNEL, public, cf_key_mirror(inbound)));
    if (!tunnel || !cf_tunnel_fits(engine, tunnel, config)) {
        return cf_drop(packet, CF_DROP_NO_FLOW);
    }
    *subscriber = cf_tunnel_subscriber(tunnel);
    return 0;
}

int cf_follow_tunnel(struct cf_engine *engine, const struct cf_carrier_config *config,
                     struct cf_packet *packet, bool inbound, struct cf_key tuple, uint32_t *address)
{
    if (inbound) {
        return find_subscriber(engine, config, packet, tuple, address);
    }
    bool is_error = cf_key_proto(packet->key) == CF_ICMP;
    return find_public(engine, config, packet, tuple, !is_error, address);
}

enum cf_verdict cf_tunnel_import(struct cf_engine *engine, const struct cf_carrier_config *config,
                                 const struct cf_export_record *item)
{
    struct cf_carrier *carrier = engine->carrier;
    struct cf_record given = {.key = item->keys[0], .kind = item->kind};
    memcpy(&given.tunnel.address, item->extra, sizeof given.tunnel.address);
    struct cf_record draft = draft_record(engine, config, item->kind, outbound_tuple_of(&given),
                                          cf_tunnel_public(&given));
    draft.expires = engine->now + item->ticks;
    if (!cf_tunnel_fits(engine, &draft, config) || find_alive(engine, draft.key)) {
        return CF_UNDECIDED;
    }
    if (!cf_store_can_spare(&carrier->records, config->state, 2)) {
        return CF_DROP_TABLE_FULL;
    }
    if (draft.kind == CF_TUNNEL) {
        if (!can_be_logged(carrier, &draft)) {
            return CF_DROP_LOG_FULL;
        }
        cf_store_add(&carrier->records, &draft);
        return CF_UNDECIDED;
    }
    struct cf_key key =
        cf_address_key(config, CF_SUBSCRIBER, cf_tunnel_subscriber(&draft), draft.shard);
    struct cf_record *subscriber =
        cf_find_or_add(&carrier->records, key, CF_SUBSCRIBER, draft.shard, engine->now);
    if (subscriber->tunnels < CF_MAX_TUNNELS) {
        add_request(&carrier->records, draft, subscriber);
    }
    return CF_UNDECIDED;
}
