// What all the packets of a flow have in common, for a hash to pick their path by.
struct flow_t {
    address_t src;
    address_t dst;
    bit<8> proto;
    l4_port_t sport;
    l4_port_t dport;
}

control FlowOf(in headers_t hdr, out flow_t flow) {
    apply {
        flow = {0, 0, 0, 0, 0};
        if (hdr.ipv4.isValid()) {
            flow.src = hdr.ipv4.src;
            flow.dst = hdr.ipv4.dst;
            // A datagram's fragments must stay together, and only the first has the ports.
            if (hdr.transport.isValid() && hdr.ipv4.more_fragments == 0) {
                flow.proto = hdr.ipv4.proto;
                if (flow.proto == PROTO_TCP || flow.proto == PROTO_UDP) {
                    flow.sport = hdr.transport.sport;
                    flow.dport = hdr.transport.dport;
                }
            }
        } else {
            flow.src = hdr.macs.src[31:0];
            flow.dst = hdr.macs.dst[31:0];
            if (hdr.vlan.isValid()) {
                flow.sport = (l4_port_t)hdr.vlan.vid;  // Between two rewriters, this names the shard.
            }
        }
    }
}
