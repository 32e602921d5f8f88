/* What DPDK's drivers do differently, and do not say in their device's capabilities. */
#pragma once

#include <stdbool.h>

/* How a NIC's parser treats a classified frame, which has a VLAN tag and then an MPLS label. */
enum cf_mpls_parsing {
    /* A rule on the VLAN tag matches, whatever follows the tag. */
    CF_MATCHES_TAG,
    /* It skips the label.  A rule matches only if it names the IP protocol that follows. */
    CF_SKIPS_LABEL,
    /* Its rules and its RSS need IP right after the tag, so every such frame goes to queue 0. */
    CF_STOPS_AT_LABEL,
};

struct cf_driver {
    const char *name;
    enum cf_mpls_parsing mpls;
    /* It is software that copies frames.  So it frees a buffer as it sends it, where a NIC keeps it
     * until its descriptor is needed again, and it needs no memory that DPDK has mapped for DMA. */
    bool copies;
};

/* A driver that is not listed is taken for an ordinary NIC's.  `name` must outlast the result. */
struct cf_driver cf_driver_named(const char *name);
