// One step of classification. The class says which rule list to consult, and a rule replaces it with
// the next list's, or with a fate. Each list is wholly in `acl` or wholly in `routes`, and ends with
// an entry for its default. So a miss means that the packet's list is in another stage.
control Stage(in view_t view, inout verdict_t verdict)(bit<32> acl_size, bit<32> routes_size) {
    ENTRY_COUNTER(acl_hits);
    ENTRY_COUNTER(route_hits);

    action rule(class_t class, shard_kind_t shard_kind) {
        verdict.class = class;
        verdict.shard_kind = shard_kind;
        acl_hits.count();
    }

    action route(class_t class, shard_kind_t shard_kind) {
        verdict.class = class;
        verdict.shard_kind = shard_kind;
        route_hits.count();
    }

    table acl {
        key = {
            verdict.generation: exact @name("generation");
            verdict.class: exact @name("class");
            view.group: ternary @name("group");
            view.eth_type: ternary @name("eth_type");
            view.ihl: ternary @name("ihl");
            view.dscp: ternary @name("dscp");
            view.ecn: ternary @name("ecn");
            view.ip_flags: ternary @name("ip_flags");
            view.fragment: ternary @name("fragment");
            view.later: ternary @name("later");
            view.ttl: ternary @name("ttl");
            view.proto: ternary @name("proto");
            view.src: ternary @name("src");
            view.dst: ternary @name("dst");
            view.sport: ternary @name("sport");
            view.dport: ternary @name("dport");
            view.tcp_flags: ternary @name("tcp_flags");
            verdict.sport_code: ternary @name("sport_code");
            verdict.dport_code: ternary @name("dport_code");
            verdict.src_sets: ternary @name("src_sets");
            verdict.dst_sets: ternary @name("dst_sets");
        }
        actions = { rule; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = acl_hits;
        size = acl_size;
    }

    table routes {
        key = {
            verdict.generation: exact @name("generation");
            verdict.class: exact @name("class");
            view.dst: ternary @name("dst");
        }
        actions = { route; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = route_hits;
        size = routes_size;
    }

    apply {
        if (!acl.apply().hit) {
            routes.apply();
        }
    }
}
