/* Counts each host's flows, so that one host cannot take all of a NAPT's ports or records.
 *
 * A flow is counted twice: for its host, and for its host and remote endpoint together.
 */
#pragma once

#include "datapath/flow/tally.h"

struct cf_host_quota {
    struct cf_tally tally;
    bool limited[CF_MAX_NAT_RULES]; /* Whether a rule's flows are counted. */
};

/* Makes room for all flows of the store, even if each is of another host, and starts to count
 * them. */
bool cf_host_quota_init(struct cf_host_quota *hosts, struct cf_store *flows);

/* Learns which rules of a new catalog limit their hosts.  Returns whether any does. */
bool cf_host_quota_follow(struct cf_host_quota *hosts, const struct cf_catalog *catalog);

/* Counts a deleted flow out, and any other in if its rule has a limit and it is not counted yet. */
cf_listener cf_host_quota_count;

/* Whether the host of a new flow with these keys already has its share of records or of ports. */
bool cf_host_quota_reached(const struct cf_engine *engine, struct cf_key forward,
                           struct cf_key reply, const struct cf_nat_rule *rule);

/* Starts to fetch the counts of a flow with these keys. */
void cf_host_quota_prefetch(const struct cf_engine *engine, struct cf_key forward,
                            struct cf_key reply);
