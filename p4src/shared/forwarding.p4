// Acts on a packet's final class: writes and forwards it, or tags it for a rewriter.
// docs/formats.md describes the tags.
control Fates(in port_t in_port, in view_t view, inout headers_t hdr, inout verdict_t verdict) {
    ENTRY_COUNTER(shard_hits);
    ENTRY_COUNTER(fate_hits);

    action choose_rewriter(port_t port, vid_t vid) {
        verdict.port = port;
        verdict.shard_vid = vid;
        shard_hits.count();
    }

    // The owner of the packet's shard: by the low bits of one field, or for a carrier NAT's replies by
    // whose address and ports they are for. A miss means that the packet needs no rewriter.
    table shards {
        key = {
            verdict.generation: exact @name("generation");
            verdict.shard_kind: exact @name("shard_kind");
            view.src[5:0]: ternary @name("src");
            view.dst: ternary @name("dst");
            view.sport[5:0]: ternary @name("sport");
            view.dport: ternary @name("dport");
        }
        actions = { choose_rewriter; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = shard_hits;
        size = SHARDS_SIZE;
    }

    // The architecture's own file patches the checksum.
    action send(port_t port, bit<8> hops) {
        hdr.ipv4.ttl = hdr.ipv4.ttl - hops;
        verdict.port = port;
        verdict.forward = 1;
        fate_hits.count();
    }

    action readdress_and_send(port_t port, bit<8> hops, mac_t eth_src, mac_t eth_dst) {
        hdr.macs.src = eth_src;
        hdr.macs.dst = eth_dst;
        send(port, hops);
    }

    // The same two, to a VLAN on a shared port.
    action send_tagged(port_t port, bit<8> hops, vid_t vid) {
        hdr.tag = {TYPE_VLAN, 0, vid};
        send(port, hops);
    }

    action readdress_and_send_tagged(port_t port, bit<8> hops, mac_t eth_src, mac_t eth_dst, vid_t vid) {
        hdr.tag = {TYPE_VLAN, 0, vid};
        readdress_and_send(port, hops, eth_src, eth_dst);
    }

    // The same two, to a port with a range of VLANs.
    action send_to_station(number_t slot, bit<8> hops) {
        hdr.ipv4.ttl = hdr.ipv4.ttl - hops;
        verdict.pending = PENDING_STATION;
        verdict.number = slot;
        fate_hits.count();
    }

    action readdress_and_send_to_station(number_t slot, bit<8> hops, mac_t eth_src, mac_t eth_dst) {
        hdr.macs.src = eth_src;
        hdr.macs.dst = eth_dst;
        send_to_station(slot, hops);
    }

    action tag_unsorted(vid_t vid) {
        hdr.tag = {TYPE_VLAN, 0, vid};
        verdict.forward = 1;
        fate_hits.count();
    }

    action tag_with_class(bit<20> label) {
        hdr.ether_type.value = TYPE_MPLS;
        hdr.label = {label, 0, 1, 255};
        tag_unsorted(verdict.shard_vid);
    }

    // The packet goes to the rewriter only if the switch's table of live routes cannot forward it.
    action tag_and_route(bit<20> label, number_t routes) {
        verdict.pending = PENDING_ROUTE;
        verdict.number = routes;
        tag_with_class(label);
    }

    // An entry takes only the TTLs that outlast its class. A miss drops, and sends no ICMP.
    table fates {
        key = {
            verdict.generation: exact @name("generation");
            verdict.class: exact @name("class");
            in_port: exact @name("in_port");
            view.ttl: range @name("ttl");
        }
        actions = {
            send; readdress_and_send; send_tagged; readdress_and_send_tagged; tag_unsorted; tag_with_class;
            send_to_station; readdress_and_send_to_station; tag_and_route;
            @defaultonly NoAction;
        }
        const default_action = NoAction;
        counters = fate_hits;
        size = FATES_SIZE;
    }

    apply {
        shards.apply();
        fates.apply();
    }
}
