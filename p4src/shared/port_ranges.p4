// Gives a port a code for the ranges that it is in, so that a rule with ranges costs one entry.
// A miss means that no rule of this generation has a range on this port.
control PortRanges(in generation_t generation, in l4_port_t port, inout code_t code) {
    ENTRY_COUNTER(hits);

    action set_code(code_t value) {
        code = value;
        hits.count();
    }

    ALL_RANGES
    table ranges {
        key = {
            generation: exact @name("generation");
            port: range @name("port");
        }
        actions = { set_code; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = hits;
        size = PORT_RANGES_SIZE;
    }

    apply {
        ranges.apply();
    }
}
