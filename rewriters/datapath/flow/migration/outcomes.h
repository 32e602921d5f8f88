/* What a change of program would do to one flow or NAT mapping. */
#pragma once

#include "datapath/engine.h"

enum cf_fate {
    CF_SURVIVES,
    CF_ENDS,
    CF_ENDS_NEEDLESSLY, /* The new program could still hand out its public address and port. */
};

struct cf_record;
struct cf_succession;

/* carrier_nat/fates.c: for a live record of kind CF_MAPPING.  `next` is not in the catalog, but its
 * tables have the numbers that they would get there.  It changes nothing. */
enum cf_fate cf_fate_of_mapping(const struct cf_engine *engine, const struct cf_record *mapping,
                                const struct cf_program *next);

/* carrier_nat/paths.c: for a mapping that would survive, or one of its peers or connections. */
enum cf_fate cf_fate_of_path(const struct cf_succession *succession,
                             const struct cf_record *record);
