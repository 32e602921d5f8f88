/* One core's state for all carrier NATs.  docs/carrier-nat.md says what they do. */
#pragma once

#include "actions/actions.h"
#include "carrier_nat/held_table.h"
#include "carrier_nat/journal.h"
#include "carrier_nat/keys.h"
#include "datapath/flow/export_record.h"
#include "packet/icmp_quote.h"

enum { CF_ID_COUNTERS = 1 << 14, CF_MAX_HELD_SYNS = 1024, CF_FAILED_SEARCHES = 1024 };
enum { CF_NEVER_FRAGMENTED = CF_IP + 576 }; /* Every path carries a frame of this length whole. */
enum { CF_LONGEST_QUOTE = 68 };             /* An IP header with options, and eight bytes more. */

/* An unsolicited SYN, kept until it is time to refuse it. */
struct cf_held_syn {
    uint64_t serial; /* The serial number of the program that `packet` points into. */
    uint32_t since;
    struct cf_packet packet;
    uint8_t frame[CF_IP + CF_LONGEST_QUOTE];
};

/* A search for a port or an address that found none.  It is remembered so that refusing the same
 * subscriber again costs one lookup, and not another search. */
struct cf_failed_search {
    struct cf_key search;
    uint64_t conditions; /* The search is not repeated for as long as these stay the same. */
};

/* What one shard has taken of a NAT's pool, in use or in hold-down.  Forwards and deterministic
 * ranges are not counted. */
struct cf_shard_use {
    uint64_t ports[CF_PROTOCOLS], blocks;
};

/* Arrays of CF_MAX_TABLES are indexed by a NAT's state table. */
struct cf_carrier {
    struct cf_store records;
    const struct cf_carrier_config *configs[CF_MAX_TABLES]; /* From the catalog. */
    /* While a chain has two generations, the other one's.  State stays if it fits either. */
    const struct cf_carrier_config *other_configs[CF_MAX_TABLES];
    /* The generation that filters by address, if there are two and the other does not. */
    const struct cf_carrier_config *stricter_configs[CF_MAX_TABLES];
    cf_shard_set kept, frozen;
    _Atomic bool paused;  /* No port is handed out until those in hold-down are known. */
    uint32_t full_logged; /* The period in which a full table was last logged. */

    struct cf_hold *held_table;     /* It has a slot for each record.  NULL if there is none. */
    const _Atomic uint32_t *chains; /* Each NAT's chain, for the held-port table. */
    uint32_t held_ports[CF_MAX_TABLES];

    /* Statistics, which the control thread reads. */
    uint64_t ports[CF_MAX_TABLES][CF_PROTOCOLS]; /* In use or in hold-down. */
    uint64_t refused[CF_MAX_TABLES]; /* New flows that found no port, block or address. */
    struct cf_shard_use use[CF_MAX_TABLES][CF_SHARDS];

    cf_shard_set in_epoch; /* The shards whose PCP epoch has started, at the tick in `epochs`. */
    uint32_t epochs[CF_SHARDS];
    uint16_t id_counters[CF_ID_COUNTERS]; /* For the identification field of IP. */
    uint32_t syns_added, syns_taken;
    struct cf_held_syn held_syns[CF_MAX_HELD_SYNS];
    struct cf_failed_search failed_searches[CF_FAILED_SEARCHES]; /* A cache, by hash. */
    struct cf_journal journal;
};

/* What cf_carrier_finish is to do with a packet. */
enum cf_carrier_deferred {
    CF_KEEP,   /* Nothing: the packet is a fragment, and has been copied into the fragment cache. */
    CF_REFUSE, /* Answer it with an ICMP error. */
    CF_SEND_AND_RELEASE,  /* Send this first fragment, and then those that waited for it. */
    CF_RELAY_AND_RELEASE, /* The same, but from the rendezvous to the mapping's shard. */
};

/* config.c */
cf_prepare_fn cf_prepare_carrier_nat;

/* expiry.c */
struct cf_carrier *cf_carrier_create(struct cf_engine *engine, uint32_t capacity, uint64_t seed);
void cf_carrier_destroy(struct cf_carrier *carrier);
/* Takes on the engine's catalog and shards.  Call it whenever they may have changed. */
void cf_carrier_follow(struct cf_engine *engine);
/* Ends a record if it is dead, and then any that only it kept alive.  A record whose end must be
 * logged stays while the journal is full. */
void cf_carrier_release(struct cf_engine *engine, struct cf_record *record);
/* Ends a record now, or as soon as its children have gone. */
void cf_carrier_end_now(struct cf_engine *engine, struct cf_record *record);

/* listeners.c */
void cf_carrier_subscribe(struct cf_store *records);
/* Whether the NAT log gets a line when the record is created or deleted.  Neither may then be done
 * unless the journal has room. */
bool cf_is_logged(const struct cf_engine *engine, const struct cf_record *record);

/* mappings.c.  Returns the tuple's live record of this kind, and releases a dead one. */
struct cf_record *cf_find_alive(struct cf_engine *engine, const struct cf_carrier_config *config,
                                enum cf_kind kind, bool inbound, struct cf_key tuple);
/* Whether a packet may pass, and if so what its own end becomes.  Makes and renews nothing. */
bool cf_carrier_peek(struct cf_engine *engine, const struct cf_carrier_config *config, bool inbound,
                     struct cf_key tuple, struct cf_endpoint *result);
/* Makes the record for an outbound packet that has none.  The caller must then track the packet,
 * which sets the expiry. */
struct cf_record *cf_carrier_open(struct cf_engine *engine, const struct cf_carrier_config *config,
                                  struct cf_key tuple, enum cf_verdict *why);
/* Notes whom a UDP or ICMP mapping has just sent to, if the NAT's other generation will filter by
 * address.  Without that, the change of generation would lose the replies that are under way. */
void cf_carrier_learn_peer(struct cf_engine *engine, const struct cf_carrier_config *config,
                           struct cf_key tuple, const struct cf_record *mapping);
/* Makes a lease for an outbound tuple that has none.  A new mapping gets the port `wish` if that
 * is free.  The caller must set the lease's expiry. */
struct cf_record *cf_carrier_open_lease(struct cf_engine *engine,
                                        const struct cf_carrier_config *config, struct cf_key tuple,
                                        uint32_t wish, enum cf_verdict *why);
/* Checks the limits on a new tunnel.  Returns its subscriber, paired with an address, or NULL. */
struct cf_record *cf_carrier_admit_tunnel(struct cf_engine *engine,
                                          const struct cf_carrier_config *config,
                                          struct cf_key tuple, enum cf_verdict *why);
/* Makes a record that another rewriter had, under parents that have already been restored.  The
 * caller must set its expiry.  Returns NULL with CF_UNDECIDED if it has no place here. */
struct cf_record *cf_carrier_restore(struct cf_engine *engine,
                                     const struct cf_carrier_config *config, enum cf_kind kind,
                                     struct cf_key tuple, struct cf_endpoint public,
                                     enum cf_verdict *why);

/* impact.c.  Whether a NAT with these settings would make the same mapping. */
bool cf_mapping_fits(const struct cf_engine *engine, const struct cf_record *mapping,
                     const struct cf_carrier_config *config);

/* export.c.  Returns false for a record that need not move. */
bool cf_carrier_export(const struct cf_engine *engine, const struct cf_record *record,
                       struct cf_export_record *item);
/* Returns CF_UNDECIDED, or why there is no room for it. */
enum cf_verdict cf_carrier_import(struct cf_engine *engine, uint16_t state,
                                  const struct cf_export_record *item);

/* ports.c.  Finds the subscriber or slice that has this key, or adds it with this expiry. */
struct cf_record *cf_find_or_add(struct cf_store *records, struct cf_key key, enum cf_kind kind,
                                 uint32_t shard, uint32_t expires);
/* Fills in the public end and holder of a mapping that is about to be added.  Returns
 * CF_UNDECIDED, or why there is no port. */
enum cf_verdict cf_choose_port(struct cf_engine *engine, const struct cf_carrier_config *config,
                               struct cf_record *mapping, uint32_t wish);
/* Gives a subscriber a public address, unless it must stay on the one that it has.  Returns false
 * if there is none. */
bool cf_pair_subscriber(struct cf_engine *engine, const struct cf_carrier_config *config,
                        struct cf_record *subscriber);
/* The endpoint that cf_choose_port would try first for the mapping with this outbound key. */
struct cf_endpoint cf_likely_port(struct cf_engine *engine, const struct cf_carrier_config *config,
                                  const struct cf_record *subscriber, struct cf_key key);
/* As cf_choose_port, but for the one endpoint `end`. */
enum cf_verdict cf_claim_port(struct cf_engine *engine, const struct cf_carrier_config *config,
                              struct cf_record *mapping, struct cf_endpoint end);
/* Holds down a port that an earlier rewriter handed out, for so many ticks, if the store has
 * room. */
void cf_hold_down_port(struct cf_engine *engine, const struct cf_carrier_config *config,
                       uint32_t proto, struct cf_endpoint end, uint32_t ticks);

/* prefetch.c.  `set` has the outbound plain frames that are about to open flows. */
void cf_carrier_prefetch(struct cf_engine *engine, const struct cf_carrier_config *config,
                         uint8_t *const *frames, cf_set set);

/* packets.c */
cf_apply_fn cf_carrier_nat;
cf_spawn_fn cf_carrier_finish;
/* Drops a packet, and answers it if the reason calls for that.  Returns the action's result. */
int cf_carrier_refuse(struct cf_engine *engine, struct cf_packet *packet, enum cf_verdict why);

/* icmp_errors.c */
int cf_carrier_translate_error(struct cf_engine *engine, const struct cf_carrier_config *config,
                               struct cf_packet *packet, bool inbound);

/* icmp_reject.c */
cf_spawn_fn cf_send_refusal;
void cf_hold_syn(struct cf_engine *engine, const struct cf_packet *packet);
void cf_reject_held_syns(struct cf_engine *engine, struct cf_sink *sink);

/* pcp.c */
cf_apply_fn cf_pcp_receive;
cf_spawn_fn cf_pcp_respond;

/* The settings of the NAT at a node, so that each generation's packets are translated by its
 * own.  NULL if this core has no carrier state yet. */
CF_INLINE const struct cf_carrier_config *cf_carrier_config_at(const struct cf_engine *engine,
                                                               const struct cf_node *node)
{
    return engine->carrier ? node->action.config : NULL;
}

CF_INLINE struct cf_record *cf_record_at(const struct cf_engine *engine, uint32_t number)
{
    return &engine->carrier->records.all[number];
}

/* Whether it is a port in hold-down, or a block in hold-down that an earlier rewriter gave out. */
CF_INLINE bool cf_is_held_down(const struct cf_record *record)
{
    return record->kind == CF_HELD_PORT || (record->kind == CF_BLOCK && !record->parent);
}

/* Follows a record's parents up to the one of this kind, which may be the record itself. */
CF_INLINE struct cf_record *cf_ancestor(const struct cf_engine *engine,
                                        const struct cf_record *record, enum cf_kind kind)
{
    struct cf_record *found = cf_record_at(engine, cf_number_of(&engine->carrier->records, record));
    while (found->kind != kind) {
        found = cf_record_at(engine, found->parent);
    }
    return found;
}

/* Whether a whole packet is long enough to be fragmented on its way, and may be. */
CF_INLINE bool cf_may_be_fragmented(const uint8_t *frame, uint32_t length)
{
    return length > CF_NEVER_FRAGMENTED && !(frame[CF_IP_FRAGMENT] & CF_IP_DF >> 8);
}

/* A new IP identification for a translated outbound frame.  The shards that share a public
 * address use disjoint numbers. */
CF_INLINE uint16_t cf_fresh_identification(struct cf_carrier *carrier,
                                           const struct cf_carrier_config *config, uint32_t shard,
                                           const uint8_t *frame)
{
    struct cf_key peers = {cf_load64(frame + CF_IP_ADDRESSES), shard << 8 | frame[CF_IP_PROTO]};
    uint64_t hash = cf_secret_hash(&carrier->records.index, peers);
    uint32_t count = carrier->id_counters[(hash >> 32) % CF_ID_COUNTERS]++ + (uint32_t)(hash >> 16);
    return (uint16_t)(count * config->ownership.row_count + cf_row_of(config, shard));
}

CF_INLINE void cf_set_identification(uint8_t *frame, uint16_t identification)
{
    uint16_t word = __builtin_bswap16(identification);
    cf_patch_header(frame, (cf_load16(frame + CF_IP_ID) ^ 0xffffU) + word);
    cf_store16(frame + CF_IP_ID, word);
}
