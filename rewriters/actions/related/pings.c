/* Translates pings (RFC 5508, section 3).  A ping is a flow of the NAPT's own table and mapping,
 * with its identifier where the inside host's port would be. */
#include "actions/related/related.h"
#include "datapath/flow/migration/migration.h"
#include "packet/icmp_quote.h"

enum { LIFETIME = 60 * CF_TICKS_PER_SECOND }; /* RFC 5508, REQ-2. */

/* The ping's live flow.  A request gets one if it has none.  On failure, sets `*why`. */
static struct cf_flow *flow_for(struct cf_engine *engine, const struct cf_packet *packet,
                                struct cf_key key, bool reply, enum cf_verdict *why)
{
    const struct cf_nat_rule *mapping = packet->node->action.mappings[0];
    key.rest |= cf_flow_space(mapping->table, reply, false);
    key.rest |= reply ? 0 : (uint64_t)packet->entry << 40;
    uint64_t hash = cf_index_hash(&engine->flows.index, key);
    struct cf_flow *flow = cf_flow_for(&engine->flows, packet->program, key, hash);
    if (flow && flow->mapping == mapping->id && !cf_flow_expired(flow, engine->now)) {
        return flow;
    }
    if (reply || engine->frozen >> packet->to & 1) {
        *why = reply ? CF_DROP_NO_FLOW : CF_DROP_MOVING;
        return NULL;
    }
    if (flow) { /* Expired, or made by a mapping that this program no longer has. */
        cf_flows_remove(&engine->flows, flow);
        engine->flows.expired++;
    }
    flow = cf_flows_create(&engine->flows, key, hash, mapping, engine->owned, engine->now, why);
    if (flow) {
        flow->shard = packet->to;
    }
    return flow;
}

int cf_translate_flow_ping(struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_action *action = &packet->node->action;
    bool reply = cf_is_reply_way(action, 0);
    struct cf_key key;
    if (cf_key_proto(packet->key) != CF_ICMP || packet->depth < CF_FIRST + CF_ICMP_HEADER ||
        !cf_tuple_of(packet->key.addresses, CF_ICMP, packet->data + packet->transport, reply,
                     &key)) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    if (!cf_owns_shard(engine, packet, cf_shard_of(key, reply, CF_PING_SHARD_BYTE))) {
        return CF_MUST_STEER;
    }
    packet->steered = packet->steered ? packet->steered : 1;
    enum cf_verdict why = CF_DROP_NO_FLOW;
    struct cf_flow *flow = flow_for(engine, packet, key, reply, &why);
    if (!flow) {
        return cf_drop(packet, why);
    }
    if (!reply) { /* So that a peer cannot keep it open. */
        flow->expires = engine->now + LIFETIME;
    }
    key = cf_key_mirror(flow->keys[!reply]);
    cf_set_echo_identifier(packet, (uint16_t)(key.rest >> (reply ? 16 : 0)));
    if (cf_is_first_fragment(packet)) {
        packet->key.addresses = key.addresses;
        return CF_MUST_SPAWN;
    }
    cf_set_addresses(packet->data, key.addresses);
    return CF_TRANSLATED;
}
