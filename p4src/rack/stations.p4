// A chain's port may take a range of VLANs. A station is a MAC address on one of them.

// Copies a frame to the agent if its sender is not known on its VLAN. The frame goes on in any case.
control Learning(in number_t slot, in vid_t vid, in mac_t sender) {
    ENTRY_COUNTER(known_hits);
    ENTRY_COUNTER(new_hits);
    direct_meter<colour_t>(MeterType.packets) copies;
    colour_t colour;
    bit<32> chosen_session;

    action known() {
        known_hits.count();
    }

    table known_senders {
        key = {
            slot: exact @name("slot");
            vid: exact @name("vid");
            sender: exact @name("mac");
        }
        actions = { known; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = known_hits;
        size = STATIONS_SIZE;
    }

    action copy_to_agent(bit<32> session) {
        chosen_session = session;
        copies.read(colour);
        new_hits.count();
    }

    // A miss means that the rack has no agent.
    table new_senders {
        key = { slot: exact @name("slot"); }
        actions = { copy_to_agent; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = new_hits;
        meters = copies;
        size = SLOTS_SIZE;
    }

    apply {
        if (!known_senders.apply().hit) {
            colour = GREEN;
            chosen_session = 0;
            if (new_senders.apply().hit) {
                if (colour == GREEN) {
                    clone(CloneType.I2E, chosen_session);
                }
            }
        }
    }
}

// A copy is the frame as it came in. Its session's instance is the VLAN id for the agent's link.
control TagCopy(in bit<16> instance, inout headers_t hdr) {
    apply {
        if (instance != 0) {
            hdr.tag = {TYPE_VLAN, 0, (vid_t)instance};
        }
    }
}

// Gives a frame that leaves by such a port the VLAN of its receiver.
control Stations(inout headers_t hdr, inout verdict_t verdict) {
    ENTRY_COUNTER(known_hits);
    ENTRY_COUNTER(other_hits);

    action send(port_t port, vid_t vid) {
        hdr.tag = {TYPE_VLAN, 0, vid};
        verdict.port = port;
        verdict.forward = 1;
    }

    action to_station(port_t port, vid_t vid) {
        send(port, vid);
        known_hits.count();
    }

    table known_receivers {
        key = {
            verdict.number: exact @name("slot");
            hdr.macs.dst: exact @name("mac");
        }
        actions = { to_station; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = known_hits;
        size = STATIONS_SIZE;
    }

    action to_agent(port_t port, vid_t vid) {
        send(port, vid);
        other_hits.count();
    }

    // The agent sends on what is for a group or for an unknown station. A miss drops.
    table other_receivers {
        key = { verdict.number: exact @name("slot"); }
        actions = { to_agent; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = other_hits;
        size = SLOTS_SIZE;
    }

    apply {
        if (hdr.macs.dst[40:40] == 0) {
            known_receivers.apply();
        }
        if (verdict.forward == 0) {
            other_receivers.apply();
        }
    }
}
