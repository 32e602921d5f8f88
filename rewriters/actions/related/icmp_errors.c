/* Translates an ICMP error by the flow that it is about (RFC 5508, section 4).  No flow is made,
 * renewed or ended.
 *
 * The quoted packet went the other way, so its mirror is the tuple of a packet that travels as the
 * error does.  That is "the error's tuple" here.
 */
#include "actions/related/related.h"
#include "datapath/flow/migration/migration.h"
#include "packet/icmp_quote.h"

enum { ECHO_REPLY = 0 };

const char *cf_prepare_related(CF_UNUSED struct cf_program *program, struct cf_node *node)
{
    bool complete = node->action.word_count == CF_WORD_WAYS + node->action.rule_count;
    return complete ? NULL : "an action lacks the direction of a mapping";
}

/* What the action's own function does to the error's tuple. */
struct translation {
    struct cf_key tuple;
    bool sets_source;
};

static bool has_rule(const struct cf_action *action, const struct cf_nat_rule *hop, bool reply)
{
    for (uint32_t n = 0; n < action->rule_count; n++) {
        if (action->rules[n] == hop && cf_is_reply_rule(action, n) == reply) {
            return true;
        }
    }
    return false;
}

static const struct cf_nat_rule *rule_of(const struct cf_program *program,
                                         const struct cf_record *flow)
{
    for (uint32_t i = 0; i < program->rule_count; i++) {
        if (program->rules[i].id == flow->rule) {
            return &program->rules[i];
        }
    }
    return NULL;
}

/* Whether `flow` is live, and comes to this side of the function with `tuple`. */
static bool is_about(const struct cf_engine *engine, struct cf_packet *packet,
                     const struct cf_record *flow, struct cf_key tuple, struct translation *result)
{
    if (!flow || flow->kind == CF_FREE || cf_has_expired(flow, engine->now)) {
        return false;
    }
    const struct cf_action *action = &packet->node->action;
    const struct cf_nat_rule *rule = rule_of(packet->program, flow);
    struct cf_key before = cf_bare_tuple(flow->keys[0]);
    for (uint32_t n = 0; rule && n < rule->hop_count; n++) {
        const struct cf_nat_rule *hop = rule->hops[n];
        struct cf_key after = cf_after_hop(rule, n, before, cf_key_mirror(flow->keys[1]));
        if (cf_key_equal(tuple, before) && has_rule(action, hop, false)) {
            *result = (struct translation){after, (uint32_t)hop->kept.addresses == 0};
        } else if (cf_key_equal(tuple, cf_key_mirror(after)) && has_rule(action, hop, true)) {
            *result = (struct translation){cf_key_mirror(before), hop->kept.addresses >> 32 == 0};
        } else {
            before = after;
            continue;
        }
        packet->quoted_flow = cf_number_of(&engine->flows, flow);
        return true;
    }
    return false;
}

static bool try_space(const struct cf_engine *engine, struct cf_packet *packet, struct cf_key tuple,
                      uint64_t space, struct translation *result)
{
    struct cf_key key = {tuple.addresses, tuple.rest | space};
    return is_about(engine, packet, cf_find_live_flow(engine, packet->program, key), tuple, result);
}

static bool try_entry(const struct cf_engine *engine, struct cf_packet *packet, struct cf_key tuple,
                      uint32_t entry, struct translation *result)
{
    uint16_t table = packet->node->action.rules[0]->table;
    uint64_t from = (uint64_t)entry << 40;
    return try_space(engine, packet, tuple, cf_flow_space(table, false, false) | from, result) ||
           try_space(engine, packet, tuple, cf_flow_space(table, false, true) | from, result);
}

/* Finds the error's flow on this core.  Between folded functions no key has the tuple, but the
 * first of them has left the flow in `quoted_flow`.  A forward key names its flow's entry port,
 * which differs from the error's if a router in the chain made the error about a reply, so every
 * port is tried. */
static bool find(const struct cf_engine *engine, struct cf_packet *packet, struct cf_key tuple,
                 struct translation *result)
{
    const struct cf_program *program = packet->program;
    uint64_t replies = cf_flow_space(packet->node->action.rules[0]->table, true, false);
    if (is_about(engine, packet, &engine->flows.all[packet->quoted_flow], tuple, result) ||
        try_space(engine, packet, tuple, replies, result) ||
        try_entry(engine, packet, tuple, packet->entry, result)) {
        return true;
    }
    for (uint32_t entry = 0; entry < program->port_end; entry++) {
        if (entry != packet->entry && program->entries[entry].to[false] &&
            try_entry(engine, packet, tuple, entry, result)) {
            return true;
        }
    }
    return false;
}

/* The shards in which the flow could be. */
static cf_shard_set shards_for(const struct cf_packet *packet, struct cf_key tuple)
{
    const struct cf_program *program = packet->program;
    const struct cf_action *action = &packet->node->action;
    if (program->pinned) {
        return 1;
    }
    if (cf_key_proto(tuple) == CF_ICMP) {
        bool from_outside = action->words[CF_WORD_FROM_OUTSIDE];
        return (cf_shard_set)1 << cf_shard_of(tuple, from_outside, CF_PING_SHARD_BYTE);
    }
    cf_shard_set shards = 0;
    for (uint32_t i = 0; i < program->rule_count; i++) {
        const struct cf_nat_rule *rule = &program->rules[i];
        if (rule->looked_up && has_rule(action, rule->hops[0], false)) {
            shards |= (cf_shard_set)1 << cf_shard_of(tuple, false, rule->shard_byte);
        }
        if (rule->looked_up && has_rule(action, rule->hops[rule->hop_count - 1], true)) {
            shards |= (cf_shard_set)1 << cf_shard_of(tuple, true, rule->shard_byte);
        }
    }
    return shards;
}

/* Steers the error to the next shard that may have its flow.  Shards are visited in rising
 * order, so the tag alone says which are left. */
static int search_on(const struct cf_engine *engine, struct cf_packet *packet, cf_shard_set shards)
{
    shards &= ~engine->owned;
    if (packet->marks_in & CF_RESUMED) {
        shards &= ~(cf_shard_set)0 << packet->to % CF_SHARDS;
    }
    if (shards && !cf_owns_shard(engine, packet, (uint32_t)__builtin_ctzll(shards))) {
        return CF_MUST_STEER;
    }
    packet->verdict = CF_DROP_NO_FLOW; /* The reason to count, if the chain now drops it. */
    return CF_UNRELATED;
}

int cf_translate_flow_error(struct cf_engine *engine, struct cf_packet *packet)
{
    struct cf_quote quote;
    if (!cf_quote_parse_checked(packet, &quote) || quote.transport_bytes < CF_ICMP_HEADER) {
        packet->verdict = CF_DROP_MALFORMED;
        return CF_UNRELATED;
    }
    uint8_t proto = cf_key_proto(quote.tuple);
    bool quotes_reply = proto == CF_ICMP && quote.transport[0] == ECHO_REPLY;
    if (!cf_quote_read_ports(&quote, quotes_reply)) {
        return search_on(engine, packet, 0);
    }
    struct cf_key tuple = cf_key_mirror(quote.tuple);
    struct translation found;
    if (!find(engine, packet, tuple, &found)) {
        return search_on(engine, packet, shards_for(packet, tuple));
    }
    struct cf_key quoted = cf_key_mirror(found.tuple);
    uint32_t sender = (uint32_t)quoted.addresses;
    uint32_t receiver = (uint32_t)(quoted.addresses >> 32);
    cf_quote_translate(&quote, quoted, true);
    /* Where the flow's source is hidden, so is a router that reports from behind it. */
    uint32_t reporter = found.sets_source ? receiver : (uint32_t)packet->key.addresses;
    cf_set_addresses(packet->data, (uint64_t)sender << 32 | reporter);
    return CF_TRANSLATED;
}
