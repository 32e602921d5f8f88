/* Keeps the NAT log, the held-port table and the pool's statistics in step with a carrier NAT's
 * records, by listening to the events of their store. */
#include "carrier_nat/carrier.h"
#include "carrier_nat/tunnels.h"

/* The public ports that a mapping, a held port or a block stands for. */
static struct cf_hold ports_of(const struct cf_record *record)
{
    if (record->kind == CF_BLOCK) {
        return (struct cf_hold){.address = (uint32_t)record->key.addresses,
                                .first = (uint16_t)record->key.rest,
                                .last = record->holds.last_port};
    }
    struct cf_endpoint end = cf_public_of(record);
    return (struct cf_hold){.address = end.address,
                            .first = (uint16_t)end.port,
                            .last = (uint16_t)end.port,
                            .proto = cf_key_proto(record->keys[1])};
}

/* Whether a mapping or a held port has a port that was handed out by itself.  The others have one
 * of a block, a forward or a deterministic range, which is accounted for as a whole. */
static bool has_single_port(const struct cf_engine *engine, const struct cf_record *record)
{
    return cf_record_at(engine, record->holder)->kind == CF_SLICE;
}

static void count_blocks(struct cf_engine *engine, struct cf_record *block,
                         enum cf_store_event event)
{
    struct cf_shard_use *use = &engine->carrier->use[cf_table_of(block)][block->shard];
    cf_bump(&use->blocks, event == CF_CREATED ? 1 : (uint64_t)-1);
}

static void count_ports(struct cf_engine *engine, struct cf_record *port, enum cf_store_event event)
{
    struct cf_carrier *carrier = engine->carrier;
    uint16_t table = cf_table_of(port);
    uint64_t change = event == CF_CREATED ? 1 : (uint64_t)-1;
    if (port->kind == CF_HELD_PORT) {
        carrier->held_ports[table] += (uint32_t)change;
        if (event == CF_CREATED && port->parent) { /* It was counted as its subscriber's mapping. */
            return;
        }
    }
    uint32_t protocol = cf_protocol_number(cf_key_proto(port->keys[1]));
    cf_bump(&carrier->ports[table][protocol], change);
    if (port->holder) {
        cf_bump(&carrier->use[table][port->shard].ports[protocol], change);
    }
}

static void update_held_table(struct cf_engine *engine, struct cf_record *record,
                              enum cf_store_event event)
{
    struct cf_carrier *carrier = engine->carrier;
    if (!carrier->held_table || (record->kind != CF_BLOCK && !has_single_port(engine, record))) {
        return;
    }
    uint32_t number = cf_number_of(&carrier->records, record);
    if (event == CF_DELETED) {
        cf_held_table_clear(carrier->held_table, number);
        return;
    }
    struct cf_hold hold = ports_of(record);
    hold.chain = carrier->chains[cf_table_of(record)] & 0xffffff;
    if (cf_is_held_down(record)) {
        hold.until = cf_holddown_until(record->expires);
    }
    cf_held_table_put(carrier->held_table, number, hold);
}

bool cf_is_logged(const struct cf_engine *engine, const struct cf_record *record)
{
    if (record->kind == CF_BLOCK) {
        return record->parent != 0;
    }
    return record->kind == CF_TUNNEL ||
           (record->kind == CF_MAPPING && has_single_port(engine, record));
}

/* The steady time of a tick in the past, in milliseconds. */
static uint64_t time_of(const struct cf_engine *engine, uint32_t tick)
{
    return engine->time - (uint64_t)(engine->now - tick) * (1000 / CF_TICKS_PER_SECOND);
}

static void write_log(struct cf_engine *engine, struct cf_record *record, enum cf_store_event event)
{
    if (!cf_is_logged(engine, record)) {
        return;
    }
    bool is_block = record->kind == CF_BLOCK;
    struct cf_hold ports = ports_of(record);
    struct cf_nat_event entry = {.time = engine->time,
                                 .inside =
                                     (uint32_t)cf_record_at(engine, record->parent)->key.addresses,
                                 .inside_port = is_block ? 0 : (uint16_t)cf_inside_of(record).port,
                                 .public = ports.address,
                                 .port = ports.first,
                                 .last_port = ports.last,
                                 .state = cf_table_of(record),
                                 .type = is_block ? CF_NAT_EVENT_BLOCK : CF_NAT_EVENT_MAP,
                                 .proto = ports.proto};
    if (event == CF_DELETED) {
        entry.time = time_of(engine, record->expires + 1);
        entry.since = time_of(engine, is_block ? record->holds.born : record->born);
        entry.type = is_block ? CF_NAT_EVENT_UNBLOCK : CF_NAT_EVENT_UNMAP;
    }
    cf_journal_add(&engine->carrier->journal, entry);
}

static void log_tunnel(struct cf_engine *engine, struct cf_record *tunnel,
                       enum cf_store_event event)
{
    struct cf_nat_event entry = {.time = engine->time,
                                 .inside = cf_tunnel_subscriber(tunnel),
                                 .public = cf_tunnel_public(tunnel),
                                 .remote = cf_tunnel_remote(tunnel),
                                 .state = cf_table_of(tunnel),
                                 .type = CF_NAT_EVENT_TUNNEL,
                                 .proto = cf_key_proto(tunnel->key)};
    if (event == CF_DELETED) {
        entry.time = time_of(engine, tunnel->expires + 1);
        entry.since = time_of(engine, tunnel->tunnel.born);
        entry.type = CF_NAT_EVENT_UNTUNNEL;
    }
    cf_journal_add(&engine->carrier->journal, entry);
}

void cf_carrier_subscribe(struct cf_store *records)
{
    const cf_set lifetime = 1 << CF_CREATED | 1 << CF_DELETED;
    const cf_set held = 1 << CF_HELD_PORT | 1 << CF_BLOCK;
    cf_store_subscribe(records, lifetime, 1 << CF_BLOCK, count_blocks);
    cf_store_subscribe(records, lifetime, 1 << CF_HELD_PORT, count_ports);
    cf_store_subscribe(records, lifetime | 1 << CF_UPDATED, held, update_held_table);
    /* A mapping ends by becoming a held port, which takes over its count and its slot. */
    cf_store_subscribe(records, 1 << CF_CREATED, 1 << CF_MAPPING, count_ports);
    cf_store_subscribe(records, 1 << CF_CREATED, 1 << CF_MAPPING, update_held_table);
    /* The log comes last, so that whoever sees a port in the journal also finds it in the table. */
    cf_store_subscribe(records, lifetime, 1 << CF_MAPPING | 1 << CF_BLOCK, write_log);
    cf_store_subscribe(records, lifetime, 1 << CF_TUNNEL, log_tunnel);
}
