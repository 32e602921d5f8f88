/* The fast path through TRACK and COMMIT, for packets that change no connection's state.
 *
 * Like the rest of the fast path, it is compiled for each instruction set.
 * A packet that is left to the slow path clears its connection's CF_STEADY, so those behind it in
 * the burst wait for it.  The slow path sets the flag again.
 */
#include "conntrack/datagrams.h"
#include "conntrack/links.h"
#include "conntrack/reflexive.h"
#include "conntrack/tcp.h"

/* Two NOPs and a timestamp, as they lie in memory: the options of most segments. */
enum { JUST_A_TIMESTAMP = 0x0a080101, WITH_TIMESTAMP = CF_TCP_HEADER + 12 };

/* No ICMP query is found by this key, so those take the slow path. */
CF_INLINE struct cf_key plain_connection_key(const uint8_t *frame, uint64_t space, bool inbound)
{
    struct cf_key tuple = cf_key_of(frame);
    uint8_t proto = cf_key_proto(tuple);
    bool has_ports = (proto == CF_TCP) | (proto == CF_UDP);
    tuple.rest &= has_ports ? UINT64_MAX : (uint64_t)UINT32_MAX << 32;
    return cf_connection_key(tuple, space, inbound);
}

/* Puts a guess at each frame's connection in the burst, and starts to fetch it. */
CF_INLINE void guess_connections(const struct cf_conntrack *conntrack, struct cf_burst *burst,
                                 cf_set set, uint64_t space, bool inbound)
{
    const struct cf_store *store = &conntrack->store;
    if (!(set & ~burst->translated)) {
        CF_FOR_EACH (i, set) {
            burst->connections[i] = conntrack->connections[burst->translations[i]];
            __builtin_prefetch(&store->all[burst->connections[i]], 1);
        }
        return;
    }
    const struct cf_index index = store->index;
    struct cf_batch batch;
    cf_batch_start(&batch, burst, set);
    for (size_t at = 0; at < batch.padded_count; at += CF_VECTOR) {
        cf_vector words[4];
        cf_batch_read(&batch, at, CF_IP_TTL, words);
        cf_vector proto = words[CF_TTL_WORD] >> 8 & 0xff;
        cf_vector ports = words[CF_PORTS_WORD] & (cf_vector)((proto == CF_TCP) | (proto == CF_UDP));
        const cf_vector key[4] = {
            words[CF_SOURCE_WORD + inbound], words[CF_DESTINATION_WORD - inbound],
            inbound ? ports << 16 | ports >> 16 : ports, proto | (uint32_t)(space >> 32)};
        cf_batch_set_keys(&batch, at, &index, key);
    }
    size_t n = 0;
    CF_FOR_EACH (i, set) {
        uint32_t number = cf_bucket_guess(&index.buckets[batch.buckets[n]], &batch.marks[n]) / 2;
        burst->connections[i] = number;
        __builtin_prefetch(&store->all[number], 1);
        __builtin_prefetch(&conntrack->translations[number]);
        n++;
    }
}

/* Searches for a connection that was guessed wrongly.  Returns record 0 if there is none. */
static __attribute__((noinline)) struct cf_record *
find_connection_again(struct cf_conntrack *conntrack, struct cf_burst *burst, size_t i,
                      struct cf_key key)
{
    uint32_t number = cf_number_of(&conntrack->store, cf_store_find(&conntrack->store, key));
    burst->connections[i] = number;
    if (burst->translated >> i & 1) {
        conntrack->connections[burst->translations[i]] = number;
    }
    return &conntrack->store.all[number];
}

/* Such a connection's scales are unknown, so its segments are often outside the windows, and pass.
 */
static __attribute__((noinline)) bool
follow_picked_up(struct cf_conntrack *conntrack, const struct cf_conntrack_config *config,
                 struct cf_record *connection, const uint8_t *header, uint32_t size, uint32_t now)
{
    struct cf_segment segment;
    return cf_read_segment(header, size, size, config->inbound, &segment) &&
           cf_tcp_follow(config, connection, cf_history_of(conntrack, connection), &segment, now) !=
               CF_TCP_INVALID;
}

/* Follows a segment of a steady connection.  Returns false, with nothing changed, unless it is an
 * ACK that needs nothing but the windows. */
CF_INLINE bool follow_steady_segment(struct cf_conntrack *conntrack,
                                     const struct cf_conntrack_config *config,
                                     struct cf_record *connection, const uint8_t *header,
                                     uint32_t size, bool inbound, uint32_t now)
{
    struct cf_tcp_side *sender = &connection->sides[inbound];
    const struct cf_tcp_side *receiver = &connection->sides[!inbound];
    uint32_t header_size = cf_tcp_header_size(header);
    uint32_t start = cf_load_be32(header + CF_TCP_SEQUENCE);
    uint32_t end = start + size - header_size;
    uint32_t ack = cf_load_be32(header + CF_TCP_ACKNOWLEDGED);
    uint32_t highest_ack = ack;
    uint32_t window = cf_load_be16(header + CF_TCP_WINDOW);
    if (CF_UNLIKELY((header[CF_TCP_FLAGS] & (uint32_t) ~(CF_PSH | CF_ECN_FLAGS)) != CF_ACK ||
                    header_size < CF_TCP_HEADER || header_size > size)) {
        return false;
    }
    if (CF_UNLIKELY(connection->flags & CF_PICKED_UP)) {
        return follow_picked_up(conntrack, config, connection, header, size, now);
    }
    if (header_size != CF_TCP_HEADER &&
        CF_UNLIKELY(header_size != WITH_TIMESTAMP ||
                    cf_load32(header + CF_TCP_HEADER) != JUST_A_TIMESTAMP) &&
        cf_history_of(conntrack, connection)->sides[!inbound] & CF_OFFERS_SACK) {
        highest_ack = cf_highest_ack(header, ack);
    }
    bool fits = cf_starts_in_window(sender, start);
    fits &= cf_acks_sent_data(receiver, highest_ack);
    fits &= cf_is_recent_data(sender, receiver, end);
    fits &= cf_is_recent_ack(sender, receiver, highest_ack);
    if (CF_UNLIKELY(!fits)) {
        return false;
    }
    uint32_t flags = cf_advance_windows(connection, inbound, end, ack, highest_ack,
                                        window << cf_scale_of(connection, inbound));
    sender->acknowledged = cf_later_of(ack, sender->acknowledged);
    flags |= CF_LAST_WAS_NEWEST;
    if (CF_UNLIKELY(end != sender->sent)) {
        cf_history_of(conntrack, connection)->last_end = end;
        flags ^= CF_LAST_WAS_NEWEST;
    }
    uint32_t timeout = config->timeouts[CF_IDLE_ESTABLISHED];
    uint32_t shorter = config->timeouts[CF_IDLE_UNACKNOWLEDGED];
    bool is_stalled = (bool)(flags & 3 * CF_UNACKNOWLEDGED) | !window;
    connection->flags = (uint8_t)flags;
    connection->phase = cf_tcp_phase(CF_TCP_ESTABLISHED, CF_AN_ACK, inbound);
    connection->expires = now + ((is_stalled & (shorter < timeout)) ? shorter : timeout);
    return true;
}

/* Renews a steady connection of any other protocol, unless the packet would change its flags. */
CF_INLINE bool follow_steady_datagram(const struct cf_conntrack_config *config,
                                      struct cf_record *connection, const uint8_t *header,
                                      uint32_t size, bool inbound, uint32_t now)
{
    uint32_t flags = connection->flags;
    if (CF_UNLIKELY(!(flags & CF_CONFIRMED)) &&
        (flags & CF_REPLIED ? cf_is_due_for_confirming(connection, now)
                            : cf_is_reply(connection, inbound))) {
        return false;
    }
    if (CF_UNLIKELY(cf_key_proto(connection->key) == CF_UDP && !cf_udp_fits(header, size))) {
        return false;
    }
    connection->expires = now + cf_datagram_timeout(config, connection);
    return true;
}

/* Renews a reflexive entry that `reflects` or `evaluate` finds as it should be. */
CF_INLINE bool follow_steady_entry(const struct cf_conntrack_config *config,
                                   struct cf_record *entry, const uint8_t *header, bool reflects,
                                   uint32_t now)
{
    bool is_tcp = cf_key_proto(entry->key) == CF_TCP;
    if (!(entry->phase & CF_REFLECTED << (config->inbound == reflects)) ||
        !(reflects || entry->flags & CF_CONFIRMED) ||
        (is_tcp && header[CF_TCP_FLAGS] & (CF_FIN | CF_SYN | CF_RST))) {
        return false;
    }
    entry->expires = now + config->timeouts[CF_IDLE_OTHER];
    return true;
}

enum steady_work { SEGMENTS, OTHER_DATAGRAMS, EVALUATING, REFLECTING };

/* What is done to a set of frames.  The rest are left to the slow path. */
struct steady_result {
    cf_set done;
    cf_set unanswered; /* Those of `done` that are NEW. */
};

/* `inbound` and `work` are constants, so each call compiles to a loop of its own. */
CF_INLINE struct steady_result follow_steady(struct cf_engine *engine, struct cf_burst *burst,
                                             cf_set set, const struct cf_node *node, bool inbound,
                                             enum steady_work work)
{
    struct cf_conntrack *conntrack = engine->conntrack;
    const struct cf_conntrack_config *config = node->action.tracker;
    uint64_t space = config->space;
    struct cf_record *all = conntrack->store.all;
    uint32_t now = engine->now;
    struct steady_result result = {set, 0};
    CF_FOR_EACH (i, set) {
        const uint8_t *frame = burst->frames[i];
        const uint8_t *header = frame + CF_IP_OPTIONS;
        struct cf_key key = plain_connection_key(frame, space, inbound);
        struct cf_record *connection = &all[burst->connections[i]];
        if (CF_UNLIKELY(!cf_key_equal(connection->key, key))) {
            connection = find_connection_again(conntrack, burst, i, key);
        }
        uint32_t size = cf_load_be16(frame + CF_IP_LENGTH) - (uint32_t)CF_IP_HEADER;
        bool is_done = connection->flags & CF_STEADY && !cf_has_expired(connection, now) &&
                       size <= burst->lengths[i] - CF_IP_OPTIONS;
        if (CF_LIKELY(is_done) && work == SEGMENTS) {
            is_done =
                follow_steady_segment(conntrack, config, connection, header, size, inbound, now);
        } else if (CF_LIKELY(is_done) && work == OTHER_DATAGRAMS) {
            is_done = follow_steady_datagram(config, connection, header, size, inbound, now);
            result.unanswered |= (cf_set) !(connection->flags & CF_REPLIED) << i;
        } else if (CF_LIKELY(is_done)) {
            is_done = follow_steady_entry(config, connection, header, work == REFLECTING, now);
        }
        if (CF_UNLIKELY(!is_done)) {
            connection->flags &= (uint8_t)~CF_STEADY;
            result.done ^= (cf_set)1 << i;
        }
    }
    result.unanswered &= result.done;
    return result;
}

/* Renews the UDP streams among `set`, which is all UDP, and returns them.  Most UDP is such, so it
 * has this short loop before the general one. */
CF_INLINE cf_set renew_streams(struct cf_engine *engine, const struct cf_burst *burst, cf_set set,
                               const struct cf_conntrack_config *config, bool inbound)
{
    const uint8_t stream = CF_STEADY | CF_REPLIED | CF_CONFIRMED;
    const uint64_t space = config->space | (uint64_t)CF_UDP << 32;
    const uint32_t now = engine->now;
    const uint32_t expires = now + config->timeouts[CF_IDLE_UDP_STREAM];
    struct cf_record *all = engine->conntrack->store.all;
    cf_set done = set;
    CF_FOR_EACH (i, set) {
        const uint8_t *frame = burst->frames[i];
        const uint8_t *header = frame + CF_IP_OPTIONS;
        struct cf_key tuple = {cf_load64(frame + CF_IP_ADDRESSES), cf_load32(header)};
        struct cf_record *connection = &all[burst->connections[i]];
        uint32_t size = cf_load_be16(frame + CF_IP_LENGTH) - (uint32_t)CF_IP_HEADER;
        if (CF_LIKELY(cf_key_equal(connection->key, cf_connection_key(tuple, space, inbound)) &&
                      (connection->flags & stream) == stream && !cf_has_expired(connection, now) &&
                      size <= burst->lengths[i] - CF_IP_OPTIONS && cf_udp_fits(header, size))) {
            connection->expires = expires;
        } else {
            done ^= (cf_set)1 << i;
        }
    }
    return done;
}

/* The frames of `set` whose shard this core owns, and whose TTL outlasts the node's edit.  Their
 * columns are then up to date. */
CF_INLINE cf_set ready_among(const struct cf_engine *engine, struct cf_burst *burst, cf_set set,
                             const struct cf_node *node)
{
    cf_refresh_columns(burst, set);
    uint32_t least_ttl = cf_least_ttl(node->edit.ttl);
    if (least_ttl) {
        set ^= cf_set_in_range(set, burst->columns[CF_COLUMN_TTL], 0xffU << 24, 0,
                               (least_ttl - 1) << 24);
    }
    cf_shard_set owned = engine->owned;
    if (!node->tracked_by) { /* The program is pinned to shard 0. */
        owned = -(owned & 1);
    }
    size_t shard_byte = CF_IP_ADDRESSES + (node->tracked_by - 1U) % 8;
    CF_FOR_EACH (i, ~owned ? set : 0) {
        set ^= (cf_set) !(owned >> burst->frames[i][shard_byte] % CF_SHARDS & 1) << i;
    }
    return set;
}

CF_INLINE cf_set of_protocol(const struct cf_burst *burst, cf_set set, uint32_t protocol)
{
    return cf_set_in_range(set, burst->columns[CF_COLUMN_TTL], 0xff << 16, protocol << 16, 0);
}

/* TCP has a loop of its own, because a mix of protocols would be mispredicted. */
CF_INLINE struct steady_result track_steady(struct cf_engine *engine, struct cf_burst *burst,
                                            cf_set set, const struct cf_node *node, bool inbound)
{
    const struct cf_conntrack_config *config = node->action.tracker;
    guess_connections(engine->conntrack, burst, set, config->space, inbound);
    cf_set segments = of_protocol(burst, set, CF_TCP);
    cf_set streams = renew_streams(engine, burst, of_protocol(burst, set, CF_UDP), config, inbound);
    struct steady_result result =
        follow_steady(engine, burst, set ^ segments ^ streams, node, inbound, OTHER_DATAGRAMS);
    result.done |= streams | follow_steady(engine, burst, segments, node, inbound, SEGMENTS).done;
    return result;
}

static cf_set follow_entries(struct cf_engine *engine, struct cf_burst *burst, cf_set set,
                             const struct cf_node *node, enum steady_work work)
{
    const struct cf_conntrack_config *config = node->action.tracker;
    guess_connections(engine->conntrack, burst, set, config->space, config->inbound);
    return follow_steady(engine, burst, set, node, config->inbound, work).done;
}

struct cf_burst_result CF_FOR_ISA(cf_track_burst)(struct cf_engine *engine, struct cf_burst *burst,
                                                  cf_set set, const struct cf_node *node)
{
    const struct cf_conntrack_config *config = node->action.tracker;
    cf_set ready =
        node->action.output_count > CF_IS_NEW ? ready_among(engine, burst, set, node) : 0;
    struct steady_result result = {0};
    if (ready && config->is_reflexive) {
        result.done = follow_entries(engine, burst, ready, node, EVALUATING);
    } else if (ready && config->inbound) {
        result = track_steady(engine, burst, ready, node, true);
    } else if (ready) {
        result = track_steady(engine, burst, ready, node, false);
    }
    burst->tracked |= result.done & ~burst->translated;
    burst->translated &= ~set;
    cf_edit_frames(burst, result.done, &node->edit);
    return (struct cf_burst_result){result.done ^ result.unanswered, set ^ result.done,
                                    result.unanswered};
}

/* A NEW packet that the fast path has tracked is one more of a connection that is yet unanswered,
 * so there is nothing to make. */
struct cf_burst_result CF_FOR_ISA(cf_commit_burst)(struct cf_engine *engine, struct cf_burst *burst,
                                                   cf_set set, const struct cf_node *node)
{
    const struct cf_conntrack_config *config = node->action.tracker;
    cf_set done = ready_among(engine, burst, set, node);
    if (done && config->is_reflexive) {
        done = follow_entries(engine, burst, done, node, REFLECTING);
        burst->tracked |= done & ~burst->translated;
    }
    CF_FOR_EACH (i, config->is_reflexive ? 0 : done) {
        struct cf_key key = plain_connection_key(burst->frames[i], config->space, config->inbound);
        const struct cf_record *connection = &engine->conntrack->store.all[burst->connections[i]];
        done ^=
            (cf_set)(!cf_key_equal(connection->key, key) || cf_has_expired(connection, engine->now))
            << i;
    }
    cf_edit_frames(burst, done, &node->edit);
    return (struct cf_burst_result){done, set ^ done, 0};
}
