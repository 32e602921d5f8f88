// What only a rack uses. `chainfold serve` fills these tables; a compile's entries leave them empty.

const bit<16> TYPE_SLOW_PROTOCOLS = 0x8809;  // LACP's.
const bit<8> PROTO_UDP = 17;
const vid_t VID_BEACON = 0x200;      // On a rewriter's link.
const vid_t VID_AGENTS_OWN = 0x800;  // On the agent's link, the first id that is no twin's.

typedef bit<2> colour_t;  // A meter's verdict.
const colour_t GREEN = 0;

// It starts as zeros.
struct rack_t {
    number_t chain;   // That the frame enters or leaves: its first slot, plus 1. 0 if there is none.
    bit<1> decided;   // No chain is to see the frame.
    bit<1> one_port;  // It is for just the port that the verdict names, and not for that port's bundle.
    number_t station_slot;  // If it enters by a range of VLANs: that port's slot, and its own VLAN.
    vid_t station_vid;
}

#include "flow.p4"
#include "agent.p4"
#include "stations.p4"
#include "ports.p4"
#include "filters.p4"
#include "routes.p4"
#include "links.p4"
