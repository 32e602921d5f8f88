// Every table's size. The synthesizer reads them from here too.
// A table holds both generations during a change, so a program should fill half of it at most.

#ifdef TOFINO // Chosen to fill its twelve stages, by the estimate in docs/targets.md.
const bit<32> RETURNS_SIZE = 4096;
const bit<32> FRAMES_SIZE = 1024;
const bit<32> SHARDS_SIZE = 4096;
const bit<32> FATES_SIZE = 4096;
const bit<32> PORT_RANGES_SIZE = 512;
const bit<32> ACL_1_SIZE = 13824;
const bit<32> ROUTES_1_SIZE = 4096;
const bit<32> ACL_2_SIZE = 1536;
const bit<32> ROUTES_2_SIZE = 4096;
const bit<32> ACL_3_SIZE = 1536;
const bit<32> ROUTES_3_SIZE = 4096;
#else
const bit<32> RETURNS_SIZE = 16384;
const bit<32> FRAMES_SIZE = 8192;
const bit<32> SHARDS_SIZE = 32768;
const bit<32> FATES_SIZE = 8192;
const bit<32> PORT_RANGES_SIZE = 16384;
const bit<32> ACL_1_SIZE = 65536;
const bit<32> ROUTES_1_SIZE = 262144;
const bit<32> ACL_2_SIZE = 65536;
const bit<32> ROUTES_2_SIZE = 262144;
const bit<32> ACL_3_SIZE = 65536;
const bit<32> ROUTES_3_SIZE = 262144;

// These are a rack's alone. All its chains and both generations share them.
const bit<32> PORTS_SIZE = 4096;
const bit<32> SLOTS_SIZE = 128;
const bit<32> BLOCKS_SIZE = 131072;
const bit<32> FLOWSPEC_SIZE = 16384;
const bit<32> SETS_SIZE = 262144;
const bit<32> LIVE_ROUTES_SIZE = 262144;
const bit<32> NEXT_HOPS_SIZE = 4096;
const bit<32> NEXT_HOP_BUCKETS_SIZE = 65536;
const bit<32> LINKS_SIZE = 512;
const bit<32> BUNDLE_BUCKETS_SIZE = 8192;
const bit<32> AGENT_PATH_SIZE = 2048;
const bit<32> AGENT_METERS_SIZE = 2048;
const bit<32> STATIONS_SIZE = 65536;
#endif
