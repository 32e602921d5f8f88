/* Translates pings, whole addresses, and the packets that ICMP errors quote.
 *
 * Their mappings are flows like any other.  A ping's identifier stands where the source port does.
 * So does an address's number in its pool, counted from 1, beside the pool's first address.
 */
#include "actions/actions.h"
#include "datapath/flow/migration/migration.h"

enum { ICMP_HEADER = 8, ICMP_CHECKSUM = 2, ECHO_ID = 4, ECHO_REQUEST = 8, IP_HEADER = 20 };

struct found {
    struct cf_flow *flow;
    uint32_t mapping; /* Its place in the action's list. */
    bool reply;
};

static struct cf_key in_space(const struct cf_packet *packet, struct cf_key key, uint16_t table,
                              bool reply)
{
    key.rest |= cf_flow_space(table, reply, false) | (reply ? 0 : (uint64_t)packet->entry << 40);
    return key;
}

/* The live flow with this key that one of the action's mappings made. */
static struct found find(struct cf_engine *engine, const struct cf_packet *packet,
                         struct cf_key key, bool reply)
{
    const struct cf_action *action = &packet->node->action;
    struct cf_flow *flow = NULL;
    for (uint32_t i = 0; i < action->mapping_count; i++) {
        const struct cf_nat_rule *mapping = action->mappings[i];
        if (i == 0 || mapping->table != action->mappings[i - 1]->table) {
            struct cf_key whole = in_space(packet, key, mapping->table, reply);
            flow = cf_flow_for(&engine->flows, packet->program, whole,
                               cf_index_hash(&engine->flows.index, whole));
        }
        if (flow && flow->mapping == mapping->id && !cf_flow_expired(flow, engine->now)) {
            return (struct found){flow, i, reply};
        }
    }
    return (struct found){0};
}

/* By the patterns of the packet's own input, in turn. */
static struct found create(struct cf_engine *engine, struct cf_packet *packet, struct cf_key key)
{
    const struct cf_action *action = &packet->node->action;
    uint32_t count = action->words[CF_WORD_OWN_COUNT];
    bool frozen = engine->frozen & 1; /* Their programs are pinned to shard 0. */
    enum cf_verdict why = frozen && count ? CF_DROP_MOVING : CF_DROP_NO_FLOW;
    for (uint32_t tried = 0; !frozen && tried < count && tried < action->mapping_count; tried++) {
        uint32_t at = action->words[CF_WORD_FIRST_OWN] + engine->turns[action->state]++ % count;
        const struct cf_nat_rule *mapping = action->mappings[at % action->mapping_count];
        struct cf_key whole = in_space(packet, key, mapping->table, false);
        uint64_t hash = cf_index_hash(&engine->flows.index, whole);
        struct cf_flow *flow = cf_flow_for(&engine->flows, packet->program, whole, hash);
        if (flow) { /* Expired, or made by a mapping that this program no longer has. */
            cf_flows_remove(&engine->flows, flow);
            engine->flows.expired++;
        }
        flow =
            cf_flows_create(&engine->flows, whole, hash, mapping, engine->owned, engine->now, &why);
        if (!flow) {
            continue;
        }
        flow->expires = engine->now + mapping->timeouts[CF_UDP_SHORT];
        if (cf_note_new_flow(engine, packet->program, flow)) {
            return (struct found){flow, at % action->mapping_count, false};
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
    uint32_t at = first_word + 2 * found.mapping + found.reply;
    return at < action->word_count ? (int)(action->words[at] & 0xffffff) : CF_NO_OUTPUT;
}

static int renew(const struct cf_engine *engine, const struct cf_packet *packet, struct found found)
{
    const struct cf_nat_rule *mapping = packet->node->action.mappings[found.mapping];
    found.flow->expires = engine->now + mapping->timeouts[CF_UDP_SHORT];
    return output_of(packet, CF_WORD_OUTPUTS, found);
}

/* The last output is for packets that have no mapping, on an input that makes none. */
static int unmapped(const struct cf_packet *packet)
{
    const struct cf_action *action = &packet->node->action;
    return action->words[CF_WORD_OWN_COUNT] ? CF_NO_OUTPUT : (int)action->output_count - 1;
}

static struct cf_key ping_key(uint64_t addresses, const uint8_t *icmp, bool reply)
{
    uint64_t id = cf_load16(icmp + ECHO_ID);
    return (struct cf_key){addresses, id << 16 * reply | (uint64_t)CF_ICMP << 32};
}

int cf_translate_ping(struct cf_engine *engine, struct cf_packet *packet)
{
    uint8_t *icmp = packet->data + packet->transport;
    if (packet->depth < CF_FIRST + ECHO_ID + 2) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    bool reply = icmp[0] != ECHO_REQUEST;
    struct cf_key key = ping_key(packet->key.addresses, icmp, reply);
    struct found found = find(engine, packet, key, reply);
    packet->verdict = CF_DROP_NO_FLOW;
    if (!found.flow && (reply || !(found = create(engine, packet, key)).flow)) {
        return unmapped(packet);
    }
    key = cf_key_mirror(found.flow->keys[!reply]);
    uint16_t id = (uint16_t)(key.rest >> 16 * reply);
    cf_patch_header(packet->data, cf_replace(packet->data + CF_IP_ADDRESSES, &key.addresses,
                                             sizeof key.addresses));
    cf_patch_at(icmp + ICMP_CHECKSUM, cf_replace(icmp + ECHO_ID, &id, sizeof id));
    return renew(engine, packet, found);
}

static struct found find_pool_address(struct cf_engine *engine, const struct cf_packet *packet)
{
    const struct cf_action *action = &packet->node->action;
    uint32_t address = (uint32_t)(packet->key.addresses >> 32);
    struct found found = find(engine, packet, (struct cf_key){(uint64_t)address << 32, 0}, true);
    for (uint32_t i = 0; !found.flow && i < action->mapping_count; i++) {
        const struct cf_nat_rule *pool = action->mappings[i];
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
        uint32_t address = __builtin_bswap32((uint32_t)key.addresses) + number - (number > 0);
        cf_set_address(packet, CF_IP_ADDRESSES, __builtin_bswap32(address));
    }
    return renew(engine, packet, found);
}

/* Patches a checksum inside the quoted packet.  Returns what that does to the error's own. */
static uint32_t patch_quoted(uint8_t *checksum, uint32_t change)
{
    uint16_t sum = cf_checksum_patch(cf_load16(checksum), change);
    return cf_replace(checksum, &sum, sizeof sum);
}

static uint32_t restore_quoted(uint8_t *quoted, uint32_t header, uint32_t present,
                               struct cf_key key)
{
    uint8_t *transport = quoted + header;
    uint32_t addresses = cf_replace(quoted + 12, &key.addresses, sizeof key.addresses);
    uint32_t change = addresses + patch_quoted(quoted + 10, addresses);
    if (cf_key_proto(key) == CF_ICMP) {
        uint32_t id = cf_replace(transport + ECHO_ID, &key.rest, 2);
        return change + id + patch_quoted(transport + ICMP_CHECKSUM, id);
    }
    uint32_t ports = cf_replace(transport, &key.rest, 4);
    uint32_t at = cf_key_proto(key) == CF_TCP ? CF_TCP_CHECKSUM : CF_UDP_CHECKSUM;
    if (header + at + 2 <= present && (at == CF_TCP_CHECKSUM || cf_load16(transport + at))) {
        change += patch_quoted(transport + at, addresses + ports);
    }
    return change + ports;
}

/* The outputs come in two runs.  The second is for an error whose own destination changes. */
int cf_translate_error(struct cf_engine *engine, struct cf_packet *packet)
{
    if (packet->depth < CF_FIRST + ICMP_HEADER + IP_HEADER) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    uint8_t *icmp = packet->data + packet->transport;
    uint8_t *quoted = icmp + ICMP_HEADER;
    uint32_t present = packet->depth - (uint32_t)(CF_FIRST + ICMP_HEADER);
    uint32_t header = 4 * (quoted[0] & 15U);
    uint64_t proto = quoted[9];
    bool ping = proto == CF_ICMP;
    if (quoted[0] >> 4 != 4 || header < IP_HEADER || header + (ping ? 6 : 8) > present ||
        cf_load_be16(quoted + 6) & CF_IP_OFFSET || (ping && quoted[header] != ECHO_REQUEST)) {
        return cf_drop(packet, CF_DROP_NO_FLOW);
    }
    struct cf_key sent = {cf_load64(quoted + 12), cf_load32(quoted + header) | proto << 32};
    sent = ping ? ping_key(sent.addresses, quoted + header, false) : sent;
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
    cf_patch_at(icmp + ICMP_CHECKSUM, restore_quoted(quoted, header, present, original));
    int output = output_of(packet, 0, found);
    return output < 0 ? output : output + to_sender * (int)packet->node->action.output_count / 2;
}
