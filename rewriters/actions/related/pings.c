/* Translates pings (RFC 5508, section 3).  A ping is a flow of the NAPT's own table and rule,
 * with its identifier where the inside host's port would be. */
#include "actions/related/related.h"
#include "datapath/flow/migration/migration.h"
#include "packet/icmp_quote.h"

enum { LIFETIME = 60 * CF_TICKS_PER_SECOND }; /* RFC 5508, REQ-2. */

int cf_translate_flow_ping(struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_action *action = &packet->node->action;
    bool reply = cf_is_reply_rule(action, 0);
    struct cf_key key;
    if (cf_key_proto(packet->key) != CF_ICMP || packet->depth < CF_FIRST + CF_ICMP_HEADER ||
        !cf_tuple_of(packet->key.addresses, CF_ICMP, packet->data + packet->transport, reply,
                     &key)) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    if (!cf_owns_shard(engine, packet, cf_shard_of(key, reply, CF_PING_SHARD_BYTE))) {
        return CF_MUST_STEER;
    }
    cf_mark_stateful(packet);
    const struct cf_nat_rule *rule = action->rules[0];
    key = cf_flow_key(key, rule->table, reply, packet->entry);
    struct cf_record *flow = cf_find_live_flow(engine, packet->program, key);
    if (!flow || flow->rule != rule->id) {
        enum cf_verdict why = reply ? CF_DROP_NO_FLOW : CF_DROP_MOVING;
        if (reply || engine->frozen >> packet->to & 1 ||
            !(flow = cf_replace_flow(engine, packet->program, key, rule, packet->to, &why))) {
            return cf_drop(packet, why);
        }
    }
    if (!reply) { /* Only a request renews it, so that a peer cannot keep it open. */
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

void cf_send_fragmented_ping(CF_UNUSED struct cf_engine *engine, const struct cf_packet *packet,
                             struct cf_sink *sink)
{
    const struct cf_action *action = &packet->node->action;
    cf_send_first_fragment(packet, action->rules[0], cf_is_reply_rule(action, 0),
                           cf_output(packet, 0), sink);
}
