// The pipeline. The controller fills every table; a new chain changes entries, never this program.
//
// The architecture's file defines ENTRY_COUNTER(name), which declares a direct counter, and
// ALL_RANGES, which annotates a table whose every entry is a range.

#include "headers.p4"
#include "sizes.p4"
#include "parser.p4"
#include "port_ranges.p4"
#include "sets.p4"
#include "stage.p4"
#include "forwarding.p4"

// `verdict` must start as zeros.
control Fold(in arrival_t arrival, in view_t view, inout headers_t hdr, inout verdict_t verdict) {
    ENTRY_COUNTER(return_hits);
    ENTRY_COUNTER(frame_hits);

    PortRanges() source_ports;
    PortRanges() destination_ports;
    AddressSets() sets;
    Stage(ACL_1_SIZE, ROUTES_1_SIZE) stage_1;
    Stage(ACL_2_SIZE, ROUTES_2_SIZE) stage_2;
    Stage(ACL_3_SIZE, ROUTES_3_SIZE) stage_3;
    Fates() last;

    action use(generation_t generation) {
        verdict.generation = generation;
    }

    // Every other table is keyed by what this says, so one write to it changes the whole program.
    table live {
        actions = { use; }
        default_action = use(0);
        size = 1;
    }

    action pass_on(port_t port) {
        verdict.port = port;
        verdict.forward = 1;
        return_hits.count();
    }

    action untag_and_send(port_t port) {
        hdr.vlan.setInvalid();
        pass_on(port);
    }

    // To a VLAN on a shared port.
    action retag_and_send(port_t port, vid_t vid) {
        hdr.vlan.vid = vid;
        pass_on(port);
    }

    // To a port with a range of VLANs.
    action untag_for_station(number_t slot) {
        hdr.vlan.setInvalid();
        verdict.pending = PENDING_STATION;
        verdict.number = slot;
        return_hits.count();
    }

    // The way back. It has entries for rewriter links only, so a tag means nothing elsewhere. The tags
    // name no generation, so packets of the one before still get out. A miss goes on to `frames`.
    table returns {
        key = {
            verdict.generation: exact @name("generation");
            arrival.port: exact @name("in_port");
            view.vid: exact @name("vid");
        }
        actions = { untag_and_send; retag_and_send; pass_on; untag_for_station; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = return_hits;
        size = RETURNS_SIZE;
    }

    action begin(class_t class, shard_kind_t shard_kind) {
        verdict.class = class;
        verdict.shard_kind = shard_kind;
        frame_hits.count();
    }

    // For a chain whose rules test address sets.
    action begin_with_sets(class_t class, shard_kind_t shard_kind, number_t tables) {
        verdict.number = tables;
        begin(class, shard_kind);
    }

    // The first class, by entry port and kind of frame. Broken headers, and options or lengths that
    // the chain would act on, go to a rewriter from here. A miss drops.
    table frames {
        key = {
            verdict.generation: exact @name("generation");
            arrival.port: exact @name("in_port");
            view.shape: ternary @name("shape");
            view.ihl: ternary @name("ihl");
            view.length: range @name("length");
        }
        actions = { begin; begin_with_sets; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = frame_hits;
        size = FRAMES_SIZE;
    }

    apply {
        if (arrival.in_rack == 1) {
            verdict.generation = arrival.generation;
        } else {
            live.apply();
        }
        if (!returns.apply().hit) {
            source_ports.apply(verdict.generation, view.sport, verdict.sport_code);
            destination_ports.apply(verdict.generation, view.dport, verdict.dport_code);
            switch (frames.apply().action_run) {
                begin_with_sets: {
                    sets.apply(view, verdict);
                }
            }
            stage_1.apply(view, verdict);
            stage_2.apply(view, verdict);
            stage_3.apply(view, verdict);
            last.apply(arrival.port, view, hdr, verdict);
        }
    }
}
