#include "conntrack/tcp.h"

enum {
    WAIT_FOR_FRAGMENTS = 30 * CF_TICKS_PER_SECOND, /* As Linux's ipfrag_time. */
    WAIT_FOR_VERDICT = CF_TICKS_PER_SECOND,
    PIECES_PER_SOURCE = 256,
    LONGEST_DATAGRAM = UINT16_MAX - CF_IP_HEADER,
};

/* Where a fragment's datagram is, or would be. */
struct place {
    struct cf_gathering *space;
    struct cf_key key;
    uint16_t source;
};

static struct place place_of(struct cf_engine *engine, const struct cf_packet *packet)
{
    const struct cf_conntrack_config *config = packet->node->action.tracker;
    struct cf_key source = {(uint32_t)packet->key.addresses, config->space};
    uint64_t hash = cf_secret_hash(&engine->conntrack->store.index, source);
    uint64_t rest = cf_load16(packet->data + CF_IP_ID) | (uint64_t)packet->entry << 16 |
                    (uint64_t)cf_key_proto(packet->key) << 32 | config->space;
    return (struct place){&engine->conntrack->gathering[config->inbound],
                          {packet->key.addresses, rest},
                          (uint16_t)((hash >> 32) % CF_GATHERING_SOURCES)};
}

static struct cf_gathered *find(const struct place *place)
{
    struct cf_gathering *space = place->space;
    uint16_t number = space->sources[place->source].oldest;
    while (number && !cf_key_equal(space->datagrams[number].key, place->key)) {
        number = space->datagrams[number].next;
    }
    return number ? &space->datagrams[number] : NULL;
}

/* Frees the datagram.  Returns its first piece: those are the caller's to free. */
static uint16_t take_pieces(struct cf_gathering *space, struct cf_gathered *datagram)
{
    uint16_t number = (uint16_t)(datagram - space->datagrams);
    uint16_t *link = &space->sources[datagram->source].oldest;
    while (*link != number) {
        link = &space->datagrams[*link].next;
    }
    *link = datagram->next;
    space->sources[datagram->source].piece_count -= datagram->piece_count;
    space->count--;
    datagram->key = (struct cf_key){0};
    datagram->next = space->free_datagram;
    space->free_datagram = number;
    return datagram->pieces;
}

/* Returns the piece that followed it. */
static uint16_t free_piece(struct cf_gathering *space, uint16_t number)
{
    uint16_t next = space->pieces[number].next;
    space->pieces[number].next = space->free_piece;
    space->free_piece = number;
    return next;
}

static void drop_datagram(struct cf_engine *engine, struct cf_gathering *space,
                          struct cf_gathered *datagram)
{
    struct cf_packet like = datagram->first.packet;
    enum cf_verdict why = datagram->is_whole ? CF_DROP_CHAIN : CF_DROP_ORPHAN;
    bool is_gone = datagram->is_whole; /* The first piece has gone on, and is counted there. */
    for (uint16_t piece = take_pieces(space, datagram); piece; piece = free_piece(space, piece)) {
        if (!is_gone) {
            cf_count_drop(engine, &like, why);
        }
        is_gone = false;
    }
}

static bool has_waited(const struct cf_gathered *datagram, uint32_t now)
{
    return now - datagram->first.since >
           (datagram->is_whole ? WAIT_FOR_VERDICT : WAIT_FOR_FRAGMENTS);
}

/* Drops what it must, so that the source may hold one more piece.  Returns false if it cannot. */
static bool make_room(struct cf_engine *engine, struct cf_gathering *space, uint16_t source)
{
    if (space->sources[source].piece_count < PIECES_PER_SOURCE) {
        if (space->free_piece || space->pieces_used < CF_MAX_PIECES) {
            return true;
        }
        if (!space->count) { /* Every piece belongs to a datagram that is being sent. */
            return false;
        }
        /* The source of an arbitrary datagram most likely holds many. */
        do {
            space->victim = (uint16_t)(space->victim % space->datagrams_used + 1);
        } while (!space->datagrams[space->victim].key.rest);
        source = space->datagrams[space->victim].source;
    }
    drop_datagram(engine, space, &space->datagrams[space->sources[source].oldest]);
    return true;
}

static struct cf_gathered *start_datagram(const struct place *place, struct cf_held any)
{
    struct cf_gathering *space = place->space;
    uint16_t number = space->free_datagram ? space->free_datagram : ++space->datagrams_used;
    struct cf_gathered *datagram = &space->datagrams[number];
    space->free_datagram = space->free_datagram ? datagram->next : 0;
    *datagram = (struct cf_gathered){.key = place->key, .source = place->source, .first = any};
    uint16_t *link = &space->sources[place->source].oldest;
    while (*link) {
        link = &space->datagrams[*link].next;
    }
    *link = number;
    space->count++;
    return datagram;
}

/* Whether a first fragment has all that the rules and the tracker read (RFC 1858). */
static bool has_transport_header(const struct cf_packet *packet, uint32_t size)
{
    if (cf_key_proto(packet->key) != CF_TCP) {
        return true; /* No fragment but the last is shorter than UDP's header, or ICMP's. */
    }
    return size >= CF_TCP_HEADER && size >= cf_tcp_header_size(packet->data + packet->transport);
}

/* Returns false if no sender would make this fragment. */
static bool read_piece(const struct cf_packet *packet, struct cf_piece *piece)
{
    uint32_t field = cf_load_be16(packet->data + CF_IP_FRAGMENT);
    uint32_t end = CF_IP + (uint32_t)cf_load_be16(packet->data + CF_IP_LENGTH);
    if (end <= packet->transport || end > packet->length || packet->length > CF_LONGEST_ORPHAN) {
        return false;
    }
    uint32_t start = 8 * (field & CF_IP_OFFSET);
    uint32_t size = end - packet->transport;
    *piece = (struct cf_piece){start, start + size, packet->length, 0, false};
    return piece->end <= LONGEST_DATAGRAM && !(field & CF_IP_MF && size % 8) &&
           (start || has_transport_header(packet, size));
}

enum fit { FITS, REPEATS, CONFLICTS };

/* Sets `*link` to where the piece belongs among the datagram's.  As in Linux, pieces that came in
 * order count as one, and a repeat is any piece that lies within such a run. */
static enum fit fit_of(struct cf_gathering *space, struct cf_gathered *datagram,
                       struct cf_piece *piece, bool is_last, uint16_t **link)
{
    if (datagram->size && (is_last ? piece->end != datagram->size : piece->end > datagram->size)) {
        return CONFLICTS;
    }
    *link = &datagram->pieces;
    while (**link && space->pieces[**link].end <= piece->start) {
        piece->continues = space->pieces[**link].end == piece->start;
        *link = &space->pieces[**link].next;
    }
    const struct cf_piece *other = **link ? &space->pieces[**link] : NULL;
    if (!other) {
        return FITS;
    }
    piece->continues = false;
    if (other->start >= piece->end) {
        return is_last ? CONFLICTS : FITS;
    }
    uint32_t run_start = other->start;
    while (other->next && space->pieces[other->next].continues) {
        other = &space->pieces[other->next];
    }
    if (is_last && (other->end > piece->end || other->next)) {
        return CONFLICTS;
    }
    return run_start <= piece->start && other->end >= piece->end ? REPEATS : CONFLICTS;
}

static void hold(struct cf_gathering *space, struct cf_gathered *datagram, struct cf_piece piece,
                 uint16_t *link, const struct cf_packet *packet)
{
    uint16_t number = space->free_piece ? space->free_piece : ++space->pieces_used;
    space->free_piece = space->free_piece ? space->pieces[number].next : 0;
    piece.next = *link;
    *link = number;
    space->pieces[number] = piece;
    memcpy(space->frames[number], packet->data, packet->length);
    space->sources[datagram->source].piece_count++;
    datagram->piece_count++;
    datagram->held += piece.end - piece.start;
    if (piece.start) {
        datagram->later_sum +=
            cf_sum(packet->data + packet->transport, piece.end - piece.start) % 0xffff;
    } else {
        datagram->first.packet = *packet;
        datagram->first.serial = packet->program->serial;
    }
}

/* The first fragment goes on from the node that it came to, which the last to come may not have. */
static void send_first(struct cf_engine *engine, struct cf_gathering *space,
                       struct cf_gathered *datagram, struct cf_sink *sink)
{
    const struct cf_packet first = datagram->first.packet;
    if (!cf_is_loaded(engine, datagram->first.serial, first.entry)) {
        drop_datagram(engine, space, datagram);
        return;
    }
    datagram->is_whole = true;
    datagram->first.since = engine->now;
    const uint8_t *frame = space->frames[datagram->pieces];
    sink->send(sink, &first, cf_output(&first, 0), frame, 0, frame, first.length);
}

void cf_gather_fragment(struct cf_engine *engine, const struct cf_packet *packet,
                        struct cf_sink *sink)
{
    const struct place place = place_of(engine, packet);
    struct cf_gathering *space = place.space;
    bool is_last = !(cf_load_be16(packet->data + CF_IP_FRAGMENT) & CF_IP_MF);
    if (!cf_ip_checksum_ok(packet->data, packet->transport) ||
        !make_room(engine, space, place.source)) {
        cf_count_drop(engine, packet, CF_DROP_MALFORMED);
        return;
    }
    struct cf_gathered *datagram = find(&place);
    if (datagram && (datagram->is_whole || has_waited(datagram, engine->now))) {
        drop_datagram(engine, space, datagram);
        datagram = NULL;
    }
    if (!datagram) {
        datagram =
            start_datagram(&place, (struct cf_held){.since = engine->now, .packet = *packet});
    }
    struct cf_piece piece;
    uint16_t *link = NULL;
    enum fit fit =
        read_piece(packet, &piece) ? fit_of(space, datagram, &piece, is_last, &link) : CONFLICTS;
    if (fit != FITS) {
        cf_count_drop(engine, packet, CF_DROP_ORPHAN);
        if (fit == CONFLICTS) {
            drop_datagram(engine, space, datagram);
        }
        return;
    }
    hold(space, datagram, piece, link, packet);
    datagram->size = is_last ? piece.end : datagram->size;
    if (datagram->held == datagram->size) {
        send_first(engine, space, datagram, sink);
    }
}

const struct cf_gathered *cf_whole_datagram(struct cf_engine *engine, const struct cf_packet *first)
{
    const struct place place = place_of(engine, first);
    const struct cf_gathered *datagram = find(&place);
    return datagram && datagram->is_whole ? datagram : NULL;
}

/* The pieces are taken out before any is sent, because sending may gather others. */
void cf_release_datagram(struct cf_engine *engine, const struct cf_packet *packet,
                         struct cf_sink *sink)
{
    const struct place place = place_of(engine, packet);
    struct cf_gathering *space = place.space;
    struct cf_gathered *datagram = find(&place);
    if (!datagram || !datagram->is_whole) {
        cf_count_drop(engine, packet, CF_DROP_ORPHAN);
        return;
    }
    uint16_t piece = free_piece(space, take_pieces(space, datagram));
    sink->send(sink, packet, cf_output(packet, 0), packet->data, 0, packet->data, packet->length);
    for (; piece; piece = free_piece(space, piece)) {
        const uint8_t *frame = space->frames[piece];
        sink->send(sink, packet, cf_output(packet, 1), packet->data, CF_ETH_TYPE,
                   frame + CF_ETH_TYPE, space->pieces[piece].length - (uint32_t)CF_ETH_TYPE);
    }
}

int cf_steer_fragment(struct cf_engine *engine, struct cf_packet *packet)
{
    if (!cf_owns_shard(engine, packet,
                       cf_shard_between(packet->node->action.tracker, packet->key))) {
        return CF_MUST_STEER;
    }
    cf_mark_stateful(packet);
    return CF_MUST_SPAWN;
}

void cf_expire_gathered(struct cf_engine *engine)
{
    for (int inbound = 0; inbound < 2; inbound++) {
        struct cf_gathering *space = &engine->conntrack->gathering[inbound];
        for (uint32_t number = 1; space->count && number <= space->datagrams_used; number++) {
            struct cf_gathered *datagram = &space->datagrams[number];
            if (datagram->key.rest && has_waited(datagram, engine->now)) {
                drop_datagram(engine, space, datagram);
            }
        }
    }
}
