/* ESP and GRE through a carrier NAT.  tunnels.c explains requests, tunnels and homes. */
#pragma once

#include "carrier_nat/carrier.h"
#include "datapath/flow/migration/migration.h"

CF_INLINE bool cf_is_tunnelled(const struct cf_carrier_config *config, uint32_t proto)
{
    return (proto == CF_ESP || proto == CF_GRE) && config->max_tunnels;
}

/* Whether it is a tunnel or a request for one.  The functions below take either. */
CF_INLINE bool cf_is_of_tunnel(const struct cf_record *record)
{
    return record->kind == CF_TUNNEL || record->kind == CF_TUNNEL_REQUEST;
}

CF_INLINE uint32_t cf_tunnel_subscriber(const struct cf_record *record)
{
    return record->kind == CF_TUNNEL ? record->tunnel.address
                                     : cf_own_end(record->key, false).address;
}

CF_INLINE uint32_t cf_tunnel_public(const struct cf_record *record)
{
    return record->kind == CF_TUNNEL ? cf_own_end(record->key, false).address
                                     : record->tunnel.address;
}

CF_INLINE uint32_t cf_tunnel_remote(const struct cf_record *record)
{
    return cf_own_end(record->key, true).address;
}

/* Whether a NAT with these settings could make the same record. */
bool cf_tunnel_fits(const struct cf_engine *engine, const struct cf_record *record,
                    const struct cf_carrier_config *config);

/* For a live record of kind CF_TUNNEL.  It changes nothing. */
enum cf_impact cf_impact_on_tunnel(const struct cf_engine *engine, const struct cf_record *tunnel,
                                   const struct cf_migration *migration,
                                   const struct cf_program *next);

/* The shard that keeps a public address's tunnels, or CF_SHARDS if that is not in the pool. */
uint32_t cf_home_shard(const struct cf_carrier_config *config, uint32_t public);

/* Finds what the subscriber's end of `tuple` becomes.  `packet` has that tuple, or is an ICMP error
 * about a packet with the opposite one.  Returns 0 once `*address` is set, and otherwise the
 * action's result. */
int cf_follow_tunnel(struct cf_engine *engine, const struct cf_carrier_config *config,
                     struct cf_packet *packet, bool inbound, struct cf_key tuple,
                     uint32_t *address);

/* As cf_carrier_import. */
enum cf_verdict cf_tunnel_import(struct cf_engine *engine, const struct cf_carrier_config *config,
                                 const struct cf_export_record *item);
