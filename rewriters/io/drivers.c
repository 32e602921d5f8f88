#include "io/drivers.h"

#include <string.h>

/* ice, mlx5 and bnxt need no entry.  rte_flow.c allows for bnxt, which has no rules for queue 0. */
static const struct cf_driver DRIVERS[] = {
    {"net_i40e", .mpls = CF_SKIPS_LABEL},
    {"net_ixgbe", .mpls = CF_STOPS_AT_LABEL},
    {"net_ixgbe_vf", .mpls = CF_STOPS_AT_LABEL},
    {"net_e1000_igb", .mpls = CF_STOPS_AT_LABEL},
    {"net_e1000_igb_vf", .mpls = CF_STOPS_AT_LABEL},
    {"net_af_packet", .copies = true},
    {"net_null", .copies = true},
    {"net_pcap", .copies = true},
    {"net_tap", .copies = true},
};

struct cf_driver cf_driver_named(const char *name)
{
    for (size_t n = 0; n < sizeof DRIVERS / sizeof *DRIVERS; n++) {
        if (strcmp(DRIVERS[n].name, name) == 0) {
            return DRIVERS[n];
        }
    }
    return (struct cf_driver){name, .mpls = CF_MATCHES_TAG};
}
