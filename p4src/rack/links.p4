// The last step: picks a bundle's member, and meters what goes to the agent. Every other table names a
// bundle by its first member.
control Links(in view_t view, in headers_t hdr, in rack_t rack, inout verdict_t verdict) {
    ENTRY_COUNTER(link_hits);
    ENTRY_COUNTER(bundle_hits);
    ENTRY_COUNTER(class_hits);
    direct_meter<colour_t>(MeterType.packets) rates;
    // With the next hops' hash, the flows of one next hop would all take the same members.
    action_selector(HashAlgorithm.crc16, BUNDLE_BUCKETS_SIZE, 16) buckets;

    FlowOf() flow_of;
    flow_t flow;
    vid_t vid;
    colour_t colour;

    action is_bundle() {
        link_hits.count();
    }

    action is_agent() {
        link_hits.count();
    }

    // A miss means an ordinary port.
    table links {
        key = { verdict.port: exact @name("port"); }
        actions = { is_bundle; is_agent; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = link_hits;
        size = LINKS_SIZE;
    }

    action by_member(port_t port) {
        verdict.port = port;
        bundle_hits.count();
    }

    action discard() {
        verdict.forward = 0;
        bundle_hits.count();
    }

    // An entry lists all of a bundle's buckets, so a member's failure is one write.
    table bundles {
        key = {
            verdict.port: exact @name("port");
            flow.src: selector;
            flow.dst: selector;
            flow.proto: selector;
            flow.sport: selector;
            flow.dport: selector;
        }
        actions = { by_member; discard; }
        implementation = buckets;
        counters = bundle_hits;
        size = LINKS_SIZE;
    }

    action measure() {
        rates.read(colour);
        class_hits.count();
    }

    // Each entry has a meter of its own, so a flood of one class starves no other. A miss is not metered.
    table agent_meters {
        key = {
            vid: exact @name("vid");
            flow.proto: ternary @name("proto");
            flow.sport: ternary @name("sport");
            flow.dport: ternary @name("dport");
        }
        actions = { measure; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = class_hits;
        meters = rates;
        size = AGENT_METERS_SIZE;
    }

    apply {
        switch (links.apply().action_run) {
            is_bundle: {
                // A beacon tests one member, so it goes back by that one.
                bool is_beacon = rack.chain == 0 && view.vid == VID_BEACON;
                if (rack.one_port == 0 && !is_beacon) {
                    flow_of.apply(hdr, flow);
                    bundles.apply();
                }
            }
            is_agent: {
                flow_of.apply(hdr, flow);
                colour = GREEN;
                vid = 0;
                if (hdr.tag.isValid()) {
                    vid = hdr.tag.vid;
                } else if (hdr.vlan.isValid()) {
                    vid = hdr.vlan.vid;
                }
                agent_meters.apply();
                if (colour != GREEN) {
                    verdict.forward = 0;
                }
            }
        }
    }
}
