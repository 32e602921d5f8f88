#include "datapath/flow/migration/dry_run.h"

#include "actions/actions.h"

enum { FRAME = 64, TTL = 64, MOST_NODES = 4096, UDP_LENGTH = 4, TCP_OFFSET = 12, TCP_ACK = 0x10 };

struct walk {
    const struct cf_passage *passage;
    bool reply;
    struct cf_packet packet;
    struct cf_trial result;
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
        cf_store_be16(transport + UDP_LENGTH, FRAME - CF_IP_OPTIONS);
    } else {
        transport[TCP_OFFSET] = 0x50;
        transport[CF_TCP_FLAGS] = TCP_ACK;
    }
}

/* Each step returns the next node, or NULL with the outcome set. */
static const struct cf_node *end(struct walk *walk, enum cf_outcome outcome)
{
    walk->result.outcome = outcome;
    return NULL;
}

/* The hit that the next leg's flow would be, if the lookup would find that. */
static const struct cf_hit *hit_of(const struct walk *walk, const struct cf_lookup *lookup,
                                   const struct cf_leg *leg)
{
    const struct cf_nat_rule *mapping = leg->maker->mapping;
    uint64_t space = walk->reply ? cf_flow_space(mapping->table, true, false) : leg->maker->space;
    struct cf_key key = walk->reply ? cf_key_mirror(leg->out) : leg->in;
    const struct cf_hit *hit = lookup->hits_by_id[mapping->id & lookup->id_mask];
    bool finds = lookup->space == space && cf_key_equal(walk->packet.key, key);
    return finds && hit->id == mapping->id ? hit : NULL;
}

static const struct cf_node *look_up(struct walk *walk, const struct cf_lookup *lookup)
{
    uint32_t passed = walk->result.legs_passed;
    uint32_t left = walk->passage->count - passed;
    if (left > 0) {
        const struct cf_leg *leg = &walk->passage->legs[walk->reply ? left - 1 : passed];
        const struct cf_hit *hit = hit_of(walk, lookup, leg);
        if (hit) {
            walk->packet.key = walk->reply ? cf_key_mirror(leg->in) : leg->out;
            walk->packet.translated = true;
            walk->result.legs_passed++;
            return hit->next.to[walk->packet.plain];
        }
    }
    if (lookup->create) {
        return end(walk, left ? CF_DIVERTED : CF_GOES_ON);
    }
    return lookup->miss.to[walk->packet.plain];
}

static const struct cf_node *serve(struct walk *walk, const struct cf_action *action)
{
    switch (action->op) {
    case CF_ACTION_CHECK:
    case CF_ACTION_OPTIONS:
    case CF_ACTION_DSCP:
    case CF_ACTION_CHECKSUM:
    case CF_ACTION_MIRROR_ETHERNET:
    case CF_ACTION_RESOLVE:
    case CF_ACTION_NEXT_HOP:
        if (action->output_count == 0) {
            return end(walk, CF_STOPPED);
        }
        return action->outputs[0].to[walk->packet.plain];
    case CF_ACTION_ERROR: /* Its sender is told that it was dropped. */
        return end(walk, CF_STOPPED);
    case CF_ACTION_CARRIER_NAT_OUT:
        walk->result.carrier = action->config;
        walk->result.tuple = walk->packet.key;
        return end(walk,
                   walk->result.legs_passed < walk->passage->count ? CF_DIVERTED : CF_GOES_ON);
    default:
        return end(walk, CF_UNTOLD);
    }
}

static const struct cf_node *step(struct walk *walk, const struct cf_node *node)
{
    struct cf_packet *packet = &walk->packet;
    if (node->kind == CF_NODE_DECISION) {
        return node->decision.targets[cf_classify(node->decision.classifier, packet)];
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
        return end(walk,
                   walk->result.legs_passed < walk->passage->count ? CF_DIVERTED : CF_ARRIVES);
    }
    if (node->kind == CF_NODE_INVOKE) {
        return serve(walk, &node->action);
    }
    return node->kind == CF_NODE_APPLY ? node->next.to[packet->plain] : end(walk, CF_UNTOLD);
}

static struct cf_trial run(const struct cf_program *program, struct walk walk, uint8_t entry,
                           struct cf_key tuple)
{
    uint8_t frame[FRAME] = {0};
    make_frame(frame, tuple);
    walk.packet = (struct cf_packet){.data = frame, .length = FRAME, .program = program};
    walk.result.outcome = CF_STOPPED; /* If the port is no entry, or the packet loops. */
    cf_packet_parse(&walk.packet, program->plain);
    const struct cf_node *node = program->entries[entry].to[walk.packet.plain];
    for (int count = 0; node && count < MOST_NODES; count++) {
        node = step(&walk, node);
    }
    return walk.result;
}

struct cf_trial cf_try_request(const struct cf_program *program, const struct cf_passage *passage)
{
    return run(program, (struct walk){.passage = passage}, passage->entry, passage->legs[0].in);
}

struct cf_trial cf_try_reply(const struct cf_program *program, const struct cf_passage *passage,
                             const struct cf_trial *request)
{
    return run(program, (struct walk){.passage = passage, .reply = true}, request->exit,
               cf_key_mirror(request->tuple));
}
