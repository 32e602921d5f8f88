/* The command that lists or ends firewalls' connections, a few records at a time, and the
 * statistics of their tables.  A table is known here by its place among its program's tables. */
#include "carrier_nat/keys.h"
#include "conntrack/tcp.h"
#include "control/commands.h"
#include "natlog/lines.h"

enum { AT_ONCE = 2048, MOST_LISTED = 100000 };

/* The request's numbers.  The last four of the fixed ones are two ranges of addresses. */
enum { GENERATION, CHAIN, ENDS, LIMIT, PROTO, PORT, ONE_END, OTHER_END = ONE_END + 2 };
enum { FIRST_TABLE = OTHER_END + 2, ANY = 1 << 16 };

struct wanted_table {
    const struct cf_conntrack_config *config; /* NULL if the table is not asked about. */
    uint32_t place;
};

struct search {
    const struct cf_request *request;
    struct wanted_table tables[CF_MAX_TABLES];
    uint32_t at, count, now;
    uint64_t matched;
    struct cf_record found[AT_ONCE];
};

const struct cf_conntrack_config *cf_tracker_of(const struct cf_program *program, uint16_t table)
{
    const struct cf_conntrack_config *config = program->trackers;
    while (config && config->state != table) {
        config = config->next;
    }
    return config;
}

static const char *state_of(const struct cf_record *connection,
                            const struct cf_conntrack_config *config)
{
#define CF_AS_TEXT(name, text) text,
    static const char *const tcp_states[] = {CF_TCP_STATES(CF_AS_TEXT)};
    if (cf_key_proto(connection->key) == CF_TCP && !config->is_reflexive) {
        return tcp_states[cf_tcp_state_of(connection)];
    }
    return connection->flags & CF_REPLIED ? "established" : "unreplied";
}

static bool has_ports(struct cf_key key)
{
    return cf_key_proto(key) == CF_TCP || cf_key_proto(key) == CF_UDP;
}

static bool is_within(const uint32_t range[2], uint32_t address)
{
    return range[0] <= address && address <= range[1];
}

static bool matches(const struct cf_request *request, const struct cf_record *connection,
                    const struct cf_conntrack_config *config)
{
    const uint32_t *asked = request->numbers;
    struct cf_endpoint inside = cf_own_end(connection->key, false);
    struct cf_endpoint outside = cf_own_end(connection->key, true);
    if (asked[PROTO] != ANY && asked[PROTO] != cf_key_proto(connection->key)) {
        return false;
    }
    bool has_port = inside.port == asked[PORT] || outside.port == asked[PORT];
    if (asked[PORT] != ANY && !(has_ports(connection->key) && has_port)) {
        return false;
    }
    if (request->body_size &&
        strcmp((const char *)request->body, state_of(connection, config)) != 0) {
        return false;
    }
    const uint32_t *one = &asked[ONE_END];
    const uint32_t *other = &asked[OTHER_END];
    return (is_within(one, inside.address) && is_within(other, outside.address)) ||
           (is_within(one, outside.address) && is_within(other, inside.address));
}

static bool search_some(struct cf_engine *engine, void *argument)
{
    struct search *search = argument;
    const uint32_t *asked = search->request->numbers;
    search->count = 0;
    search->now = engine->now;
    if (!engine->conntrack) {
        return false;
    }
    struct cf_store *store = &engine->conntrack->store;
    for (uint32_t n = 0; n < AT_ONCE && search->at < store->used; n++) {
        struct cf_record *connection = &store->all[++search->at];
        const struct cf_conntrack_config *config = search->tables[cf_table_of(connection)].config;
        if (!config || !cf_serves_connection(engine, connection) ||
            !matches(search->request, connection, config)) {
            continue;
        }
        if (search->matched++ < asked[LIMIT]) {
            search->found[search->count++] = *connection;
        }
        if (asked[ENDS]) {
            cf_store_remove(store, connection);
        }
    }
    return search->at < store->used;
}

static json_t *connection_json(const struct search *search, const struct cf_record *connection)
{
    const struct wanted_table *table = &search->tables[cf_table_of(connection)];
    struct cf_endpoint inside = cf_own_end(connection->key, false);
    struct cf_endpoint outside = cf_own_end(connection->key, true);
    char texts[2][CF_ADDRESS_TEXT];
    json_t *item = json_pack(
        "{s:I, s:i, s:s, s:s, s:s, s:s, s:b, s:I}", "table", (json_int_t)table->place, "protocol",
        cf_key_proto(connection->key), "inside", cf_address_text(texts[0], inside.address),
        "outside", cf_address_text(texts[1], outside.address), "opened_from",
        connection->flags & CF_OPENED_INBOUND ? "outside" : "inside", "state",
        state_of(connection, table->config), "confirmed", connection->flags & CF_CONFIRMED,
        "seconds", (json_int_t)((connection->expires - search->now) / CF_TICKS_PER_SECOND));
    if (has_ports(connection->key)) {
        item = cf_json_set(item, "inside_port", json_integer(inside.port));
        item = cf_json_set(item, "outside_port", json_integer(outside.port));
    } else if (cf_key_proto(connection->key) == CF_ICMP) {
        item = cf_json_set(item, "identifier", json_integer(inside.port));
    }
    return item;
}

static void list_found(void *argument)
{
    const struct search *search = argument;
    for (uint32_t n = 0; n < search->count; n++) {
        cf_add_found(search->request, connection_json(search, &search->found[n]));
    }
}

const char *cf_cmd_connections(const struct cf_request *request)
{
    static struct search search;
    if (request->count <= FIRST_TABLE || request->numbers[LIMIT] > MOST_LISTED) {
        return "connections takes ten numbers, with a limit of 100000 at most, and then tables";
    }
    const struct cf_program *program = cf_named_program(request);
    if (!program) {
        return CF_NOT_LOADED;
    }
    memset(search.tables, 0, sizeof search.tables);
    for (uint32_t n = FIRST_TABLE; n < request->count; n++) {
        uint32_t place = request->numbers[n];
        const struct cf_conntrack_config *config =
            place < program->table_count ? cf_tracker_of(program, program->tables[place]) : NULL;
        if (!config) {
            return "the program has no such table of connections";
        }
        search.tables[config->state] = (struct wanted_table){config, place};
    }
    search.request = request;
    search.matched = 0;
    for (uint32_t i = 0; i < request->rewriter->lcore_count; i++) {
        search.at = 0;
        if (!cf_lcore_do(request->rewriter->lcores[i], search_some, list_found, &search)) {
            return CF_STOPPING;
        }
    }
    cf_add_found(request, json_pack("{s:I}", "matched", (json_int_t)search.matched));
    return NULL;
}

static json_int_t peek(const uint32_t *count)
{
    return __atomic_load_n(count, __ATOMIC_RELAXED);
}

static json_t *use_json(const struct cf_conntrack *conntrack,
                        const struct cf_conntrack_config *config)
{
    const uint32_t *unconfirmed = conntrack->unconfirmed[config->state];
    const uint64_t *refused = conntrack->refused[config->state];
    return json_pack(
        "{s:I, s:I, s:[I, I], s:{s:I, s:I, s:I}}", "connections",
        peek(&conntrack->store.table_sizes[config->state]), "capacity",
        (json_int_t)cf_store_room_of(&conntrack->store, config->state, config->capacity),
        "unconfirmed", peek(&unconfirmed[0]), peek(&unconfirmed[1]), "refused", "table_full",
        (json_int_t)cf_peek(&refused[CF_REFUSED_FULL]), "unconfirmed",
        (json_int_t)cf_peek(&refused[CF_REFUSED_UNCONFIRMED]), "host_share",
        (json_int_t)cf_peek(&refused[CF_REFUSED_HOST]));
}

json_t *cf_connection_tables_json(const struct cf_rewriter *rewriter,
                                  const struct cf_program *program)
{
    json_t *tables = json_array();
    for (uint32_t place = 0; place < program->table_count; place++) {
        const struct cf_conntrack_config *config = cf_tracker_of(program, program->tables[place]);
        if (!config) {
            continue;
        }
        json_t *cores = json_array();
        for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
            cores = cf_json_append(cores, use_json(rewriter->lcores[i]->conntrack, config));
        }
        tables = cf_json_append(
            tables, json_pack("{s:I, s:o}", "table", (json_int_t)place, "cores", cores));
    }
    return tables;
}
