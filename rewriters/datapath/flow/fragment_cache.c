#include "actions/actions.h"

enum {
    TIMEOUT = 15 * CF_TICKS_PER_SECOND, /* RFC 791's reassembly timer. */
    SETS_PER_SOURCE = 64,
};

static struct cf_key datagram_of(const struct cf_packet *packet, enum cf_stage stage)
{
    uint64_t state = 1U << 15 | packet->node->action.state;
    return (struct cf_key){packet->key.addresses, cf_load16(packet->data + CF_IP_ID) |
                                                      (uint64_t)packet->data[CF_IP_PROTO] << 16 |
                                                      (uint64_t)stage << 24 | state << 48};
}

static uint32_t hash_of(const struct cf_engine *engine, struct cf_key key)
{
    return (uint32_t)(cf_secret_hash(&engine->flows.index, key) >> 32);
}

static uint32_t source_of(const struct cf_engine *engine, const struct cf_packet *packet)
{
    return hash_of(engine, (struct cf_key){(uint32_t)packet->key.addresses, 0});
}

/* A hash of the datagram, with the number of its source's queue in the low bits.  Never 0. */
static uint32_t mark_of(const struct cf_engine *engine, const struct cf_packet *packet,
                        enum cf_stage stage)
{
    return (hash_of(engine, datagram_of(packet, stage)) | 1) * CF_SOURCES +
           source_of(engine, packet) % CF_SOURCES;
}

struct cf_datagram *cf_datagram_for(struct cf_engine *engine, const struct cf_packet *packet,
                                    enum cf_stage stage)
{
    struct cf_key key = datagram_of(packet, stage);
    uint32_t place = source_of(engine, packet) + hash_of(engine, key) % SETS_PER_SOURCE;
    struct cf_datagram *set =
        engine->fragments->entries[stage != CF_GOING_OUT][place % CF_DATAGRAM_SETS];
    struct cf_datagram *oldest = set;
    struct cf_datagram *own = NULL;
    uint32_t greatest = 0;
    bool first = packet->depth != CF_LATER_FRAGMENT;
    for (struct cf_datagram *entry = set; entry < set + CF_DATAGRAM_WAYS; entry++) {
        uint32_t age = entry->key.rest ? engine->now - entry->since : UINT32_MAX;
        if (age <= TIMEOUT && cf_key_equal(entry->key, key)) {
            return entry;
        }
        bool same_source = (uint32_t)entry->key.addresses == (uint32_t)key.addresses;
        if (same_source && (!own || age > engine->now - own->since)) {
            own = entry;
        }
        if (age > greatest) {
            oldest = entry;
            greatest = age;
        }
    }
    if (first) {
        /* Entries of the same tick have no order, so they are evicted in turn. */
        oldest = greatest ? oldest : set + engine->fragments->turn++ % CF_DATAGRAM_WAYS;
        oldest = own && greatest <= TIMEOUT ? own : oldest;
        *oldest = (struct cf_datagram){.key = key, .since = engine->now};
    }
    return first ? oldest : NULL;
}

void cf_datagram_count(struct cf_datagram *entry, const struct cf_packet *packet)
{
    uint32_t flags = cf_load_be16(packet->data + CF_IP_FRAGMENT);
    uint32_t offset = flags & CF_IP_OFFSET;
    uint32_t size = CF_IP + (uint32_t)cf_load_be16(packet->data + CF_IP_LENGTH) - packet->transport;
    uint64_t bit = (uint64_t)1 << offset % 61;
    entry->bytes += entry->seen & bit ? 0 : size;
    entry->seen |= bit;
    entry->total = flags & CF_IP_MF ? entry->total : 8 * offset + size;
    if (entry->total && entry->bytes == entry->total) {
        entry->key = (struct cf_key){0};
    }
}

static uint16_t pop(struct cf_orphans *orphans, uint32_t source)
{
    uint16_t number = orphans->queues[source].first;
    orphans->queues[source].first = orphans->all[number].next;
    orphans->queues[source].count--;
    orphans->count--;
    return number;
}

static void push(struct cf_orphans *orphans, uint16_t number)
{
    uint32_t source = orphans->all[number].held.key % CF_SOURCES;
    if (orphans->queues[source].count++ == 0) {
        orphans->queues[source].first = number;
    } else {
        orphans->all[orphans->queues[source].last].next = number;
    }
    orphans->queues[source].last = number;
    orphans->count++;
}

static void discard(struct cf_orphans *orphans, uint16_t number)
{
    orphans->all[number].next = orphans->free;
    orphans->free = number;
}

static void drop_oldest(struct cf_engine *engine, struct cf_orphans *orphans, uint32_t source)
{
    uint16_t oldest = pop(orphans, source);
    cf_count_drop(engine, &orphans->all[oldest].held.packet, CF_DROP_ORPHAN);
    discard(orphans, oldest);
}

void cf_hold_fragment(struct cf_engine *engine, const struct cf_packet *packet, enum cf_stage stage,
                      uint32_t most)
{
    struct cf_orphans *orphans = &engine->fragments->orphans[stage != CF_GOING_OUT];
    uint32_t mark = mark_of(engine, packet, stage);
    if (packet->length > CF_LONGEST_ORPHAN) {
        cf_count_drop(engine, packet, CF_DROP_ORPHAN);
        return;
    }
    if (orphans->queues[mark % CF_SOURCES].count >= most) {
        drop_oldest(engine, orphans, mark % CF_SOURCES);
    } else if (orphans->count == CF_MAX_ORPHANS) {
        /* Evict from the source of an arbitrary orphan, which most likely holds many. */
        orphans->victim = (uint16_t)(orphans->victim % CF_MAX_ORPHANS + 1);
        drop_oldest(engine, orphans, orphans->all[orphans->victim].held.key % CF_SOURCES);
    }
    uint16_t number = orphans->free ? orphans->free : ++orphans->used;
    struct cf_orphan *orphan = &orphans->all[number];
    orphans->free = orphans->free ? orphan->next : 0;
    orphan->held = (struct cf_held){mark, packet->program->serial, engine->now, *packet};
    memcpy(engine->fragments->frames[stage != CF_GOING_OUT][number], packet->data, packet->length);
    push(orphans, number);
}

bool cf_is_awaited(struct cf_engine *engine, struct cf_packet *packet, enum cf_stage stage)
{
    const struct cf_orphans *orphans = &engine->fragments->orphans[stage != CF_GOING_OUT];
    packet->datagram = mark_of(engine, packet, stage);
    return orphans->queues[packet->datagram % CF_SOURCES].count > 0;
}

/* Each orphan is copied out before it is sent, because sending may hold and release others. */
void cf_release_fragments(struct cf_engine *engine, const struct cf_packet *packet, bool inbound,
                          struct cf_sink *sink)
{
    struct cf_orphans *orphans = &engine->fragments->orphans[inbound];
    uint32_t source = packet->datagram % CF_SOURCES;
    for (uint32_t left = orphans->queues[source].count; left && orphans->queues[source].count;
         left--) {
        uint16_t number = pop(orphans, source);
        const struct cf_held held = orphans->all[number].held;
        if (held.key != packet->datagram) {
            push(orphans, number);
            continue;
        }
        discard(orphans, number);
        if (cf_is_loaded(engine, held.serial, held.packet.entry) &&
            engine->now - held.since <= TIMEOUT) {
            cf_resubmit(sink, &held.packet, held.packet.marks_in,
                        engine->fragments->frames[inbound][number], held.packet.length);
        } else {
            cf_count_drop(engine, &held.packet, CF_DROP_ORPHAN);
        }
    }
}

void cf_expire_fragments(struct cf_engine *engine)
{
    for (int inbound = 0; inbound < 2; inbound++) {
        struct cf_orphans *orphans = &engine->fragments->orphans[inbound];
        for (uint32_t source = 0; orphans->count && source < CF_SOURCES; source++) {
            while (orphans->queues[source].count &&
                   engine->now - orphans->all[orphans->queues[source].first].held.since > TIMEOUT) {
                drop_oldest(engine, orphans, source);
            }
        }
    }
}
