/* Translates a carrier NAT's outbound and inbound packets on the slow path. */
#include "carrier_nat/carrier.h"
#include "carrier_nat/tunnels.h"
#include "packet/tcp_mss.h"

enum { DCCP = 33, UDP_LITE = 136 };
enum { HELD_PER_SOURCE = 64 }; /* The longest datagram is 45 fragments on Ethernet. */

static void clamp_segment_size(struct cf_packet *packet, uint32_t most)
{
    uint8_t *tcp = packet->data + packet->transport;
    if (!most || cf_key_proto(packet->key) != CF_TCP || packet->depth < CF_FIRST + CF_TCP_HEADER ||
        !(tcp[CF_TCP_FLAGS] & CF_SYN)) {
        return;
    }
    uint32_t end = 4U * (tcp[CF_TCP_OFFSET] >> 4U);
    end = end < packet->depth - (uint32_t)CF_FIRST ? end : packet->depth - (uint32_t)CF_FIRST;
    cf_lower_mss(tcp, end, most);
}

static void set_address(struct cf_packet *packet, bool inbound, uint32_t address)
{
    uint32_t at = inbound ? CF_IP_ADDRESSES + 4 : CF_IP_ADDRESSES;
    uint8_t proto = cf_key_proto(packet->key);
    uint32_t swapped = __builtin_bswap32(address);
    if ((proto == DCCP || proto == UDP_LITE) && packet->depth >= CF_FIRST + 8) {
        uint8_t old[4];
        uint8_t *transport = packet->data + packet->transport;
        /* DCCP and UDP-Lite have a checksum over the addresses, in the same place as UDP's. */
        memcpy(old, packet->data + at, sizeof old);
        cf_write_ports(transport, cf_load32(transport), cf_replace(old, &swapped, sizeof old),
                       true);
    }
    cf_set_address(packet, at, swapped);
}

static void set_end(struct cf_packet *packet, bool inbound, struct cf_endpoint end)
{
    if (cf_key_proto(packet->key) == CF_ICMP) {
        set_address(packet, inbound, end.address);
        cf_set_echo_identifier(packet, __builtin_bswap16((uint16_t)end.port));
    } else {
        packet->key = cf_with_own_end(packet->key, inbound, end);
        cf_patch_header(packet->data, cf_write_tuple(packet));
    }
}

/* Finds or makes the packet's state.  Returns CF_UNDECIDED, or why it does not pass. */
static enum cf_verdict admit(struct cf_engine *engine, const struct cf_carrier_config *config,
                             const struct cf_packet *packet, bool inbound, struct cf_key tuple,
                             struct cf_endpoint *end)
{
    bool tcp = cf_key_proto(tuple) == CF_TCP;
    uint8_t header[CF_TCP_HEADER] = {0};
    if (tcp) {
        memcpy(header, packet->data + packet->transport, sizeof header);
    }
    uint32_t flags = header[CF_TCP_FLAGS] & CF_TRACKED;
    enum cf_kind kind = config->settings.by_address ? CF_PEER : CF_MAPPING;
    enum cf_verdict why = CF_DROP_NO_FLOW;
    struct cf_record *record =
        cf_find_alive(engine, config, tcp ? CF_CONNECTION : kind, inbound, tuple);
    /* A mapping that PCP has closed counts as gone, even while its peers keep it alive. */
    if (record && record->kind == CF_MAPPING && record->flags & CF_SHUT) {
        record = NULL;
    }
    if (!record && (inbound || flags & CF_RST)) {
        bool passes = cf_carrier_peek(engine, config, inbound, tuple, end);
        if (!passes && flags == CF_SYN && config->settings.answers_syn) {
            cf_hold_syn(engine, packet);
        }
        return passes ? CF_UNDECIDED : why;
    }
    if (!record && !(record = cf_carrier_open(engine, config, tuple, &why))) {
        return why;
    }
    if (flags & CF_RST) {
        cf_track_reset(record, header, inbound, config->timeouts, engine->now);
    } else {
        const struct cf_step *step = cf_next_step(&config->tracker, record, flags, inbound);
        cf_take_step(CF_TRACK_RFC7857, record, step, config->timeouts, engine->now);
        if (flags & CF_ACK) {
            cf_track_ack(record, header, inbound);
        }
    }
    if (!inbound && record->kind == CF_MAPPING) {
        cf_carrier_learn_peer(engine, config, tuple, record);
    }
    *end = cf_own_end(record->keys[!inbound], !inbound);
    return CF_UNDECIDED;
}

/* Reads the tuple of a packet that has a transport header.  Returns CF_UNDECIDED, or why it has
 * none. */
static enum cf_verdict read_tuple(const struct cf_packet *packet, bool inbound,
                                  struct cf_key *tuple)
{
    uint8_t proto = cf_key_proto(packet->key);
    if (packet->depth < CF_FIRST + (proto == CF_TCP ? CF_TCP_HEADER : CF_ICMP_HEADER)) {
        return CF_DROP_MALFORMED;
    }
    bool known =
        cf_tuple_of(packet->key.addresses, proto, packet->data + packet->transport, inbound, tuple);
    return known ? CF_UNDECIDED : CF_DROP_NO_FLOW;
}

int cf_carrier_refuse(struct cf_engine *engine, struct cf_packet *packet, enum cf_verdict why)
{
    if (why == CF_DROP_NO_FLOW || why == CF_DROP_MALFORMED || why == CF_DROP_RATE ||
        why == CF_DROP_MOVING) {
        return cf_drop(packet, why);
    }
    cf_count_drop(engine, packet, why);
    return cf_defer(packet, CF_REFUSE);
}

static int translate_first(struct cf_engine *engine, const struct cf_carrier_config *config,
                           struct cf_packet *packet, bool inbound, struct cf_key tuple)
{
    struct cf_datagram *entry = NULL;
    bool awaited = false;
    bool seen = false;
    if (cf_is_fragment(packet)) {
        enum cf_stage stage = inbound ? CF_COMING_IN : CF_GOING_OUT;
        entry = cf_datagram_for(engine, packet, stage);
        awaited = cf_is_awaited(engine, packet, stage);
        seen = entry->result;
        entry->result = 0;
        cf_datagram_count(entry, packet);
    }
    struct cf_endpoint end = {0};
    enum cf_verdict why = admit(engine, config, packet, inbound, tuple, &end);
    if (why != CF_UNDECIDED) {
        return cf_carrier_refuse(engine, packet, why);
    }
    uint32_t shard = cf_subscriber_shard(config, cf_own_end(tuple, false).address);
    set_end(packet, inbound, end);
    clamp_segment_size(packet, config->settings.mss);
    if (!inbound && (entry || cf_may_be_fragmented(packet->data, packet->length))) {
        cf_set_identification(packet->data, seen ? entry->identification
                                                 : cf_fresh_identification(engine->carrier, config,
                                                                           shard, packet->data));
    }
    if (entry) {
        entry->result = end.address;
        entry->identification = cf_load_be16(packet->data + CF_IP_ID);
    }
    return awaited ? cf_defer(packet, CF_SEND_AND_RELEASE) : 0;
}

static int translate_later(struct cf_engine *engine, struct cf_packet *packet, bool inbound)
{
    enum cf_stage stage = inbound ? CF_COMING_IN : CF_GOING_OUT;
    struct cf_datagram *entry = cf_datagram_for(engine, packet, stage);
    if (!entry) {
        cf_hold_fragment(engine, packet, stage, HELD_PER_SOURCE);
        return cf_defer(packet, CF_KEEP);
    }
    cf_datagram_count(entry, packet);
    if (!entry->result) {
        return cf_drop(packet, CF_DROP_NO_FLOW);
    }
    set_address(packet, inbound, entry->result);
    cf_set_identification(packet->data, entry->identification);
    return 0;
}

/* Only the first fragment of an inbound datagram shows the port that picks its shard.  So all
 * fragments go first to a shard that their IP header picks, where the later ones learn the real
 * shard from the first.  Returns 0 once `*shard` is that shard, and otherwise the action's
 * result. */
static int rendezvous(struct cf_engine *engine, const struct cf_carrier_config *config,
                      struct cf_packet *packet, uint32_t *shard)
{
    uint32_t group = cf_group_of(config, cf_own_end(packet->key, true).address);
    uint64_t mixed = cf_mix(packet->key.addresses ^ cf_load16(packet->data + CF_IP_ID),
                            0xd6e8feb86659fd93); /* With no seed, so that all servers agree. */
    uint32_t row = config->ownership.lane_rows[mixed % config->settings.lanes];
    if (!cf_owns_shard(engine, packet,
                       group % config->settings.groups + config->settings.groups * row)) {
        return CF_MUST_STEER;
    }
    struct cf_datagram *entry = cf_datagram_for(engine, packet, CF_RENDEZVOUS);
    if (!entry) {
        cf_hold_fragment(engine, packet, CF_RENDEZVOUS, HELD_PER_SOURCE);
        return cf_defer(packet, CF_KEEP);
    }
    bool first = packet->depth != CF_LATER_FRAGMENT;
    if (first) {
        entry->result = *shard;
    }
    *shard = entry->result;
    cf_datagram_count(entry, packet);
    if (first && cf_is_awaited(engine, packet, CF_RENDEZVOUS)) {
        return cf_defer(packet, CF_RELAY_AND_RELEASE);
    }
    packet->marks_in |= CF_SHARD_CHOSEN;
    return 0;
}

/* Unreachable, time exceeded or parameter problem.  Other errors are not translated. */
static bool is_icmp_error(uint8_t type)
{
    return type == 3 || type == 11 || type == 12;
}

static int translate_with_state(struct cf_engine *engine, const struct cf_carrier_config *config,
                                struct cf_packet *packet, bool inbound)
{
    uint8_t proto = cf_key_proto(packet->key);
    bool later = packet->depth == CF_LATER_FRAGMENT;
    struct cf_key tuple = packet->key;
    enum cf_verdict why = later ? CF_UNDECIDED : read_tuple(packet, inbound, &tuple);
    if (later && cf_overlaps_tcp_header(packet)) {
        why = CF_DROP_MALFORMED;
    }
    struct cf_endpoint own = cf_own_end(tuple, inbound);
    uint32_t shard =
        inbound ? cf_public_shard(config, proto, own) : cf_subscriber_shard(config, own.address);
    if (why != CF_UNDECIDED || shard == CF_SHARDS) {
        return cf_drop(packet, why == CF_UNDECIDED ? CF_DROP_NO_FLOW : why);
    }
    bool met = packet->marks_in & CF_SHARD_CHOSEN;
    int outcome =
        inbound && cf_is_fragment(packet) && !met ? rendezvous(engine, config, packet, &shard) : 0;
    if (outcome) {
        return outcome;
    }
    if (!(later && met) && !cf_owns_shard(engine, packet, shard)) {
        return CF_MUST_STEER;
    }
    cf_mark_stateful(packet);
    return later ? translate_later(engine, packet, inbound)
                 : translate_first(engine, config, packet, inbound, tuple);
}

int cf_carrier_nat(struct cf_engine *engine, struct cf_packet *packet)
{
    bool inbound = cf_action_has(&packet->node->action, CF_INBOUND);
    const struct cf_carrier_config *config = cf_carrier_config_at(engine, packet->node);
    uint8_t proto = cf_key_proto(packet->key);
    uint32_t address = cf_own_end(packet->key, inbound).address;
    if (!config) {
        return cf_drop(packet, CF_DROP_NO_PROGRAM);
    }
    if (proto == CF_ICMP && packet->depth > CF_FIRST &&
        is_icmp_error(packet->data[packet->transport])) {
        return cf_carrier_translate_error(engine, config, packet, inbound);
    }
    const struct cf_endpoint *other = cf_one_to_one(config, inbound, address);
    if (other) {
        set_address(packet, inbound, other->address);
        clamp_segment_size(packet, config->settings.mss);
        return 0;
    }
    if (!inbound && !cf_is_among(&config->subscribers, address)) {
        return cf_drop(packet, CF_DROP_CHAIN);
    }
    if (proto == CF_TCP || proto == CF_UDP || proto == CF_ICMP) {
        return translate_with_state(engine, config, packet, inbound);
    }
    if (!cf_is_tunnelled(config, proto)) {
        return cf_drop(packet, CF_DROP_PROTOCOL);
    }
    int outcome = cf_follow_tunnel(engine, config, packet, inbound, packet->key, &address);
    if (!outcome) {
        set_address(packet, inbound, address);
    }
    return outcome;
}

void cf_carrier_finish(struct cf_engine *engine, const struct cf_packet *packet,
                       struct cf_sink *sink)
{
    if (packet->deferred == CF_REFUSE) {
        cf_send_refusal(engine, packet, sink);
    }
    if (packet->deferred == CF_REFUSE || packet->deferred == CF_KEEP) {
        return;
    }
    if (packet->deferred == CF_RELAY_AND_RELEASE) {
        cf_resubmit(sink, packet, CF_SHARD_CHOSEN, packet->data, packet->length);
    } else {
        sink->send(sink, packet, cf_output(packet, 0), packet->data, 0, packet->data,
                   packet->length);
    }
    cf_release_fragments(engine, packet, cf_action_has(&packet->node->action, CF_INBOUND), sink);
}
