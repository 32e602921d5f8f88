/* Answers and asks by ARP (RFC 826). */
#include "services.h"

enum { MAC = 6, OPERATION = 20, SENDER = 22, TARGET = 32, FRAME = 42, REQUEST = 1, REPLY = 2 };
enum { OWN_ADDRESS, OWN_MAC, BROADCAST = OWN_MAC + 2, POLL }; /* The words of RESOLVE. */
enum { PATIENCE = 300 * CF_TICKS_PER_SECOND };                /* Of a held packet. */

static const uint8_t EVERYONE[MAC] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

static void write_mac(uint8_t *to, const uint32_t *words)
{
    cf_store_be16(to, words[0]);
    cf_store32(to + 2, __builtin_bswap32(words[1]));
}

/* All but the frame's destination and the target. */
static void write_arp(uint8_t *frame, uint32_t operation, const uint32_t *mac, uint32_t address)
{
    static const uint8_t types[] = {0x08, 0x06, 0, 1, 0x08, 0, MAC, 4};
    write_mac(frame + MAC, mac);
    memcpy(frame + CF_ETH_TYPE, types, sizeof types);
    cf_store_be16(frame + OPERATION, operation);
    write_mac(frame + SENDER, mac);
    cf_store32(frame + SENDER + MAC, address);
}

int cf_answer_arp(struct cf_packet *packet)
{
    uint8_t *frame = packet->data;
    if (packet->length < FRAME) {
        return cf_refuse(packet, CF_DROP_MALFORMED);
    }
    uint32_t wanted = cf_load32(frame + TARGET + MAC);
    memcpy(frame, frame + SENDER, MAC);
    memcpy(frame + TARGET, frame + SENDER, TARGET - SENDER);
    write_arp(frame, REPLY, packet->node->service.words, wanted);
    packet->length = FRAME;
    return 0;
}

static uint64_t key_of(const struct cf_packet *packet, uint32_t address)
{
    return (uint64_t)(packet->node->service.state + 1) << 32 | address;
}

static bool is_live(const struct cf_neighbour *neighbour, uint32_t now)
{
    return neighbour->known && (int32_t)(now - neighbour->expires) <= 0;
}

/* Its entry, made if need be.  One that has not answered gives way before any that has, so a scan
 * of empty addresses displaces at most one neighbour in each set. */
static struct cf_neighbour *entry_for(struct cf_engine *engine, uint64_t key)
{
    uint64_t hash = cf_index_hash(&engine->flows.index, (struct cf_key){key, key});
    struct cf_neighbour *set = engine->neighbours->sets[(hash >> 32) % CF_NEIGHBOUR_SETS];
    struct cf_neighbour *victim = set;
    uint64_t worst = 0;
    for (struct cf_neighbour *way = set; way < set + CF_NEIGHBOUR_WAYS; way++) {
        if (way->key == key) {
            return way;
        }
        uint64_t rank = way->key ? !is_live(way, engine->now) : 2;
        rank = rank << 32 | (engine->now - way->heard);
        victim = rank > worst ? way : victim;
        worst = rank > worst ? rank : worst;
    }
    *victim = (struct cf_neighbour){.key = key, .heard = engine->now, .asked = engine->now - 1};
    return victim;
}

static void address_to(const struct cf_packet *packet, uint8_t *frame, const uint8_t *mac)
{
    memcpy(frame, mac, MAC);
    write_mac(frame + MAC, packet->node->service.words + OWN_MAC);
}

int cf_resolve(struct cf_engine *engine, struct cf_packet *packet)
{
    const uint32_t *words = packet->node->service.words;
    uint32_t address = cf_next_hop(packet);
    uint32_t number = __builtin_bswap32(address);
    if (number == 0) {
        return cf_refuse(packet, CF_DROP_NO_NEIGHBOUR);
    }
    if (number == UINT32_MAX || number == words[BROADCAST] || number >> 28 == 0xe) {
        uint8_t group[MAC] = {1, 0, 0x5e}; /* RFC 1112, section 6.4. */
        group[3] = (uint8_t)(number >> 16 & 0x7f);
        cf_store_be16(group + 4, number);
        address_to(packet, packet->data, number >> 28 == 0xe ? group : EVERYONE);
        return 0;
    }
    const struct cf_neighbour *neighbour = entry_for(engine, key_of(packet, address));
    bool stale = engine->now - neighbour->heard >= words[POLL] * CF_TICKS_PER_SECOND;
    if (!is_live(neighbour, engine->now) || (stale && neighbour->asked != engine->now)) {
        return CF_MUST_SPAWN;
    }
    address_to(packet, packet->data, neighbour->mac);
    return 0;
}

static void hold(struct cf_engine *engine, const struct cf_packet *packet, uint64_t key)
{
    struct cf_neighbours *all = engine->neighbours;
    struct cf_held *held = &all->held[all->next];
    all->lost += packet->length > CF_LONGEST_HELD || held->key;
    if (packet->length <= CF_LONGEST_HELD) {
        *held = (struct cf_held){key, packet->program->serial, engine->now, *packet};
        memcpy(all->frames[all->next], packet->data, packet->length);
        all->next = (all->next + 1) % CF_MOST_HELD;
    }
}

static void deliver(const struct cf_packet *packet, const uint8_t *frame, const uint8_t *mac,
                    struct cf_sink *sink)
{
    uint8_t head[CF_ETH_TYPE];
    address_to(packet, head, mac);
    sink->send(sink, packet, cf_output(packet, 0), head, sizeof head, frame + sizeof head,
               packet->length - (uint32_t)sizeof head);
}

/* Sends or holds the packet, and asks for its next hop, once a tick at most. */
void cf_ask(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink)
{
    const uint32_t *words = packet->node->service.words;
    uint32_t address = cf_next_hop(packet);
    struct cf_neighbour *entry = entry_for(engine, key_of(packet, address));
    const struct cf_neighbour neighbour = *entry; /* What is sent may displace the entry. */
    bool live = is_live(&neighbour, engine->now);
    bool fresh = live && engine->now - neighbour.heard < words[POLL] * CF_TICKS_PER_SECOND;
    entry->asked = engine->now;
    if (!live) {
        hold(engine, packet, neighbour.key);
    }
    if (!fresh && neighbour.asked != engine->now) {
        uint8_t frame[FRAME] = {0};
        memcpy(frame, live ? neighbour.mac : EVERYONE, MAC);
        write_arp(frame, REQUEST, words + OWN_MAC, __builtin_bswap32(words[OWN_ADDRESS]));
        cf_store32(frame + TARGET + MAC, address);
        sink->send(sink, packet, cf_output(packet, 1), frame, FRAME, frame, 0);
    }
    if (live) {
        deliver(packet, packet->data, neighbour.mac, sink);
    }
}

static bool is_loaded(const struct cf_engine *engine, uint64_t serial)
{
    return (engine->programs[0] && engine->programs[0]->serial == serial) ||
           (engine->programs[1] && engine->programs[1]->serial == serial);
}

void cf_learn(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink)
{
    const uint8_t *mac = packet->data + SENDER;
    if (packet->length < FRAME || cf_load32(mac + MAC) == 0 || memcmp(mac, EVERYONE, MAC) == 0) {
        return;
    }
    struct cf_neighbours *all = engine->neighbours;
    uint64_t key = key_of(packet, cf_load32(mac + MAC));
    struct cf_neighbour *neighbour = entry_for(engine, key);
    bool awaited = !is_live(neighbour, engine->now);
    neighbour->known = true;
    neighbour->heard = engine->now;
    neighbour->expires = engine->now + packet->node->service.words[0] * CF_TICKS_PER_SECOND;
    memcpy(neighbour->mac, mac, MAC);
    for (uint32_t n = 0, oldest = all->next; awaited && n < CF_MOST_HELD; n++) {
        uint32_t at = (oldest + n) % CF_MOST_HELD;
        if (all->held[at].key != key) {
            continue;
        }
        const struct cf_held held = all->held[at];
        all->held[at].key = 0;
        if (is_loaded(engine, held.serial) && engine->now - held.since <= PATIENCE) {
            deliver(&held.packet, all->frames[at], mac, sink);
        } else {
            all->lost++;
        }
    }
}
