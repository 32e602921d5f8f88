/* What Click's ARP elements, in arp.c, share with a router's own, in neighbour.c. */
#pragma once

#include "actions/actions.h"

enum { CF_MAC = 6, CF_ARP_REQUEST = 1, CF_ARP_REPLY = 2, CF_ARP_FRAME = 42 };
enum { CF_ARP_OPERATION = 20, CF_ARP_SENDER = 22, CF_ARP_TARGET = 32 }; /* Offsets in a frame. */
/* The words of RESOLVE.  NEXT_HOP has one more. */
enum { CF_OWN_ADDRESS, CF_OWN_MAC, CF_BROADCAST = CF_OWN_MAC + 2, CF_POLL, CF_LIFETIME };

CF_INLINE uint64_t cf_neighbour_key(const struct cf_action *action, uint32_t address)
{
    return (uint64_t)(action->state + 1) << 32 | address;
}

CF_INLINE struct cf_neighbour *cf_neighbour_set(const struct cf_engine *engine, uint64_t key)
{
    uint64_t hash = cf_index_hash(&engine->flows.index, (struct cf_key){key, key});
    return engine->neighbours->sets[(hash >> 32) % CF_NEIGHBOUR_SETS];
}

CF_INLINE struct cf_neighbour *cf_find_neighbour(const struct cf_engine *engine, uint64_t key)
{
    struct cf_neighbour *set = cf_neighbour_set(engine, key);
    for (struct cf_neighbour *way = set; way < set + CF_NEIGHBOUR_WAYS; way++) {
        if (way->key == key) {
            return way;
        }
    }
    return NULL;
}

CF_INLINE bool cf_is_live(const struct cf_neighbour *neighbour, uint32_t now)
{
    return neighbour->known && (int32_t)(now - neighbour->expires) <= 0;
}

/* Live, and not yet due to be asked again by a RESOLVE or NEXT_HOP with these words. */
CF_INLINE bool cf_is_fresh(const struct cf_neighbour *neighbour, const uint32_t *words,
                           uint32_t now)
{
    return cf_is_live(neighbour, now) &&
           now - neighbour->heard < words[CF_POLL] * CF_TICKS_PER_SECOND;
}

/* Its entry, made if need be. */
struct cf_neighbour *cf_neighbour_for(struct cf_engine *engine, uint64_t key);

/* These take a packet at a RESOLVE or NEXT_HOP node. */
int cf_resolve(struct cf_engine *engine, struct cf_packet *packet, uint32_t ticks_apart);
void cf_await(struct cf_engine *engine, const struct cf_packet *packet, uint64_t key);
void cf_deliver(const struct cf_packet *packet, const uint8_t *frame, const uint8_t *mac,
                struct cf_sink *sink);
/* To everyone if `mac` is NULL. */
void cf_send_question(const struct cf_packet *packet, uint32_t address, const uint8_t *mac,
                      struct cf_sink *sink);

/* Notes an answer that came at the tick `heard`, and sends what has waited for it. */
void cf_note_answer(struct cf_engine *engine, struct cf_neighbour *neighbour, const uint8_t *mac,
                    uint32_t heard, uint32_t lifetime, struct cf_sink *sink);
