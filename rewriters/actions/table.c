/* An action's index is its number in program files.  Those are stored, so it never changes. */
#include "actions/filter/filter.h"
#include "actions/related/related.h"
#include "actions/route.h"
#include "carrier_nat/carrier.h"
#include "conntrack/connections.h"

/* burst.c is compiled once for each instruction set.  Other files are alike for all. */
#ifdef __x86_64__
#define BOTH(name) name##_portable, name##_avx2
#define ALIKE(name) name, name
#else
#define BOTH(name) name##_portable
#define ALIKE(name) name
#endif
cf_burst_fn BOTH(cf_next_hop_burst), BOTH(cf_carrier_nat_burst), BOTH(cf_route_burst);
cf_burst_fn BOTH(cf_track_burst), BOTH(cf_commit_burst);

/* clang-format off */
#define ARP_PARAMETERS {"address", CF_U32}, {"mac", CF_U48}, {"broadcast", CF_U32}, {"poll", CF_U32}
#define NAME_PARAMETERS {"name_low", CF_U32}, {"name_high", CF_U32}
#define NAT_ARGUMENTS {{"first_rule", CF_U32}, {"rule_count", CF_U32}}, {"outputs", CF_U32}
#define RELATED_ARGUMENTS {{"from_outside", CF_BOOL}, {"address", CF_U32}}, {"is_reply", CF_BOOL}, 1
#define TRACKING_ARGUMENTS {{"inbound", CF_BOOL}}, {"config", CF_U32}, .prepare = cf_prepare_conntrack

static const struct cf_action_type ACTIONS[] = {
    [0] = {"COPY", .spawn = cf_copy},
    [1] = {"HASH", 0, {{"offset", CF_U32}, {"length", CF_U32}}, .apply = cf_hash_switch},
    [2] = {"ROUND_ROBIN", .apply = cf_round_robin},
    [3] = {"CHECK_IP", CF_NEEDS_IP | CF_KEEPS_TUPLE, {{"checksum", CF_BOOL}}, .apply = cf_check_ip},
    [4] = {"IP_OPTIONS", CF_NEEDS_IP | CF_KEEPS_TUPLE, .rest = {"addresses", CF_U32}, .min_rest = 1,
           .apply = cf_process_options},
    [5] = {"REPLACE_HEADER", 0, {{"cut", CF_U32}}, {"header", CF_U8}, .min_rest = 14,
           .spawn = cf_replace_header},
    [6] = {"PUSH_VLAN", 0, {{"ethertype", CF_U16}, {"tci", CF_U16}}, .spawn = cf_push_given_vlan},
    [7] = {"RESTORE_VLAN", 0, {{"ethertype", CF_U16}, {"native_vlan", CF_U32}},
           .apply = cf_pass_native_vlan, .spawn = cf_push_saved_vlan},
    [8] = {"POP_VLAN", 0, {{"save_tci", CF_BOOL}}, .apply = cf_pop_vlan},
    [9] = {"STORE", 0, {{"offset", CF_U32}}, {"data", CF_U8}, .apply = cf_store_bytes},
    [10] = {"SET_SOURCE", CF_NEEDS_IP, {{"address", CF_U32}}, .apply = cf_set_source},
    [11] = {"SET_DESTINATION", CF_NEEDS_IP, {{"address", CF_U32}}, .apply = cf_set_destination},
    [12] = {"FIX_SOURCE", CF_NEEDS_IP, {{"address", CF_U32}}, .apply = cf_fix_source},
    [13] = {"DSCP", CF_NEEDS_IP | CF_KEEPS_TUPLE, {{"dscp", CF_U6}}, .apply = cf_set_dscp},
    [14] = {"CHECKSUM", CF_NEEDS_IP | CF_KEEPS_TUPLE, {{"protocol", CF_U8}},
            .apply = cf_set_checksum},
    [15] = {"MIRROR_ETHERNET", CF_KEEPS_TUPLE | CF_HAIRPINS, .apply = cf_mirror_ethernet},
    [16] = {"MIRROR_IP", CF_NEEDS_IP, .apply = cf_mirror_ip},
    [17] = {"ICMP_ERROR", CF_NEEDS_IP | CF_REJECTS,
            {{"source", CF_U32}, {"type", CF_U8}, {"code", CF_U8}, {"max_length", CF_U16},
             {"next_hop_mtu", CF_U16}}, {"rate", CF_U32}, .spawn = cf_report_error},
    [18] = {"ECHO_REPLY", CF_NEEDS_IP, .apply = cf_answer_ping},
    [19] = {"ARP_REPLY", 0, {{"mac", CF_U48}}, .apply = cf_answer_arp},
    [20] = {"ARP_RESOLVE", CF_NEEDS_IP | CF_KEEPS_TUPLE | CF_RESOLVES, {ARP_PARAMETERS},
            .apply = cf_arp_resolve, .spawn = cf_arp_query},
    [21] = {"ARP_LEARN", 0, {{"lifetime", CF_U32}}, .spawn = cf_arp_learn},
    [22] = {"PING_NAT", CF_NEEDS_IP | CF_MAPS_PINGS, NAT_ARGUMENTS, .apply = cf_translate_ping},
    [23] = {"ADDRESS_NAT", CF_NEEDS_IP | CF_MAPS_ADDRESSES, NAT_ARGUMENTS,
            .apply = cf_translate_address},
    [24] = {"ERROR_NAT", CF_NEEDS_IP, .rest = {"outputs", CF_U32}, .apply = cf_translate_error},
    [25] = {"NEXT_HOP", CF_SHARDED | CF_KEEPS_TUPLE | CF_RESOLVES,
            {ARP_PARAMETERS, {"lifetime", CF_U32}}, .apply = cf_find_next_hop,
            .spawn = cf_query_next_hop, .burst = {BOTH(cf_next_hop_burst)}},
    [26] = {"NEIGHBOUR_LEARN", CF_SHARDED, {{"lifetime", CF_U32}}, .apply = cf_steer_arp,
            .spawn = cf_neighbour_learn},
    [27] = {"CARRIER_NAT_OUT", CF_NEEDS_IP | CF_SHARDED | CF_CARRIER_NAT,
            .rest = {"config", CF_U32}, .prepare = cf_prepare_carrier_nat, .apply = cf_carrier_nat,
            .spawn = cf_carrier_finish, .burst = {BOTH(cf_carrier_nat_burst)}},
    [28] = {"CARRIER_NAT_IN", CF_NEEDS_IP | CF_SHARDED | CF_CARRIER_NAT | CF_INBOUND,
            .rest = {"config", CF_U32}, .prepare = cf_prepare_carrier_nat, .apply = cf_carrier_nat,
            .spawn = cf_carrier_finish, .burst = {BOTH(cf_carrier_nat_burst)}},
    [29] = {"PCP", CF_NEEDS_IP | CF_SHARDED, .rest = {"config", CF_U32},
            .prepare = cf_prepare_carrier_nat, .apply = cf_pcp_receive, .spawn = cf_pcp_respond},
    [30] = {"FLOW_PING", CF_NEEDS_IP | CF_SHARDED | CF_RELATED | CF_MAPS_PINGS, RELATED_ARGUMENTS,
            .prepare = cf_prepare_related, .apply = cf_translate_flow_ping,
            .spawn = cf_send_fragmented_ping},
    [31] = {"FLOW_ERROR", CF_NEEDS_IP | CF_SHARDED | CF_RELATED, RELATED_ARGUMENTS,
            .prepare = cf_prepare_related, .apply = cf_translate_flow_error},
    [32] = {"FLOW_FRAGMENT", CF_NEEDS_IP | CF_SHARDED | CF_RELATED, RELATED_ARGUMENTS,
            .prepare = cf_prepare_fragments, .apply = cf_translate_flow_fragment,
            .spawn = cf_release_flow_fragments},
    [33] = {"ROUTE", CF_NEEDS_IP | CF_SHARDED | CF_ROUTES, {{"own_count", CF_U32}},
            {"config", CF_U32}, .prepare = cf_prepare_route, .apply = cf_route,
            .burst = {BOTH(cf_route_burst)}},
    [34] = {"TRACK", CF_NEEDS_IP | CF_SHARDED | CF_KEEPS_TUPLE | CF_TRACKS, TRACKING_ARGUMENTS,
            .apply = cf_track, .burst = {BOTH(cf_track_burst)}},
    [35] = {"COMMIT", CF_NEEDS_IP | CF_SHARDED | CF_KEEPS_TUPLE | CF_TRACKS, TRACKING_ARGUMENTS,
            .apply = cf_commit, .burst = {BOTH(cf_commit_burst)}},
    [36] = {"GATHER_FRAGMENTS", CF_NEEDS_IP | CF_SHARDED | CF_KEEPS_TUPLE, TRACKING_ARGUMENTS,
            .apply = cf_steer_fragment, .spawn = cf_gather_fragment},
    [37] = {"RELEASE_FRAGMENTS", CF_NEEDS_IP | CF_SHARDED | CF_KEEPS_TUPLE, TRACKING_ARGUMENTS,
            .apply = cf_steer_fragment, .spawn = cf_release_datagram},
    [38] = {"TCP_RESET", CF_NEEDS_IP | CF_REJECTS, .apply = cf_consider_reset,
            .spawn = cf_send_reset},
    [39] = {"UNREACHABLE", CF_NEEDS_IP | CF_REJECTS | CF_SHARDED | CF_STEP_STATE,
            {{"source", CF_U32}, {"code", CF_U8}}, .prepare = cf_prepare_unreachable,
            .apply = cf_consider_unreachable, .spawn = cf_send_unreachable},
    [40] = {"RATE_LIMIT", CF_NEEDS_IP | CF_SHARDED | CF_STEP_STATE,
            {NAME_PARAMETERS, {"packets", CF_U32}, {"seconds", CF_U32}, {"burst", CF_U32},
             {"source_mask", CF_U32}, {"destination_mask", CF_U32}}, .prepare = cf_prepare_limit,
            .apply = cf_test_limit, .burst = {ALIKE(cf_limit_burst)}},
    [41] = {"RECENT", CF_NEEDS_IP | CF_SHARDED | CF_STEP_STATE,
            {NAME_PARAMETERS, {"command", CF_U8}, {"by_destination", CF_BOOL}, {"mask", CF_U32},
             {"seconds", CF_U32}, {"hit_count", CF_U8}, {"inverted", CF_BOOL}},
            .prepare = cf_prepare_recent, .apply = cf_test_recent},
    [42] = {"CLAMP_MSS", CF_NEEDS_IP | CF_KEEPS_TUPLE, {{"mss", CF_U16}, {"adds_option", CF_BOOL}},
            .apply = cf_clamp_mss, .spawn = cf_add_mss},
    [43] = {"FIND_PORTLESS", CF_NEEDS_IP | CF_SHARDED | CF_RELATED, RELATED_ARGUMENTS,
            .prepare = cf_prepare_related, .apply = cf_find_portless_flow,
            .spawn = cf_send_fragmented_ping},
    [44] = {"OPEN_PORTLESS", CF_NEEDS_IP | CF_SHARDED | CF_RELATED | CF_MAPS_PINGS,
            RELATED_ARGUMENTS, .prepare = cf_prepare_related, .apply = cf_open_portless_flow,
            .spawn = cf_send_fragmented_ping},
    [45] = {"NO_NEW_FLOW", CF_NEEDS_IP, .apply = cf_refuse_new_flow},
};
/* clang-format on */

const struct cf_action_type *cf_action_type(uint32_t number)
{
    bool known = number < sizeof ACTIONS / sizeof *ACTIONS && ACTIONS[number].name;
    return known ? &ACTIONS[number] : NULL;
}
