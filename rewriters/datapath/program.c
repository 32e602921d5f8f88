#include "datapath/program.h"

#include <stdlib.h>

#include "actions/related/related.h"
#include "carrier_nat/config.h"

enum { FORMAT = 1, NONE = -1, MIN_MTU = 84 };

static const char WORKER_LETTERS[] = "abcdefghijklmnopqrstuvwxyz0123456789_-";

struct table {
    uint16_t id;
    uint32_t capacity;
};

/* After the first error every word reads as 0, and every loop ends. */
struct reader {
    const uint8_t *at, *end;
    const char *error;
    struct cf_program *program;
    struct cf_state_ids *names;
    uint32_t port_count, table_count, mapping_count, list_count;
    struct table *tables;
    struct cf_nat_rule *mappings;
    struct cf_classifier *lists;
    uint32_t *outcome_counts; /* Of each list. */
};

static void require(struct reader *in, bool holds, const char *otherwise)
{
    if (!holds && !in->error) {
        in->error = otherwise;
    }
}

static uint32_t word(struct reader *in)
{
    require(in, in->end - in->at >= 4, "the program is cut short");
    if (in->error) {
        return 0;
    }
    in->at += 4;
    return cf_load32(in->at - 4);
}

static uint32_t below(struct reader *in, uint64_t limit)
{
    uint32_t value = word(in);
    require(in, value < limit, "a number in the program is out of range");
    return in->error ? 0 : value;
}

/* A count of things that are yet to be read, so it cannot exceed the words that are left. */
static uint32_t count(struct reader *in)
{
    return below(in, (uint64_t)(in->end - in->at) / 4);
}

static void *allocate(struct reader *in, size_t items, size_t size)
{
    void *memory = cf_arena_alloc(&in->program->arena, items + 1, size);
    require(in, memory != NULL, "there is no memory for the program");
    return memory;
}

static uint16_t name(struct reader *in, uint64_t *known, uint32_t *known_count, uint32_t most)
{
    uint64_t identity = word(in);
    identity |= (uint64_t)word(in) << 32;
    identity ^= in->program->allocation.chain * 0x9e3779b97f4a7c15;
    uint32_t id = 0;
    while (id < *known_count && known[id] != identity) {
        id++;
    }
    require(in, id < most,
            "too many state tables or mappings have been loaded; restart the rewriter");
    if (!in->error && id == *known_count) {
        known[(*known_count)++] = identity;
    }
    return (uint16_t)id;
}

/* Sets field 0 to 3 (src, dst, sport, dport) of `tuple`, and takes it out of `kept`. */
static void set_field(struct cf_key *tuple, struct cf_key *kept, int field, uint32_t value)
{
    if (field < 2) {
        tuple->addresses |= (uint64_t)__builtin_bswap32(value) << 32 * field;
        kept->addresses &= ~((uint64_t)0xffffffff << 32 * field);
    } else {
        tuple->rest |= (uint64_t)__builtin_bswap16((uint16_t)value) << 16 * (field - 2);
        kept->rest &= ~((uint64_t)0xffff << 16 * (field - 2));
    }
}

static void read_mapping(struct reader *in, struct cf_nat_rule *mapping)
{
    mapping->id = name(in, in->names->mappings, &in->names->mapping_count, CF_MAX_NAT_RULES);
    const struct table *table = &in->tables[below(in, in->table_count)];
    mapping->table = table->id;
    mapping->capacity = table->capacity;
    mapping->kept = (struct cf_key){~(uint64_t)0, 0xffffffffff};
    for (int field = 0; field < 4; field++) {
        uint32_t value = below(in, field < 2 ? 1ULL << 32 : 1 << 16);
        if (value) {
            set_field(&mapping->tuple, &mapping->kept, field, value);
        }
        if (field == 2) {
            uint32_t high = below(in, 1 << 16);
            require(in, value <= high, "a port range is empty");
            mapping->low_port = (uint16_t)value;
            mapping->port_count = high - value + 1;
        }
    }
    mapping->hop_count = 1;
    mapping->hops = allocate(in, 1, sizeof(const struct cf_nat_rule *));
    if (mapping->hops) {
        mapping->hops[0] = mapping;
    }
    mapping->order = below(in, CF_SEQUENTIAL + 1);
    mapping->shard_by_port = below(in, 2);
    for (int i = 0; i < CF_TIMEOUTS; i++) {
        mapping->timeouts[i] = below(in, (1 << 27) + 1) * CF_TICKS_PER_SECOND;
    }
}

static void read_rule(struct reader *in, struct cf_rule *rule, uint32_t index)
{
    rule->answer = (cf_answer)index << 32 | below(in, 1 << 30);
    for (int lane = 0; lane < CF_LANES; lane++) {
        uint32_t range = word(in);
        require(in, (range & 0xffff) <= range >> 16, "a rule's range is empty");
        rule->low[lane] = (uint16_t)range;
        rule->span[lane] = (uint16_t)((range >> 16) - range);
    }
    rule->check_count = count(in);
    struct cf_check *checks =
        rule->check_count ? allocate(in, rule->check_count, sizeof *checks) : NULL;
    for (uint32_t i = 0; checks && i < rule->check_count && !in->error; i++) {
        checks[i].base = below(in, CF_CHECK_SOUND + 1);
        checks[i].offset = below(in, 1 << 16);
        checks[i].size = below(in, 5);
        checks[i].mask = word(in);
        checks[i].low = word(in);
        checks[i].high = word(in);
    }
    rule->checks = checks;
}

static void read_list(struct reader *in, uint32_t number)
{
    struct cf_arena scratch = {0};
    uint32_t rule_count = count(in);
    require(in, rule_count < CF_MAX_RULES, "a list has too many rules");
    struct cf_rule *rules =
        in->error ? NULL : cf_arena_alloc(&scratch, rule_count + 1, sizeof *rules);
    require(in, rules != NULL, "there is no memory for the program");
    uint32_t most = 0;
    for (uint32_t i = 0; i < rule_count && !in->error; i++) {
        read_rule(in, &rules[i], i);
        most = (uint32_t)rules[i].answer > most ? (uint32_t)rules[i].answer : most;
    }
    if (!in->error) {
        rules[rule_count] =
            (struct cf_rule){.span = ~(cf_lanes){0}, .answer = (cf_answer)rule_count << 32};
        in->outcome_counts[number] = most + 1;
        bool built =
            cf_classifier_build(&in->lists[number], rules, rule_count + 1, &in->program->arena);
        require(in, built, "there is no memory for a classifier");
    }
    cf_arena_free(&scratch);
}

static struct cf_link read_link(struct reader *in)
{
    struct cf_link link;
    for (int plain = 0; plain < 2; plain++) {
        link.to[plain] = &in->program->nodes[below(in, in->program->node_count)];
    }
    return link;
}

static void read_edit(struct reader *in, struct cf_edit *edit)
{
    uint32_t set = word(in);
    edit->sets_tuple = (set & 15) != 0;
    edit->tuple_kept = (struct cf_key){~(uint64_t)0, ~(uint64_t)0};
    for (int field = 0; field < 4; field++) {
        uint32_t value = word(in);
        if (set >> field & 1) {
            set_field(&edit->tuple, &edit->tuple_kept, field, value);
        }
    }
    edit->sets_ethernet = set >> 4 != 0;
    edit->kept = ~(cf_words){0};
    for (int field = 0; field < 3; field++) { /* Destination, source, EtherType. */
        int size = field < 2 ? 6 : 2;
        uint64_t value = word(in);
        value = field < 2 ? value << 32 | word(in) : value;
        for (int i = 0; i < size && set >> (4 + field) & 1; i++) {
            ((uint8_t *)&edit->ethernet)[6 * field + i] = (uint8_t)(value >> 8 * (size - 1 - i));
            ((uint8_t *)&edit->kept)[6 * field + i] = 0;
        }
    }
    edit->ttl = (uint8_t)below(in, 256);
    edit->gateway_count = count(in);
    const uint8_t *start = in->at;
    for (uint32_t i = 0; i < edit->gateway_count && !in->error; i++) {
        uint32_t addresses = count(in);
        require(in, addresses > 0, "a gateway has no address");
        in->at += (size_t)4 * addresses;
    }
    uint32_t *gateways = allocate(in, (size_t)(in->at - start) / 4, sizeof *gateways);
    edit->gateways = gateways ? memcpy(gateways, start, (size_t)(in->at - start)) : NULL;
}

/* Takes enough low bits of the mappings' ids to tell them apart. */
static void index_hits(struct reader *in, struct cf_lookup *lookup)
{
    uint32_t varying = 0;
    for (uint32_t i = 0; i < lookup->hit_count && !in->error; i++) {
        varying |= (uint32_t)(lookup->hits[i].id ^ lookup->hits[0].id);
    }
    lookup->id_mask = (uint16_t)(varying ? UINT32_MAX >> __builtin_clz(varying) : 0);
    const struct cf_hit **slots = allocate(in, lookup->id_mask, sizeof(const struct cf_hit *));
    for (uint32_t i = 0; i <= lookup->id_mask && !in->error; i++) {
        slots[i] = lookup->hits;
    }
    for (uint32_t i = lookup->hit_count; i > 0 && !in->error; i--) {
        slots[lookup->hits[i - 1].id & lookup->id_mask] = &lookup->hits[i - 1];
    }
    lookup->hits_by_id = slots;
}

static void read_lookup(struct reader *in, struct cf_lookup *lookup)
{
    uint16_t table = in->tables[below(in, in->table_count)].id;
    lookup->reply = below(in, 2);
    lookup->space = cf_flow_space(table, lookup->reply, below(in, 2));
    lookup->create = below(in, lookup->reply ? 1 : 2);
    lookup->by_source = below(in, 2);
    lookup->least_ttl = (uint16_t)cf_least_ttl(below(in, 256));
    static const uint8_t last_bytes[] = {CF_ONE_SHARD, 3, 7, 9,
                                         11}; /* Of src, dst, sport, dport. */
    lookup->shard_byte = last_bytes[below(in, sizeof last_bytes)];
    lookup->miss = read_link(in);
    lookup->hit_count = count(in);
    require(in, lookup->hit_count > 0, "a lookup has no mapping");
    struct cf_hit *hits = allocate(in, lookup->hit_count, sizeof *hits);
    for (uint32_t i = 0; i < lookup->hit_count && !in->error; i++) {
        struct cf_nat_rule *mapping = &in->mappings[below(in, in->mapping_count)];
        in->program->evicts |= mapping->port_count == 1;
        if (!lookup->reply) {
            mapping->looked_up = true;
            mapping->shard_byte = lookup->shard_byte;
        }
        hits[i].mapping = mapping;
        hits[i].id = hits[i].mapping->id;
        memcpy(hits[i].timeouts, hits[i].mapping->timeouts, sizeof hits[i].timeouts);
        hits[i].next = read_link(in);
        lookup->parts_ways |= hits[i].next.to[true] != hits[0].next.to[true];
    }
    lookup->hits = hits;
    index_hits(in, lookup);
}

static void read_service(struct reader *in, struct cf_action *action)
{
#define CF_AS_COUNT(name, words) words,
    static const uint8_t fewest_words[] = {CF_OPS(CF_AS_COUNT)};
    action->op = (uint8_t)below(in, CF_ACTION_COUNT);
    action->state = in->tables[below(in, in->table_count)].id;
    action->next_hop_from = (uint8_t)below(in, CF_HOP_DESTINATION + 1);
    action->next_hop = word(in);
    action->word_count = count(in);
    require(in, action->word_count >= fewest_words[action->op], "a service lacks a word");
    uint32_t *words = allocate(in, action->word_count, sizeof *words);
    for (uint32_t i = 0; i < action->word_count && !in->error; i++) {
        words[i] = word(in);
    }
    action->mapping_count = count(in);
    const struct cf_nat_rule **mappings =
        allocate(in, action->mapping_count, sizeof(const struct cf_nat_rule *));
    for (uint32_t i = 0; i < action->mapping_count && !in->error; i++) {
        mappings[i] = &in->mappings[below(in, in->mapping_count)];
        in->program->evicts |= action->op < CF_ACTION_FLOW_PING && mappings[i]->port_count == 1;
    }
    action->output_count = count(in);
    struct cf_link *outputs = allocate(in, action->output_count, sizeof *outputs);
    for (uint32_t i = 0; i < action->output_count && !in->error; i++) {
        outputs[i] = read_link(in);
    }
    action->words = words;
    action->mappings = mappings;
    action->outputs = outputs;
}

/* Each of a carrier NAT's actions has all of its settings. */
static void read_layout(struct reader *in, struct cf_action *action)
{
    struct cf_program *program = in->program;
    const struct cf_carrier_config **known = program->configs;
    while (known < program->configs + program->config_count && (*known)->state != action->state) {
        known++;
    }
    require(in, known < program->configs + CF_MAX_CARRIERS, "there are too many carrier NATs");
    if (!in->error && !*known) {
        *known = cf_layout_read(action->words, action->word_count, action->state,
                                &program->allocation, &program->arena);
        program->config_count += *known != NULL;
    }
    require(in,
            !in->error && *known && (*known)->word_count == action->word_count &&
                memcmp((*known)->words, action->words, action->word_count * sizeof(uint32_t)) == 0,
            "a carrier NAT's settings are not sound");
    action->config = in->error ? NULL : *known;
}

static void prepare_related(struct reader *in, const struct cf_node *node)
{
    const struct cf_action *action = &node->action;
    require(in, action->word_count == CF_WORD_WAYS + action->mapping_count,
            "a service lacks the direction of a mapping");
    if (in->error || action->op != CF_ACTION_FLOW_FRAGMENT) {
        return;
    }
    for (uint32_t i = 0; i < action->mapping_count; i++) {
        struct cf_nat_rule *mapping = &in->mappings[action->mappings[i] - in->mappings];
        mapping->followers[cf_is_reply_way(action, i)] = node;
        mapping->announces = true;
    }
}

static void prepare_service(struct reader *in, struct cf_node *node)
{
    struct cf_action *action = &node->action;
    const struct cf_edit *edit = &node->edit;
    bool carries =
        action->op == CF_ACTION_CARRIER_NAT_OUT || action->op == CF_ACTION_CARRIER_NAT_IN;
    node->sharded = action->op >= CF_ACTION_NEXT_HOP;
    require(in, !node->sharded || node->number < 1 << 12, "no tag can name a service with state");
    action->quick = (carries || action->op == CF_ACTION_NEXT_HOP) && action->output_count > 0 &&
                    !edit->sets_tuple && !(edit->ethernet[0] & 1) &&
                    edit->kept[1] >> 32 == UINT32_MAX;
    if (!in->error && (carries || action->op == CF_ACTION_PCP)) {
        read_layout(in, action);
    }
    if (action->op >= CF_ACTION_FLOW_PING) {
        prepare_related(in, node);
    }
}

/* Higher for a lookup that more packets are likely to need.  Hairpins, which go on to have their
 * MAC addresses swapped, are the rarest. */
static int likelihood(const struct cf_lookup *lookup)
{
    const struct cf_node *next = lookup->hits[0].next.to[true];
    if (next->kind == CF_NODE_INVOKE && next->action.op == CF_ACTION_MIRROR_ETHERNET) {
        return 0;
    }
    return lookup->create ? 2 : 1;
}

static void read_decision(struct reader *in, struct cf_node *node)
{
    uint32_t list = below(in, in->list_count);
    uint32_t target_count = count(in);
    require(in, target_count >= in->outcome_counts[list], "a decision lacks a target");
    const struct cf_node **targets = allocate(in, target_count, sizeof(const struct cf_node *));
    for (uint32_t i = 0; i < target_count && !in->error; i++) {
        targets[i] = &in->program->nodes[below(in, node->number)]; /* So decisions never loop. */
        const struct cf_lookup *next = targets[i]->usual_lookup;
        if (!in->error && next &&
            (!node->usual_lookup || likelihood(next) > likelihood(node->usual_lookup))) {
            node->usual_lookup = next;
        }
    }
    node->decision = (struct cf_decision){&in->lists[list], targets, NULL, (target_count + 7) & ~7U,
                                          target_count};
    if (in->program->allocation.counting_cores) {
        size_t size = (size_t)in->program->allocation.counting_cores * node->decision.stride;
        node->decision.counts = allocate(in, size, sizeof *node->decision.counts);
    }
}

static uint8_t rack_port(const struct reader *in, uint32_t port)
{
    return in->program->allocation.port_count ? in->program->allocation.ports[port] : (uint8_t)port;
}

static void read_node(struct reader *in, struct cf_node *node)
{
    node->kind = (uint8_t)below(in, CF_NODE_DECISION + 1);
    if (node->kind == CF_NODE_EMIT) {
        read_edit(in, &node->edit);
        node->port = rack_port(in, below(in, in->port_count));
    } else if (node->kind == CF_NODE_APPLY) {
        read_edit(in, &node->edit);
        node->next = read_link(in);
    } else if (node->kind == CF_NODE_SPLIT) {
        read_edit(in, &node->edit);
        node->split.mtu = below(in, 1 << 16);
        require(in, node->split.mtu >= MIN_MTU, "an MTU is too small");
        node->split.first = read_link(in);
        node->split.later = read_link(in);
    } else if (node->kind == CF_NODE_LOOKUP) {
        read_lookup(in, &node->lookup);
        node->usual_lookup = &node->lookup;
        node->sharded = true;
    } else if (node->kind == CF_NODE_INVOKE) {
        read_edit(in, &node->edit);
        read_service(in, &node->action);
        prepare_service(in, node);
    } else if (node->kind == CF_NODE_DECISION) {
        read_decision(in, node);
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

/* A program that has none ends before their count. */
static void read_functions(struct reader *in)
{
    struct cf_program *program = in->program;
    program->function_count = in->end - in->at <= 4 ? 0 : below(in, in->port_count / 2 + 1);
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

/* The hops of folded mappings.  A program that lists none ends before their count. */
static void read_folds(struct reader *in)
{
    for (uint32_t left = in->end - in->at <= 4 ? 0 : count(in); left && !in->error; left--) {
        struct cf_nat_rule *mapping = &in->mappings[below(in, in->mapping_count)];
        mapping->hop_count = count(in);
        require(in, mapping->hop_count > 0, "a mapping has no hop");
        mapping->hops = allocate(in, mapping->hop_count, sizeof(const struct cf_nat_rule *));
        for (uint32_t i = 0; i < mapping->hop_count && !in->error; i++) {
            mapping->hops[i] = &in->mappings[below(in, in->mapping_count)];
            mapping->announces |= mapping->hops[i]->announces;
        }
    }
}

/* The mappings that limit each host.  A program that lists none ends before their count. */
static void read_host_shares(struct reader *in)
{
    for (uint32_t left = in->end - in->at <= 4 ? 0 : count(in); left && !in->error; left--) {
        struct cf_nat_rule *mapping = &in->mappings[below(in, in->mapping_count)];
        mapping->host_share = below(in, 100);
        require(in, mapping->host_share > 0, "a host's share is 0");
    }
}

static void read_program(struct reader *in)
{
    struct cf_program *program = in->program;
    require(in, word(in) == cf_load32("CFPG"), "this is not a chainfold program");
    require(in, word(in) == FORMAT,
            "the program's format is not 1; use a rewriter as new as the compiler");
    program->plain.longest = word(in);
    if (program->plain.longest > CF_LONGEST_FRAME) {
        program->plain.longest = CF_LONGEST_FRAME;
    }
    program->plain.ip_valid = below(in, 2);
    program->pinned = below(in, 2);
    program->serial = ++in->names->programs_loaded;
    in->port_count = below(in, CF_MAX_PORTS + 1);
    require(in, !program->allocation.port_count || program->allocation.port_count == in->port_count,
            "the program has another number of ports");
    in->table_count = count(in);
    in->mapping_count = count(in);
    in->list_count = count(in);
    program->node_count = count(in);
    in->tables = allocate(in, in->table_count, sizeof *in->tables);
    in->mappings = allocate(in, in->mapping_count, sizeof *in->mappings);
    in->lists = allocate(in, in->list_count, sizeof *in->lists);
    in->outcome_counts = allocate(in, in->list_count, sizeof *in->outcome_counts);
    program->nodes = allocate(in, program->node_count, sizeof *program->nodes);
    uint16_t *ids = allocate(in, in->table_count, sizeof *ids);
    program->mappings = in->mappings;
    program->mapping_count = in->mapping_count;
    program->tables = ids;
    program->table_count = in->table_count;

    for (uint32_t i = 0; i < in->table_count && !in->error; i++) {
        ids[i] = in->tables[i].id =
            name(in, in->names->tables, &in->names->table_count, CF_MAX_TABLES);
        uint32_t own = word(in);
        in->tables[i].capacity =
            own < program->allocation.capacity ? own : program->allocation.capacity;
    }
    for (uint32_t i = 0; i < in->mapping_count && !in->error; i++) {
        read_mapping(in, &in->mappings[i]);
    }
    for (uint32_t i = 0; i < in->list_count && !in->error; i++) {
        read_list(in, i);
    }
    for (uint32_t i = 0; i < program->node_count && !in->error; i++) {
        program->nodes[i].number = i;
        read_node(in, &program->nodes[i]);
    }
    for (uint32_t port = 0; port < in->port_count && !in->error; port++) {
        uint32_t number = rack_port(in, port);
        program->port_end = number < program->port_end ? program->port_end : number + 1;
        if (in->end - in->at >= 8 && cf_load64(in->at) == (uint64_t)NONE) {
            in->at += 8;
        } else {
            program->entries[number] = read_link(in);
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
    uint32_t mappings = names->mapping_count;
    in.program = calloc(1, sizeof *in.program);
    if (in.program) {
        in.program->allocation = *allocation;
        read_program(&in);
    }
    *error = in.program ? in.error : "there is no memory for the program";
    if (*error) {
        names->table_count = tables;
        names->mapping_count = mappings;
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
