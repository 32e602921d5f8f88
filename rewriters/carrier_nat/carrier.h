/* One core's share of the carrier NATs.  docs/carrier-nat.md says what they do. */
#pragma once

#include "actions/actions.h"
#include "carrier_nat/dead_ends.h"
#include "carrier_nat/journal.h"
#include "carrier_nat/records.h"
#include "datapath/flow/export_record.h"
#include "packet/icmp_quote.h"

enum { CF_COUNTERS = 1 << 14, CF_MAX_KNOCKS = 1024, CF_LONGEST_QUOTE = 68 };

/* An unsolicited SYN that has yet to be refused. */
struct cf_knock {
    uint64_t serial; /* Of the program that `packet` points into. */
    uint32_t since;
    struct cf_packet packet;
    uint8_t frame[CF_IP + CF_LONGEST_QUOTE];
};

struct cf_carrier {
    struct cf_records records;
    const struct cf_carrier_config *configs[CF_MAX_TABLES]; /* By state: the catalog's. */
    /* While a chain has two generations, the other one's.  State stays if it fits either. */
    const struct cf_carrier_config *other_layouts[CF_MAX_TABLES];
    uint64_t version; /* Of that catalog. */
    cf_shard_set kept, frozen;
    uint32_t sweep_at;
    bool rechecking;     /* This pass also ends what no longer fits the layouts and shards. */
    bool found_misfits;  /* So another must: packets between its steps may have revived them. */
    _Atomic bool paused; /* No port is handed out until those that must rest are known. */
    uint64_t created, expired;
    uint32_t resting[CF_MAX_TABLES];
    uint64_t refused[CF_MAX_TABLES]; /* New flows that found no port, block or address. */
    uint32_t last_complaint;         /* That the table is full, in seconds. */
    cf_shard_set in_epoch;           /* Of PCP. */
    uint32_t epochs[CF_SHARDS];
    uint16_t counters[CF_COUNTERS]; /* For IP identification. */
    uint32_t knocks_added, knocks_taken;
    struct cf_knock knocks[CF_MAX_KNOCKS];
    uint32_t full_until; /* No sweep for room before this tick, since the last found nothing. */
    struct cf_dead_ends dead_ends;
    struct cf_journal journal;
};

/* What a carrier NAT's action has left for cf_spawn. */
enum cf_errand { CF_KEEP, CF_REFUSE, CF_SEND_AND_RELEASE, CF_RELAY_AND_RELEASE };

/* expiry.c */
struct cf_carrier *cf_carrier_create(uint32_t capacity, uint64_t seed);
void cf_carrier_destroy(struct cf_carrier *carrier);
/* Call it whenever the engine's catalog or its shards may have changed. */
void cf_carrier_follow(struct cf_engine *engine);
/* Looks at the next `count` records, or from the first if that is all.  Returns whether that
 * finished a pass over them all. */
bool cf_carrier_sweep(struct cf_engine *engine, uint32_t count);
/* Ends a record that is not alive, and all that only it kept so.  False if the log has no room. */
bool cf_release(struct cf_engine *engine, struct cf_record *record);
/* Ends a mapping or one of its records now, or as soon as its children have gone. */
void cf_cut_short(struct cf_engine *engine, struct cf_record *record);

/* mappings.c.  A tuple is a packet's key, with an ICMP identifier as the subscriber's port. */
struct cf_record *cf_find_alive(struct cf_engine *engine, const struct cf_carrier_config *config,
                                enum cf_kind kind, bool inbound, struct cf_key tuple);
/* What a packet's own end becomes, if it may pass.  Makes and renews nothing. */
bool cf_look_through(struct cf_engine *engine, const struct cf_carrier_config *config, bool inbound,
                     struct cf_key tuple, struct cf_endpoint *result);
/* The record for an outbound packet that has none.  Its first step must renew it. */
struct cf_record *cf_open(struct cf_engine *engine, const struct cf_carrier_config *config,
                          struct cf_key tuple, enum cf_verdict *why);
/* A lease for an outbound tuple that has none, on the `wish` if it needs a port and that is free.
 * The caller must set its expiry. */
struct cf_record *cf_open_lease(struct cf_engine *engine, const struct cf_carrier_config *config,
                                struct cf_key tuple, uint32_t wish, enum cf_verdict *why);
/* A record that another rewriter had, under the parents that have come before it.  The caller must
 * set its expiry.  NULL with CF_UNDECIDED if it has no place here. */
struct cf_record *cf_reopen(struct cf_engine *engine, const struct cf_carrier_config *config,
                            enum cf_kind kind, struct cf_key tuple, struct cf_endpoint public,
                            enum cf_verdict *why);

/* fates.c: whether a NAT with these settings would make the same mapping. */
bool cf_mapping_fits(const struct cf_engine *engine, const struct cf_record *mapping,
                     const struct cf_carrier_config *config);

/* import.c.  False for a record that need not move. */
bool cf_describe_record(const struct cf_engine *engine, const struct cf_record *record,
                        struct cf_moved *item);
/* Returns CF_UNDECIDED, or why there is no room for it. */
enum cf_verdict cf_adopt_record(struct cf_engine *engine, uint16_t state,
                                const struct cf_moved *item);

/* ports.c.  Fills in the public end and holder of a mapping that is about to be added.  Returns
 * CF_UNDECIDED, or why there is no port. */
enum cf_verdict cf_choose_port(struct cf_engine *engine, const struct cf_carrier_config *config,
                               struct cf_record *mapping, uint32_t wish);
/* Likewise for just this port. */
enum cf_verdict cf_claim_port(struct cf_engine *engine, const struct cf_carrier_config *config,
                              struct cf_record *mapping, struct cf_endpoint end);
/* Keeps a port that an earlier rewriter had handed out from being used for so many ticks, if
 * the table has room. */
void cf_rest_port(struct cf_engine *engine, const struct cf_carrier_config *config, uint32_t proto,
                  struct cf_endpoint end, uint32_t ticks);

/* packets.c */
int cf_carry(struct cf_engine *engine, struct cf_packet *packet, bool inbound);
void cf_carry_on(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink);

/* icmp_errors.c */
int cf_carry_error(struct cf_engine *engine, const struct cf_carrier_config *config,
                   struct cf_packet *packet, bool inbound);

/* icmp_reject.c */
void cf_send_refusal(struct cf_engine *engine, const struct cf_packet *packet,
                     struct cf_sink *sink);
void cf_note_knock(struct cf_engine *engine, const struct cf_packet *packet);
void cf_answer_knocks(struct cf_engine *engine, struct cf_sink *sink);

/* pcp.c */
int cf_take_request(struct cf_engine *engine, struct cf_packet *packet);
void cf_answer_request(struct cf_engine *engine, const struct cf_packet *packet,
                       struct cf_sink *sink);

/* Each generation's packets are translated by its own settings. */
CF_INLINE const struct cf_carrier_config *cf_layout_at(const struct cf_engine *engine,
                                                       const struct cf_node *node)
{
    return engine->carrier ? node->action.config : NULL;
}

/* The subscriber's end of a tuple: its source going out, and its destination coming in. */
CF_INLINE struct cf_endpoint cf_own_end(struct cf_key tuple, bool inbound)
{
    return (struct cf_endpoint){__builtin_bswap32((uint32_t)(tuple.addresses >> 32 * inbound)),
                                __builtin_bswap16((uint16_t)(tuple.rest >> 16 * inbound))};
}

CF_INLINE struct cf_key cf_with_own_end(struct cf_key tuple, bool inbound, struct cf_endpoint end)
{
    tuple.addresses &= ~((uint64_t)UINT32_MAX << 32 * inbound);
    tuple.addresses |= (uint64_t)__builtin_bswap32(end.address) << 32 * inbound;
    tuple.rest &= ~((uint64_t)UINT16_MAX << 16 * inbound);
    tuple.rest |= (uint64_t)__builtin_bswap16((uint16_t)end.port) << 16 * inbound;
    return tuple;
}

CF_INLINE struct cf_endpoint cf_inside_of(const struct cf_record *record)
{
    return cf_own_end(record->keys[0], false);
}

CF_INLINE struct cf_endpoint cf_public_of(const struct cf_record *record)
{
    return cf_own_end(record->keys[1], true);
}

CF_INLINE struct cf_record *cf_record_at(const struct cf_engine *engine, uint32_t number)
{
    return &engine->carrier->records.all[number];
}

CF_INLINE uint64_t cf_time_of(const struct cf_engine *engine, uint32_t tick)
{
    return engine->time - (uint64_t)(engine->now - tick) * (1000 / CF_TICKS_PER_SECOND);
}

/* Whether a whole packet is long enough to be fragmented on its way, and may be. */
CF_INLINE bool cf_may_be_cut(const uint8_t *frame, uint32_t length)
{
    return length > CF_IP + 576 && !(frame[CF_IP_FRAGMENT] & CF_IP_DF >> 8);
}

/* For a translated outbound frame.  The shards that share an address each have their own numbers.
 */
CF_INLINE uint16_t cf_fresh_identification(struct cf_carrier *carrier,
                                           const struct cf_carrier_config *config, uint32_t shard,
                                           const uint8_t *frame)
{
    struct cf_key peers = {cf_load64(frame + CF_IP_ADDRESSES), shard << 8 | frame[CF_IP_PROTO]};
    uint64_t hash = cf_index_hash(&carrier->records.index, peers);
    uint32_t count = carrier->counters[(hash >> 32) % CF_COUNTERS]++ + (uint32_t)(hash >> 16);
    return (uint16_t)(count * config->deal.row_count + cf_row_of(config, shard));
}

CF_INLINE void cf_set_identification(uint8_t *frame, uint16_t identification)
{
    uint16_t word = __builtin_bswap16(identification);
    cf_patch_header(frame, (cf_load16(frame + CF_IP_ID) ^ 0xffffU) + word);
    cf_store16(frame + CF_IP_ID, word);
}

/* The ICMP errors that are translated.  A redirect or a source quench is not. */
CF_INLINE bool cf_is_error(uint8_t type)
{
    return type == 3 || type == 11 || type == 12;
}
