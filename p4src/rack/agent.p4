// Carries the frames that belong to no chain: LACP between a bundle's members and `chainfold agent`,
// and what the agent sends to stations. A miss leaves the frame to `ports`.
control AgentPath(in port_t in_port, in view_t view, inout headers_t hdr, inout rack_t rack,
                  inout verdict_t verdict) {
    ENTRY_COUNTER(hits);

    action send(port_t port) {
        verdict.port = port;
        verdict.forward = 1;
        rack.decided = 1;
        hits.count();
    }

    action tag_for_agent(port_t port, vid_t vid) {
        hdr.tag = {TYPE_VLAN, 0, vid};
        send(port);
    }

    action untag_for_stations(port_t port) {
        hdr.vlan.setInvalid();
        send(port);
    }

    action untag_for_member(port_t port) {
        rack.one_port = 1;
        untag_for_stations(port);
    }

    table agent_path {
        key = {
            in_port: exact @name("in_port");
            view.vid: exact @name("vid");  // 0 for LACP, which has no tag.
        }
        actions = { tag_for_agent; untag_for_stations; untag_for_member; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = hits;
        size = AGENT_PATH_SIZE;
    }

    apply {
        if (view.eth_type == TYPE_SLOW_PROTOCOLS || view.vid >= VID_AGENTS_OWN) {
            agent_path.apply();
        }
    }
}
