/* A Port Control Protocol server (RFC 6887), with ANNOUNCE, MAP and PREFER_FAILURE. */
#include "carrier_nat/carrier.h"

enum { VERSION = 2, RESPONSE = 0x80, ANNOUNCE = 0, MAP = 1, PREFER_FAILURE = 2, OPTIONAL = 128 };
enum { HEADER = 24, WITH_MAP = 60, LONGEST = 1100 };
enum { /* Offsets in a message. */
       OPCODE = 1,
       RESULT = 3,
       LIFETIME = 4,
       CLIENT = 8,
       EPOCH = 8,
       RESERVED = 12,
       NONCE = 24,
       PROTO = 36,
       INSIDE_PORT = 40,
       PUBLIC_PORT = 42,
       PUBLIC_ADDRESS = 44,
};
enum { SHORTEST_LEASE = 120, LONGEST_LEASE = 86400, SHORT_ERROR = 30, LONG_ERROR = 1800 };

enum result {
    SUCCESS = 0,
    UNSUPP_VERSION = 1,
    NOT_AUTHORIZED = 2,
    MALFORMED_REQUEST = 3,
    UNSUPP_OPCODE = 4,
    UNSUPP_OPTION = 5,
    MALFORMED_OPTION = 6,
    NO_RESOURCES = 8,
    UNSUPP_PROTOCOL = 9,
    USER_EX_QUOTA = 10,
    CANNOT_PROVIDE_EXTERNAL = 11,
    ADDRESS_MISMATCH = 12,
};

/* The message is turned into its response in place. */
struct exchange {
    struct cf_engine *engine;
    const struct cf_carrier_config *config;
    uint32_t client;
    uint32_t size, lifetime;
    bool prefers_failure; /* Only the suggested endpoint will do. */
    uint8_t message[LONGEST];
};

static const uint8_t IPV4_MAPPED[12] = {[10] = 0xff, 0xff};

static uint32_t load_be32(const uint8_t *from)
{
    return __builtin_bswap32(cf_load32(from));
}

static enum result read_options(struct exchange *exchange, uint32_t at)
{
    const uint8_t *message = exchange->message;
    while (at < exchange->size) {
        uint32_t length = cf_load_be16(message + at + 2);
        uint32_t next = at + 4 + (length + 3) / 4 * 4;
        bool prefers_failure = message[at] == PREFER_FAILURE && message[OPCODE] == MAP;
        if (next > exchange->size || (prefers_failure && (length || exchange->prefers_failure))) {
            return MALFORMED_OPTION;
        }
        if (!prefers_failure && message[at] < OPTIONAL) {
            return UNSUPP_OPTION;
        }
        exchange->prefers_failure |= prefers_failure;
        at = next;
    }
    return SUCCESS;
}

static bool is_as_suggested(const uint8_t *message, struct cf_endpoint end)
{
    uint32_t address = load_be32(message + PUBLIC_ADDRESS + sizeof IPV4_MAPPED);
    return cf_load_be16(message + PUBLIC_PORT) == end.port && (!address || address == end.address);
}

static enum result grant(struct exchange *exchange, struct cf_endpoint end)
{
    if (exchange->prefers_failure && !is_as_suggested(exchange->message, end)) {
        return CANNOT_PROVIDE_EXTERNAL;
    }
    uint8_t *address = exchange->message + PUBLIC_ADDRESS;
    cf_store_be16(exchange->message + PUBLIC_PORT, end.port);
    memcpy(address, IPV4_MAPPED, sizeof IPV4_MAPPED);
    cf_store32(address + sizeof IPV4_MAPPED, __builtin_bswap32(end.address));
    return SUCCESS;
}

/* A mapping that packets had made before the lease lives on by their timers. */
static void end_lease(struct cf_engine *engine, struct cf_record *lease)
{
    struct cf_record *mapping = cf_record_at(engine, lease->parent);
    if (mapping->flags & CF_REQUESTED) {
        mapping->flags |= CF_SHUT;
        cf_store_set_expiry(&engine->carrier->records, mapping, engine->now - 1);
    }
    cf_store_set_expiry(&engine->carrier->records, lease, engine->now - 1);
    cf_carrier_release(engine, lease);
}

static enum result lease_port(struct exchange *exchange, struct cf_key tuple)
{
    struct cf_engine *engine = exchange->engine;
    const uint8_t *message = exchange->message;
    struct cf_record *lease = cf_find_alive(engine, exchange->config, CF_LEASE, false, tuple);
    bool is_new = !lease;
    if (lease && memcmp(lease->nonce, message + NONCE, CF_NONCE) != 0) {
        return NOT_AUTHORIZED;
    }
    if (exchange->lifetime == 0) {
        if (lease) {
            end_lease(engine, lease);
        }
        return SUCCESS;
    }
    enum cf_verdict why = CF_UNDECIDED;
    if (!lease && !(lease = cf_carrier_open_lease(engine, exchange->config, tuple,
                                                  cf_load_be16(message + PUBLIC_PORT), &why))) {
        return why == CF_DROP_QUOTA || why == CF_DROP_RATE ? USER_EX_QUOTA : NO_RESOURCES;
    }
    enum result result = grant(exchange, cf_public_of(cf_record_at(engine, lease->parent)));
    if (result == SUCCESS) {
        uint32_t seconds =
            exchange->lifetime < SHORTEST_LEASE ? SHORTEST_LEASE : exchange->lifetime;
        exchange->lifetime = seconds < LONGEST_LEASE ? seconds : LONGEST_LEASE;
        cf_store_set_expiry(&engine->carrier->records, lease,
                            engine->now + exchange->lifetime * CF_TICKS_PER_SECOND);
        memcpy(lease->nonce, message + NONCE, CF_NONCE);
    } else if (is_new) {
        end_lease(engine, lease);
    }
    return result;
}

static enum result map(struct exchange *exchange)
{
    const uint8_t *message = exchange->message;
    uint8_t proto = message[PROTO];
    struct cf_endpoint inside = {exchange->client, cf_load_be16(message + INSIDE_PORT)};
    if (!proto && inside.port) {
        return MALFORMED_REQUEST;
    }
    if (exchange->prefers_failure && (!exchange->lifetime || !cf_load16(message + PUBLIC_PORT))) {
        return MALFORMED_OPTION;
    }
    const struct cf_endpoint *whole = cf_one_to_one(exchange->config, false, inside.address);
    const struct cf_endpoint *forward = cf_static_for(exchange->config, false, proto, inside);
    if ((whole || forward) && exchange->lifetime) {
        exchange->lifetime = UINT32_MAX;
        return grant(exchange,
                     whole ? (struct cf_endpoint){whole->address, inside.port} : *forward);
    }
    if (whole || forward) {
        return NOT_AUTHORIZED;
    }
    if ((proto != CF_TCP && proto != CF_UDP) || !inside.port) {
        return UNSUPP_PROTOCOL;
    }
    return lease_port(exchange,
                      cf_with_own_end((struct cf_key){0, (uint64_t)proto << 32}, false, inside));
}

static enum result decide(struct exchange *exchange, uint32_t given)
{
    const uint8_t *message = exchange->message;
    uint32_t needed = message[OPCODE] == MAP ? WITH_MAP : HEADER;
    if (message[0] != VERSION) {
        return UNSUPP_VERSION;
    }
    if (given != exchange->size || given < needed) {
        return MALFORMED_REQUEST;
    }
    if (memcmp(message + CLIENT, IPV4_MAPPED, sizeof IPV4_MAPPED) != 0 ||
        load_be32(message + CLIENT + sizeof IPV4_MAPPED) != exchange->client) {
        return ADDRESS_MISMATCH;
    }
    if (message[OPCODE] != MAP && message[OPCODE] != ANNOUNCE) {
        return UNSUPP_OPCODE;
    }
    exchange->lifetime = message[OPCODE] == MAP ? load_be32(message + LIFETIME) : 0;
    enum result result = read_options(exchange, needed);
    if (result == SUCCESS && message[OPCODE] == MAP) {
        result = map(exchange);
    }
    if (result == SUCCESS) { /* The response repeats only the options that were acted on. */
        exchange->size = exchange->prefers_failure ? needed + 4 : needed;
        cf_store32(exchange->message + needed, PREFER_FAILURE);
    }
    return result;
}

/* Seconds since the shard's first request after it last lost any lease. */
static uint32_t epoch_of(struct cf_engine *engine, uint32_t shard)
{
    struct cf_carrier *carrier = engine->carrier;
    if (!(carrier->in_epoch >> shard & 1)) {
        carrier->in_epoch |= (cf_shard_set)1 << shard;
        carrier->epochs[shard] = engine->now;
    }
    return (engine->now - carrier->epochs[shard]) / CF_TICKS_PER_SECOND;
}

static void respond(const struct exchange *exchange, const struct cf_packet *request,
                    struct cf_sink *sink)
{
    uint8_t head[CF_IP_OPTIONS + CF_UDP_HEADER] = {[CF_ETH_TYPE] = 0x08,
                                                   [CF_IP] = 0x45,
                                                   [CF_IP_FRAGMENT] = CF_IP_DF >> 8,
                                                   [CF_IP_TTL] = 64,
                                                   [CF_IP_PROTO] = CF_UDP};
    uint8_t *udp = head + CF_IP_OPTIONS;
    uint32_t length = CF_UDP_HEADER + exchange->size;
    struct cf_key back = cf_key_mirror(request->key);
    cf_swap_macs(head, request->data);
    cf_store_be16(head + CF_IP_LENGTH, CF_IP_OPTIONS - CF_IP + length);
    cf_store64(head + CF_IP_ADDRESSES, back.addresses);
    cf_checksum_header(head);
    cf_store32(udp, (uint32_t)back.rest);
    cf_store_be16(udp + CF_UDP_LENGTH, length);
    uint16_t sum =
        cf_checksum_patch(0xffff, cf_pseudo_sum(head, length) + cf_sum(udp, CF_UDP_HEADER) +
                                      cf_sum(exchange->message, exchange->size));
    cf_store16(udp + CF_UDP_CHECKSUM, sum ? sum : 0xffff);
    sink->send(sink, request, cf_output(request, 0), head, sizeof head, exchange->message,
               exchange->size);
}

int cf_pcp_receive(struct cf_engine *engine, struct cf_packet *packet)
{
    const struct cf_carrier_config *config = cf_carrier_config_at(engine, packet->node);
    const uint8_t *udp = packet->data + packet->transport;
    uint32_t client = cf_own_end(packet->key, false).address;
    if (!config || !cf_is_among(&config->subscribers, client)) {
        return cf_drop(packet, CF_DROP_NO_PROGRAM);
    }
    uint32_t length =
        packet->depth < CF_FIRST + CF_UDP_HEADER ? 0 : cf_load_be16(udp + CF_UDP_LENGTH);
    if (length < CF_UDP_HEADER + 2 || CF_FIRST + length > packet->depth || packet->data[0] & 1 ||
        udp[CF_UDP_HEADER + OPCODE] & RESPONSE ||
        (udp[CF_UDP_HEADER] == VERSION && length < CF_UDP_HEADER + HEADER) ||
        (cf_load16(udp + CF_UDP_CHECKSUM) &&
         (cf_pseudo_sum(packet->data, length) + cf_sum(udp, length)) % 0xffff)) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    return cf_owns_shard(engine, packet, cf_subscriber_shard(config, client)) ? CF_MUST_SPAWN
                                                                              : CF_MUST_STEER;
}

void cf_pcp_respond(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink)
{
    const uint8_t *udp = packet->data + packet->transport;
    uint32_t given = cf_load_be16(udp + CF_UDP_LENGTH) - (uint32_t)CF_UDP_HEADER;
    uint32_t kept = given < LONGEST ? given : LONGEST;
    struct exchange exchange = {.engine = engine,
                                .config = packet->node->action.config,
                                .client = cf_own_end(packet->key, false).address,
                                .size = kept < HEADER ? HEADER : (kept + 3) / 4 * 4};
    uint8_t *message = memcpy(exchange.message, udp + CF_UDP_HEADER, kept);
    enum result result = decide(&exchange, given);
    if (result != SUCCESS) {
        bool temporary =
            result == NO_RESOURCES || result == USER_EX_QUOTA || result == CANNOT_PROVIDE_EXTERNAL;
        exchange.lifetime = temporary ? SHORT_ERROR : LONG_ERROR;
    }
    /* A client matches the answer to an unparsed request by the last bytes of its address, so
     * those stay. */
    if (result != UNSUPP_VERSION && result != MALFORMED_REQUEST) {
        memset(message + RESERVED, 0, HEADER - RESERVED);
    }
    uint32_t epoch = epoch_of(engine, cf_subscriber_shard(exchange.config, exchange.client));
    message[0] = VERSION;
    message[OPCODE] |= RESPONSE;
    cf_store_be16(message + RESULT - 1, result);
    cf_store32(message + LIFETIME, __builtin_bswap32(exchange.lifetime));
    cf_store32(message + EPOCH, __builtin_bswap32(epoch));
    respond(&exchange, packet, sink);
}
