// Parses as far as it can, and says how far in view.shape. A parser error loses nothing: the rest of
// the frame stays as payload, and the `frames` table decides what becomes of it.
parser PacketParser(packet_in packet, inout headers_t hdr, inout view_t view) {
    state start {
        view.shape = SHAPE_BROKEN;
        packet.extract(hdr.ether_type);
        packet.extract(hdr.ipv4);
        view.ihl = hdr.ipv4.ihl;
        view.dscp = hdr.ipv4.dscp;
        view.ecn = hdr.ipv4.ecn;
        view.ip_flags = hdr.ipv4.flags;
        view.fragment = hdr.ipv4.more_fragments;
        view.ttl = hdr.ipv4.ttl;
        view.proto = hdr.ipv4.proto;
        view.src = hdr.ipv4.src;
        view.dst = hdr.ipv4.dst;
        transition select(hdr.ipv4.version, hdr.ipv4.ihl) {
            (4, 5): payload;
            (4, 6 &&& 0xe): options;
            (4, 8 &&& 0x8): options;
            default: accept;
        }
    }

    state options {
        packet.extract(hdr.options, ((bit<32>)hdr.ipv4.ihl - 5) * 32);
        transition payload;
    }

    state payload {
        transition select(hdr.ipv4.offset) {
            0: transport;
            default: later_fragment;
        }
    }

    state later_fragment {
        view.fragment = 1;
        view.later = 1;
        transition whole;
    }

    state transport {
        packet.extract(hdr.transport);
        view.sport = hdr.transport.sport;
        view.dport = hdr.transport.dport;
        transition select(hdr.ipv4.proto) {
            PROTO_TCP: tcp;
            default: whole;
        }
    }

    state tcp {
        packet.extract(hdr.tcp);
        view.tcp_flags = hdr.tcp.flags;
        transition whole;
    }

    state whole {
        view.shape = SHAPE_WHOLE;
        transition accept;
    }
}

// `inner` is the view of a tagged frame once its tag is off.
parser FrameParser(packet_in packet, inout headers_t hdr, inout view_t view, inout view_t inner) {
    PacketParser() untagged;
    PacketParser() tagged;

    state start {
#ifdef TOFINO // v1model's metadata starts as zeros, and BMv2 would take time over each of these.
        view = {SHAPE_NOT_IP, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0};
        inner = view;
#endif
        packet.extract(hdr.macs);
        view.group = hdr.macs.dst[40:40];
        view.eth_type = packet.lookahead<bit<16>>();
        transition select(view.eth_type) {
            TYPE_VLAN: vlan;
            TYPE_IPV4: ipv4;
            default: accept;
        }
    }

    // Either a rewriter's tag, or the frame's own. As in Click, what follows is then not IPv4.
    state vlan {
        packet.extract(hdr.vlan);
        inner.group = view.group;
        view.vid = hdr.vlan.vid;
        inner.eth_type = packet.lookahead<bit<16>>();
        transition select(inner.eth_type) {
            TYPE_IPV4: tagged_ipv4;
            default: accept;
        }
    }

    state ipv4 {
        untagged.apply(packet, hdr, view);
        transition accept;
    }

    state tagged_ipv4 {
        tagged.apply(packet, hdr, inner);
        transition accept;
    }
}
