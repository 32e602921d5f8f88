/* Translates what has no ports, for a firewall's nat table: pings, and protocols such as GRE and
 * ESP.  Unlike a NAPT, such a table has many rules, and lets some packets pass untranslated.
 *
 * A ping's flow has its identifier where the sender's port would be.  Any other flow is just a
 * protocol and two addresses.  Its shard is that of the end that the table does not translate.
 */
#include "actions/related/related.h"
#include "datapath/flow/migration/migration.h"
#include "packet/icmp_quote.h"

enum {
    PING_LIFETIME = 60 * CF_TICKS_PER_SECOND,   /* RFC 5508, REQ-2. */
    OTHER_LIFETIME = 600 * CF_TICKS_PER_SECOND, /* As in Linux. */
};

/* The packet's tuple, as a request or as a reply.  False if it cannot be that. */
static bool read_tuple(const struct cf_packet *packet, bool reply, struct cf_key *tuple)
{
    uint8_t proto = cf_key_proto(packet->key);
    if (proto != CF_ICMP) {
        *tuple = (struct cf_key){packet->key.addresses, (uint64_t)proto << 32};
        return packet->depth >= CF_FIRST && proto != 0 && proto != CF_TCP && proto != CF_UDP;
    }
    return packet->depth >= CF_FIRST + CF_ICMP_HEADER &&
           cf_tuple_of(packet->key.addresses, proto, packet->data + packet->transport, reply,
                       tuple);
}

static bool owns_flow(struct cf_engine *engine, struct cf_packet *packet, struct cf_key tuple)
{
    bool from_outside = packet->node->action.words[CF_WORD_FROM_OUTSIDE];
    return cf_owns_shard(engine, packet, cf_shard_of(tuple, from_outside, CF_PING_SHARD_BYTE));
}

static int translate(const struct cf_engine *engine, struct cf_packet *packet,
                     struct cf_record *flow, bool reply)
{
    struct cf_key tuple = cf_key_mirror(flow->keys[!reply]);
    if (cf_key_proto(tuple) != CF_ICMP) {
        flow->expires = engine->now + OTHER_LIFETIME;
    } else {
        if (!reply) { /* Only a request renews it, so that a peer cannot keep it open. */
            flow->expires = engine->now + PING_LIFETIME;
        }
        cf_set_echo_identifier(packet, (uint16_t)(tuple.rest >> (reply ? 16 : 0)));
    }
    if (cf_is_first_fragment(packet)) {
        packet->key.addresses = tuple.addresses;
        return CF_MUST_SPAWN;
    }
    cf_set_addresses(packet->data, tuple.addresses);
    return CF_TRANSLATED;
}

/* All of the action's rules are of one table, and are passed in one direction. */
int cf_find_portless_flow(struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_action *action = &packet->node->action;
    bool reply = cf_is_reply_rule(action, 0);
    struct cf_key tuple;
    if (!read_tuple(packet, reply, &tuple)) {
        return CF_UNRELATED;
    }
    if (!owns_flow(engine, packet, tuple)) {
        return CF_MUST_STEER;
    }
    cf_mark_stateful(packet);
    struct cf_key key = cf_flow_key(tuple, action->rules[0]->table, reply, packet->entry);
    struct cf_record *flow = cf_find_live_flow(engine, packet->program, key);
    for (uint32_t n = 0; flow && n < action->rule_count; n++) {
        if (action->rules[n]->id == flow->rule) {
            return translate(engine, packet, flow, reply);
        }
    }
    return CF_UNRELATED;
}

/* Whether another flow has the replies that `rule` would give this one.  With no port to choose,
 * the older flow keeps them. */
static bool is_taken(const struct cf_engine *engine, const struct cf_packet *packet,
                     const struct cf_nat_rule *rule, struct cf_key tuple)
{
    struct cf_key reply = cf_key_mirror(cf_apply_rule(rule, tuple));
    return rule->port_count <= 1 &&
           cf_find_live_flow(engine, packet->program, cf_flow_key(reply, rule->table, true, 0));
}

int cf_open_portless_flow(struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_nat_rule *rule = packet->node->action.rules[0];
    struct cf_key tuple;
    if (!read_tuple(packet, false, &tuple)) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    if (!owns_flow(engine, packet, tuple)) {
        return CF_MUST_STEER;
    }
    cf_mark_stateful(packet);
    struct cf_key key = cf_flow_key(tuple, rule->table, false, packet->entry);
    struct cf_record *flow = cf_find_live_flow(engine, packet->program, key);
    if (!flow || flow->rule != rule->id) {
        if (is_taken(engine, packet, rule, tuple)) {
            return cf_drop(packet, CF_DROP_NO_PORT);
        }
        enum cf_verdict why = CF_DROP_MOVING;
        if (engine->frozen >> packet->to & 1 ||
            !(flow = cf_replace_flow(engine, packet->program, key, rule, packet->to, &why))) {
            return cf_drop(packet, why);
        }
    }
    return translate(engine, packet, flow, false);
}
