/* ARP requests and replies (RFC 826), and the packets that wait for a reply. */
#include "actions/arp.h"

enum { HOLD_TICKS = 300 * CF_TICKS_PER_SECOND }; /* How long a packet may wait for a reply. */

static const uint8_t BROADCAST[CF_MAC] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

static void write_mac(uint8_t *to, const uint32_t *words)
{
    cf_store_be16(to, words[0]);
    cf_store32(to + 2, __builtin_bswap32(words[1]));
}

/* Writes an ARP frame, but for its Ethernet destination and its target. */
static void write_arp(uint8_t *frame, uint32_t operation, const uint32_t *mac, uint32_t address)
{
    static const uint8_t types[] = {0x08, 0x06, 0, 1, 0x08, 0, CF_MAC, 4};
    write_mac(frame + CF_MAC, mac);
    memcpy(frame + CF_ETH_TYPE, types, sizeof types);
    cf_store_be16(frame + CF_ARP_OPERATION, operation);
    write_mac(frame + CF_ARP_SENDER, mac);
    cf_store32(frame + CF_ARP_SENDER + CF_MAC, address);
}

int cf_answer_arp(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    uint8_t *frame = packet->data;
    if (packet->length < CF_ARP_FRAME) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    uint32_t wanted = cf_load32(frame + CF_ARP_TARGET + CF_MAC);
    memcpy(frame, frame + CF_ARP_SENDER, CF_MAC);
    memcpy(frame + CF_ARP_TARGET, frame + CF_ARP_SENDER, CF_ARP_TARGET - CF_ARP_SENDER);
    write_arp(frame, CF_ARP_REPLY, packet->node->action.words, wanted);
    packet->length = CF_ARP_FRAME;
    return 0;
}

/* Entries that have not answered are evicted first, so a scan of empty addresses displaces at most
 * one live neighbour in each set. */
struct cf_neighbour *cf_neighbour_entry(struct cf_engine *engine, uint64_t key)
{
    struct cf_neighbour *set = cf_neighbour_set(engine, key);
    struct cf_neighbour *victim = set;
    uint64_t worst = 0;
    for (struct cf_neighbour *way = set; way < set + CF_NEIGHBOUR_WAYS; way++) {
        if (way->key == key) {
            return way;
        }
        uint64_t rank = way->key ? !cf_is_live(way, engine->now) : 2;
        rank = rank << 32 | (engine->now - way->heard);
        if (rank > worst) {
            victim = way;
            worst = rank;
        }
    }
    *victim = (struct cf_neighbour){
        .key = key, .heard = engine->now, .asked = engine->now - CF_TICKS_PER_SECOND};
    return victim;
}

static void address_to(const struct cf_packet *packet, uint8_t *frame, const uint8_t *mac)
{
    memcpy(frame, mac, CF_MAC);
    write_mac(frame + CF_MAC, packet->node->action.words + CF_OWN_MAC);
}

int cf_resolve(struct cf_engine *engine, struct cf_packet *packet, uint32_t ticks_apart)
{
    const struct cf_action *action = &packet->node->action;
    uint32_t address = cf_next_hop(packet);
    uint32_t number = __builtin_bswap32(address);
    if (number == 0) {
        return cf_drop(packet, CF_DROP_NO_NEIGHBOUR);
    }
    if (number == UINT32_MAX || number == action->words[CF_BROADCAST] || number >> 28 == 0xe) {
        uint8_t group[CF_MAC] = {1, 0, 0x5e}; /* RFC 1112, section 6.4. */
        group[3] = (uint8_t)(number >> 16 & 0x7f);
        cf_store_be16(group + 4, number);
        address_to(packet, packet->data, number >> 28 == 0xe ? group : BROADCAST);
        return 0;
    }
    const struct cf_neighbour *neighbour =
        cf_neighbour_entry(engine, cf_neighbour_key(action, address));
    bool due = !cf_is_fresh(neighbour, action->words, engine->now) &&
               engine->now - neighbour->asked >= ticks_apart;
    if (!cf_is_live(neighbour, engine->now) || due) {
        return CF_MUST_SPAWN;
    }
    address_to(packet, packet->data, neighbour->mac);
    return 0;
}

int cf_arp_resolve(struct cf_engine *engine, struct cf_packet *packet)
{
    return cf_resolve(engine, packet, 1);
}

void cf_hold_for_arp(struct cf_engine *engine, const struct cf_packet *packet, uint64_t key)
{
    struct cf_neighbours *all = engine->neighbours;
    struct cf_held *held = &all->held[all->next];
    if (packet->length > CF_LONGEST_HELD) {
        cf_count_drop(engine, packet, CF_DROP_NO_NEIGHBOUR);
        return;
    }
    if (held->key) {
        cf_count_drop(engine, &held->packet, CF_DROP_NO_NEIGHBOUR);
    }
    *held = (struct cf_held){key, packet->program->serial, engine->now, *packet};
    memcpy(all->frames[all->next], packet->data, packet->length);
    all->next = (all->next + 1) % CF_MAX_HELD;
}

void cf_send_to_mac(const struct cf_packet *packet, const uint8_t *frame, const uint8_t *mac,
                    struct cf_sink *sink)
{
    uint8_t head[CF_ETH_TYPE];
    address_to(packet, head, mac);
    sink->send(sink, packet, cf_output(packet, 0), head, sizeof head, frame + sizeof head,
               packet->length - (uint32_t)sizeof head);
}

void cf_send_arp_request(const struct cf_packet *packet, uint32_t address, const uint8_t *mac,
                         struct cf_sink *sink)
{
    const uint32_t *words = packet->node->action.words;
    uint8_t frame[CF_ARP_FRAME] = {0};
    memcpy(frame, mac ? mac : BROADCAST, CF_MAC);
    write_arp(frame, CF_ARP_REQUEST, words + CF_OWN_MAC, __builtin_bswap32(words[CF_OWN_ADDRESS]));
    cf_store32(frame + CF_ARP_TARGET + CF_MAC, address);
    sink->send(sink, packet, cf_output(packet, 1), frame, sizeof frame, frame, 0);
}

/* Sends or holds the packet, and asks for its next hop, once a tick at most. */
void cf_arp_query(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink)
{
    const struct cf_action *action = &packet->node->action;
    uint32_t address = cf_next_hop(packet);
    struct cf_neighbour *entry = cf_neighbour_entry(engine, cf_neighbour_key(action, address));
    const struct cf_neighbour neighbour = *entry; /* A copy, since sending may evict the entry. */
    bool live = cf_is_live(&neighbour, engine->now);
    entry->asked = engine->now;
    if (!live) {
        cf_hold_for_arp(engine, packet, neighbour.key);
    }
    if (!cf_is_fresh(&neighbour, action->words, engine->now) && neighbour.asked != engine->now) {
        cf_send_arp_request(packet, address, live ? neighbour.mac : NULL, sink);
    }
    if (live) {
        cf_send_to_mac(packet, packet->data, neighbour.mac, sink);
    }
}

void cf_note_arp_reply(struct cf_engine *engine, struct cf_neighbour *neighbour, const uint8_t *mac,
                       uint32_t heard, uint32_t lifetime, struct cf_sink *sink)
{
    struct cf_neighbours *all = engine->neighbours;
    uint64_t key = neighbour->key;
    bool awaited = !cf_is_live(neighbour, engine->now);
    neighbour->known = true;
    neighbour->heard = heard;
    neighbour->expires = heard + lifetime * CF_TICKS_PER_SECOND;
    memcpy(neighbour->mac, mac, CF_MAC);
    for (uint32_t n = 0, oldest = all->next; awaited && n < CF_MAX_HELD; n++) {
        uint32_t at = (oldest + n) % CF_MAX_HELD;
        if (all->held[at].key != key) {
            continue;
        }
        const struct cf_held held = all->held[at];
        all->held[at].key = 0;
        if (cf_is_loaded(engine, held.serial, held.packet.entry) &&
            engine->now - held.since <= HOLD_TICKS) {
            cf_send_to_mac(&held.packet, all->frames[at], mac, sink);
        } else {
            cf_count_drop(engine, &held.packet, CF_DROP_NO_NEIGHBOUR);
        }
    }
}

void cf_arp_learn(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink)
{
    const struct cf_action *action = &packet->node->action;
    const uint8_t *mac = packet->data + CF_ARP_SENDER;
    if (packet->length >= CF_ARP_FRAME && cf_load32(mac + CF_MAC) != 0 &&
        memcmp(mac, BROADCAST, CF_MAC) != 0) {
        uint64_t key = cf_neighbour_key(action, cf_load32(mac + CF_MAC));
        cf_note_arp_reply(engine, cf_neighbour_entry(engine, key), mac, engine->now,
                          action->words[0], sink);
    }
}
