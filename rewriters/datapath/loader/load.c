/* Loads a program file: its header, state tables, NAT rules, entries and workers. */
#include <stdlib.h>

#include "datapath/loader/reader.h"

enum { FORMAT = 1, FORMAT_WITH_TABLES = 2, NONE = -1 };

static const char WORKER_LETTERS[] = "abcdefghijklmnopqrstuvwxyz0123456789_-";

/* The small number that this process knows an identity by. */
static uint16_t id_of(struct reader *in, uint64_t identity, uint64_t *known, uint32_t *known_count,
                      uint32_t limit)
{
    uint32_t id = 0;
    while (id < *known_count && known[id] != identity) {
        id++;
    }
    require(in, id < limit,
            "too many state tables or mappings have been loaded; restart the rewriter");
    if (!in->error && id == *known_count) {
        known[(*known_count)++] = identity;
    }
    return (uint16_t)id;
}

static uint16_t read_id(struct reader *in, uint64_t *known, uint32_t *known_count, uint32_t limit)
{
    uint64_t identity = word(in);
    identity |= (uint64_t)word(in) << 32;
    identity ^= in->program->allocation.chain * 0x9e3779b97f4a7c15;
    return id_of(in, identity, known, known_count, limit);
}

uint64_t cf_table_identity(uint32_t chain, const uint8_t *name, size_t length)
{
    uint64_t hash = chain;
    for (size_t n = 0; n < length; n++) {
        hash = cf_mix(hash ^ (uint64_t)name[n] << 32 ^ 0x9e3779b97f4a7c15, 0xd6e8feb86659fd93);
    }
    return hash;
}

static void read_run_time_tables(struct reader *in)
{
    in->run_time_count = count(in);
    in->run_time = allocate(in, in->run_time_count, sizeof *in->run_time);
    for (uint32_t n = 0; n < in->run_time_count && !in->error; n++) {
        uint32_t state = word(in);
        require(in, state == ADDRESS_SET || state < in->program->table_count,
                "a route table belongs to no action");
        uint32_t length = below(in, CF_LONGEST_TABLE_NAME + 1);
        const uint8_t *name = in->at;
        for (uint32_t at = 0; at < length; at += 4) {
            word(in);
        }
        uint64_t identity =
            in->error ? 0 : cf_table_identity(in->program->allocation.chain, name, length);
        in->run_time[n] = (struct run_time_table){
            state, id_of(in, identity, in->names->tables, &in->names->table_count, CF_MAX_TABLES)};
    }
}

static void read_nat_rule(struct reader *in, struct cf_nat_rule *rule)
{
    rule->id = read_id(in, in->names->rules, &in->names->rule_count, CF_MAX_NAT_RULES);
    uint32_t table = below(in, in->program->table_count);
    rule->table = in->program->tables[table];
    rule->capacity = in->capacities[table];
    rule->kept = (struct cf_key){~(uint64_t)0, 0xffffffffff};
    for (int field = 0; field < 4; field++) {
        uint32_t value = below(in, field < 2 ? 1ULL << 32 : 1 << 16);
        if (value) {
            set_field(&rule->tuple, &rule->kept, field, value);
        }
        if (field == 2) {
            uint32_t high = below(in, 1 << 16);
            require(in, value <= high, "a port range is empty");
            rule->low_port = (uint16_t)value;
            rule->port_count = high - value + 1;
        }
    }
    rule->hop_count = 1;
    rule->hops = allocate(in, 1, sizeof(const struct cf_nat_rule *));
    if (rule->hops) {
        rule->hops[0] = rule;
    }
    rule->order = below(in, CF_SEQUENTIAL + 1);
    rule->shard_by_port = below(in, 2);
    for (int i = 0; i < CF_TIMEOUTS; i++) {
        rule->timeouts[i] = below(in, (1 << 27) + 1) * CF_TICKS_PER_SECOND;
    }
}

static void read_function(struct reader *in, struct cf_attachment *function)
{
    struct cf_program *program = in->program;
    for (size_t at = 0; at < sizeof function->name; at += 4) {
        cf_store32(function->name + at, word(in));
    }
    require(in, function->name[0] && !function->name[CF_LONGEST_WORKER],
            "a worker's name is empty or too long");
    require(in, !in->error && !function->name[strspn(function->name, WORKER_LETTERS)],
            "a worker's name is not plain");
    for (const struct cf_attachment *other = program->functions; other < function; other++) {
        require(in, !in->error && strcmp(other->name, function->name) != 0,
                "two functions have one worker");
    }
    for (int side = 0; side < 2; side++) {
        uint8_t port = function->ports[side] = rack_port(in, below(in, in->port_count));
        require(in, !program->leads_to[port], "a port leads to two workers");
        program->leads_to[port] = function;
    }
    function->fails_open = below(in, 2);
    function->threshold = below(in, 512 + 1);
    function->timeout_us = below(in, 100000 + 1);
    function->stall_ms = below(in, 2000 + 1);
    function->growth = below(in, 1024 + 1);
    require(in, function->threshold && function->stall_ms, "a worker's limit is 0");
}

/* The file may end before any of its last three sections, which then count as empty. */
static bool has_section(const struct reader *in)
{
    return in->end - in->at > 4;
}

static void read_functions(struct reader *in)
{
    struct cf_program *program = in->program;
    program->function_count = has_section(in) ? below(in, in->port_count / 2 + 1) : 0;
    program->functions = allocate(in, program->function_count, sizeof *program->functions);
    for (uint32_t i = 0; i < program->function_count && !in->error; i++) {
        read_function(in, &program->functions[i]);
    }
    for (uint32_t port = 0; port < in->port_count && !in->error; port++) {
        uint32_t number = rack_port(in, port);
        if (!program->leads_to[number] && number >= program->device_end) {
            program->device_end = number + 1;
        }
    }
}

/* The steps of each NAT rule that is folded from several functions. */
static void read_folds(struct reader *in)
{
    for (uint32_t left = has_section(in) ? count(in) : 0; left && !in->error; left--) {
        struct cf_nat_rule *rule = nat_rule_at(in);
        rule->hop_count = count(in);
        require(in, rule->hop_count > 0, "a mapping has no hop");
        rule->hops = allocate(in, rule->hop_count, sizeof(const struct cf_nat_rule *));
        for (uint32_t i = 0; i < rule->hop_count && !in->error; i++) {
            rule->hops[i] = nat_rule_at(in);
            rule->announces |= rule->hops[i]->announces;
        }
    }
}

/* The NAT rules that limit the share of any one host. */
static void read_host_shares(struct reader *in)
{
    for (uint32_t left = has_section(in) ? count(in) : 0; left && !in->error; left--) {
        struct cf_nat_rule *rule = nat_rule_at(in);
        rule->host_share = below(in, 100);
        require(in, rule->host_share > 0, "a host's share is 0");
    }
}

static void read_program(struct reader *in)
{
    struct cf_program *program = in->program;
    require(in, word(in) == cf_load32("CFPG"), "this is not a chainfold program");
    uint32_t format = word(in);
    require(in, format == FORMAT || format == FORMAT_WITH_TABLES,
            "the program's format is not 1 or 2; use a rewriter as new as the compiler");
    uint32_t longest = word(in);
    program->plain.longest = longest < CF_LONGEST_FRAME ? longest : CF_LONGEST_FRAME;
    program->plain.ip_valid = below(in, 2);
    program->pinned = below(in, 2);
    program->serial = ++in->names->programs_loaded;
    in->port_count = below(in, CF_MAX_PORTS + 1);
    require(in, !program->allocation.port_count || program->allocation.port_count == in->port_count,
            "the program has another number of ports");
    program->table_count = count(in);
    program->rule_count = count(in);
    in->list_count = count(in);
    program->node_count = count(in);
    in->capacities = allocate(in, program->table_count, sizeof *in->capacities);
    program->rules = allocate(in, program->rule_count, sizeof *program->rules);
    in->lists = allocate(in, in->list_count, sizeof *in->lists);
    in->outcome_counts = allocate(in, in->list_count, sizeof *in->outcome_counts);
    program->nodes = allocate(in, program->node_count, sizeof *program->nodes);
    uint16_t *ids = allocate(in, program->table_count, sizeof *ids);
    program->tables = ids;

    if (format == FORMAT_WITH_TABLES) {
        read_run_time_tables(in);
    }
    for (uint32_t i = 0; i < program->table_count && !in->error; i++) {
        ids[i] = read_id(in, in->names->tables, &in->names->table_count, CF_MAX_TABLES);
        uint32_t own = word(in);
        in->capacities[i] = own < program->allocation.capacity ? own : program->allocation.capacity;
    }
    for (uint32_t i = 0; i < program->rule_count && !in->error; i++) {
        read_nat_rule(in, &program->rules[i]);
    }
    for (uint32_t i = 0; i < in->list_count && !in->error; i++) {
        cf_read_list(in, i);
    }
    for (uint32_t i = 0; i < program->node_count && !in->error; i++) {
        program->nodes[i].number = i;
        cf_read_node(in, &program->nodes[i]);
    }
    for (uint32_t port = 0; port < in->port_count && !in->error; port++) {
        uint32_t number = rack_port(in, port);
        program->port_end = number < program->port_end ? program->port_end : number + 1;
        if (in->end - in->at >= 8 && cf_load64(in->at) == (uint64_t)NONE) {
            in->at += 8;
        } else {
            program->entries[number] = cf_read_link(in);
        }
    }
    read_functions(in);
    read_folds(in);
    read_host_shares(in);
    require(in, in->at == in->end, "there is more after the program's end");
}

struct cf_program *cf_program_load(const uint8_t *data, size_t size,
                                   const struct cf_allocation *allocation,
                                   struct cf_state_ids *names, const char **error)
{
    struct reader in = {.at = data, .end = data + size, .names = names};
    uint32_t tables = names->table_count;
    uint32_t rules = names->rule_count;
    in.program = calloc(1, sizeof *in.program);
    if (in.program) {
        in.program->allocation = *allocation;
        read_program(&in);
    }
    *error = in.program ? in.error : "there is no memory for the program";
    if (*error) {
        names->table_count = tables;
        names->rule_count = rules;
        cf_program_free(in.program);
        return NULL;
    }
    return in.program;
}

void cf_program_free(struct cf_program *program)
{
    if (program) {
        cf_arena_free(&program->arena);
        free(program);
    }
}
