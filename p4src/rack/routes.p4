// Forwards by a router's live routes. The packet comes tagged for a rewriter, which knows every route,
// so a miss in either table sends it there. So does a fragment.
control LiveRoutes(in view_t view, inout headers_t hdr, inout verdict_t verdict) {
    ENTRY_COUNTER(hop_hits);
    action_selector(HashAlgorithm.crc32, NEXT_HOP_BUCKETS_SIZE, 16) buckets;

    FlowOf() flow_of;
    flow_t flow;
    bit<16> chosen_group;

    action use_group(bit<16> group) {
        chosen_group = group;
    }

    table live_routes {
        key = {
            verdict.number: exact @name("number");
            view.dst: lpm @name("address");
        }
        actions = { use_group; @defaultonly NoAction; }
        const default_action = NoAction;
        size = LIVE_ROUTES_SIZE;
    }

    action to_gateway(port_t port, mac_t eth_src, mac_t eth_dst) {
        hdr.tag.setInvalid();
        hdr.label.setInvalid();
        hdr.ether_type.value = TYPE_IPV4;
        hdr.macs = {eth_dst, eth_src};
        hdr.ipv4.ttl = hdr.ipv4.ttl - 1;
        verdict.port = port;
        hop_hits.count();
    }

    // To a VLAN on a shared port.
    action to_gateway_tagged(port_t port, mac_t eth_src, mac_t eth_dst, vid_t vid) {
        to_gateway(port, eth_src, eth_dst);
        hdr.tag = {TYPE_VLAN, 0, vid};
    }

    action discard() {
        verdict.forward = 0;
        hop_hits.count();
    }

    // An entry lists all of a group's buckets, so one write changes every route that uses it.
    table next_hops {
        key = {
            verdict.number: exact @name("number");
            chosen_group: exact @name("group");
            flow.src: selector;
            flow.dst: selector;
            flow.proto: selector;
            flow.sport: selector;
            flow.dport: selector;
        }
        actions = { to_gateway; to_gateway_tagged; discard; }
        implementation = buckets;
        counters = hop_hits;
        size = NEXT_HOPS_SIZE;
    }

    apply {
        if (view.fragment == 0) {
            chosen_group = 0;
            if (live_routes.apply().hit) {
                flow_of.apply(hdr, flow);
                next_hops.apply();
            }
        }
    }
}
