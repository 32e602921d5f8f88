/* The commands that copy shards' state from one rewriter to another.  docs/formats.md describes the
 * bytes.  The shards must be frozen at one end and arriving at the other. */
#include <stdlib.h>
#include <unistd.h>

#include "carrier_nat/carrier.h"
#include "conntrack/connections.h"
#include "control/commands.h"
#include "datapath/flow/migration/migration.h"
#include "natlog/log.h"

enum { FORMAT = 1, AT_ONCE = 1024, NO_ID = UINT16_MAX, LOG_WAIT_US = 1000 };

struct header {
    char magic[4];
    uint32_t format, table_count, rule_count;
};

/* Tables and NAT rules have the sender's numbers.  Their identities follow the header. */
static const struct header HEADER = {{'C', 'F', 'S', 'T'}, FORMAT, 0, 0};

struct leaving {
    cf_shard_set shards;
    FILE *file;
    uint32_t flow_at, record_at, connection_at, count;
    struct cf_export_record items[AT_ONCE];
};

static bool copy_some(struct cf_engine *engine, void *argument)
{
    struct leaving *out = argument;
    uint32_t records = engine->carrier ? engine->carrier->records.used : 0;
    uint32_t looked = 0;
    out->count = 0;
    for (; looked < AT_ONCE && out->flow_at < engine->flows.used; looked++) {
        const struct cf_record *flow = &engine->flows.all[++out->flow_at];
        if (flow->kind == CF_FLOW && out->shards & cf_shards_of(flow->shard, flow->shard_skew) &&
            !cf_has_expired(flow, engine->now)) {
            out->items[out->count++] = cf_export_flow(flow, engine->now);
        }
    }
    for (; looked < AT_ONCE && out->record_at < records; looked++) {
        const struct cf_record *record = cf_record_at(engine, ++out->record_at);
        struct cf_export_record *item = &out->items[out->count];
        if (cf_carrier_export(engine, record, item) && out->shards >> item->shard & 1) {
            out->count++;
        }
    }
    const struct cf_store *connections = engine->conntrack ? &engine->conntrack->store : NULL;
    for (; looked < AT_ONCE && connections && out->connection_at < connections->used; looked++) {
        const struct cf_record *connection = &connections->all[++out->connection_at];
        if (connection->kind != CF_FREE && !cf_has_expired(connection, engine->now) &&
            out->shards >> cf_connection_shard(connection->key) & 1) {
            out->items[out->count++] = cf_connection_export(engine, connection);
        }
    }
    return looked == AT_ONCE;
}

static void write_copies(void *argument)
{
    const struct leaving *out = argument;
    (void)fwrite(out->items, sizeof *out->items, out->count, out->file);
}

void cf_write_state_header(const struct cf_state_ids *names, FILE *out)
{
    struct header header = HEADER;
    header.table_count = names->table_count;
    header.rule_count = names->rule_count;
    (void)fwrite(&header, sizeof header, 1, out);
    (void)fwrite(names->tables, sizeof *names->tables, names->table_count, out);
    (void)fwrite(names->rules, sizeof *names->rules, names->rule_count, out);
}

const char *cf_cmd_export(const struct cf_request *request)
{
    static struct leaving out;
    if (request->count != 2) {
        return "export takes the low and high halves of a mask of shards";
    }
    cf_write_state_header(request->names, request->attached);
    out.file = request->attached;
    out.shards = (cf_shard_set)request->numbers[1] << 32 | request->numbers[0];
    for (uint32_t core = 0; core < request->rewriter->lcore_count; core++) {
        out.flow_at = out.record_at = out.connection_at = 0;
        if (out.shards & cf_kept_shards(request->rewriter, core) &&
            !cf_lcore_do(request->rewriter->lcores[core], copy_some, write_copies, &out)) {
            return CF_STOPPING;
        }
    }
    return NULL;
}

struct arriving {
    uint16_t tables[CF_MAX_TABLES], rules[CF_MAX_NAT_RULES]; /* Our numbers, by the sender's. */
    const uint8_t *at, *end;
    uint8_t kind;
    enum cf_verdict why; /* Why the item at `at` was not taken. */
};

static const uint8_t *match_names(uint16_t *ours, const uint8_t *theirs, uint32_t count,
                                  const uint64_t *known, uint32_t known_count)
{
    for (uint32_t n = 0; n < count; n++, theirs += sizeof *known) {
        uint32_t id = 0;
        while (id < known_count && known[id] != cf_load64(theirs)) {
            id++;
        }
        ours[n] = (uint16_t)(id < known_count ? id : NO_ID);
    }
    return theirs;
}

/* A flow of a table or NAT rule that this rewriter has never had is of no use, and is left out. */
static enum cf_verdict adopt_flow(struct cf_engine *engine, const struct arriving *in,
                                  const struct cf_export_record *item)
{
    struct cf_record flow = {.expires = engine->now + item->ticks,
                             .rule = in->rules[item->id % CF_MAX_NAT_RULES],
                             .phase = item->phase % CF_MAX_PHASES,
                             .shard = item->shard,
                             .shard_skew = item->shard_skew % CF_SHARDS};
    bool known = flow.rule != NO_ID;
    for (int side = 0; side < 2; side++) {
        struct cf_key key = item->keys[side];
        uint16_t table = in->tables[(key.rest >> 50) % CF_MAX_TABLES];
        known &= table != NO_ID;
        key.rest = key.rest % (1ULL << 50) | cf_flow_space(table % CF_MAX_TABLES, false, false);
        flow.keys[side] = key;
    }
    if (known && item->flags & CF_FOR_NEXT_PROGRAM) {
        flow.visibility = CF_PROVISIONAL;
        cf_inherit(&engine->flows, &flow); /* If there is no room, `assess` has said so. */
        return CF_UNDECIDED;
    }
    return !known || cf_flow_import(&engine->flows, &flow) ? CF_UNDECIDED : CF_DROP_TABLE_FULL;
}

static bool is_for(const struct cf_engine *engine, const struct cf_export_record *item)
{
    bool is_flow = item->kind == CF_FREE;
    cf_shard_set shards = cf_shards_of(item->shard, is_flow ? item->shard_skew : 0);
    if (is_flow && item->flags & CF_FOR_NEXT_PROGRAM) {
        return engine->kept & shards;
    }
    return engine->kept & ~engine->owned & shards;
}

static enum cf_verdict adopt(struct cf_engine *engine, const struct arriving *in,
                             const struct cf_export_record *item)
{
    if (item->kind == CF_FREE) {
        return adopt_flow(engine, in, item);
    }
    uint16_t table = in->tables[item->id % CF_MAX_TABLES];
    return item->kind == CF_TRACKED_CONNECTION ? cf_connection_import(engine, table, item)
                                               : cf_carrier_import(engine, table, item);
}

static bool adopt_some(struct cf_engine *engine, void *argument)
{
    struct arriving *in = argument;
    in->why = CF_UNDECIDED;
    for (uint32_t n = 0; n < AT_ONCE && in->at < in->end; n++) {
        struct cf_export_record item;
        memcpy(&item, in->at, sizeof item);
        if (item.kind == in->kind && is_for(engine, &item)) {
            item.shard %= CF_SHARDS;
            in->why = adopt(engine, in, &item);
        }
        if (in->why != CF_UNDECIDED) {
            return false;
        }
        in->at += sizeof item;
    }
    return in->at < in->end;
}

/* Imports each kind of record after the kinds that it refers to. */
static const char *adopt_all(struct cf_lcore *lcore, struct arriving *in, const uint8_t *first)
{
    static const uint8_t kinds[] = {CF_FREE,           CF_MAPPING, CF_PEER,
                                    CF_CONNECTION,     CF_LEASE,   CF_HELD_PORT,
                                    CF_TUNNEL_REQUEST, CF_TUNNEL,  CF_TRACKED_CONNECTION};
    for (size_t n = 0; n < sizeof kinds; n++) {
        in->kind = kinds[n];
        for (in->at = first; in->at < in->end;) {
            if (!cf_lcore_do(lcore, adopt_some, NULL, in)) {
                return CF_STOPPING;
            }
            if (in->why == CF_DROP_LOG_FULL && cf_log_lags(lcore->rewriter->log)) {
                usleep(LOG_WAIT_US);
            } else if (in->why != CF_UNDECIDED) {
                return in->why == CF_DROP_TABLE_FULL
                           ? "a core has no room for the state; raise --flows"
                           : "the log cannot be written";
            }
        }
    }
    return NULL;
}

const char *cf_cmd_import(const struct cf_request *request)
{
    static struct arriving in;
    const struct cf_state_ids *names = request->names;
    struct header header = {0};
    memcpy(&header, request->body, RTE_MIN(request->body_size, sizeof header));
    size_t start =
        sizeof header + sizeof(uint64_t) * ((size_t)header.table_count + header.rule_count);
    if (memcmp(&header, &HEADER, offsetof(struct header, table_count)) != 0 ||
        header.table_count > CF_MAX_TABLES || header.rule_count > CF_MAX_NAT_RULES ||
        start > request->body_size ||
        (request->body_size - start) % sizeof(struct cf_export_record)) {
        return "this is not exported state of format 1";
    }
    memset(&in, 0xff, offsetof(struct arriving, at)); /* All our numbers start as NO_ID. */
    const uint8_t *at = match_names(in.tables, request->body + sizeof header, header.table_count,
                                    names->tables, names->table_count);
    at = match_names(in.rules, at, header.rule_count, names->rules, names->rule_count);
    in.end = request->body + request->body_size;
    const char *error = NULL;
    for (uint32_t core = 0; core < request->rewriter->lcore_count && !error; core++) {
        error = adopt_all(request->rewriter->lcores[core], &in, at);
    }
    return error;
}
