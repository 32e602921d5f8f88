/* The answer to every command: the rewriter's state and counters, as JSON. */
#include <inttypes.h>

#include "carrier_nat/carrier.h"
#include "control/commands.h"
#include "natlog/log.h"
#include "opaque/opaque.h"

enum { PROTOCOL = 1 };

#define CF_AS_TEXT(name, text) text,
const char *const cf_drop_names[] = {CF_DROPS(CF_AS_TEXT)};

static void print_counters(const struct cf_counters *counters, uint32_t ports, FILE *out)
{
#define PRINT(name) (void)fprintf(out, "\"" #name "\":%" PRIu64 ",", counters->name)
    (void)fputc('{', out);
    PRINT(received); /* First: what a packet causes is counted before the packet is. */
    PRINT(handed_in);
    PRINT(returned);
    PRINT(lent);
    PRINT(handed_out);
    PRINT(transmitted);
    PRINT(passed_on);
    PRINT(steered);
    PRINT(flows);
    PRINT(created);
    PRINT(expired);
    PRINT(table_bytes);
    PRINT(subscribers);
    PRINT(mappings);
    PRINT(sessions);
    PRINT(resting);
    PRINT(records);
    (void)fprintf(out, "\"echoes\":%" PRIu64 ",\"sent\":[", counters->drops[CF_DROP_BEACON]);
    for (uint32_t port = 0; port < ports; port++) {
        (void)fprintf(out, "%s%" PRIu64, port ? "," : "", counters->sent[port]);
    }
    (void)fputs("],\"drops\":{", out);
    for (int why = 0; why < CF_DROP_BEACON; why++) {
        (void)fprintf(out, "%s\"%s\":%" PRIu64, why ? "," : "", cf_drop_names[why],
                      counters->drops[why]);
    }
    (void)fputs("}}", out);
}

static uint64_t state_of(const struct cf_worker *worker, const struct cf_program *program)
{
    const struct cf_carrier *carrier = worker->carrier;
    uint64_t sum = 0;
    for (uint32_t n = 0; n < program->table_count; n++) {
        uint16_t id = program->tables[n];
        sum += __atomic_load_n(&worker->engine.flows.table_sizes[id], __ATOMIC_RELAXED);
        sum += carrier ? __atomic_load_n(&carrier->records.of_state[id], __ATOMIC_RELAXED) : 0;
    }
    return sum;
}

/* The frames that have come in by each of a program's ports.  Returns their sum. */
static uint64_t print_arrivals(const struct cf_rewriter *rewriter, const struct cf_program *program,
                               FILE *out)
{
    uint64_t sum = 0;
    const char *comma = "";
    (void)fputs("\"arrivals\":{", out);
    for (uint32_t port = 0; port < program->port_end; port++) {
        if (!program->entries[port].to[0]) {
            continue;
        }
        uint32_t origin = cf_origin(program->allocation.generation, port);
        uint64_t count = 0;
        for (uint32_t i = 0; i < rewriter->worker_count; i++) {
            count += cf_peek(&rewriter->workers[i]->engine.entered[origin]);
        }
        (void)fprintf(out, "%s\"%u\":%" PRIu64, comma, port, count);
        comma = ",";
        sum += count;
    }
    (void)fputs("},", out);
    return sum;
}

/* For each core: the program's flows, and its carrier NATs' records. */
static void print_held(const struct cf_rewriter *rewriter, const struct cf_program *program,
                       FILE *out)
{
    (void)fputs(",\"held\":[", out);
    for (uint32_t i = 0; i < rewriter->worker_count; i++) {
        const struct cf_worker *worker = rewriter->workers[i];
        const struct cf_carrier *carrier = worker->carrier;
        uint32_t flows = 0;
        uint32_t records = 0;
        for (uint32_t n = 0; n < program->table_count; n++) {
            uint16_t id = program->tables[n];
            flows += __atomic_load_n(&worker->engine.flows.table_sizes[id], __ATOMIC_RELAXED);
            records +=
                carrier ? __atomic_load_n(&carrier->records.of_state[id], __ATOMIC_RELAXED) : 0;
        }
        (void)fprintf(out, "%s[%u,%u]", i ? "," : "", flows, records);
    }
    (void)fputs("]", out);
}

/* What a shard has taken of a pool, on all cores: blocks, or ports of its busiest protocol. */
static uint64_t taken_by(const struct cf_rewriter *rewriter, const struct cf_carrier_config *config,
                         uint32_t shard)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < rewriter->worker_count; i++) {
        const struct cf_carrier *carrier = rewriter->workers[i]->carrier;
        const struct cf_shard_use *use = &carrier->records.use[config->state][shard];
        uint64_t ports = 0;
        for (uint32_t protocol = 0; protocol < CF_PROTOCOLS; protocol++) {
            uint64_t own = cf_peek(&use->ports[protocol]);
            ports = own > ports ? own : ports;
        }
        sum += config->is.block ? cf_peek(&use->blocks) : ports;
    }
    return sum;
}

/* `blocks` are the whole pool's.  The other figures are of this rewriter's shards. */
static void print_pool_use(const struct cf_rewriter *rewriter,
                           const struct cf_carrier_config *config, FILE *out)
{
    const uint32_t block = config->is.block;
    uint64_t size = 0;
    uint64_t taken = 0;
    uint64_t refused = 0;
    uint64_t fullest = 0; /* In thousandths, rounded down. */
    for (uint32_t shard = 0; shard < CF_SHARDS; shard++) {
        uint64_t own_size = cf_shard_ports(config, shard) / (block ? block : 1);
        uint64_t own_taken = own_size ? taken_by(rewriter, config, shard) : 0;
        uint64_t fullness = own_size ? 1000 * own_taken / own_size : 0;
        size += own_size;
        taken += own_taken;
        fullest = fullness > fullest ? fullness : fullest;
    }
    for (uint32_t i = 0; i < rewriter->worker_count; i++) {
        const struct cf_carrier *carrier = rewriter->workers[i]->carrier;
        refused += cf_peek(&carrier->refused[config->state]);
    }
    (void)fprintf(out,
                  "\"blocks\":%" PRIu64 ",\"blocks_taken\":%" PRIu64 ",\"refused\":%" PRIu64
                  ",\"fullest_shard\":%.3f,",
                  block ? size : 0, block ? taken : 0, refused,
                  fullest < 1000 ? (double)fullest / 1000 : 1.0);
}

static void print_nat(const struct cf_rewriter *rewriter, const struct cf_carrier_config *config,
                      FILE *out)
{
    uint64_t ports[CF_PROTOCOLS] = {0};
    for (uint32_t i = 0; i < CF_PROTOCOLS * rewriter->worker_count; i++) {
        const struct cf_carrier *carrier = rewriter->workers[i / CF_PROTOCOLS]->carrier;
        ports[i % CF_PROTOCOLS] +=
            cf_peek(&carrier->records.ports[config->state][i % CF_PROTOCOLS]);
    }
    (void)fprintf(out,
                  "{\"name\":\"%s\",\"tcp\":%" PRIu64 ",\"udp\":%" PRIu64 ",\"icmp\":%" PRIu64 ",",
                  config->name, ports[0], ports[1], ports[2]);
    print_pool_use(rewriter, config, out);
    /* The shard for each value of the low bits of a subscriber's address. */
    (void)fputs("\"subscriber_shards\":[", out);
    for (uint32_t low = 0; low < CF_SHARDS; low++) {
        (void)fprintf(out, "%s%u", low ? "," : "",
                      rewriter->catalog->pinned ? 0 : cf_subscriber_shard(config, low));
    }
    (void)fputs("]}", out);
}

static void print_program(const struct cf_rewriter *rewriter, const struct cf_program *program,
                          FILE *out)
{
    const struct cf_allocation *allocation = &program->allocation;
    uint64_t flows = 0;
    for (uint32_t i = 0; i < rewriter->worker_count; i++) {
        flows += state_of(rewriter->workers[i], program);
    }
    (void)fputc('{', out);
    uint64_t entered = print_arrivals(rewriter, program, out);
    (void)fprintf(out,
                  "\"name\":\"%s\",\"chain\":%u,\"generation\":%u,\"mark\":%u,\"active\":%s,"
                  "\"entered\":%" PRIu64 ",\"flows\":%" PRIu64 ",\"nats\":[",
                  allocation->name, allocation->chain, allocation->generation, allocation->mark,
                  program->active ? "true" : "false", entered, flows);
    for (uint32_t n = 0; n < program->config_count; n++) {
        (void)fputs(n ? "," : "", out);
        print_nat(rewriter, program->configs[n], out);
    }
    (void)fputs("]", out);
    print_held(rewriter, program, out);
    (void)fputs("}", out);
}

/* Returns how many ports the counters have. */
static uint32_t print_holdings(const struct cf_rewriter *rewriter, FILE *out)
{
    uint32_t ports = 0;
    const char *comma = "";
    (void)fputs("\"programs\":[", out);
    for (uint32_t n = 0; n < CF_ORIGINS; n++) {
        if (rewriter->programs[n]) {
            (void)fputs(comma, out);
            print_program(rewriter, rewriter->programs[n], out);
            ports =
                RTE_MAX(ports, rewriter->programs[n]->active ? rewriter->programs[n]->port_end : 0);
            comma = ",";
        }
    }
    (void)fprintf(out, "],\"epoch\":%u,\"room\":%u,\"shards\":[", rewriter->epoch,
                  rewriter->settings.flows);
    for (uint32_t shard = 0; shard < CF_SHARDS; shard++) {
        (void)fprintf(out, "%s%u", shard ? "," : "", rewriter->roles[shard]);
    }
    (void)fputs("],", out);
    return ports;
}

void cf_print_state(const struct cf_rewriter *rewriter, const char *found, size_t attached,
                    FILE *out)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    (void)fprintf(out, "{\"protocol\":%d,\"seconds\":%lld.%09ld,", PROTOCOL, (long long)now.tv_sec,
                  now.tv_nsec);
    uint32_t ports = print_holdings(rewriter, out);
    (void)fputs("\"cores\":[", out);
    for (uint32_t i = 0; i < rewriter->worker_count; i++) {
        (void)fputs(i ? "," : "", out);
        print_counters(&rewriter->workers[i]->counters, ports, out);
    }
    (void)fputs("],", out);
    cf_print_channels(rewriter, out);
    (void)fputs("\"devices\":[", out);
    for (uint32_t i = 0; i < rewriter->device_count; i++) {
        const struct cf_device *device = &rewriter->devices[i];
        (void)fprintf(out, "%s{\"queues\":%u,\"steers\":%s}", i ? "," : "", device->rx_queues,
                      device->steers ? "true" : "false");
    }
    (void)fputs("],\"log\":", out);
    cf_log_print(rewriter->log, out);
    (void)fprintf(out, ",\"attached\":%zu,\"found\":[%s]}\n", attached, *found ? found + 1 : "");
}
