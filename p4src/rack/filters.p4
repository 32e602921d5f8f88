// Blocks and FlowSpec rules, for a packet that enters a chain or comes back from a rewriter to leave it.
// They read the headers and not the view, so that a VLAN tag hides nothing. A miss lets the packet by.
control Filters(in headers_t hdr, inout rack_t rack) {
    ENTRY_COUNTER(source_hits);
    ENTRY_COUNTER(destination_hits);
    ENTRY_COUNTER(flowspec_hits);

    action block_source() {
        rack.decided = 1;
        source_hits.count();
    }

    table source_blocks {
        key = {
            rack.chain: exact @name("number");
            hdr.ipv4.src: lpm @name("address");
        }
        actions = { block_source; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = source_hits;
        size = BLOCKS_SIZE;
    }

    action block_destination() {
        rack.decided = 1;
        destination_hits.count();
    }

    table destination_blocks {
        key = {
            rack.chain: exact @name("number");
            hdr.ipv4.dst: lpm @name("address");
        }
        actions = { block_destination; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = destination_hits;
        size = BLOCKS_SIZE;
    }

    action discard() {
        rack.decided = 1;
        flowspec_hits.count();
    }

    // An absent header's fields may hold anything, so an entry that reads one also matches its `has_` key.
    table flowspec {
        key = {
            rack.chain: exact @name("chain");
            hdr.ipv4.src: ternary @name("src");
            hdr.ipv4.dst: ternary @name("dst");
            hdr.ipv4.proto: ternary @name("proto");
            hdr.ipv4.dscp: ternary @name("dscp");
            hdr.ipv4.total_length: range @name("length");
            hdr.ipv4.more_fragments: ternary @name("more_fragments");
            hdr.ipv4.offset: range @name("offset");
            hdr.transport.isValid(): ternary @name("has_transport");
            hdr.transport.sport: range @name("sport");
            hdr.transport.dport: range @name("dport");
            hdr.transport.sport: ternary @name("icmp");  // The type, then the code.
            hdr.tcp.isValid(): ternary @name("has_tcp");
            hdr.tcp.flags: ternary @name("tcp_flags");
        }
        actions = { discard; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = flowspec_hits;
        size = FLOWSPEC_SIZE;
    }

    apply {
        if (rack.chain != 0 && hdr.ipv4.isValid()) {
            if (!source_blocks.apply().hit) {
                if (!destination_blocks.apply().hit) {
                    flowspec.apply();
                }
            }
        }
    }
}
