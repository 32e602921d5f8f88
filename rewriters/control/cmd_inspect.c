/* The commands that reach into the workers' own state.  Each goes a little at a time. */
#include <linux/mempolicy.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "carrier_nat/carrier.h"
#include "control/commands.h"
#include "holddown/holddown.h"
#include "natlog/lines.h"
#include "natlog/log.h"

enum { AT_ONCE = 2048 };

/* On the worker's NUMA node, though another thread touches it first. */
static struct cf_carrier *make_carrier(const struct cf_worker *worker)
{
    const struct cf_settings *settings = &worker->rewriter->settings;
    unsigned long nodes = 1UL << worker->socket % (8 * sizeof nodes);
    syscall(SYS_set_mempolicy, MPOL_PREFERRED, &nodes, 8 * sizeof nodes);
    struct cf_carrier *carrier = cf_carrier_create(settings->flows, settings->seed);
    syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0);
    return carrier;
}

const char *cf_prepare_carriers(struct cf_rewriter *rewriter, const struct cf_catalog *catalog)
{
    if (catalog->config_count && !rewriter->log) {
        return "a carrier NAT must log who has each port; start the rewriter with --log FOLDER";
    }
    for (uint32_t i = 0; i < rewriter->worker_count && catalog->config_count; i++) {
        struct cf_worker *worker = rewriter->workers[i];
        if (!worker->carrier) {
            worker->carrier = make_carrier(worker);
            if (!worker->carrier) {
                return "there is no memory for a carrier NAT's table; lower --flows";
            }
            worker->counters.table_bytes +=
                sizeof(struct cf_carrier) + cf_records_bytes(&worker->carrier->records);
        }
    }
    if (!cf_held_prepare(rewriter->held, catalog)) {
        return "there is no memory for a carrier NAT's table; lower --flows";
    }
    return cf_log_settings(rewriter->log, catalog, cf_kept_shards(rewriter, CF_ANY_CORE),
                           rewriter->epoch);
}

struct search {
    uint32_t subscriber, chain; /* Chain 0 stands for all. */
    bool clears;
    uint32_t at, count, now;
    struct cf_record found[AT_ONCE];
};

static bool is_of(const struct cf_engine *engine, const struct cf_record *record, uint32_t chain)
{
    const struct cf_carrier_config *config = engine->carrier->configs[cf_state_of(record)];
    return !chain || (config && config->allocation->chain == chain);
}

static void search_some(struct cf_engine *engine, struct cf_sink *sink, void *argument)
{
    (void)sink;
    struct search *search = argument;
    uint32_t used = engine->carrier ? engine->carrier->records.used : 0;
    search->count = 0;
    search->now = engine->now;
    for (uint32_t n = 0; n < AT_ONCE && search->at < used; n++) {
        struct cf_record *record = cf_record_at(engine, ++search->at);
        if (record->kind == CF_FREE || record->kind > CF_LEASE ||
            cf_inside_of(record).address != search->subscriber ||
            !is_of(engine, record, search->chain)) {
            continue;
        }
        if (search->clears) {
            cf_cut_short(engine, record);
        } else if (cf_is_alive(record, engine->now)) {
            search->found[search->count++] = *record;
        }
    }
    search->at = search->at < used ? search->at : 0;
}

static void print_end(FILE *out, const char *name, struct cf_endpoint end)
{
    char address[CF_ADDRESS_TEXT];
    (void)fprintf(out, ",\"%s\":\"%s:%u\"", name, cf_address_text(address, end.address), end.port);
}

static void print_record(FILE *out, const struct cf_record *record, uint32_t now)
{
#define CF_AS_TEXT(name, text) text,
    static const char *const phases[] = {CF_PHASES(CF_AS_TEXT)};
    static const char *const kinds[] = {"", "mapping", "peer", "connection", "lease"};
    uint32_t left = cf_has_expired(record, now) ? 0 : record->expires - now;
    (void)fprintf(out, ",{\"kind\":\"%s\",\"protocol\":\"%s\",\"seconds\":%u", kinds[record->kind],
                  cf_protocol_text(cf_key_proto(record->key)), left / CF_TICKS_PER_SECOND);
    print_end(out, "inside", cf_inside_of(record));
    if (record->kind == CF_MAPPING) {
        print_end(out, "public", cf_public_of(record));
        (void)fprintf(out, ",\"forwarded\":%s", record->flags & CF_FORWARDED ? "true" : "false");
    } else if (record->kind != CF_LEASE) {
        print_end(out, "remote", cf_own_end(record->key, true));
        (void)fprintf(out, ",\"phase\":\"%s\"", phases[record->phase]);
    }
    (void)fputc('}', out);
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
    search.at = 0;
    for (uint32_t i = 0; i < request->rewriter->worker_count; i += search.at == 0) {
        if (!cf_worker_do(request->rewriter->workers[i], search_some, &search)) {
            return CF_STOPPING;
        }
        for (uint32_t n = 0; n < search.count; n++) {
            print_record(request->found, &search.found[n], search.now);
        }
    }
    return NULL;
}

const char *cf_list_sessions(const struct cf_request *request)
{
    return search_all(request, false);
}

const char *cf_clear_sessions(const struct cf_request *request)
{
    const char *error = search_all(request, false);
    return error ? error : search_all(request, true);
}

struct watch {
    const struct cf_program *program;
    uint32_t count;
    struct {
        uint32_t number;
        enum cf_gateway state;
        uint8_t mac[6];
    } gateways[1 << 12];
};

static void watch_all(struct cf_engine *engine, struct cf_sink *sink, void *argument)
{
    struct watch *watch = argument;
    for (uint32_t n = 0; n < watch->count; n++) {
        if (watch->gateways[n].state == CF_GATEWAY_ELSEWHERE) {
            const struct cf_node *node = &watch->program->nodes[watch->gateways[n].number];
            watch->gateways[n].state =
                cf_watch_gateway(engine, watch->program, node, watch->gateways[n].mac, sink);
        }
    }
}

struct probe {
    const struct cf_program *program;
    const struct cf_node *node;
    bool is_done;
    struct cf_probed found;
};

static void probe_one(struct cf_engine *engine, struct cf_sink *sink, void *argument)
{
    struct probe *probe = argument;
    probe->is_done = cf_probe_gateway(engine, probe->program, probe->node, &probe->found, sink);
}

/* The first node that asks by ARP for this gateway, or NULL. */
static const struct cf_node *node_towards(const struct cf_program *program, uint32_t address)
{
    for (uint32_t n = 0; program && n < program->node_count; n++) {
        const struct cf_node *node = &program->nodes[n];
        if (node->kind == CF_NODE_INVOKE &&
            (node->action.op == CF_ACTION_NEXT_HOP || node->action.op == CF_ACTION_RESOLVE) &&
            node->action.next_hop_from == CF_HOP_GIVEN && node->action.next_hop == address) {
            return node;
        }
    }
    return NULL;
}

/* The addresses follow the generation and the chain.  One that needs no ARP is said to answer. */
static const char *probe_gateways(const struct cf_request *request)
{
    const struct cf_rewriter *rewriter = request->rewriter;
    const struct cf_program *program = cf_named_program(request);
    for (uint32_t n = 2; program && n < request->count; n++) {
        struct probe probe = {program, node_towards(program, request->numbers[n]), false, {0}};
        if (!probe.node) {
            probe.is_done = probe.found.answered = probe.found.known = true;
        }
        for (uint32_t i = 0; i < rewriter->worker_count && !probe.is_done; i++) {
            if (!cf_worker_do(rewriter->workers[i], probe_one, &probe)) {
                return CF_STOPPING;
            }
        }
        if (probe.is_done) {
            (void)fprintf(request->found,
                          ",{\"address\":%u,\"answered\":%s,\"known\":%s,\"probes\":%u}",
                          request->numbers[n], probe.found.answered ? "true" : "false",
                          probe.found.known ? "true" : "false", probe.found.probes);
        }
    }
    return NULL;
}

const char *cf_watch_gateways(const struct cf_request *request)
{
    static struct watch watch;
    const struct cf_rewriter *rewriter = request->rewriter;
    if (request->count < 1 || request->numbers[0] > 1) {
        return "gateways takes a generation, 0 or 1";
    }
    if (request->count > 2) {
        return probe_gateways(request);
    }
    memset(&watch, 0, sizeof watch);
    watch.program = cf_named_program(request);
    for (uint32_t n = 0; watch.program && n < watch.program->node_count; n++) {
        const struct cf_node *node = &watch.program->nodes[n];
        if (node->kind == CF_NODE_INVOKE && node->action.op == CF_ACTION_NEXT_HOP &&
            node->action.next_hop_from == CF_HOP_GIVEN) {
            watch.gateways[watch.count++].number = n;
        }
    }
    for (uint32_t i = 0; i < rewriter->worker_count && watch.count; i++) {
        if (!cf_worker_do(rewriter->workers[i], watch_all, &watch)) {
            return CF_STOPPING;
        }
    }
    for (uint32_t n = 0; n < watch.count; n++) {
        const uint8_t *mac = watch.gateways[n].mac;
        if (watch.gateways[n].state == CF_GATEWAY_KNOWN) {
            (void)fprintf(request->found,
                          ",{\"class\":%u,\"mac\":\"%02x:%02x:%02x:%02x:%02x:%02x\"}",
                          watch.gateways[n].number, mac[0], mac[1], mac[2], mac[3], mac[4], mac[5]);
        }
    }
    return NULL;
}
