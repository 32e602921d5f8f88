/* The slow path: any packet, one node at a time. */
#include "actions/related/related.h"
#include "datapath/flow/migration/migration.h"
#include "packet/tag.h"

enum { MAX_STEPS = 1024 }; /* Ends a loop through lookups that no TTL ends. */

static const struct cf_node *stop(struct cf_packet *packet, enum cf_verdict verdict)
{
    packet->verdict = (uint8_t)verdict;
    return NULL;
}

static const struct cf_node *follow(struct cf_engine *engine, struct cf_packet *packet,
                                    const struct cf_lookup *lookup, struct cf_record *flow,
                                    const struct cf_hit *hit)
{
    uint32_t event = packet->depth >= CF_FIRST + CF_TCP_CHECKSUM + 2
                         ? cf_click_event_of(packet->data, packet->transport)
                         : cf_key_proto(packet->key) & CF_SAW_UDP;
    cf_flow_renew(flow, &engine->napt.tracker, event, lookup->reply, hit, engine->now);
    bool announces = !packet->plain && hit->rule->announces && cf_is_first_fragment(packet);
    /* cf_send_first_fragment reads the tuple from before this lookup in the bytes. */
    if (CF_UNLIKELY(announces) && packet->translated) {
        cf_patch_header(packet->data, cf_write_tuple(packet));
    }
    packet->key = cf_key_mirror(flow->keys[!lookup->reply]);
    packet->translated = true;
    if (CF_UNLIKELY(announces)) {
        packet->hit = (uint32_t)(hit - lookup->hits);
        return stop(packet, CF_SPAWN);
    }
    return hit->next.to[packet->plain];
}

/* Takes the lookup's NAT rules in turn, and passes over one that has no free port. */
static const struct cf_node *create(struct cf_engine *engine, struct cf_packet *packet,
                                    const struct cf_lookup *lookup, struct cf_key key,
                                    uint64_t hash)
{
    uint32_t *turn = &engine->napt.next_choice[lookup->hits[0].id];
    enum cf_verdict why = engine->frozen >> packet->to & 1 ? CF_DROP_MOVING : CF_DROP_NO_PORT;
    uint32_t tries = lookup->by_source ? 1 : lookup->hit_count;
    for (uint32_t tried = 0; tried < tries && why == CF_DROP_NO_PORT; tried++) {
        uint32_t choice = *turn < lookup->hit_count ? *turn : 0;
        if (lookup->by_source) { /* With no seed, so that every core and server agrees. */
            uint64_t mixed = (uint32_t)key.addresses * 0x9e3779b97f4a7c15;
            choice =
                (uint32_t)((cf_mix(mixed, 0xd6e8feb86659fd93) >> 32) * lookup->hit_count >> 32);
        }
        *turn = choice + 1;
        const struct cf_hit *hit = &lookup->hits[choice];
        struct cf_record *flow = cf_flow_create(engine, key, hash, hit->rule, packet->to, &why);
        if (flow) {
            const struct cf_node *next = follow(engine, packet, lookup, flow, hit);
            bool kept = cf_migrate_if_needed(engine, packet->program, flow);
            return kept ? next : stop(packet, CF_DROP_MOVING);
        }
    }
    packet->verdict = (uint8_t)why;
    return NULL;
}

/* Each step returns the next node, or NULL with the verdict set. */
static const struct cf_node *look_up(struct cf_engine *engine, struct cf_packet *packet,
                                     const struct cf_lookup *lookup)
{
    uint8_t proto = cf_key_proto(packet->key);
    if (packet->depth < CF_FIRST + 8 || (proto != CF_TCP && proto != CF_UDP)) {
        return stop(packet, CF_DROP_MALFORMED);
    }
    if (packet->data[CF_IP_TTL] < lookup->least_ttl) {
        return stop(packet, CF_DROP_TTL);
    }
    packet->to = ((const uint8_t *)&packet->key)[lookup->shard_byte] % CF_SHARDS;
    if (!(engine->owned >> packet->to & 1)) {
        if (packet->translated) {
            cf_patch_header(packet->data, cf_write_tuple(packet));
        }
        return stop(packet, CF_STEER);
    }
    cf_mark_stateful(packet);
    packet->verdict = CF_UNDECIDED;
    struct cf_key key = {packet->key.addresses,
                         packet->key.rest | cf_lookup_space(lookup, packet->entry)};
    uint64_t hash = cf_index_hash(&engine->flows.index, key);
    struct cf_record *flow = cf_flow_for(&engine->flows, packet->program, key, hash);
    const struct cf_hit *hit = flow ? cf_hit_for(lookup, flow, engine->now) : NULL;
    if (hit) {
        return follow(engine, packet, lookup, flow, hit);
    }
    if (!lookup->create) {
        packet->verdict = CF_DROP_NO_FLOW; /* The reason to count if the chain now drops it. */
        return lookup->miss.to[packet->plain];
    }
    const struct cf_node *gateways = lookup->miss.to[false];
    if (gateways->kind == CF_NODE_APPLY && !cf_options_pass(packet, &gateways->edit)) {
        return stop(packet, CF_DROP_OPTIONS);
    }
    if (flow) { /* Expired, or made by a NAT rule that this program no longer has. */
        cf_flow_expire(engine, flow);
    }
    return create(engine, packet, lookup, key, hash);
}

static const struct cf_node *invoke(struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_action_type *type = packet->node->action.type;
    if (type->flags & CF_NEEDS_IP && packet->depth == CF_NOT_IP) {
        return stop(packet, CF_DROP_MALFORMED);
    }
    int output = type->apply ? type->apply(engine, packet) : CF_MUST_SPAWN;
    if (output == CF_MUST_SPAWN || output == CF_MUST_STEER) {
        return stop(packet, output == CF_MUST_SPAWN ? CF_SPAWN : CF_STEER);
    }
    const struct cf_link *link = cf_output(packet, (uint32_t)output);
    const struct cf_node *onward = NULL;
    enum cf_verdict why = packet->verdict == CF_UNDECIDED ? CF_DROP_CHAIN : packet->verdict;
    if (link) {
        cf_packet_parse(packet, packet->program->plain);
        onward = link->to[packet->plain];
    }
    return onward && onward->kind != CF_NODE_DROP ? onward : stop(packet, why);
}

/* No fragment offset may wrap, or a later piece would pass for a first one. */
static bool can_be_cut(const struct cf_packet *packet, uint32_t mtu)
{
    if (packet->depth == CF_NOT_IP || packet->length <= CF_IP + mtu) {
        return false;
    }
    uint32_t end = CF_IP + (uint32_t)cf_load_be16(packet->data + CF_IP_LENGTH);
    uint32_t offset = 8U * (cf_load_be16(packet->data + CF_IP_FRAGMENT) & CF_IP_OFFSET);
    return end <= packet->length && offset + end <= UINT16_MAX + 1U + packet->transport;
}

/* Makes the node's edit, and then does what the node's kind says. */
static const struct cf_node *apply_edit(struct cf_engine *engine, struct cf_packet *packet,
                                        const struct cf_node *node)
{
    packet->marks_in = packet->marks;
    packet->marks = 0;
    enum cf_verdict verdict =
        packet->marks_in & CF_RESUMED ? CF_SEND : cf_edit_apply(packet, &node->edit);
    if (verdict != CF_SEND || node->kind == CF_NODE_EMIT) {
        packet->to = node->port;
        return stop(packet, verdict);
    }
    cf_packet_parse(packet, packet->program->plain);
    if (node->kind == CF_NODE_INVOKE) {
        return invoke(engine, packet);
    }
    if (node->kind == CF_NODE_APPLY) {
        return node->next.to[packet->plain];
    }
    return stop(packet, can_be_cut(packet, node->split.mtu) ? CF_SPAWN : CF_DROP_MALFORMED);
}

static enum cf_verdict dropped_by_chain(const struct cf_packet *packet)
{
    if (packet->verdict == CF_DROP_NO_FLOW) {
        return CF_DROP_NO_FLOW;
    }
    if (packet->depth == CF_NOT_IP) {
        return cf_load_be16(packet->data + CF_ETH_TYPE) == CF_ETH_IPV4 ? CF_DROP_MALFORMED
                                                                       : CF_DROP_NOT_IPV4;
    }
    return CF_DROP_CHAIN;
}

void cf_run_slow_path(struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_node *node = packet->node;
    for (int steps = 0; node; steps++) {
        while (node->kind == CF_NODE_DECISION) {
            uint32_t outcome = cf_classify(node->decision.classifier, packet, engine->tables);
            cf_count_outcome(engine, &node->decision, outcome, 1);
            node = node->decision.targets[outcome];
        }
        packet->node = node;
        if (steps == MAX_STEPS) {
            node = stop(packet, CF_DROP_LOOP);
        } else if (node->kind == CF_NODE_DROP) {
            node = stop(packet, dropped_by_chain(packet));
        } else if (node->kind == CF_NODE_LOOKUP) {
            node = look_up(engine, packet, &node->lookup);
        } else {
            node = apply_edit(engine, packet, node);
        }
    }
    if (packet->verdict < CF_DROP_COUNT) {
        cf_note_drop(&engine->drop_counts, packet, packet->verdict, engine->now);
    }
}

void cf_spawn(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink)
{
    if (packet->node->kind == CF_NODE_LOOKUP) {
        const struct cf_lookup *lookup = &packet->node->lookup;
        const struct cf_hit *hit = &lookup->hits[packet->hit];
        cf_send_first_fragment(packet, hit->rule, lookup->reply, &hit->next, sink);
    } else {
        packet->node->action.type->spawn(engine, packet, sink);
    }
}

static enum cf_verdict admit(struct cf_engine *engine, struct cf_packet *packet, uint32_t length,
                             uint32_t port)
{
    if (length < CF_IP || length > CF_LONGEST_FRAME) {
        return length < CF_IP ? CF_DROP_MALFORMED : CF_DROP_TOO_LONG;
    }
    if (port != CF_TAGGED) {
        return cf_enter(packet, engine->catalog->current, port);
    }
    enum cf_verdict verdict = cf_untag(packet, engine->catalog);
    if (verdict == CF_UNDECIDED) {
        cf_bump(&engine->entered[cf_origin(packet->program->allocation.generation, packet->entry)],
                1);
    }
    return verdict;
}

void cf_finish_frame(struct cf_engine *engine, struct cf_burst *burst, size_t i, bool under_way)
{
    struct cf_packet *packet = &burst->packets[i];
    packet->data = burst->frames[i];
    packet->fault = packet->marks = 0;
    packet->quoted_flow = 0;
    packet->length = (uint16_t)burst->lengths[i];
    if (under_way) {
        cf_packet_parse(packet, packet->program->plain);
    } else {
        packet->next_hop = 0;
        packet->verdict = (uint8_t)admit(engine, packet, burst->lengths[i], burst->port);
    }
    if (packet->verdict == CF_UNDECIDED) {
        cf_run_slow_path(engine, packet);
    }
    burst->resized |= (cf_set)(burst->lengths[i] != packet->length) << i;
    burst->frames[i] = packet->data;
    burst->lengths[i] = packet->length;
    cf_set_fate(burst, (cf_set)1 << i,
                packet->verdict == CF_SEND ? (uint32_t)CF_EXIT + packet->to : packet->verdict);
}

void cf_engine_slow(struct cf_engine *engine, struct cf_burst *burst)
{
    for (size_t i = 0; i < burst->count; i++) {
        cf_finish_frame(engine, burst, i, false);
    }
}
