/* Answers pings, and reports errors (RFC 792). */
#include "actions/actions.h"

enum { UNREACHABLE = 3, REDIRECT = 5, PARAMETER = 12 };      /* Types. */
enum { NEEDS_FRAGMENTS = 4 };                                /* A code of UNREACHABLE. */
enum { SOURCE, TYPE, CODE, MAX_LENGTH, NEXT_HOP_MTU, RATE }; /* ICMP_ERROR's arguments. */
enum { BUCKET_GROUPS = 4 };

static void set_icmp_word(struct cf_packet *packet, uint32_t at, uint16_t value)
{
    uint8_t *icmp = packet->data + packet->transport;
    cf_patch_at(icmp + CF_ICMP_CHECKSUM, cf_replace(icmp + at, &value, sizeof value));
    /* A patch can leave a message of all zeros, whose checksum must be 0xffff. */
    if (cf_sum(icmp, packet->depth - (size_t)CF_FIRST) == 0) {
        cf_store16(icmp + CF_ICMP_CHECKSUM, 0xffff);
    }
}

int cf_answer_ping(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    if (packet->depth < CF_FIRST + CF_ICMP_HEADER) {
        return cf_drop(packet, CF_DROP_MALFORMED);
    }
    const uint8_t fresh[] = {0, 0, 255, CF_ICMP}; /* No fragment, and the highest TTL. */
    cf_store64(packet->data + CF_IP_ADDRESSES, cf_key_mirror(packet->key).addresses);
    cf_patch_header(packet->data, cf_replace(packet->data + CF_IP_FRAGMENT, fresh, sizeof fresh));
    set_icmp_word(packet, 0, 0); /* The type and code of an echo reply. */
    return 0;
}

void cf_set_echo_identifier(struct cf_packet *packet, uint16_t identifier)
{
    set_icmp_word(packet, CF_ICMP_ID, identifier);
}

/* Addresses share buckets, differently each second.  Neighbouring ports share none, so that forged
 * sources outside cannot silence the errors that subscribers need. */
static bool is_within_rate(struct cf_engine *engine, const struct cf_packet *packet,
                           const struct cf_error *error)
{
    uint32_t second = engine->now / CF_TICKS_PER_SECOND;
    struct cf_key key = {(uint64_t)second << 32 | (uint32_t)packet->key.addresses,
                         (uint32_t)error->type << 8 | error->code};
    uint64_t place = (cf_secret_hash(&engine->flows.index, key) >> 32) * BUCKET_GROUPS +
                     packet->entry % BUCKET_GROUPS;
    __auto_type bucket = &engine->error_buckets[place % CF_ERROR_BUCKETS];
    bucket->count = bucket->second == second ? bucket->count : 0;
    bucket->second = second;
    if (bucket->count >= error->rate) {
        return false;
    }
    bucket->count++;
    return true;
}

void cf_send_error(struct cf_engine *engine, const struct cf_packet *packet,
                   const struct cf_error *error, const struct cf_link *onward, struct cf_sink *sink)
{
    if (error->rate && !is_within_rate(engine, packet, error)) {
        if (!error->to_sender_mac) { /* A carrier NAT has already counted what it refuses. */
            cf_count_drop(engine, packet, CF_DROP_ICMP_RATE);
        }
        return;
    }
    uint8_t head[CF_IP_OPTIONS + CF_ICMP_HEADER] = {
        [CF_ETH_TYPE] = 0x08, [CF_IP] = 0x45, [CF_IP_TTL] = 200, [CF_IP_PROTO] = CF_ICMP};
    uint8_t *icmp = head + CF_IP_OPTIONS;
    uint32_t quoted = packet->length - (uint32_t)CF_IP;
    uint32_t room = error->longest - (uint32_t)(sizeof head - CF_IP);
    quoted = quoted < room ? quoted : room;
    if (error->to_sender_mac) {
        cf_swap_macs(head, packet->data);
    }
    cf_store_be16(head + CF_IP_LENGTH, (uint32_t)(sizeof head - CF_IP) + quoted);
    cf_store_be16(head + CF_IP_ID, ++engine->icmp_ip_id);
    cf_store32(head + CF_IP_ADDRESSES, __builtin_bswap32(error->source));
    cf_store32(head + CF_IP_ADDRESSES + 4, (uint32_t)packet->key.addresses);
    cf_checksum_header(head);
    icmp[0] = error->type;
    icmp[1] = error->code;
    cf_store32(icmp + 4, error->detail);
    uint32_t sum = cf_sum(icmp, CF_ICMP_HEADER) + cf_sum(packet->data + CF_IP, quoted);
    cf_store16(icmp + CF_ICMP_CHECKSUM, cf_checksum_patch(0xffff, sum));
    sink->send(sink, packet, onward, head, sizeof head, packet->data + CF_IP, quoted);
}

void cf_report_error(struct cf_engine *engine, const struct cf_packet *packet, struct cf_sink *sink)
{
    const struct cf_action *action = &packet->node->action;
    const uint32_t *words = action->words;
    struct cf_error error = {.source = words[SOURCE],
                             .longest = words[MAX_LENGTH],
                             .rate = action->word_count > RATE ? words[RATE] : 0,
                             .type = (uint8_t)words[TYPE],
                             .code = (uint8_t)words[CODE]};
    if (words[TYPE] == REDIRECT) {
        error.detail = cf_next_hop(packet);
    } else if (words[TYPE] == PARAMETER && words[CODE] == 0) {
        error.detail = packet->fault;
    } else if (words[TYPE] == UNREACHABLE && words[CODE] == NEEDS_FRAGMENTS) {
        error.detail = __builtin_bswap32(words[NEXT_HOP_MTU]);
    }
    cf_send_error(engine, packet, &error, cf_output(packet, 0), sink);
}
