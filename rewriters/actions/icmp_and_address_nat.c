/* Click's ICMPPingRewriter, IPAddrRewriter and ICMPRewriter, which translate pings, whole
 * addresses, and the packets that ICMP errors quote.
 *
 * Their state is flows like any other.  A ping's identifier takes the place of the source port.
 * So does an address's number in its pool, counted from 1, beside the pool's first address.
 */
#include "actions/actions.h"
#include "datapath/flow/migration/migration.h"
#include "packet/icmp_quote.h"

enum { ECHO_REQUEST = 8 };

struct found {
    struct cf_record *flow;
    uint32_t rule; /* Its place in the action's list. */
    bool reply;
};

/* The live flow with this key that one of the action's rules made. */
static struct found find(struct cf_engine *engine, const struct cf_packet *packet,
                         struct cf_key key, bool reply)
{
    const struct cf_action *action = &packet->node->action;
    struct cf_record *flow = NULL;
    for (uint32_t i = 0; i < action->rule_count; i++) {
        const struct cf_nat_rule *rule = action->rules[i];
        if (i == 0 || rule->table != action->rules[i - 1]->table) {
            struct cf_key whole = cf_flow_key(key, rule->table, reply, packet->entry);
            flow = cf_find_live_flow(engine, packet->program, whole);
        }
        if (flow && flow->rule == rule->id) {
            return (struct found){flow, i, reply};
        }
    }
    return (struct found){0};
}

/* Creates a flow by the rules of the packet's own input, which take turns. */
static struct found create(struct cf_engine *engine, struct cf_packet *packet, struct cf_key key)
{
    const struct cf_action *action = &packet->node->action;
    uint32_t count = action->words[CF_WORD_OWN_COUNT];
    bool frozen = engine->frozen & 1; /* A program with these actions is pinned to shard 0. */
    enum cf_verdict why = frozen && count ? CF_DROP_MOVING : CF_DROP_NO_FLOW;
    for (uint32_t tried = 0; !frozen && tried < count && tried < action->rule_count; tried++) {
        uint32_t at =
            action->words[CF_WORD_FIRST_OWN] + engine->round_robin[action->state]++ % count;
        const struct cf_nat_rule *rule = action->rules[at % action->rule_count];
        struct cf_key whole = cf_flow_key(key, rule->table, false, packet->entry);
        struct cf_record *flow = cf_replace_flow(engine, packet->program, whole, rule, 0, &why);
        if (!flow) {
            continue;
        }
        flow->expires = engine->now + rule->timeouts[CF_UDP_SHORT];
        if (cf_migrate_if_needed(engine, packet->program, flow)) {
            return (struct found){flow, at % action->rule_count, false};
        }
        why = CF_DROP_MOVING;
        break;
    }
    packet->verdict = (uint8_t)why;
    return (struct found){0};
}

static int output_of(const struct cf_packet *packet, uint32_t first_word, struct found found)
{
    const struct cf_action *action = &packet->node->action;
    uint32_t at = first_word + 2 * found.rule + found.reply;
    return at < action->word_count ? (int)(action->words[at] & 0xffffff) : CF_NO_OUTPUT;
}

static int renew(const struct cf_engine *engine, const struct cf_packet *packet, struct found found)
{
    const struct cf_nat_rule *rule = packet->node->action.rules[found.rule];
    found.flow->expires = engine->now + rule->timeouts[CF_UDP_SHORT];
    return output_of(packet, CF_WORD_OUTPUTS, found);
}

/* The last output is for packets that have no flow, on an input that makes none. */
static int unmapped(const struct cf_packet *packet)
{
    const struct cf_action *action = &packet->node->action;
    return action->words[CF_WORD_OWN_COUNT] ? CF_NO_OUTPUT : (int)action->output_count - 1;
}

int cf_translate_ping(struct cf_engine *engine, struct cf_packet *packet)
{
    uint8_t *icmp = packet->data + packet->transport;
    if (packet->depth < CF_FIRST + CF_ICMP_ID + 2) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    bool reply = icmp[0] != ECHO_REQUEST;
    struct cf_key key;
    (void)cf_tuple_of(packet->key.addresses, CF_ICMP, icmp, reply, &key);
    struct found found = find(engine, packet, key, reply);
    packet->verdict = CF_DROP_NO_FLOW;
    if (!found.flow && (reply || !(found = create(engine, packet, key)).flow)) {
        return unmapped(packet);
    }
    key = cf_key_mirror(found.flow->keys[!reply]);
    cf_set_addresses(packet->data, key.addresses);
    uint16_t id = (uint16_t)(key.rest >> (reply ? 16 : 0));
    cf_patch_at(icmp + CF_ICMP_CHECKSUM, cf_replace(icmp + CF_ICMP_ID, &id, sizeof id));
    return renew(engine, packet, found);
}

static struct found find_pool_address(struct cf_engine *engine, const struct cf_packet *packet)
{
    const struct cf_action *action = &packet->node->action;
    uint32_t address = (uint32_t)(packet->key.addresses >> 32);
    struct found found = find(engine, packet, (struct cf_key){(uint64_t)address << 32, 0}, true);
    for (uint32_t i = 0; !found.flow && i < action->rule_count; i++) {
        const struct cf_nat_rule *pool = action->rules[i];
        uint32_t first = (uint32_t)pool->tuple.addresses;
        uint32_t offset = __builtin_bswap32(address) - __builtin_bswap32(first);
        if (pool->low_port && offset < pool->port_count) {
            uint64_t number = __builtin_bswap16((uint16_t)(offset + 1));
            found =
                find(engine, packet, (struct cf_key){(uint64_t)first << 32, number << 16}, true);
        }
    }
    return found;
}

int cf_translate_address(struct cf_engine *engine, struct cf_packet *packet)
{
    struct cf_key key = {(uint32_t)packet->key.addresses, 0};
    struct found found = find(engine, packet, key, false);
    if (!found.flow && !(found = find_pool_address(engine, packet)).flow &&
        !(found = create(engine, packet, key)).flow) {
        return unmapped(packet);
    }
    if (found.reply) {
        cf_set_address(packet, CF_IP_ADDRESSES + 4, (uint32_t)found.flow->keys[0].addresses);
    } else {
        key = cf_key_mirror(found.flow->keys[1]);
        uint32_t number = __builtin_bswap16((uint16_t)key.rest);
        uint32_t address = __builtin_bswap32((uint32_t)key.addresses) + (number ? number - 1 : 0);
        cf_set_address(packet, CF_IP_ADDRESSES, __builtin_bswap32(address));
    }
    return renew(engine, packet, found);
}

/* The action has two sets of outputs.  The second is for errors whose own destination changes. */
int cf_translate_error(struct cf_engine *engine, struct cf_packet *packet)
{
    if (packet->depth < CF_FIRST + CF_ICMP_HEADER + CF_IP_HEADER) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    struct cf_quote quote;
    if (!cf_quote_parse(packet->data + packet->transport, packet->depth - CF_FIRST, &quote)) {
        return cf_drop(packet, CF_DROP_NO_FLOW);
    }
    bool ping = cf_key_proto(quote.tuple) == CF_ICMP;
    if (quote.transport_bytes < (ping ? CF_ICMP_ID + 2 : CF_ICMP_HEADER) ||
        (ping && quote.transport[0] != ECHO_REQUEST) || !cf_quote_read_ports(&quote, false)) {
        return cf_drop(packet, CF_DROP_NO_FLOW);
    }
    struct cf_key sent = quote.tuple;
    struct found found = find(engine, packet, cf_key_mirror(sent), true);
    if (!found.flow && !(found = find(engine, packet, cf_key_mirror(sent), false)).flow) {
        return cf_drop(packet, CF_DROP_NO_FLOW);
    }
    struct cf_key original = found.flow->keys[!found.reply];
    bool to_sender = packet->key.addresses >> 32 == (uint32_t)sent.addresses;
    if (to_sender) {
        cf_patch_header(packet->data,
                        cf_replace(packet->data + CF_IP_ADDRESSES + 4, &original.addresses, 4));
    }
    cf_quote_translate(&quote, original, true);
    int output = output_of(packet, 0, found);
    return output >= 0 && to_sender ? output + (int)packet->node->action.output_count / 2 : output;
}
