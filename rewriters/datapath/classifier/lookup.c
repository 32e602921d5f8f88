/* Searches a classifier for any one packet, plain or not. */
#include "base/sets.h"
#include "datapath/classifier/classifier.h"

static bool check_holds(const struct cf_check *check, const struct cf_packet *packet,
                        cf_lanes lanes, const struct cf_tables *tables)
{
    uint32_t value = 0;
    if (check->base == CF_CHECK_LENGTH) {
        value = packet->length;
    } else if (check->base == CF_CHECK_IP_VALID) {
        value = packet->depth != CF_NOT_IP &&
                cf_ip_is_valid(packet->data, packet->length, packet->transport);
    } else if (check->base == CF_CHECK_LANE) {
        value = lanes[check->offset % CF_LANES];
    } else if (check->base == CF_CHECK_SET) {
        uint32_t address = (uint32_t)lanes[2 * check->size] << 16 | lanes[2 * check->size + 1];
        value = cf_table_value(tables->by_id[check->offset], address) != 0;
    } else {
        bool in_transport = check->base == CF_CHECK_TRANSPORT;
        uint32_t start = check->offset + (in_transport ? packet->transport : 0);
        if (start + check->size > packet->length || (in_transport && packet->depth < CF_FIRST)) {
            return false;
        }
        for (uint32_t i = 0; i < check->size; i++) {
            value = value << 8 | packet->data[start + i];
        }
    }
    return cf_check_accepts(check, value);
}

bool cf_checks_hold(const struct cf_check *checks, uint32_t count, const struct cf_packet *packet,
                    cf_lanes lanes, const struct cf_tables *tables)
{
    for (uint32_t i = 0; i < count; i++) {
        if (!check_holds(&checks[i], packet, lanes, tables)) {
            return false;
        }
    }
    return true;
}

static bool holds(const struct cf_rule *rule, const struct cf_packet *packet, cf_lanes lanes,
                  const struct cf_tables *tables)
{
    return cf_inside(rule, lanes) &&
           cf_checks_hold(rule->checks, rule->check_count, packet, lanes, tables);
}

static cf_answer search_bitmap(const struct cf_classifier *list, const struct cf_packet *packet,
                               cf_lanes lanes, const struct cf_tables *tables)
{
    const uint8_t *key = (const uint8_t *)&packet->key;
    size_t width = list->block_count ? CF_BLOCK_WORDS : 1;
    for (size_t word = 0;; word++) { /* The list's last rule ends this. */
        size_t block = word / CF_BLOCK_WORDS;
        const uint64_t *rows = (const uint64_t *)list->rows + block * CF_ROW_BYTES * 256 * width;
        uint64_t bits = ~(uint64_t)0;
        CF_FOR_EACH (n, list->bytes) {
            bits &= rows[(256 * n + key[n]) * width + word % CF_BLOCK_WORDS];
        }
        CF_FOR_EACH (bit, bits) {
            const struct cf_rule *rule = &list->mapped[64 * word + block + bit];
            if (holds(rule, packet, lanes, tables)) {
                return rule->answer;
            }
        }
    }
}

uint32_t cf_classify(const struct cf_classifier *list, const struct cf_packet *packet,
                     const struct cf_tables *tables)
{
    cf_lanes lanes = cf_lanes_of(packet->key, packet->depth);
    cf_answer best = search_bitmap(list, packet, lanes, tables);
    for (const struct cf_part *part = list->parts; part < list->parts + list->part_count; part++) {
        uint32_t at = part->buckets[cf_part_hash(lanes, part->mask) >> part->shift] % CF_MAX_RULES;
        for (; at && list->hashed[at].answer < best; at = list->hashed[at].next) {
            best = holds(&list->hashed[at], packet, lanes, tables) ? list->hashed[at].answer : best;
        }
    }
    return (uint32_t)best;
}
