/* Gives later fragments the addresses that their first one got.
 *
 * A first fragment is looked up like any packet, in the shard of its flow.  The others show no
 * ports, so they go to a shard that their IP header picks, and wait there
 * (datapath/flow/fragment_cache.h).  The first one then sends that shard an *announcement* for each
 * function that translated it: its own IP header as it came to that function, followed by its new
 * addresses and its size.  The mark CF_SHARD_CHOSEN, which only a rewriter can set, tells an
 * announcement from a packet.
 */
#include "actions/related/related.h"

enum {
    NEW_ADDRESSES = CF_IP_OPTIONS, /* Offsets in an announcement. */
    SIZE = NEW_ADDRESSES + 8,
    ANNOUNCEMENT = 60,
    HELD_PER_SOURCE = 256, /* Even fragments that come in order may wait for an announcement. */
};

/* What the action leaves for cf_release_flow_fragments. */
enum deferred { NOTHING, RELEASE, PASS_AND_RELEASE };

/* Points each of the action's NAT rules at this node, which translates their later fragments. */
const char *cf_prepare_fragments(struct cf_program *program, struct cf_node *node)
{
    const struct cf_action *action = &node->action;
    const char *error = cf_prepare_related(program, node);
    for (uint32_t i = 0; i < action->rule_count && !error; i++) {
        struct cf_nat_rule *rule = &program->rules[action->rules[i] - program->rules];
        rule->followers[cf_is_reply_rule(action, i)] = node;
        rule->announces = true;
    }
    return error;
}

static void announce(const struct cf_packet *first, const struct cf_node *follower, uint64_t before,
                     uint64_t after, struct cf_sink *sink)
{
    if (!follower) {
        return;
    }
    uint8_t frame[ANNOUNCEMENT] = {0};
    memcpy(frame, first->data, CF_IP_OPTIONS);
    frame[CF_IP] = 0x45;
    cf_store_be16(frame + CF_IP_LENGTH, ANNOUNCEMENT - CF_IP);
    cf_store64(frame + CF_IP_ADDRESSES, before);
    cf_checksum_header(frame);
    cf_store64(frame + NEW_ADDRESSES, after);
    cf_store_be16(frame + SIZE,
                  CF_IP + (uint32_t)cf_load_be16(first->data + CF_IP_LENGTH) - first->transport);
    struct cf_packet like = *first;
    like.node = follower;
    cf_resubmit(sink, &like, CF_SHARD_CHOSEN, frame, sizeof frame);
}

void cf_send_first_fragment(const struct cf_packet *packet, const struct cf_nat_rule *rule,
                            bool reply, const struct cf_link *onward, struct cf_sink *sink)
{
    struct cf_packet first = *packet;
    struct cf_key came = {cf_load64(first.data + CF_IP_ADDRESSES), 0};
    if (cf_key_proto(first.key) != CF_TCP && cf_key_proto(first.key) != CF_UDP) {
        cf_set_addresses(first.data, first.key.addresses);
    } else {
        cf_patch_header(first.data, cf_write_tuple(&first));
    }
    sink->send(sink, &first, onward, first.data, 0, first.data, first.length);

    struct cf_key before = reply ? cf_key_mirror(first.key) : came;
    struct cf_key last = reply ? cf_key_mirror(came) : first.key;
    for (uint32_t n = 0; n < rule->hop_count; n++) {
        struct cf_key after = cf_after_hop(rule, n, before, last);
        const struct cf_node *follower = rule->hops[n]->followers[reply];
        if (reply) {
            announce(&first, follower, cf_key_mirror(after).addresses,
                     cf_key_mirror(before).addresses, sink);
        } else {
            announce(&first, follower, before.addresses, after.addresses, sink);
        }
        before = after;
    }
}

static enum cf_stage stage_of(const struct cf_packet *packet)
{
    return packet->node->action.words[CF_WORD_FROM_OUTSIDE] ? CF_COMING_IN : CF_GOING_OUT;
}

/* Notes the datagram's new addresses, or 0 for none.  True if its fragments may be waiting. */
static bool record_addresses(struct cf_engine *engine, struct cf_packet *packet, uint64_t addresses)
{
    struct cf_datagram *entry = cf_datagram_for(engine, packet, stage_of(packet));
    entry->addresses = addresses;
    cf_datagram_count(entry, packet);
    return cf_is_awaited(engine, packet, stage_of(packet));
}

static int take_announcement(struct cf_engine *engine, struct cf_packet *packet)
{
    uint8_t *frame = packet->data;
    if (packet->length < ANNOUNCEMENT) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    cf_store_be16(frame + CF_IP_LENGTH, CF_IP_HEADER + (uint32_t)cf_load_be16(frame + SIZE));
    bool awaited = record_addresses(engine, packet, cf_load64(frame + NEW_ADDRESSES));
    return cf_defer(packet, awaited ? RELEASE : NOTHING);
}

static int follow(struct cf_engine *engine, struct cf_packet *packet)
{
    struct cf_datagram *entry = cf_datagram_for(engine, packet, stage_of(packet));
    if (!entry) {
        cf_hold_fragment(engine, packet, stage_of(packet), HELD_PER_SOURCE);
        return cf_defer(packet, NOTHING);
    }
    cf_datagram_count(entry, packet);
    if (!entry->addresses) {
        return CF_UNRELATED;
    }
    if (cf_overlaps_tcp_header(packet)) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    cf_set_addresses(packet->data, entry->addresses);
    return CF_TRANSLATED;
}

int cf_translate_flow_fragment(struct cf_engine *engine, struct cf_packet *packet)
{
    /* No translation changes the identification, so a datagram keeps its shard throughout. */
    uint32_t shard =
        cf_load16(packet->data + CF_IP_ID) * 0x9e3779b9U / (UINT32_MAX / CF_SHARDS + 1);
    if (!cf_owns_shard(engine, packet, shard)) {
        return CF_MUST_STEER;
    }
    cf_mark_stateful(packet);
    if (packet->depth == CF_LATER_FRAGMENT) {
        return follow(engine, packet);
    }
    if (packet->marks_in & CF_SHARD_CHOSEN) {
        return take_announcement(engine, packet);
    }
    /* The function does not translate this first fragment, so the others keep their addresses
     * too. */
    bool awaited = record_addresses(engine, packet, 0);
    return awaited ? cf_defer(packet, PASS_AND_RELEASE) : CF_UNRELATED;
}

void cf_release_flow_fragments(struct cf_engine *engine, const struct cf_packet *packet,
                               struct cf_sink *sink)
{
    if (packet->deferred == PASS_AND_RELEASE) {
        sink->send(sink, packet, cf_output(packet, CF_UNRELATED), packet->data, 0, packet->data,
                   packet->length);
    }
    if (packet->deferred != NOTHING) {
        cf_release_fragments(engine, packet, stage_of(packet) == CF_COMING_IN, sink);
    }
}
