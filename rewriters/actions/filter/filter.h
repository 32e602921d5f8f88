/* The actions for what a filter's rule does besides testing a header: see docs/filter-actions.md.
 */
#pragma once

#include "actions/actions.h"
#include "actions/filter/states.h"

/* reject.c */
cf_prepare_fn cf_prepare_unreachable;
cf_apply_fn cf_consider_reset, cf_consider_unreachable;
cf_spawn_fn cf_send_reset, cf_send_unreachable;

/* limit.c */
cf_prepare_fn cf_prepare_limit;
cf_apply_fn cf_test_limit;
cf_burst_fn cf_limit_burst;

/* recent.c */
cf_prepare_fn cf_prepare_recent;
cf_apply_fn cf_test_recent;

/* no_new_flow.c */
cf_apply_fn cf_refuse_new_flow;

/* clamp.c */
cf_apply_fn cf_clamp_mss;
cf_spawn_fn cf_add_mss;

/* A test's outputs. */
enum { CF_HOLDS, CF_FAILS };

/* The hash of a bucket's or a list's name, which is in an action's first two words. */
CF_INLINE uint64_t cf_step_name(const struct cf_action *action)
{
    return (uint64_t)action->words[1] << 32 | action->words[0];
}

/* In host order. */
CF_INLINE uint32_t cf_address_in(const uint8_t *frame, bool destination)
{
    return __builtin_bswap32(cf_load32(frame + CF_IP_ADDRESSES + (destination ? 4 : 0)));
}

/* The bytes behind the IP header, without padding.  Negative if the total length is wrong. */
CF_INLINE int32_t cf_payload_length(const struct cf_packet *packet)
{
    int32_t end = CF_IP + cf_load_be16(packet->data + CF_IP_LENGTH);
    return end <= packet->length ? end - packet->transport : -1;
}
