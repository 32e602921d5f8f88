// chainfold on TNA, for Tofino. shared/pipeline.p4 is the pipeline.
// This is type-checked only: see docs/targets.md.
#include <core.p4>
#include <tna.p4>

#define TOFINO
#define ENTRY_COUNTER(name) DirectCounter<bit<64>>(CounterType_t.PACKETS_AND_BYTES) name
#define ALL_RANGES @entries_with_ranges(PORT_RANGES_SIZE)
#include "shared/pipeline.p4"

const bit<16> ETHERNET_BYTES = 14;

struct metadata_t {
    view_t view;
    view_t inner;
    bit<16> checksum_before;  // Both complemented, as RFC 1624 adds them.
    bit<8> ttl_before;
    bit<8> proto_before;
    bool ttl_changed;
}

struct nothing_t {}

@noWarn("uninitialized_use")  // FrameParser fills what it is given.
parser FoldParser(packet_in packet, out headers_t hdr, out metadata_t meta,
                  out ingress_intrinsic_metadata_t intrinsic) {
    FrameParser() frame;

    state start {
        packet.extract(intrinsic);
        packet.advance(PORT_METADATA_SIZE);
        meta.checksum_before = 0;
        meta.ttl_before = 0;
        meta.proto_before = 0;
        meta.ttl_changed = false;
        frame.apply(packet, hdr, meta.view, meta.inner);
        transition accept;
    }
}

control FoldIngress(inout headers_t hdr, inout metadata_t meta,
                    in ingress_intrinsic_metadata_t intrinsic,
                    in ingress_intrinsic_metadata_from_parser_t parsed,
                    inout ingress_intrinsic_metadata_for_deparser_t deparsing,
                    inout ingress_intrinsic_metadata_for_tm_t queueing) {
    Fold() fold;

    apply {
        verdict_t verdict = {0, CLASS_DROP, 0, 0, 0, 0, 0, 0, 0, 0, PENDING_NONE, 0};
        // Unless it is read, the chip drops a frame with a parser error by itself.
        if (parsed.parser_err != 0 && meta.view.shape == SHAPE_WHOLE) {
            meta.view.shape = SHAPE_BROKEN;
        } else if (meta.view.shape == SHAPE_WHOLE && meta.view.fragment == 0) {
            // On trust: the compile report lists this deviation. A fragment is not trusted, because
            // the parser may have taken its padding for its TCP flags.
            meta.view.shape = SHAPE_SOUND;
        }
        if (hdr.ipv4.isValid() && !hdr.vlan.isValid()) {
            // Ingress does not know a frame's length, so the IP header's word stands in for it.
            meta.view.length = hdr.ipv4.total_length |+| ETHERNET_BYTES;
        }
        if (hdr.ipv4.isValid()) {
            meta.checksum_before = ~hdr.ipv4.checksum;
            meta.ttl_before = ~hdr.ipv4.ttl;
            meta.proto_before = ~hdr.ipv4.proto;
        }
        fold.apply({0, 0, intrinsic.ingress_port}, meta.view, hdr, verdict);
        if (hdr.ipv4.isValid() && hdr.ipv4.ttl != ~meta.ttl_before) {
            meta.ttl_changed = true;
        }
        queueing.ucast_egress_port = verdict.port;
        queueing.bypass_egress = 1;
        if (verdict.forward == 0) {
            deparsing.drop_ctl = 1;
        }
    }
}

control FoldDeparser(packet_out packet, inout headers_t hdr, in metadata_t meta,
                     in ingress_intrinsic_metadata_for_deparser_t deparsing) {
    Checksum() checksum;

    apply {
        if (meta.ttl_changed) {
            hdr.ipv4.checksum = checksum.update({meta.checksum_before, meta.ttl_before,
                                                 meta.proto_before, hdr.ipv4.ttl, hdr.ipv4.proto});
        }
        packet.emit(hdr);
    }
}

parser NoEgressParser(packet_in packet, out nothing_t hdr, out nothing_t meta,
                      out egress_intrinsic_metadata_t intrinsic) {
    state start {
        packet.extract(intrinsic);
        transition accept;
    }
}

control NoEgress(inout nothing_t hdr, inout nothing_t meta, in egress_intrinsic_metadata_t intrinsic,
                 in egress_intrinsic_metadata_from_parser_t parsed,
                 inout egress_intrinsic_metadata_for_deparser_t deparsing,
                 inout egress_intrinsic_metadata_for_output_port_t output) {
    apply {}
}

control NoEgressDeparser(packet_out packet, inout nothing_t hdr, in nothing_t meta,
                         in egress_intrinsic_metadata_for_deparser_t deparsing) {
    apply {}
}

Pipeline(FoldParser(), FoldIngress(), FoldDeparser(), NoEgressParser(), NoEgress(), NoEgressDeparser()) pipe;
Switch(pipe) main;
