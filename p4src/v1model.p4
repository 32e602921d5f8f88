// chainfold on v1model, for BMv2. shared/pipeline.p4 runs a chain, and rack/ has what lies around it.
#include <core.p4>
#include <v1model.p4>

#define ENTRY_COUNTER(name) direct_counter(CounterType.packets_and_bytes) name
#define ALL_RANGES
#include "shared/pipeline.p4"
#include "rack/rack.p4"

struct metadata_t {
    view_t view;
    view_t inner;
    rack_t rack;
    verdict_t verdict;
    bit<16> checksum_before;  // Both complemented, as RFC 1624 adds them.
    bit<16> ttl_word_before;
    bit<1> ttl_changed;
}

@noWarn("uninitialized_use")  // FrameParser fills what it is given.
parser FoldParser(packet_in packet, out headers_t hdr, inout metadata_t meta,
                  inout standard_metadata_t standard) {
    FrameParser() frame;

    state start {
        frame.apply(packet, hdr, meta.view, meta.inner);
        transition accept;
    }
}

control FoldIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    AgentPath() agent;
    Ports() rack;
    Filters() filters;
    Fold() fold;
    LiveRoutes() routing;
    Stations() stations;
    Links() wiring;
    counter(2, CounterType.packets) outcomes;  // Dropped, then forwarded. Replay drains by it.

    apply {
        arrival_t arrival;
        agent.apply(standard.ingress_port, meta.view, hdr, meta.rack, meta.verdict);
        meta.view.length = (bit<16>)standard.packet_length;
        meta.inner.length = meta.view.length - 4;
        rack.apply(standard.ingress_port, hdr, meta.view, meta.inner, arrival, meta.rack);
        filters.apply(hdr, meta.rack);
        if (meta.rack.decided == 0) {
            if (meta.view.shape == SHAPE_WHOLE && hdr.ipv4.ihl == 5 && standard.checksum_error == 0 &&
                (bit<32>)hdr.ipv4.total_length + 14 == (bit<32>)meta.view.length) {
                meta.view.shape = SHAPE_SOUND;
            }
            bit<8> ttl = hdr.ipv4.ttl;
            fold.apply(arrival, meta.view, hdr, meta.verdict);
            if (meta.verdict.pending == PENDING_ROUTE) {
                routing.apply(meta.view, hdr, meta.verdict);
            } else if (meta.verdict.pending == PENDING_STATION) {
                stations.apply(hdr, meta.verdict);
            }
            if (hdr.ipv4.isValid() && hdr.ipv4.ttl != ttl) {
                meta.ttl_changed = 1;
                meta.checksum_before = ~hdr.ipv4.checksum;
                meta.ttl_word_before = ~(ttl ++ hdr.ipv4.proto);
            }
        }
        if (meta.verdict.forward == 1) {
            wiring.apply(meta.view, hdr, meta.rack, meta.verdict);
        }
        standard.egress_spec = meta.verdict.port;
        outcomes.count((bit<32>)meta.verdict.forward);
        if (meta.verdict.forward == 0) {
            mark_to_drop(standard);
        }
    }
}

// Adjusted, never recomputed, so that a wrong checksum stays wrong as it does in Click.
control PatchChecksum(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(meta.ttl_changed == 1,
                        {meta.checksum_before, meta.ttl_word_before, hdr.ipv4.ttl, hdr.ipv4.proto},
                        hdr.ipv4.checksum, HashAlgorithm.csum16);
    }
}

// A wrong checksum drops nothing here. It only keeps the frame from being SHAPE_SOUND.
control CheckChecksum(inout headers_t hdr, inout metadata_t meta) {
    apply {
        verify_checksum(hdr.ipv4.isValid(),
                        {hdr.ipv4.version, hdr.ipv4.ihl, hdr.ipv4.dscp, hdr.ipv4.ecn,
                         hdr.ipv4.total_length, hdr.ipv4.id, hdr.ipv4.flags, hdr.ipv4.more_fragments,
                         hdr.ipv4.offset, hdr.ipv4.ttl, hdr.ipv4.proto, hdr.ipv4.src, hdr.ipv4.dst},
                        hdr.ipv4.checksum, HashAlgorithm.csum16);
    }
}

control FoldEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    TagCopy() copies;

    apply {
        copies.apply(standard.egress_rid, hdr);
    }
}

control FoldDeparser(packet_out packet, in headers_t hdr) {
    apply {
        packet.emit(hdr);
    }
}

V1Switch(FoldParser(), CheckChecksum(), FoldIngress(), FoldEgress(), PatchChecksum(), FoldDeparser()) main;
