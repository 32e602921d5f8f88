// Headers, and what the pipeline knows of a packet. The same on every architecture.

const bit<16> TYPE_IPV4 = 0x0800;
const bit<16> TYPE_VLAN = 0x8100;
const bit<16> TYPE_MPLS = 0x8847;
const bit<8> PROTO_TCP = 6;

typedef bit<48> mac_t;
typedef bit<32> address_t;
typedef bit<16> l4_port_t;
typedef bit<9> port_t;
typedef bit<12> vid_t;
#ifdef TOFINO
typedef bit<1> generation_t;
#else
typedef bit<9> generation_t;  // In a rack, each chain has two.
#endif
typedef bit<11> class_t;      // A rule list, or a fate. With a route's key it fills one TCAM row.
typedef bit<16> code_t;       // Of a port's ranges.
typedef bit<4> shard_kind_t;  // What picks the rewriter.
typedef bit<4> set_bits_t;    // One for each address set that a chain tests.
typedef bit<8> number_t;      // Which of a rack's chains, ports or run-time tables.

const class_t CLASS_DROP = 0; // No table has entries for it.

// How far a frame parses.
typedef bit<2> shape_t;
const shape_t SHAPE_NOT_IP = 0;
const shape_t SHAPE_BROKEN = 1; // Labelled IPv4, but a header is malformed or cut short.
const shape_t SHAPE_WHOLE = 2;
const shape_t SHAPE_SOUND = 3;  // Whole, with no options or padding, and the IP checksum holds.

// A lookup that is left to a rack's own tables, once the chain's have decided.
typedef bit<2> pending_t;
const pending_t PENDING_NONE = 0;
const pending_t PENDING_ROUTE = 1;
const pending_t PENDING_STATION = 2;

header macs_h {
    mac_t dst;
    mac_t src;
}

header vlan_h {
    bit<16> tpid;
    bit<4> priority;
    vid_t vid;
}

header ether_type_h {
    bit<16> value;
}

header mpls_h {
    bit<20> label;
    bit<3> traffic_class;
    bit<1> bottom;
    bit<8> ttl;
}

header ipv4_h {
    bit<4> version;
    bit<4> ihl;
    bit<6> dscp;
    bit<2> ecn;
    bit<16> total_length;
    bit<16> id;
    bit<2> flags;
    bit<1> more_fragments;
    bit<13> offset;
    bit<8> ttl;
    bit<8> proto;
    bit<16> checksum;
    address_t src;
    address_t dst;
}

header options_h {
    varbit<320> data;
}

// The first eight bytes of any transport header. ICMP's type and code are `sport`.
header transport_h {
    l4_port_t sport;
    l4_port_t dport;
    bit<32> rest;
}

header tcp_rest_h {
    bit<40> before;
    bit<8> flags;
    bit<48> after;
}

// In wire order. `tag` and `label` are never parsed: the pipeline adds them.
struct headers_t {
    macs_h macs;
    vlan_h tag;
    vlan_h vlan;
    ether_type_h ether_type;
    mpls_h label;
    ipv4_h ipv4;
    options_h options;
    transport_h transport;
    tcp_rest_h tcp;
}

// What rules read. A header that is absent reads as zeros, which an invalid header would not.
struct view_t {
    shape_t shape;
    bit<16> length;
    bit<1> group;      // The destination MAC address is multicast or broadcast.
    bit<16> eth_type;  // The first one, so TYPE_VLAN for a tagged frame.
    vid_t vid;
    bit<4> ihl;
    bit<6> dscp;
    bit<2> ecn;
    bit<2> ip_flags;
    bit<1> fragment;   // Any fragment, the first included.
    bit<1> later;      // A fragment with no transport header.
    bit<8> ttl;
    bit<8> proto;
    address_t src;
    address_t dst;
    l4_port_t sport;
    l4_port_t dport;
    bit<8> tcp_flags;
}

// Where a frame enters.
struct arrival_t {
    bit<1> in_rack;  // Otherwise `generation` is not set.
    generation_t generation;
    port_t port;
}

// What the tables have decided so far.
struct verdict_t {
    generation_t generation;
    class_t class;
    code_t sport_code;
    code_t dport_code;
    shard_kind_t shard_kind;
    vid_t shard_vid;
    bit<1> forward;  // Until an action sets this, the packet is dropped.
    port_t port;
    set_bits_t src_sets;
    set_bits_t dst_sets;
    pending_t pending;
    number_t number;  // For the next lookup: that of its table of sets or routes, or a port's slot.
}
