/* TRACK and COMMIT, for any packet. */
#include "conntrack/datagrams.h"
#include "conntrack/tcp.h"
#include "packet/icmp_quote.h"

/* A packet, or for a first fragment its whole datagram. */
struct arrival {
    const struct cf_conntrack_config *config;
    const struct cf_packet *packet;
    uint8_t *transport;
    uint32_t present, size; /* Transport bytes: in this frame, and in all. */
    const struct cf_gathered *gathered;
    enum cf_message message;
    struct cf_key key;
    struct cf_segment segment; /* If it is TCP. */
};

static bool is_well_formed(struct arrival *arrival)
{
    if (cf_key_proto(arrival->key) == CF_TCP) {
        return cf_read_segment(arrival->transport, arrival->present, arrival->size,
                               arrival->config->inbound, &arrival->segment);
    }
    if (cf_key_proto(arrival->key) == CF_UDP) {
        return arrival->present >= CF_UDP_HEADER && cf_udp_fits(arrival->transport, arrival->size);
    }
    return true;
}

/* An error's key is that of the packet that it quotes, which went the other way. */
static bool read_quote(struct arrival *arrival)
{
    struct cf_quote quote;
    if (!cf_quote_parse(arrival->transport, arrival->present, &quote) ||
        cf_load_be16(quote.ip + CF_IP_FRAGMENT - CF_IP) & CF_IP_OFFSET ||
        (uint32_t)quote.tuple.addresses != arrival->packet->key.addresses >> 32) {
        return false;
    }
    enum cf_message quoted =
        cf_read_connection_key(quote.tuple, quote.transport, quote.transport_bytes,
                               arrival->config->space, !arrival->config->inbound, &arrival->key);
    return quoted == CF_MAY_OPEN || quoted == CF_ICMP_REPLY;
}

/* Returns false if the packet is INVALID, whichever connections there are. */
static bool read_arrival(struct cf_engine *engine, const struct cf_packet *packet,
                         struct arrival *arrival)
{
    const struct cf_conntrack_config *config = packet->node->action.tracker;
    uint32_t end = CF_IP + (uint32_t)cf_load_be16(packet->data + CF_IP_LENGTH);
    if (packet->depth < CF_FIRST || end < packet->transport || end > packet->length) {
        return false;
    }
    *arrival = (struct arrival){config, packet, packet->data + packet->transport,
                                .present = end - packet->transport};
    arrival->gathered = cf_is_fragment(packet) ? cf_whole_datagram(engine, packet) : NULL;
    arrival->size = arrival->gathered ? arrival->gathered->size : arrival->present;
    arrival->message = cf_read_connection_key(packet->key, arrival->transport, arrival->present,
                                              config->space, config->inbound, &arrival->key);
    if (arrival->message == CF_ICMP_ERROR) {
        return read_quote(arrival);
    }
    return arrival->message != CF_UNTRACKABLE && is_well_formed(arrival);
}

static bool checksums_hold(const struct arrival *arrival)
{
    const struct cf_packet *packet = arrival->packet;
    uint8_t proto = cf_key_proto(packet->key);
    bool has_checksum = proto == CF_TCP || proto == CF_ICMP ||
                        (proto == CF_UDP && cf_load16(arrival->transport + CF_UDP_CHECKSUM));
    if (!cf_ip_checksum_ok(packet->data, packet->transport)) {
        return false;
    }
    /* An ICMP error goes to the core of what it quotes, and the rest of its datagram may be on
     * another.  Its state must not depend on that. */
    bool is_partial = !arrival->gathered || arrival->message == CF_ICMP_ERROR;
    if (!has_checksum || (cf_is_fragment(packet) && is_partial)) {
        return true;
    }
    uint64_t sum = cf_sum(arrival->transport, arrival->present);
    sum += arrival->gathered ? arrival->gathered->later_sum : 0;
    sum += proto == CF_ICMP ? 0 : cf_pseudo_sum(packet->data, arrival->size);
    return sum % 0xffff == 0;
}

/* Such a packet's checksum is left to its receiver, or all payloads would have to be read. */
static bool merely_continues(const struct arrival *arrival, const struct cf_record *connection)
{
    if (cf_key_proto(arrival->packet->key) == CF_TCP) {
        return arrival->segment.kind == CF_AN_ACK &&
               cf_tcp_state_of(connection) == CF_TCP_ESTABLISHED;
    }
    return cf_key_proto(arrival->packet->key) != CF_ICMP;
}

/* Makes the connection that the packet would open.  Returns false if it cannot open one. */
static bool draft_connection(const struct arrival *arrival, uint32_t now, struct cf_record *draft,
                             struct cf_tcp_history *history)
{
    const struct cf_conntrack_config *config = arrival->config;
    *draft = (struct cf_record){
        .key = arrival->key, .kind = CF_TRACKED_CONNECTION, .flags = config->inbound};
    *history = (struct cf_tcp_history){0};
    if (cf_key_proto(arrival->key) == CF_TCP) {
        return cf_tcp_open(config, draft, history, &arrival->segment, now);
    }
    draft->opened = now;
    draft->flags |= CF_STEADY;
    draft->expires = now + cf_datagram_timeout(config, draft);
    return arrival->message == CF_MAY_OPEN;
}

static int as_first_packet(const struct arrival *arrival, uint32_t now)
{
    struct cf_record draft;
    struct cf_tcp_history history;
    return draft_connection(arrival, now, &draft, &history) ? CF_IS_NEW : CF_IS_INVALID;
}

static int state_in(const struct cf_record *connection, bool inbound)
{
    bool is_answered = connection->flags & CF_REPLIED || cf_is_reply(connection, inbound);
    return is_answered ? CF_IS_ESTABLISHED : CF_IS_NEW;
}

static int follow_datagram(struct cf_engine *engine, const struct cf_conntrack_config *config,
                           struct cf_record *connection)
{
    if (cf_is_due_for_confirming(connection, engine->now)) {
        cf_connection_confirm(engine->conntrack, connection);
    }
    connection->expires = engine->now + cf_datagram_timeout(config, connection);
    connection->flags |= CF_STEADY | (cf_is_reply(connection, config->inbound) ? CF_REPLIED : 0);
    return state_in(connection, config->inbound);
}

static int follow_segment(struct cf_engine *engine, struct cf_packet *packet,
                          const struct arrival *arrival, struct cf_record *connection)
{
    struct cf_conntrack *conntrack = engine->conntrack;
    struct cf_tcp_history *history = cf_history_of(conntrack, connection);
    bool inbound = arrival->config->inbound;
    /* The shard's next owner would refuse the rest of a handshake whose SYN-ACK it had missed. */
    if (engine->frozen >> packet->to & 1 && arrival->segment.kind == CF_A_SYN_ACK) {
        return cf_drop(packet, CF_DROP_MOVING);
    }
    int state = state_in(connection, inbound);
    enum cf_tcp_outcome outcome =
        cf_tcp_follow(arrival->config, connection, history, &arrival->segment, engine->now);
    if (outcome == CF_TCP_ENDS || outcome == CF_TCP_REOPENS) {
        cf_store_remove(&conntrack->store, connection);
        return outcome == CF_TCP_ENDS ? state : as_first_packet(arrival, engine->now);
    }
    if (outcome == CF_TCP_CONFIRMS) {
        cf_connection_confirm(conntrack, connection);
    }
    if (outcome != CF_TCP_INVALID && cf_is_reply(connection, inbound)) {
        connection->flags |= CF_REPLIED;
    }
    cf_tcp_note_steadiness(connection, history);
    return outcome == CF_TCP_INVALID ? CF_IS_INVALID : state;
}

int cf_track(struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_conntrack_config *config = packet->node->action.tracker;
    if (config->is_reflexive) {
        return cf_evaluate(engine, packet);
    }
    struct arrival arrival;
    bool is_trackable = read_arrival(engine, packet, &arrival);
    /* A first fragment may seem malformed on any core but the one that has its datagram. */
    uint32_t shard =
        is_trackable ? cf_connection_shard(arrival.key) : cf_shard_between(config, packet->key);
    if (!cf_owns_shard(engine, packet, shard)) {
        return CF_MUST_STEER;
    }
    cf_mark_stateful(packet);
    if (!is_trackable) {
        return CF_IS_INVALID;
    }
    struct cf_record *connection = cf_connection_find(engine, arrival.key);
    if (!(connection && merely_continues(&arrival, connection)) && !checksums_hold(&arrival)) {
        return CF_IS_INVALID;
    }
    if (arrival.message == CF_ICMP_ERROR) {
        return connection ? CF_IS_RELATED : CF_IS_INVALID;
    }
    if (!connection) {
        return as_first_packet(&arrival, engine->now);
    }
    return cf_key_proto(arrival.key) == CF_TCP
               ? follow_segment(engine, packet, &arrival, connection)
               : follow_datagram(engine, config, connection);
}

int cf_commit(struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_conntrack_config *config = packet->node->action.tracker;
    if (config->is_reflexive) {
        return cf_reflect(engine, packet);
    }
    if (!cf_owns_shard(engine, packet, cf_shard_between(config, packet->key))) {
        return CF_MUST_STEER;
    }
    cf_mark_stateful(packet);
    struct arrival arrival;
    struct cf_record draft;
    struct cf_tcp_history history;
    if (!read_arrival(engine, packet, &arrival) || arrival.message != CF_MAY_OPEN ||
        cf_connection_find(engine, arrival.key) ||
        !draft_connection(&arrival, engine->now, &draft, &history)) {
        return 0;
    }
    enum cf_verdict why = cf_connection_add(engine, config, &draft, &history);
    return why == CF_UNDECIDED ? 0 : cf_drop(packet, why);
}
