/* Carries a connection to the next owner of its shard.  docs/formats.md gives the bytes. */
#include "conntrack/tcp.h"

enum { CATCH_UPS = 8 }; /* Each side may need one for its data and one for its ACKs, twice over. */

/* What an item holds besides the key, the phase and the flags.  The highest byte that each side may
 * send follows from the other side's numbers. */
struct details {
    uint32_t sent[2], widest[2]; /* These lie in the place of a second key. */
    uint32_t acknowledged[2];    /* The rest lie in `extra`. */
    uint8_t sides[2], scales, unused;
};

_Static_assert(sizeof(struct details) == sizeof(struct cf_key) + 12, "it fills both places");

struct cf_export_record cf_connection_export(const struct cf_engine *engine,
                                             const struct cf_record *connection)
{
    const struct cf_tcp_history *history = cf_history_of(engine->conntrack, connection);
    struct cf_export_record item = {.keys = {connection->key},
                                    .ticks = connection->expires - engine->now,
                                    .id = cf_table_of(connection),
                                    .kind = CF_TRACKED_CONNECTION,
                                    .phase = connection->phase,
                                    .flags = connection->flags,
                                    .shard = (uint8_t)cf_connection_shard(connection->key)};
    if (cf_key_proto(connection->key) != CF_TCP) {
        return item;
    }
    struct details details = {.scales = connection->scales};
    for (int side = 0; side < 2; side++) {
        details.sent[side] = connection->sides[side].sent;
        details.widest[side] = connection->sides[side].widest;
        details.acknowledged[side] = connection->sides[side].acknowledged;
        details.sides[side] = history->sides[side];
    }
    memcpy(&item.keys[1], &details, sizeof item.keys[1]);
    memcpy(item.extra, details.acknowledged, sizeof item.extra);
    return item;
}

static void read_details(const struct cf_export_record *item, struct cf_record *draft,
                         struct cf_tcp_history *history)
{
    struct details details;
    memcpy(&details, &item->keys[1], sizeof item->keys[1]);
    memcpy((uint8_t *)&details + sizeof item->keys[1], item->extra, sizeof item->extra);
    for (int side = 0; side < 2; side++) {
        uint32_t allowed = details.sent[side];
        if (details.sides[!side] & CF_HAS_ACKNOWLEDGED) {
            allowed = cf_later_of(details.acknowledged[!side] + details.widest[!side], allowed);
        }
        draft->sides[side] = (struct cf_tcp_side){details.sent[side], allowed, details.widest[side],
                                                  details.acknowledged[side]};
        history->sides[side] = details.sides[side];
    }
    draft->scales = details.scales;
    draft->flags |= CF_LAST_WAS_NEWEST;
    history->catch_ups = CATCH_UPS;
}

enum cf_verdict cf_connection_import(struct cf_engine *engine, uint16_t table,
                                     const struct cf_export_record *item)
{
    struct cf_conntrack *conntrack = engine->conntrack;
    if (!conntrack || table >= CF_MAX_TABLES || !conntrack->loaded[table]) {
        return CF_UNDECIDED; /* No program here has a use for it. */
    }
    struct cf_record draft = {.key = item->keys[0],
                              .expires = engine->now + item->ticks,
                              .kind = CF_TRACKED_CONNECTION,
                              .phase = item->phase,
                              .flags = item->flags};
    struct cf_tcp_history history = {0};
    draft.key.rest = draft.key.rest % (1ULL << 48) | cf_connection_space(table, 0);
    if (cf_key_proto(draft.key) != CF_TCP) {
        draft.opened = engine->now;
    } else if (item->phase % 16 < CF_TCP_STATE_COUNT) {
        read_details(item, &draft, &history);
    } else {
        return CF_UNDECIDED;
    }
    struct cf_record *earlier = cf_store_find(&conntrack->store, draft.key);
    if (earlier) {
        cf_store_remove(&conntrack->store, earlier);
    }
    if (!cf_store_can_spare(&conntrack->store, table, 1)) {
        return CF_DROP_TABLE_FULL;
    }
    cf_connection_insert(conntrack, &draft, &history);
    return CF_UNDECIDED;
}
