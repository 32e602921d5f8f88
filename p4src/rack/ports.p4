// Says which chain of a rack a frame enters, or is about to leave.
control Ports(in port_t in_port, inout headers_t hdr, inout view_t view, in view_t inner,
              out arrival_t arrival, inout rack_t rack) {
    ENTRY_COUNTER(port_hits);
    ENTRY_COUNTER(exit_hits);

    Learning() learning;

    action enter(generation_t generation, port_t entry) {
        arrival = {1, generation, entry};
        rack.chain = generation[8:1];
        port_hits.count();
    }

    // For a VLAN on a shared port. The chain sees the frame without that tag.
    action untag_and_enter(generation_t generation, port_t entry) {
        hdr.vlan.setInvalid();
        view = inner;
        enter(generation, entry);
    }

    // The same, for a range of VLANs.
    action enter_from_station(generation_t generation, port_t entry, number_t slot) {
        rack.station_slot = slot;
        rack.station_vid = view.vid;
        untag_and_enter(generation, entry);
    }

    // A miss means that `live` names the generation, and that the entries name the switch's port.
    table ports {
        key = {
            in_port: exact @name("in_port");
            view.vid: ternary @name("vid");
        }
        actions = { enter; untag_and_enter; enter_from_station; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = port_hits;
        size = PORTS_SIZE;
    }

    action leave(generation_t generation) {
        rack.chain = generation[8:1];
        exit_hits.count();
    }

    // By the tag of a frame that a rewriter has finished. This only chooses the filters that it must
    // pass: `returns` sends it. A miss means that the frame is not leaving.
    table exits {
        key = { view.vid: exact @name("vid"); }
        actions = { leave; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = exit_hits;
        size = SLOTS_SIZE;
    }

    apply {
        arrival = {0, 0, in_port};
        switch (ports.apply().action_run) {
            enter_from_station: {
                learning.apply(rack.station_slot, rack.station_vid, hdr.macs.src);
            }
            NoAction: {
                if (hdr.vlan.isValid()) {
                    exits.apply();
                }
            }
        }
    }
}
