/* The commands that list and end one subscriber's carrier NAT records, a few records at a time. */
#include "carrier_nat/carrier.h"
#include "carrier_nat/tunnels.h"
#include "control/commands.h"
#include "natlog/lines.h"

enum { AT_ONCE = 2048 };

struct search {
    const struct cf_request *request;
    uint32_t subscriber, chain; /* Chain 0 stands for all. */
    bool clears;
    uint32_t at, count, now;
    struct cf_record found[AT_ONCE];
    uint32_t homes[AT_ONCE]; /* For a tunnel or a request: the shard that keeps the tunnel. */
};

static bool is_of(const struct cf_engine *engine, const struct cf_record *record, uint32_t chain)
{
    const struct cf_carrier_config *config = engine->carrier->configs[cf_table_of(record)];
    return !chain || (config && config->allocation->chain == chain);
}

static bool belongs_to(const struct cf_record *record, uint32_t subscriber)
{
    if (cf_is_of_tunnel(record)) {
        return cf_tunnel_subscriber(record) == subscriber;
    }
    return record->kind != CF_FREE && record->kind <= CF_LEASE &&
           cf_inside_of(record).address == subscriber;
}

static bool search_some(struct cf_engine *engine, void *argument)
{
    struct search *search = argument;
    uint32_t used = engine->carrier ? engine->carrier->records.used : 0;
    search->count = 0;
    search->now = engine->now;
    for (uint32_t n = 0; n < AT_ONCE && search->at < used; n++) {
        struct cf_record *record = cf_record_at(engine, ++search->at);
        if (!belongs_to(record, search->subscriber) || !is_of(engine, record, search->chain)) {
            continue;
        }
        if (search->clears) {
            cf_carrier_end_now(engine, record);
        } else if (cf_is_alive(record, engine->now)) {
            const struct cf_carrier_config *config = engine->carrier->configs[cf_table_of(record)];
            bool asks = record->kind == CF_TUNNEL_REQUEST && config;
            uint32_t home = asks ? cf_home_shard(config, cf_tunnel_public(record)) : record->shard;
            search->homes[search->count] = engine->catalog->pinned ? 0 : home % CF_SHARDS;
            search->found[search->count++] = *record;
        }
    }
    return search->at < used;
}

static json_t *endpoint_json(struct cf_endpoint end)
{
    char address[CF_ADDRESS_TEXT];
    return json_sprintf("%s:%u", cf_address_text(address, end.address), end.port);
}

static json_t *record_json(const struct cf_record *record, uint32_t now)
{
#define CF_AS_TEXT(name, text) text,
    static const char *const phases[] = {CF_PHASES(CF_AS_TEXT)};
    static const char *const kinds[] = {"", "mapping", "peer", "connection", "lease"};
    uint32_t left = cf_has_expired(record, now) ? 0 : record->expires - now;
    json_t *item = json_pack("{s:s, s:s, s:I, s:o}", "kind", kinds[record->kind], "protocol",
                             cf_protocol_text(cf_key_proto(record->key)), "seconds",
                             (json_int_t)(left / CF_TICKS_PER_SECOND), "inside",
                             endpoint_json(cf_inside_of(record)));
    if (record->kind == CF_MAPPING) {
        item = cf_json_set(item, "public", endpoint_json(cf_public_of(record)));
        item = cf_json_set(item, "forwarded", json_boolean(record->flags & CF_FORWARDED));
    } else if (record->kind != CF_LEASE) {
        item = cf_json_set(item, "remote", endpoint_json(cf_own_end(record->key, true)));
        item = cf_json_set(item, "phase", json_string(phases[record->phase]));
    }
    return item;
}

static json_t *tunnel_json(const struct cf_record *record, uint32_t home, uint32_t now)
{
    char texts[3][CF_ADDRESS_TEXT];
    return json_pack("{s:s, s:s, s:I, s:s, s:s, s:s, s:I}", "kind",
                     record->kind == CF_TUNNEL ? "tunnel" : "tunnel_request", "protocol",
                     cf_protocol_text(cf_key_proto(record->key)), "seconds",
                     (json_int_t)((record->expires - now) / CF_TICKS_PER_SECOND), "inside",
                     cf_address_text(texts[0], cf_tunnel_subscriber(record)), "public",
                     cf_address_text(texts[1], cf_tunnel_public(record)), "remote",
                     cf_address_text(texts[2], cf_tunnel_remote(record)), "home", (json_int_t)home);
}

static void list_found(void *argument)
{
    const struct search *search = argument;
    for (uint32_t n = 0; n < search->count; n++) {
        const struct cf_record *record = &search->found[n];
        cf_add_found(search->request, cf_is_of_tunnel(record)
                                          ? tunnel_json(record, search->homes[n], search->now)
                                          : record_json(record, search->now));
    }
}

static const char *search_all(const struct cf_request *request, bool clears)
{
    static struct search search;
    if (request->count < 1 || request->count > 2) {
        return "it takes a subscriber's address, as one number, and perhaps a chain";
    }
    search.subscriber = request->numbers[0];
    search.chain = request->numbers[1];
    search.clears = clears;
    search.request = request;
    for (uint32_t i = 0; i < request->rewriter->lcore_count; i++) {
        search.at = 0;
        if (!cf_lcore_do(request->rewriter->lcores[i], search_some, list_found, &search)) {
            return CF_STOPPING;
        }
    }
    return NULL;
}

const char *cf_cmd_sessions(const struct cf_request *request)
{
    return search_all(request, false);
}

const char *cf_cmd_clear(const struct cf_request *request)
{
    const char *error = search_all(request, false);
    return error ? error : search_all(request, true);
}
