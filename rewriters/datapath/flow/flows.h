/* The flows of NAPTs, load balancers and Click's rewriters, which `engine->flows` stores.
 *
 * A flow's keys never change, because its host's counts are derived from them.
 */
#pragma once

#include "datapath/flow/host_quota.h"
#include "datapath/flow/port_bitmaps.h"
#include "datapath/flow/store.h"

/* What one core needs to make and track flows, besides their store. */
struct cf_napt {
    struct cf_tracker tracker;
    struct cf_port_bitmaps bitmaps;
    struct cf_host_quota hosts;
    uint16_t next_ports[CF_MAX_NAT_RULES];  /* For sequential port ranges, by rule. */
    uint32_t next_choice[CF_MAX_NAT_RULES]; /* For round robin, by a lookup's first rule. */
};

/* Sets up `engine->flows` and `engine->napt`.  Destroying the store frees the memory of both. */
bool cf_flows_init(struct cf_engine *engine, uint32_t capacity, uint64_t seed);

/* Takes on the shares and host limits of the engine's catalog, when that is new. */
void cf_flows_follow(struct cf_engine *engine);

/* Makes a flow for the absent forward key `key`, which has this hash and is in this shard.  The
 * caller must set the flow's expiry.  On failure, returns NULL and sets `*why`. */
struct cf_record *cf_flow_create(struct cf_engine *engine, struct cf_key key, uint64_t hash,
                                 const struct cf_nat_rule *rule, uint8_t shard,
                                 enum cf_verdict *why);
/* Starts to fetch what cf_flow_create would most likely read. */
void cf_flow_prefetch(const struct cf_engine *engine, struct cf_key key, uint64_t hash,
                      const struct cf_nat_rule *rule);

/* Stores a copy of `draft` beside any flow that has one of its keys.  Returns false if the only
 * room is reserved for other chains. */
bool cf_flow_add(struct cf_store *flows, struct cf_record draft);
/* As cf_flow_add, but the copy replaces any flow that has one of its keys. */
bool cf_flow_import(struct cf_store *flows, const struct cf_record *draft);

/* Removes a flow that has timed out or whose rule is gone, and counts it as expired. */
void cf_flow_expire(struct cf_engine *engine, struct cf_record *flow);

/* The top 16 bits of a flow's key.  `turned` marks a packet that has already been a reply. */
CF_INLINE uint64_t cf_flow_space(uint16_t table, bool reply, bool turned)
{
    return (uint64_t)(1 << 15 | table << 2 | reply << 1 | turned) << 48;
}

/* The key under which an action finds a packet's flow.  Only a forward key has the entry port. */
CF_INLINE struct cf_key cf_flow_key(struct cf_key tuple, uint16_t table, bool reply, uint32_t entry)
{
    tuple.rest |= cf_flow_space(table, reply, false) | (reply ? 0 : (uint64_t)entry << 40);
    return tuple;
}

/* What a lookup adds to the tuple of a packet that entered by `entry`, to make a flow's key. */
CF_INLINE uint64_t cf_lookup_space(const struct cf_lookup *lookup, uint32_t entry)
{
    return lookup->space | (lookup->reply ? 0 : (uint64_t)entry << 40);
}

/* The hit of the flow's NAT rule, if this lookup has one, and otherwise some other hit. */
CF_INLINE const struct cf_hit *cf_hit_of(const struct cf_lookup *lookup,
                                         const struct cf_record *flow)
{
    return lookup->hits_by_id[flow->rule & lookup->id_mask];
}

/* Where the flow's packets go on, or NULL if it has expired or this lookup lacks its rule. */
CF_INLINE const struct cf_hit *cf_hit_for(const struct cf_lookup *lookup,
                                          const struct cf_record *flow, uint32_t now)
{
    const struct cf_hit *hit = cf_hit_of(lookup, flow);
    return CF_LIKELY(hit->id == flow->rule && !cf_has_expired(flow, now)) ? hit : NULL;
}

/* Tracks a packet whose event is from cf_click_event_of. */
CF_INLINE void cf_flow_renew(struct cf_record *flow, const struct cf_tracker *tracker,
                             uint32_t event, bool reply, const struct cf_hit *hit, uint32_t now)
{
    const struct cf_step *step = cf_next_step(tracker, flow, event, reply);
    cf_take_step(CF_TRACK_CLICK, flow, step, hit->timeouts, now);
}

/* A tuple as the rule rewrites it.  If the rule has a range of source ports, it gets the lowest. */
CF_INLINE struct cf_key cf_apply_rule(const struct cf_nat_rule *rule, struct cf_key tuple)
{
    return (struct cf_key){(tuple.addresses & rule->kept.addresses) | rule->tuple.addresses,
                           (tuple.rest & rule->kept.rest) | rule->tuple.rest};
}
