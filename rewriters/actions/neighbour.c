/* A router's ARP, spread over cores and servers.
 *
 * Each address has a home: the shard of its low bits.  Only the home asks on the wire, and every
 * ARP frame from that address is steered there.  Other cores ask the home, which tells them again
 * whenever it hears.  They talk in ARP frames, whose target MAC address holds shards and an age.
 */
#include "actions/arp.h"

enum { TO_SHARD = CF_ARP_TARGET, FROM_SHARD, AGE }; /* Offsets in a frame between cores. */
enum { REQUEST_TICKS = CF_TICKS_PER_SECOND }; /* Between requests: RFC 1122, section 2.3.2.1. */
enum { UNICAST_TICKS = 2 * REQUEST_TICKS }; /* With no reply for so long, requests are broadcast. */
enum { HELD_PER_SECOND = 256 };             /* Packets that one source may have held. */

static uint32_t home_of(uint32_t address)
{
    return __builtin_bswap32(address) % CF_SHARDS;
}

static bool is_home(const struct cf_engine *engine, const struct cf_packet *packet,
                    uint32_t address)
{
    return engine->owned >> (packet->program->pinned ? 0 : home_of(address)) & 1;
}

static void send_to_core(const struct cf_engine *engine, const struct cf_packet *packet,
                         const struct cf_neighbour *neighbour, uint32_t operation, uint32_t shard,
                         struct cf_sink *sink)
{
    uint8_t frame[CF_ARP_FRAME] = {[CF_ETH_TYPE] = 0x08, 0x06};
    cf_store_be16(frame + CF_ARP_OPERATION, operation);
    memcpy(frame + CF_ARP_SENDER, neighbour->mac, CF_MAC);
    cf_store32(frame + CF_ARP_SENDER + CF_MAC, (uint32_t)neighbour->key);
    frame[TO_SHARD] = (uint8_t)shard;
    frame[FROM_SHARD] =
        (uint8_t)__builtin_ctzll(engine->owned | (cf_shard_set)1 << (CF_SHARDS - 1));
    cf_store32(frame + AGE, engine->now - neighbour->heard);
    struct cf_packet like = *packet;
    like.steered = 0;
    cf_resubmit(sink, &like, CF_ARP | CF_SHARD_CHOSEN, frame, sizeof frame);
}

/* While shards change hands, the switch may still send an answer to the old home.  So for a second
 * a question may be repeated every tick. */
static uint32_t ticks_apart(const struct cf_engine *engine)
{
    return engine->resharded && engine->now - engine->resharded_at < CF_TICKS_PER_SECOND
               ? 1
               : REQUEST_TICKS;
}

/* Asks the wire or the home core, if that is due.  Returns a copy, as asking may evict it. */
static struct cf_neighbour refresh(struct cf_engine *engine, const struct cf_packet *packet,
                                   struct cf_neighbour *entry, struct cf_sink *sink)
{
    const uint32_t *words = packet->node->action.words;
    const struct cf_neighbour neighbour = *entry;
    uint32_t address = (uint32_t)neighbour.key;
    if (cf_is_fresh(entry, words, engine->now) ||
        engine->now - entry->asked < ticks_apart(engine)) {
        return neighbour;
    }
    entry->asked = engine->now;
    if (is_home(engine, packet, address)) {
        bool unicast = cf_is_fresh(entry, words, engine->now - UNICAST_TICKS);
        cf_send_arp_request(packet, address, unicast ? neighbour.mac : NULL, sink);
    } else {
        send_to_core(engine, packet, &neighbour, CF_ARP_REQUEST, home_of(address), sink);
    }
    return neighbour;
}

int cf_steer_arp(struct cf_engine *engine, struct cf_packet *packet)
{
    if (packet->length < CF_ARP_FRAME) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    uint32_t shard = packet->marks_in & CF_SHARD_CHOSEN
                         ? packet->data[TO_SHARD] % (uint32_t)CF_SHARDS
                         : home_of(cf_load32(packet->data + CF_ARP_SENDER + CF_MAC));
    packet->marks_in |= CF_ARP;
    if (!cf_owns_shard(engine, packet, shard)) {
        return CF_MUST_STEER;
    }
    if (cf_is_unsteered_arp(packet) && engine->frozen >> packet->to & 1) {
        packet->marks = packet->marks_in | CF_RESUMED;
        return CF_MUST_STEER;
    }
    return CF_MUST_SPAWN;
}

int cf_find_next_hop(struct cf_engine *engine, struct cf_packet *packet)
{
    if (packet->marks_in & CF_ARP) {
        return cf_steer_arp(engine, packet);
    }
    if (packet->depth == CF_NOT_IP) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    /* No answer could be steered to a core that has no shard. */
    if (!engine->owned && !cf_owns_shard(engine, packet, home_of(cf_next_hop(packet)))) {
        return CF_MUST_STEER;
    }
    return cf_resolve(engine, packet, REQUEST_TICKS);
}

/* Only an address that was asked for is learned, so nobody can fill the table from the wire. */
static void learn(struct cf_engine *engine, const struct cf_packet *packet, uint32_t lifetime,
                  struct cf_sink *sink)
{
    const uint8_t *mac = packet->data + CF_ARP_SENDER;
    bool from_core = packet->marks_in & CF_SHARD_CHOSEN;
    struct cf_neighbour *entry =
        cf_find_neighbour(engine, cf_neighbour_key(&packet->node->action, cf_load32(mac + CF_MAC)));
    if (!entry || mac[0] & 1) {
        return;
    }
    bool changed = !entry->known || memcmp(entry->mac, mac, CF_MAC) != 0 ||
                   (int32_t)(entry->asked - entry->heard) > 0;
    struct cf_neighbour heard = {.key = entry->key, .heard = engine->now};
    cf_shard_set askers = changed && !from_core ? entry->askers : 0;
    memcpy(heard.mac, mac, CF_MAC);
    cf_note_arp_reply(engine, entry, mac,
                      engine->now - (from_core ? cf_load32(packet->data + AGE) : 0), lifetime,
                      sink);
    CF_FOR_EACH (shard, askers) {
        send_to_core(engine, packet, &heard, CF_ARP_REPLY, (uint32_t)shard, sink);
    }
}

void cf_neighbour_learn(struct cf_engine *engine, const struct cf_packet *packet,
                        struct cf_sink *sink)
{
    learn(engine, packet, packet->node->action.words[0], sink);
}

static void answer_core(struct cf_engine *engine, const struct cf_packet *packet,
                        struct cf_sink *sink)
{
    uint32_t address = cf_load32(packet->data + CF_ARP_SENDER + CF_MAC);
    uint32_t asker = packet->data[FROM_SHARD] % (uint32_t)CF_SHARDS;
    struct cf_neighbour *entry =
        cf_neighbour_entry(engine, cf_neighbour_key(&packet->node->action, address));
    entry->askers |= (cf_shard_set)1 << asker;
    const struct cf_neighbour neighbour = refresh(engine, packet, entry, sink);
    if (cf_is_live(&neighbour, engine->now)) {
        send_to_core(engine, packet, &neighbour, CF_ARP_REPLY, asker, sink);
    }
}

/* Keeps one source's scan from flooding the link with requests and displacing held packets. */
static bool may_wait(const struct cf_engine *engine, const struct cf_packet *packet)
{
    uint64_t hash = cf_secret_hash(&engine->flows.index,
                                   (struct cf_key){cf_load32(packet->data + CF_IP_ADDRESSES), 0});
    uint16_t second = (uint16_t)(engine->now / CF_TICKS_PER_SECOND);
    __auto_type own = &engine->neighbours->waiting[(hash >> 32) % CF_WAITING_SOURCES];
    own->count = own->second == second ? own->count : 0;
    own->second = second;
    if (own->count >= HELD_PER_SECOND) {
        return false;
    }
    own->count++;
    return true;
}

void cf_query_next_hop(struct cf_engine *engine, const struct cf_packet *packet,
                       struct cf_sink *sink)
{
    const struct cf_action *action = &packet->node->action;
    if (!(packet->marks_in & CF_ARP)) {
        uint64_t key = cf_neighbour_key(action, cf_next_hop(packet));
        struct cf_neighbour *entry = cf_neighbour_entry(engine, key);
        if (!cf_is_live(entry, engine->now)) {
            if (!may_wait(engine, packet)) {
                cf_count_drop(engine, packet, CF_DROP_NO_NEIGHBOUR);
                return;
            }
            cf_hold_for_arp(engine, packet, key);
        }
        const struct cf_neighbour neighbour = refresh(engine, packet, entry, sink);
        if (cf_is_live(&neighbour, engine->now)) {
            cf_send_to_mac(packet, packet->data, neighbour.mac, sink);
        }
    } else if (cf_load_be16(packet->data + CF_ARP_OPERATION) == CF_ARP_REQUEST) {
        answer_core(engine, packet, sink);
    } else {
        learn(engine, packet, action->words[CF_LIFETIME], sink);
    }
}

/* Stands for a packet that has come to the node, by any of the program's ports. */
static struct cf_packet packet_at(const struct cf_program *program, const struct cf_node *node)
{
    struct cf_packet packet = {.program = program, .node = node, .verdict = CF_UNDECIDED};
    while (packet.entry < program->port_end && !program->entries[packet.entry].to[0]) {
        packet.entry++;
    }
    return packet;
}

enum cf_gateway cf_watch_gateway(struct cf_engine *engine, const struct cf_program *program,
                                 const struct cf_node *node, uint32_t gateway, uint8_t *mac,
                                 struct cf_sink *sink)
{
    const struct cf_packet packet = packet_at(program, node);
    uint32_t address = __builtin_bswap32(gateway);
    if (!is_home(engine, &packet, address)) {
        return CF_GATEWAY_ELSEWHERE;
    }
    const struct cf_neighbour neighbour =
        refresh(engine, &packet,
                cf_neighbour_entry(engine, cf_neighbour_key(&node->action, address)), sink);
    memcpy(mac, neighbour.mac, CF_MAC);
    return cf_is_live(&neighbour, engine->now) ? CF_GATEWAY_KNOWN : CF_GATEWAY_SILENT;
}

bool cf_probe_gateway(struct cf_engine *engine, const struct cf_program *program,
                      const struct cf_node *node, struct cf_probed *found, struct cf_sink *sink)
{
    const struct cf_packet packet = packet_at(program, node);
    uint32_t address = cf_next_hop(&packet);
    if (!is_home(engine, &packet, address)) {
        return false;
    }
    struct cf_neighbour *entry =
        cf_neighbour_entry(engine, cf_neighbour_key(&node->action, address));
    const struct cf_neighbour before = *entry; /* A copy, since sending may evict the entry. */
    found->answered = before.probes && before.known && (int32_t)(before.heard - before.probed) >= 0;
    found->known = cf_is_live(&before, engine->now);
    found->probes = found->answered ? 0 : before.probes;
    if (!before.probes || engine->now - before.probed >= REQUEST_TICKS) {
        entry->probes = found->probes < UINT8_MAX ? found->probes + 1 : UINT8_MAX;
        entry->probed = engine->now;
        /* A gateway that missed a probe may have a new MAC address, so the request is broadcast. */
        cf_send_arp_request(&packet, address, found->known && !found->probes ? before.mac : NULL,
                            sink);
    }
    return true;
}
