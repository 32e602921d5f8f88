/* What Click's ARP elements, in arp.c, share with a router's own, in neighbour.c. */
#pragma once

#include "actions/actions.h"

enum { CF_MAC = 6, CF_ARP_REQUEST = 1, CF_ARP_REPLY = 2, CF_ARP_FRAME = 42 };
enum { CF_ARP_OPERATION = 20, CF_ARP_SENDER = 22, CF_ARP_TARGET = 32 }; /* Offsets in a frame. */
/* The arguments of ARP_RESOLVE, and of NEXT_HOP, which alone has the last. */
enum { CF_OWN_ADDRESS, CF_OWN_MAC, CF_BROADCAST = CF_OWN_MAC + 2, CF_POLL, CF_LIFETIME };

CF_INLINE uint64_t cf_neighbour_key(const struct cf_action *action, uint32_t address)
{
    return (uint64_t)(action->state + 1) << 32 | address;
}

CF_INLINE struct cf_neighbour *cf_neighbour_set(const struct cf_engine *engine, uint64_t key)
{
    uint64_t hash = cf_secret_hash(&engine->flows.index, (struct cf_key){key, key});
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

/* Whether it is live, and not yet due for a new request by an action with these arguments. */
CF_INLINE bool cf_is_fresh(const struct cf_neighbour *neighbour, const uint32_t *words,
                           uint32_t now)
{
    return cf_is_live(neighbour, now) &&
           now - neighbour->heard < words[CF_POLL] * CF_TICKS_PER_SECOND;
}

/* Finds the key's entry, or makes one. */
struct cf_neighbour *cf_neighbour_entry(struct cf_engine *engine, uint64_t key);

/* These take a packet at an ARP_RESOLVE or NEXT_HOP node.  Requests are `ticks_apart` at least. */
int cf_resolve(struct cf_engine *engine, struct cf_packet *packet, uint32_t ticks_apart);
void cf_hold_for_arp(struct cf_engine *engine, const struct cf_packet *packet, uint64_t key);
void cf_send_to_mac(const struct cf_packet *packet, const uint8_t *frame, const uint8_t *mac,
                    struct cf_sink *sink);
/* Broadcasts the request if `mac` is NULL. */
void cf_send_arp_request(const struct cf_packet *packet, uint32_t address, const uint8_t *mac,
                         struct cf_sink *sink);

/* Records a reply that came at the tick `heard`, and sends the packets that waited for it. */
void cf_note_arp_reply(struct cf_engine *engine, struct cf_neighbour *neighbour, const uint8_t *mac,
                       uint32_t heard, uint32_t lifetime, struct cf_sink *sink);
