/* One core's connections: their store and their quotas. */
#include "conntrack/connections.h"

/* The hashes of the two counts that a connection's opener has. */
struct opener {
    uint64_t all, unconfirmed;
};

static struct opener opener_of(const struct cf_store *store, const struct cf_record *connection)
{
    bool inbound = connection->flags & CF_OPENED_INBOUND;
    struct cf_key host = {(uint32_t)(connection->key.addresses >> (inbound ? 32 : 0)),
                          (connection->key.rest & (uint64_t)0xffff << 48) | inbound};
    uint64_t all = cf_secret_hash(&store->index, host);
    /* It differs in a bit that a tally compares but does not place by, so both share a cache line.
     */
    return (struct opener){all, all ^ (uint64_t)1 << CF_TALLY_COUNT_BITS};
}

static uint32_t *unconfirmed_beside(struct cf_conntrack *conntrack,
                                    const struct cf_record *connection)
{
    return &conntrack->unconfirmed[cf_table_of(connection)][connection->flags & CF_OPENED_INBOUND];
}

static void count_out(struct cf_engine *engine, struct cf_record *connection,
                      CF_UNUSED enum cf_store_event event)
{
    struct cf_conntrack *conntrack = engine->conntrack;
    cf_connection_confirm(conntrack, connection);
    cf_tally_decrement(&conntrack->hosts, opener_of(&conntrack->store, connection).all);
}

void cf_connection_confirm(struct cf_conntrack *conntrack, struct cf_record *connection)
{
    if (!(connection->flags & CF_CONFIRMED)) {
        connection->flags |= CF_CONFIRMED;
        --*unconfirmed_beside(conntrack, connection);
        cf_tally_decrement(&conntrack->hosts, opener_of(&conntrack->store, connection).unconfirmed);
    }
}

static void visit(struct cf_engine *engine, struct cf_record *connection)
{
    struct cf_conntrack *conntrack = engine->conntrack;
    bool has_expired = cf_has_expired(connection, engine->now);
    uint32_t sources = conntrack->loaded[cf_table_of(connection)];
    if (has_expired || !(sources >> cf_shard_source_of(connection->key.rest) & 1) ||
        !(engine->kept >> cf_connection_shard(connection->key) & 1)) {
        conntrack->store.expired += has_expired;
        cf_store_remove(&conntrack->store, connection);
    }
}

static void prefetch_removal(struct cf_engine *engine, struct cf_record *connection)
{
    const struct cf_conntrack *conntrack = engine->conntrack;
    cf_tally_prefetch(&conntrack->hosts, opener_of(&conntrack->store, connection).all);
}

struct cf_conntrack *cf_conntrack_create(struct cf_engine *engine, uint32_t capacity, uint64_t seed)
{
    struct cf_conntrack *conntrack = cf_pages_alloc(sizeof *conntrack);
    if (!conntrack) {
        return NULL;
    }
    struct cf_store *store = &conntrack->store;
    size_t numbers = capacity + (size_t)1;
    if (!cf_store_init(store, engine, capacity, seed) || !cf_tally_init(&conntrack->hosts, store) ||
        !(conntrack->histories = cf_store_map(store, numbers * sizeof *conntrack->histories)) ||
        !(conntrack->translations = cf_store_map(store, 3 * numbers * sizeof(uint32_t)))) {
        cf_conntrack_destroy(conntrack);
        return NULL;
    }
    conntrack->connections = conntrack->translations + numbers; /* For each of two stores. */
    store->visit = visit;
    store->prefetch = prefetch_removal;
    cf_store_subscribe(store, 1 << CF_DELETED, 1 << CF_TRACKED_CONNECTION, count_out);
    return conntrack;
}

void cf_conntrack_destroy(struct cf_conntrack *conntrack)
{
    if (conntrack) {
        cf_store_destroy(&conntrack->store);
        cf_pages_free(conntrack, sizeof *conntrack);
    }
}

/* Notes the program's tables in `seen`, and returns how many of them are new there. */
static uint32_t note_tables(const struct cf_program *program, uint8_t *seen)
{
    uint32_t count = 0;
    for (const struct cf_conntrack_config *config = program->trackers; config;
         config = config->next) {
        count += !seen[config->state];
        seen[config->state] |= (uint8_t)(1 << cf_shard_source_of(config->space));
    }
    return count;
}

static uint32_t count_tables(const struct cf_program *program)
{
    uint8_t seen[CF_MAX_TABLES] = {0};
    return note_tables(program, seen);
}

void cf_conntrack_follow(struct cf_engine *engine)
{
    struct cf_conntrack *conntrack = engine->conntrack;
    struct cf_store *store = &conntrack->store;
    const struct cf_catalog *catalog = engine->catalog;
    if (conntrack->kept & ~engine->kept) {
        cf_store_recheck(store);
    }
    conntrack->kept = engine->kept;
    if (store->version == catalog->version) {
        return;
    }
    store->version = catalog->version;
    cf_reservations_plan(&store->reservations, catalog, store->table_sizes, count_tables);
    uint8_t before[CF_MAX_TABLES];
    memcpy(before, conntrack->loaded, sizeof before);
    memset(conntrack->loaded, 0, sizeof conntrack->loaded);
    for (uint32_t origin = 0; origin < CF_ORIGINS; origin++) {
        if (catalog->by_origin[origin]) {
            note_tables(catalog->by_origin[origin], conntrack->loaded);
        }
    }
    for (uint32_t table = 0; table < CF_MAX_TABLES; table++) {
        if (store->table_sizes[table] && before[table] & ~conntrack->loaded[table]) {
            cf_store_recheck(store);
        }
    }
}

struct cf_record *cf_connection_find(struct cf_engine *engine, struct cf_key key)
{
    struct cf_store *store = &engine->conntrack->store;
    struct cf_record *connection = cf_store_find(store, key);
    if (connection && cf_has_expired(connection, engine->now)) {
        store->expired++;
        cf_store_remove(store, connection);
        return NULL;
    }
    return connection;
}

void cf_connection_insert(struct cf_conntrack *conntrack, const struct cf_record *draft,
                          const struct cf_tcp_history *history)
{
    struct opener opener = opener_of(&conntrack->store, draft);
    cf_tally_increment(&conntrack->hosts, opener.all);
    if (!(draft->flags & CF_CONFIRMED)) {
        ++*unconfirmed_beside(conntrack, draft);
        cf_tally_increment(&conntrack->hosts, opener.unconfirmed);
    }
    uint32_t number = cf_number_of(&conntrack->store, cf_store_add(&conntrack->store, draft));
    conntrack->histories[number] = *history;
    conntrack->translations[number] = 0;
}

/* The limits are of what this core has, so a host whose connections are spread gets no more in all.
 */
static enum cf_verdict check_quotas(struct cf_conntrack *conntrack,
                                    const struct cf_conntrack_config *config,
                                    const struct cf_record *draft)
{
    const struct cf_store *store = &conntrack->store;
    if (!cf_store_has_room(store, config->state, config->capacity, 1)) {
        return CF_DROP_TABLE_FULL;
    }
    uint64_t room = cf_store_room_of(store, config->state, config->capacity);
    uint64_t half = (room + 1) / 2;
    if (*unconfirmed_beside(conntrack, draft) >= half) {
        return CF_DROP_QUOTA;
    }
    struct opener opener = opener_of(store, draft);
    if (cf_tally_has_share(&conntrack->hosts, opener.all, room, config->host_share) ||
        cf_tally_has_share(&conntrack->hosts, opener.unconfirmed, half, config->host_share)) {
        return CF_DROP_HOST_SHARE;
    }
    return CF_UNDECIDED;
}

enum cf_verdict cf_connection_add(struct cf_engine *engine,
                                  const struct cf_conntrack_config *config,
                                  const struct cf_record *draft,
                                  const struct cf_tcp_history *history)
{
    struct cf_conntrack *conntrack = engine->conntrack;
    if (engine->frozen >> cf_connection_shard(draft->key) & 1) {
        return CF_DROP_MOVING;
    }
    enum cf_verdict why = check_quotas(conntrack, config, draft);
    if (why == CF_DROP_TABLE_FULL) {
        cf_store_reclaim(&conntrack->store, engine->now);
        why = check_quotas(conntrack, config, draft);
    }
    if (why == CF_UNDECIDED) {
        conntrack->store.created++;
        cf_connection_insert(conntrack, draft, history);
    } else {
        uint32_t share = why == CF_DROP_QUOTA ? CF_REFUSED_UNCONFIRMED : CF_REFUSED_HOST;
        cf_bump(
            &conntrack->refused[config->state][why == CF_DROP_TABLE_FULL ? CF_REFUSED_FULL : share],
            1);
    }
    return why;
}
