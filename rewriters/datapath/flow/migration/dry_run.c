#include "datapath/flow/migration/dry_run.h"

#include "actions/actions.h"

enum { FRAME = 64, TTL = 64, MAX_NODES = 4096 };

struct walk {
    const struct cf_tables *tables;
    const struct cf_flow_path *path;
    bool reply;
    struct cf_packet packet;
    struct cf_dry_run result;
};

static void make_frame(uint8_t *frame, struct cf_key tuple)
{
    uint8_t *transport = frame + CF_IP_OPTIONS;
    frame[0] = frame[6] = 2; /* Unicast MAC addresses. */
    cf_store_be16(frame + CF_ETH_TYPE, CF_ETH_IPV4);
    frame[CF_IP] = 0x45;
    cf_store_be16(frame + CF_IP_LENGTH, FRAME - CF_IP);
    frame[CF_IP_TTL] = TTL;
    frame[CF_IP_PROTO] = cf_key_proto(tuple);
    cf_store64(frame + CF_IP_ADDRESSES, tuple.addresses);
    cf_checksum_header(frame);
    cf_store32(transport, (uint32_t)tuple.rest);
    if (cf_key_proto(tuple) == CF_UDP) {
        cf_store_be16(transport + CF_UDP_LENGTH, FRAME - CF_IP_OPTIONS);
    } else {
        transport[CF_TCP_OFFSET] = 0x50;
        transport[CF_TCP_FLAGS] = CF_ACK;
    }
}

/* Each step returns the next node, or NULL with the outcome set. */
static const struct cf_node *end(struct walk *walk, enum cf_dry_run_outcome outcome)
{
    walk->result.outcome = outcome;
    return NULL;
}

/* The lookup's hit for the flow of `leg`, or NULL if the lookup would not find that flow. */
static const struct cf_hit *hit_of(const struct walk *walk, const struct cf_lookup *lookup,
                                   const struct cf_leg *leg)
{
    const struct cf_nat_rule *rule = leg->site->rule;
    uint64_t space = walk->reply ? cf_flow_space(rule->table, true, false) : leg->site->space;
    struct cf_key key = walk->reply ? cf_key_mirror(leg->out) : leg->in;
    const struct cf_hit *hit = lookup->hits_by_id[rule->id & lookup->id_mask];
    bool finds = lookup->space == space && cf_key_equal(walk->packet.key, key);
    return finds && hit->id == rule->id ? hit : NULL;
}

static const struct cf_node *look_up(struct walk *walk, const struct cf_lookup *lookup)
{
    uint32_t passed = walk->result.legs_passed;
    uint32_t left = walk->path->count - passed;
    if (left > 0) {
        const struct cf_leg *leg = &walk->path->legs[walk->reply ? left - 1 : passed];
        const struct cf_hit *hit = hit_of(walk, lookup, leg);
        if (hit) {
            walk->packet.key = walk->reply ? cf_key_mirror(leg->in) : leg->out;
            walk->packet.translated = true;
            walk->result.legs_passed++;
            return hit->next.to[walk->packet.plain];
        }
    }
    if (lookup->create) {
        return end(walk, left ? CF_DIVERTED : CF_REACHES_NAT);
    }
    return lookup->miss.to[walk->packet.plain];
}

static const struct cf_node *invoke(struct walk *walk, const struct cf_action *action)
{
    if (cf_action_has(action, CF_KEEPS_TUPLE) && action->output_count > 0) {
        return action->outputs[0].to[walk->packet.plain];
    }
    if (cf_action_has(action, CF_KEEPS_TUPLE) || cf_action_has(action, CF_REJECTS)) {
        return end(walk, CF_STOPPED);
    }
    if (!cf_action_has(action, CF_CARRIER_NAT) || cf_action_has(action, CF_INBOUND)) {
        return end(walk, CF_UNPREDICTABLE);
    }
    walk->result.carrier = action->config;
    walk->result.tuple = walk->packet.key;
    return end(walk, walk->result.legs_passed < walk->path->count ? CF_DIVERTED : CF_REACHES_NAT);
}

static const struct cf_node *step(struct walk *walk, const struct cf_node *node)
{
    struct cf_packet *packet = &walk->packet;
    if (node->kind == CF_NODE_DECISION) {
        return node->decision.targets[cf_classify(node->decision.classifier, packet, walk->tables)];
    }
    if (node->kind == CF_NODE_LOOKUP) {
        return look_up(walk, &node->lookup);
    }
    if (node->kind == CF_NODE_DROP || cf_edit_apply(packet, &node->edit) != CF_SEND) {
        return end(walk, CF_STOPPED);
    }
    cf_packet_parse(packet, packet->program->plain);
    if (node->kind == CF_NODE_EMIT) {
        walk->result.exit = node->port;
        walk->result.tuple = packet->key;
        return end(walk, walk->result.legs_passed < walk->path->count ? CF_DIVERTED : CF_ARRIVES);
    }
    if (node->kind == CF_NODE_INVOKE) {
        return invoke(walk, &node->action);
    }
    return node->kind == CF_NODE_APPLY ? node->next.to[packet->plain] : end(walk, CF_UNPREDICTABLE);
}

static struct cf_dry_run run(const struct cf_program *program, struct walk walk, uint8_t entry,
                             struct cf_key tuple)
{
    uint8_t frame[FRAME] = {0};
    make_frame(frame, tuple);
    walk.packet = (struct cf_packet){.data = frame, .length = FRAME, .program = program};
    walk.result.outcome = CF_STOPPED; /* If the port is no entry, or the packet loops. */
    cf_packet_parse(&walk.packet, program->plain);
    const struct cf_node *node = program->entries[entry].to[walk.packet.plain];
    for (int count = 0; node && count < MAX_NODES; count++) {
        node = step(&walk, node);
    }
    return walk.result;
}

struct cf_dry_run cf_dry_run_request(const struct cf_tables *tables,
                                     const struct cf_program *program,
                                     const struct cf_flow_path *path)
{
    return run(program, (struct walk){.tables = tables, .path = path}, path->entry,
               path->legs[0].in);
}

struct cf_dry_run cf_dry_run_reply(const struct cf_tables *tables, const struct cf_program *program,
                                   const struct cf_flow_path *path,
                                   const struct cf_dry_run *request)
{
    return run(program, (struct walk){.tables = tables, .path = path, .reply = true}, request->exit,
               cf_key_mirror(request->tuple));
}
