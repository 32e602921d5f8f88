// Says which of a chain's address sets each address lies in, as bits for the rules to match.
// `chainfold serve` fills these tables; a compile's entries leave them empty. A miss means no set.
#ifdef TOFINO // It has no stage to spare, so a rewriter tests the sets.
control AddressSets(in view_t view, inout verdict_t verdict) {
    apply {}
}
#else
control AddressSets(in view_t view, inout verdict_t verdict) {
    action source_in(set_bits_t sets) {
        verdict.src_sets = sets;
    }

    action destination_in(set_bits_t sets) {
        verdict.dst_sets = sets;
    }

    table source_sets {
        key = {
            verdict.number: exact @name("number");
            view.src: lpm @name("address");
        }
        actions = { source_in; @defaultonly NoAction; }
        const default_action = NoAction;
        size = SETS_SIZE;
    }

    table destination_sets {
        key = {
            verdict.number: exact @name("number");
            view.dst: lpm @name("address");
        }
        actions = { destination_in; @defaultonly NoAction; }
        const default_action = NoAction;
        size = SETS_SIZE;
    }

    apply {
        source_sets.apply();
        destination_sets.apply();
    }
}
#endif
