/* The rewriter's state and counters, which every reply carries. */
#include "carrier_nat/carrier.h"
#include "conntrack/connections.h"
#include "control/commands.h"
#include "natlog/log.h"
#include "opaque/opaque.h"

enum { PROTOCOL = 1 };

#define CF_AS_TEXT(name, text) text,
const char *const cf_drop_names[] = {CF_DROPS(CF_AS_TEXT)};
const char *const cf_protocol_names[CF_PROTOCOLS] = {"tcp", "udp", "icmp"};

static json_t *counters_json(const struct cf_counters *counters, uint32_t ports)
{
    /* An lcore counts what a packet causes before it counts the packet in.  So the counts of
     * incoming packets are read first, and are never ahead of the others. */
    const struct {
        const char *key;
        const cf_counter *counter;
    } in_order[] = {
        {"received", &counters->received},
        {"handed_in", &counters->handed_in},
        {"returned", &counters->returned},
        {"lent", &counters->offloaded},
        {"handed_out", &counters->handed_out},
        {"transmitted", &counters->transmitted},
        {"passed_on", &counters->passed_on},
        {"steered", &counters->steered},
        {"flows", &counters->flows},
        {"connections", &counters->connections},
        {"created", &counters->created},
        {"expired", &counters->expired},
        {"table_bytes", &counters->table_bytes},
        {"subscribers", &counters->subscribers},
        {"mappings", &counters->mappings},
        {"sessions", &counters->sessions},
        {"resting", &counters->held_down},
        {"records", &counters->records},
        {"echoes", &counters->drops[CF_DROP_BEACON]},
    };
    json_t *object = json_object();
    for (size_t n = 0; n < RTE_DIM(in_order); n++) {
        object = cf_json_set(object, in_order[n].key, cf_json_count(*in_order[n].counter));
    }
    json_t *sent = json_array();
    for (uint32_t port = 0; port < ports; port++) {
        sent = cf_json_append(sent, cf_json_count(counters->sent[port]));
    }
    json_t *drops = json_object();
    for (int why = 0; why < CF_DROP_BEACON; why++) {
        drops = cf_json_set(drops, cf_drop_names[why], cf_json_count(counters->drops[why]));
    }
    return cf_json_set(cf_json_set(object, "sent", sent), "drops", drops);
}

/* What a shard has taken of a pool, on all cores: blocks, or ports of its busiest protocol. */
static uint64_t taken_by(const struct cf_rewriter *rewriter, const struct cf_carrier_config *config,
                         uint32_t shard)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
        const struct cf_carrier *carrier = rewriter->lcores[i]->carrier;
        const struct cf_shard_use *use = &carrier->use[config->state][shard];
        uint64_t ports = 0;
        for (uint32_t protocol = 0; protocol < CF_PROTOCOLS; protocol++) {
            ports = RTE_MAX(ports, cf_peek(&use->ports[protocol]));
        }
        sum += config->settings.block ? cf_peek(&use->blocks) : ports;
    }
    return sum;
}

/* Adds how full the pool is to `nat`.  `blocks` counts the whole pool; the other figures count this
 * rewriter's shards. */
static json_t *with_pool_use(json_t *nat, const struct cf_rewriter *rewriter,
                             const struct cf_carrier_config *config)
{
    const uint32_t block = config->settings.block;
    uint64_t size = 0;
    uint64_t taken = 0;
    uint64_t refused = 0;
    uint64_t fullest = 0; /* In thousandths, rounded down. */
    for (uint32_t shard = 0; shard < CF_SHARDS; shard++) {
        uint64_t own_size = cf_shard_ports(config, shard) / (block ? block : 1);
        if (own_size) {
            uint64_t own_taken = taken_by(rewriter, config, shard);
            size += own_size;
            taken += own_taken;
            fullest = RTE_MAX(fullest, 1000 * own_taken / own_size);
        }
    }
    for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
        const struct cf_carrier *carrier = rewriter->lcores[i]->carrier;
        refused += cf_peek(&carrier->refused[config->state]);
    }
    nat = cf_json_set(nat, "blocks", cf_json_count(block ? size : 0));
    nat = cf_json_set(nat, "blocks_taken", cf_json_count(block ? taken : 0));
    nat = cf_json_set(nat, "refused", cf_json_count(refused));
    return cf_json_set(nat, "fullest_shard",
                       json_real(fullest < 1000 ? (double)fullest / 1000 : 1));
}

static json_t *nat_json(const struct cf_rewriter *rewriter, const struct cf_carrier_config *config)
{
    json_t *nat = json_pack("{s:s}", "name", config->name);
    for (uint32_t protocol = 0; protocol < CF_PROTOCOLS; protocol++) {
        uint64_t ports = 0;
        for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
            const struct cf_carrier *carrier = rewriter->lcores[i]->carrier;
            ports += cf_peek(&carrier->ports[config->state][protocol]);
        }
        nat = cf_json_set(nat, cf_protocol_names[protocol], cf_json_count(ports));
    }
    /* The shard for each value of the low bits of a subscriber's address. */
    json_t *shards = json_array();
    for (uint32_t low = 0; low < CF_SHARDS; low++) {
        uint32_t shard = rewriter->catalog->pinned ? 0 : cf_subscriber_shard(config, low);
        shards = cf_json_append(shards, json_integer(shard));
    }
    return cf_json_set(with_pool_use(nat, rewriter, config), "subscriber_shards", shards);
}

/* Adds to `object` the frames that have come in by each of the program's ports, and their sum. */
static json_t *with_arrivals(json_t *object, const struct cf_rewriter *rewriter,
                             const struct cf_program *program)
{
    json_t *arrivals = json_object();
    uint64_t sum = 0;
    for (uint32_t port = 0; port < program->port_end; port++) {
        if (!program->entries[port].to[0]) {
            continue;
        }
        uint32_t origin = cf_origin(program->allocation.generation, port);
        uint64_t count = 0;
        for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
            count += cf_peek(&rewriter->lcores[i]->engine.entered[origin]);
        }
        char key[16];
        (void)snprintf(key, sizeof key, "%u", port);
        arrivals = cf_json_set(arrivals, key, cf_json_count(count));
        sum += count;
    }
    return cf_json_set(cf_json_set(object, "arrivals", arrivals), "entered", cf_json_count(sum));
}

/* Adds to `object` the program's flows, carrier NAT records and connections on each lcore, and the
 * sum of the first two. */
static json_t *with_table_use(json_t *object, const struct cf_rewriter *rewriter,
                              const struct cf_program *program)
{
    json_t *held = json_array();
    json_int_t sum = 0;
    for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
        const struct cf_lcore *lcore = rewriter->lcores[i];
        const struct cf_carrier *carrier = lcore->carrier;
        json_int_t flows = 0;
        json_int_t records = 0;
        json_int_t connections = 0;
        const struct cf_conntrack *conntrack = lcore->conntrack;
        for (uint32_t n = 0; n < program->table_count; n++) {
            uint16_t id = program->tables[n];
            flows += __atomic_load_n(&lcore->engine.flows.table_sizes[id], __ATOMIC_RELAXED);
            records +=
                carrier ? __atomic_load_n(&carrier->records.table_sizes[id], __ATOMIC_RELAXED) : 0;
            connections +=
                conntrack ? __atomic_load_n(&conntrack->store.table_sizes[id], __ATOMIC_RELAXED)
                          : 0;
        }
        held = cf_json_append(held, json_pack("[I, I, I]", flows, records, connections));
        sum += flows + records;
    }
    return cf_json_set(cf_json_set(object, "held", held), "flows", json_integer(sum));
}

/* Whether a carrier NAT of `old` filters by address only in `new`. */
static bool tightens_filtering(const struct cf_program *old, const struct cf_program *new)
{
    for (uint32_t i = 0; i < old->config_count; i++) {
        for (uint32_t n = 0; n < new->config_count; n++) {
            const struct cf_carrier_config *before = old->configs[i];
            const struct cf_carrier_config *after = new->configs[n];
            if (before->state == after->state && !before->settings.by_address &&
                after->settings.by_address) {
                return true;
            }
        }
    }
    return false;
}

static json_t *program_json(const struct cf_rewriter *rewriter, const struct cf_program *program)
{
    const struct cf_allocation *allocation = &program->allocation;
    json_t *nats = json_array();
    for (uint32_t n = 0; n < program->config_count; n++) {
        nats = cf_json_append(nats, nat_json(rewriter, program->configs[n]));
    }
    json_t *object =
        json_pack("{s:s, s:I, s:I, s:I, s:b, s:o}", "name", allocation->name, "chain",
                  (json_int_t)allocation->chain, "generation", (json_int_t)allocation->generation,
                  "mark", (json_int_t)allocation->mark, "active", program->active, "nats", nats);
    bool awaits_peers = tightens_filtering(cf_active_program(rewriter, allocation->chain), program);
    object = cf_json_set(object, "awaits_peers", json_boolean(awaits_peers));
    object = cf_json_set(object, "connection_tables", cf_connection_tables_json(rewriter, program));
    return with_arrivals(with_table_use(object, rewriter, program), rewriter, program);
}

static json_t *device_json(const struct cf_rewriter *rewriter, uint32_t number)
{
    const struct cf_device *device = &rewriter->devices[number];
    const struct cf_device_state *state = &rewriter->device_states[number];
    json_t *drops = json_object();
    drops = cf_json_set(drops, "imissed", cf_json_count(state->stats.imissed));
    drops = cf_json_set(drops, "rx_nombuf", cf_json_count(state->stats.rx_nombuf));
    drops = cf_json_set(drops, "ierrors", cf_json_count(state->stats.ierrors));
    drops = cf_json_set(drops, "oerrors", cf_json_count(state->stats.oerrors));
    return json_pack("{s:s, s:s, s:b, s:i, s:I, s:b, s:o}", "name", device->name, "driver",
                     device->driver.name, "link", state->has_link, "queues", device->rx_queues,
                     "rules", (json_int_t)state->rules, "steers",
                     state->rules > 0 && state->hits_owners, "drops", drops);
}

json_t *cf_stats_json(const struct cf_rewriter *rewriter)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint32_t ports = 0;
    json_t *programs = json_array();
    for (uint32_t n = 0; n < CF_ORIGINS; n++) {
        const struct cf_program *program = rewriter->programs[n];
        if (program) {
            programs = cf_json_append(programs, program_json(rewriter, program));
            ports = RTE_MAX(ports, program->active ? program->port_end : 0);
        }
    }
    json_t *shards = json_array();
    for (uint32_t shard = 0; shard < CF_SHARDS; shard++) {
        shards = cf_json_append(shards, json_integer(rewriter->roles[shard]));
    }
    json_t *cores = json_array();
    for (uint32_t i = 0; i < rewriter->lcore_count; i++) {
        cores = cf_json_append(cores, counters_json(&rewriter->lcores[i]->counters, ports));
    }
    json_t *devices = json_array();
    for (uint32_t i = 0; i < rewriter->device_count; i++) {
        devices = cf_json_append(devices, device_json(rewriter, i));
    }
    return json_pack("{s:i, s:f, s:o, s:I, s:I, s:o, s:o, s:I, s:o, s:o, s:o, s:o}", "protocol",
                     PROTOCOL, "seconds", (double)now.tv_sec + (double)now.tv_nsec / 1e9,
                     "programs", programs, "epoch", (json_int_t)rewriter->epoch, "room",
                     (json_int_t)rewriter->settings.flows, "shards", shards, "cores", cores,
                     "first_shard_core", (json_int_t)cf_first_shard_core(rewriter), "workers",
                     cf_channels_json(rewriter), "devices", devices, "log",
                     cf_log_json(rewriter->log), "tables", cf_tables_json(rewriter));
}
