/* Reads the nodes of a program's graph. */
#include "actions/table.h"
#include "datapath/loader/reader.h"

enum { MIN_MTU = 84 };

struct cf_link cf_read_link(struct reader *in)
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

/* Indexes a lookup's hits by as many low bits of their ids as tell them apart. */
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
    uint16_t table = in->program->tables[below(in, in->program->table_count)];
    lookup->reply = below(in, 2);
    lookup->space = cf_flow_space(table, lookup->reply, below(in, 2));
    lookup->create = below(in, lookup->reply ? 1 : 2);
    lookup->by_source = below(in, 2);
    lookup->least_ttl = (uint16_t)cf_least_ttl(below(in, 256));
    /* The last byte of a key's source, destination, source port and destination port. */
    static const uint8_t last_bytes[] = {CF_ONE_SHARD, 3, 7, 9, 11};
    lookup->shard_byte = last_bytes[below(in, sizeof last_bytes)];
    lookup->miss = cf_read_link(in);
    lookup->hit_count = count(in);
    require(in, lookup->hit_count > 0, "a lookup has no mapping");
    struct cf_hit *hits = allocate(in, lookup->hit_count, sizeof *hits);
    for (uint32_t i = 0; i < lookup->hit_count && !in->error; i++) {
        struct cf_nat_rule *rule = nat_rule_at(in);
        in->program->evicts |= rule->port_count == 1;
        if (!lookup->reply) {
            rule->looked_up = true;
            rule->shard_byte = lookup->shard_byte;
        }
        hits[i].rule = rule;
        hits[i].id = rule->id;
        memcpy(hits[i].timeouts, rule->timeouts, sizeof hits[i].timeouts);
        hits[i].next = cf_read_link(in);
        lookup->hits_diverge |= hits[i].next.to[true] != hits[0].next.to[true];
    }
    lookup->hits = hits;
    index_hits(in, lookup);
}

/* Checks the argument that starts at word `at`.  Returns the word after it. */
static uint32_t check_argument(struct reader *in, const struct cf_action *action, uint32_t at,
                               enum cf_argument_type type)
{
    uint32_t end = at + (type + 31) / 32;
    require(in, end <= action->word_count, "an action lacks an argument");
    require(in, in->error || type % 32 == 0 || action->words[at] >> type % 32 == 0,
            "an action's argument is out of range");
    return end;
}

static void check_arguments(struct reader *in, const struct cf_action *action)
{
    const struct cf_action_type *type = action->type;
    uint32_t at = 0;
    for (const struct cf_parameter *parameter = type->parameters; parameter->name; parameter++) {
        at = check_argument(in, action, at, parameter->type);
    }
    for (uint32_t n = 0; type->rest.name && (n < type->min_rest || at < action->word_count); n++) {
        at = check_argument(in, action, at, type->rest.type);
    }
}

/* Whether the edit leaves the tuple, the EtherType and a unicast destination as they are. */
static bool keeps_frames_plain(const struct cf_edit *edit)
{
    return !edit->sets_tuple && !(edit->ethernet[0] & 1) && edit->kept[1] >> 32 == UINT32_MAX;
}

/* The id of the run-time table that a ROUTE action with this state looks up. */
static uint16_t route_table(struct reader *in, uint32_t state)
{
    for (uint32_t n = 0; n < in->run_time_count && !in->error; n++) {
        if (in->run_time[n].state == state) {
            return in->run_time[n].id;
        }
    }
    require(in, false, "a route action has no table");
    return 0;
}

static void read_action(struct reader *in, struct cf_node *node)
{
    struct cf_action *action = &node->action;
    const struct cf_action_type *type = action->type = cf_action_type(word(in));
    if (!type) {
        require(in, false, "a number in the program is out of range");
        return;
    }
    uint32_t state = below(in, in->program->table_count);
    action->state = type->flags & CF_ROUTES ? route_table(in, state) : in->program->tables[state];
    action->next_hop_from = (uint8_t)below(in, CF_HOP_ROUTED + 1);
    action->next_hop = word(in);
    action->word_count = count(in);
    uint32_t *words = allocate(in, action->word_count, sizeof *words);
    for (uint32_t i = 0; i < action->word_count && !in->error; i++) {
        words[i] = word(in);
    }
    action->words = words;
    check_arguments(in, action);
    action->rule_count = count(in);
    action->rules = allocate(in, action->rule_count, sizeof(const struct cf_nat_rule *));
    for (uint32_t i = 0; i < action->rule_count && !in->error; i++) {
        action->rules[i] = nat_rule_at(in);
        in->program->evicts |= !(type->flags & CF_RELATED) && action->rules[i]->port_count == 1;
    }
    action->output_count = count(in);
    struct cf_link *outputs = allocate(in, action->output_count, sizeof *outputs);
    for (uint32_t i = 0; i < action->output_count && !in->error; i++) {
        outputs[i] = cf_read_link(in);
    }
    action->outputs = outputs;
    action->in_bursts =
        type->burst[CF_ISA] && action->output_count > 0 && keeps_frames_plain(&node->edit);
    node->sharded = type->flags & CF_SHARDED;
    require(in, !node->sharded || node->number < 1 << 12, "no tag can name an action with state");
    if (type->prepare && !in->error) {
        in->error = type->prepare(in->program, node);
    }
}

/* Higher for a lookup that more packets are likely to need.  Hairpins, which go on to have their
 * MAC addresses swapped, are the rarest. */
static int likelihood(const struct cf_lookup *lookup)
{
    const struct cf_node *next = lookup->hits[0].next.to[true];
    if (next->kind == CF_NODE_INVOKE && next->action.type &&
        cf_action_has(&next->action, CF_HAIRPINS)) {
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
        targets[i] =
            &in->program->nodes[below(in, node->number)]; /* Only earlier nodes, so no loop. */
        node->tracked_by = node->tracked_by ? node->tracked_by : targets[i]->tracked_by;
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

void cf_read_node(struct reader *in, struct cf_node *node)
{
    node->kind = (uint8_t)below(in, CF_NODE_DECISION + 1);
    if (node->kind == CF_NODE_EMIT) {
        read_edit(in, &node->edit);
        node->port = rack_port(in, below(in, in->port_count));
    } else if (node->kind == CF_NODE_APPLY) {
        read_edit(in, &node->edit);
        node->next = cf_read_link(in);
    } else if (node->kind == CF_NODE_SPLIT) {
        read_edit(in, &node->edit);
        node->split.mtu = below(in, 1 << 16);
        require(in, node->split.mtu >= MIN_MTU, "an MTU is too small");
        node->split.first = cf_read_link(in);
        node->split.later = cf_read_link(in);
    } else if (node->kind == CF_NODE_LOOKUP) {
        read_lookup(in, &node->lookup);
        node->usual_lookup = &node->lookup;
        node->sharded = true;
    } else if (node->kind == CF_NODE_INVOKE) {
        read_edit(in, &node->edit);
        read_action(in, node);
    } else if (node->kind == CF_NODE_DECISION) {
        read_decision(in, node);
    }
}
