/* Packets that belong to a flow of a `napt` or `load_balancer` but show none of its ports: ICMP
 * errors about it, and its later fragments.  A NAPT's pings are here too.
 *
 * Each side of such a function has its own actions.  An action lists the function's NAT rules,
 * each with the direction in which a packet from this side passes it.
 *
 * One flow may stand for several functions in a row, which are its rule's hops.  An action makes
 * only its own function's part of the translation, so that a firewall between two functions sees
 * the addresses that it would see on a wire.
 */
#pragma once

#include "actions/actions.h"

/* An action's words.  From CF_WORD_WAYS on, each says whether packets pass that rule as replies.
 * Only the verifier reads the function's address. */
enum { CF_WORD_FROM_OUTSIDE, CF_WORD_ADDRESS, CF_WORD_WAYS };

/* An action's outputs. */
enum { CF_TRANSLATED, CF_UNRELATED };

/* A ping's shard is that of its outside end, whose address ends at the first of these bytes in
 * the key of a request that goes out, and at the second in that of one that comes in. */
enum { CF_PING_SHARD_BYTE = 7, CF_INCOMING_PING_SHARD_BYTE = 3 };

CF_INLINE bool cf_is_reply_rule(const struct cf_action *action, uint32_t n)
{
    return action->words[CF_WORD_WAYS + n] != 0;
}

/* The shard of a flow, from the tuple of either direction and the byte of the forward one. */
CF_INLINE uint32_t cf_shard_of(struct cf_key tuple, bool reply, uint8_t byte)
{
    struct cf_key forward = reply ? cf_key_mirror(tuple) : tuple;
    uint64_t half = byte < 8 ? forward.addresses : forward.rest;
    return (uint32_t)(half >> 8 * (byte % 8)) % CF_SHARDS;
}

/* A flow's forward tuple after hop `n`, given that before it and that after the last hop.  Only the
 * last port that is allocated is stored, so it also stands for any earlier one. */
CF_INLINE struct cf_key cf_after_hop(const struct cf_nat_rule *rule, uint32_t n,
                                     struct cf_key before, struct cf_key last)
{
    const struct cf_nat_rule *hop = rule->hops[n];
    struct cf_key after = cf_apply_rule(hop, before);
    if (hop->port_count > 1) {
        after.rest = (after.rest & ~(uint64_t)UINT16_MAX) | (uint16_t)last.rest;
    }
    return n + 1 == rule->hop_count ? last : after;
}

/* pings.c */
cf_apply_fn cf_translate_flow_ping;
cf_spawn_fn cf_send_fragmented_ping;

/* portless.c */
cf_apply_fn cf_find_portless_flow, cf_open_portless_flow;

/* icmp_errors.c */
cf_prepare_fn cf_prepare_related;
cf_apply_fn cf_translate_flow_error;

/* fragments.c */
cf_prepare_fn cf_prepare_fragments;
cf_apply_fn cf_translate_flow_fragment;
cf_spawn_fn cf_release_flow_fragments;
/* Writes and sends a first fragment whose key has its new tuple and whose bytes still have the
 * old addresses.  Then announces the translation to each hop's action for later fragments. */
void cf_send_first_fragment(const struct cf_packet *packet, const struct cf_nat_rule *rule,
                            bool reply, const struct cf_link *onward, struct cf_sink *sink);
