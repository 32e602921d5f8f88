/* Connection tracking, with the states that Linux gives: see docs/stateful-firewall.md.
 *
 * TRACK finds a packet's connection, checks the packet against it, and leaves by the output of its
 * state.  It makes nothing.  COMMIT, which follows the rules that accept a NEW packet, makes the
 * connection.  Each core keeps its connections in a flow store of their own, so they take no NAT's
 * memory, and a connection is one record of kind CF_TRACKED_CONNECTION, with the key of keys.h.
 *
 * Nothing is ever evicted.  Instead a new connection is refused if it would pass one of these:
 *
 *   - the table's capacity, and its opener's share of that;
 *   - half of the capacity, for the unconfirmed connections that one side of the firewall has
 *     opened, and its opener's share of that half.
 *
 * A connection is confirmed by TCP's handshake, or by traffic that has been answered and still goes
 * on two seconds after it began.  So a flood with forged sources leaves the other side its room.
 */
#pragma once

#include "actions/actions.h"
#include "conntrack/fragments.h"
#include "conntrack/keys.h"
#include "datapath/flow/export_record.h"
#include "datapath/flow/tally.h"

/* Bits of a connection's `flags`.  Rewriters exchange them when shards move. */
enum {
    CF_OPENED_INBOUND = 1,
    CF_REPLIED = 2,
    CF_CONFIRMED = 4,
    CF_STEADY = 8,           /* The fast path may take its packets. */
    CF_UNACKNOWLEDGED = 16,  /* TCP: the inside has data in flight; the next bit, the outside. */
    CF_LAST_WAS_NEWEST = 64, /* TCP: its history's `last_end` is stale: the side's `sent` has it. */
    CF_PICKED_UP = 128,      /* TCP: it was first seen in mid-stream, so its scales are unknown. */
};

enum { CF_CONFIRMING_TICKS = 2 * CF_TICKS_PER_SECOND };

/* What the fast path does not need of a TCP connection. */
struct cf_tcp_history {
    uint32_t
        last_end; /* These four are of the last ACK, or the last packet that was passed over. */
    uint16_t last_window;
    uint8_t last_scale, last_options;
    uint8_t sides[2];  /* Bits of tcp.h, by direction. */
    uint8_t catch_ups; /* How often its windows may yet jump ahead, because its shard has moved. */
};

enum { CF_REFUSED_FULL, CF_REFUSED_UNCONFIRMED, CF_REFUSED_HOST, CF_REFUSALS };

struct cf_conntrack {
    struct cf_store store;
    struct cf_tcp_history *histories; /* By record number. */
    /* Guesses that spare a packet the second search when it meets both a firewall and a NAT: the
     * NAT's record by the connection's number, and the reverse.  See links.h. */
    uint32_t *translations, *connections;
    struct cf_tally hosts; /* Each opener's connections, and its unconfirmed ones. */
    uint32_t unconfirmed[CF_MAX_TABLES][2]; /* By the direction of the first packet. */
    uint8_t loaded[CF_MAX_TABLES]; /* A bit for each shard source that a program has for it. */
    uint64_t refused[CF_MAX_TABLES][CF_REFUSALS]; /* Packets, for the statistics. */
    cf_shard_set kept;                /* The engine's, when the store last followed it. */
    struct cf_gathering gathering[2]; /* By direction. */
};

/* Returns NULL if there is no memory.  No NAT's store may have a greater capacity. */
struct cf_conntrack *cf_conntrack_create(struct cf_engine *engine, uint32_t capacity,
                                         uint64_t seed);
void cf_conntrack_destroy(struct cf_conntrack *conntrack);

/* After a change of programs or of shards, has the sweep end what no longer belongs here. */
void cf_conntrack_follow(struct cf_engine *engine);

/* The live connection that has this key, or NULL. */
struct cf_record *cf_connection_find(struct cf_engine *engine, struct cf_key key);

/* Stores a connection whose key is absent.  Returns CF_UNDECIDED, or why it is refused. */
enum cf_verdict cf_connection_add(struct cf_engine *engine,
                                  const struct cf_conntrack_config *config,
                                  const struct cf_record *draft,
                                  const struct cf_tcp_history *history);

/* As cf_connection_add, with no quota.  There must be room. */
void cf_connection_insert(struct cf_conntrack *conntrack, const struct cf_record *draft,
                          const struct cf_tcp_history *history);

/* Sets CF_CONFIRMED, which no other code may do to a stored connection. */
void cf_connection_confirm(struct cf_conntrack *conntrack, struct cf_record *connection);

CF_INLINE struct cf_tcp_history *cf_history_of(const struct cf_conntrack *conntrack,
                                               const struct cf_record *connection)
{
    return &conntrack->histories[connection - conntrack->store.all];
}

/* Whether a record of the store is a live connection in a shard that this core owns. */
CF_INLINE bool cf_serves_connection(const struct cf_engine *engine, const struct cf_record *record)
{
    return record->kind == CF_TRACKED_CONNECTION && !cf_has_expired(record, engine->now) &&
           engine->owned >> cf_connection_shard(record->key) & 1;
}

CF_INLINE bool cf_is_reply(const struct cf_record *connection, bool inbound)
{
    return inbound != (connection->flags & CF_OPENED_INBOUND);
}

/* export.c.  `table` is this rewriter's number for the item's. */
struct cf_export_record cf_connection_export(const struct cf_engine *engine,
                                             const struct cf_record *connection);
enum cf_verdict cf_connection_import(struct cf_engine *engine, uint16_t table,
                                     const struct cf_export_record *item);

/* packets.c */
cf_apply_fn cf_track, cf_commit;

/* reflexive.c: the same two for Cisco's reflexive lists, on the core that has the shard. */
cf_apply_fn cf_evaluate, cf_reflect;
