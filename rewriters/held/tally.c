/* The first start after an upgrade may have gigabytes to read while subscribers wait.  So this
 * relies on the order of a line's keys, which log/lines.c has never changed. */
#include "tally.h"

#include <stdlib.h>
#include <string.h>

#include "packet.h"
#include "settings.h"

enum { FIRST_SIZE = 1024 };

static size_t home_of(const struct cf_tally *tally, struct cf_hold hold)
{
    uint64_t hash = (hold.ports + hold.terms * 31) * 0x9e3779b97f4a7c15;
    return (size_t)(hash >> (64 - __builtin_ctzll(tally->size)));
}

/* Its slot, or the empty one where it would go. */
static size_t place_of(const struct cf_tally *tally, struct cf_hold hold)
{
    size_t at = home_of(tally, hold);
    while (tally->slots[at].address &&
           (tally->slots[at].ports != hold.ports || tally->slots[at].terms != hold.terms)) {
        at = (at + 1) & (tally->size - 1);
    }
    return at;
}

static void grow(struct cf_tally *tally)
{
    struct cf_tally old = *tally;
    tally->size = old.size ? 2 * old.size : FIRST_SIZE;
    tally->slots = calloc(tally->size, sizeof *tally->slots);
    if (!tally->slots) {
        cf_die("there is no memory for the ports in the logs");
    }
    for (size_t n = 0; n < old.size; n++) {
        if (old.slots[n].address) {
            tally->slots[place_of(tally, old.slots[n])] = old.slots[n];
        }
    }
    free(old.slots);
}

static void add(struct cf_tally *tally, struct cf_hold hold)
{
    if (4 * tally->count >= tally->size) {
        grow(tally);
    }
    struct cf_hold *slot = &tally->slots[place_of(tally, hold)];
    tally->count += !slot->address;
    *slot = hold;
}

/* Later entries move back into the gap, unless that would put them before their home. */
static void drop(struct cf_tally *tally, struct cf_hold hold)
{
    size_t mask = tally->size - 1;
    size_t gap = tally->size ? place_of(tally, hold) : 0;
    if (!tally->size || !tally->slots[gap].address) {
        return;
    }
    for (size_t at = (gap + 1) & mask; tally->slots[at].address; at = (at + 1) & mask) {
        if (((at - home_of(tally, tally->slots[at])) & mask) >= ((at - gap) & mask)) {
            tally->slots[gap] = tally->slots[at];
            gap = at;
        }
    }
    tally->slots[gap] = (struct cf_hold){0};
    tally->count--;
}

struct cursor {
    const char *at, *end; /* A newline is at `end`. */
};

/* Moves past the text if that is next. */
CF_INLINE bool skip(struct cursor *line, const char *text)
{
    size_t size = strlen(text);
    if ((size_t)(line->end - line->at) < size || memcmp(line->at, text, size) != 0) {
        return false;
    }
    line->at += size;
    return true;
}

CF_INLINE uint32_t number(struct cursor *line)
{
    uint32_t value = 0;
    for (; *line->at >= '0' && *line->at <= '9'; line->at++) {
        value = 10 * value + (uint32_t)(*line->at - '0');
    }
    return value;
}

CF_INLINE void skip_to(struct cursor *line, char mark)
{
    const char *found = memchr(line->at, mark, (size_t)(line->end - line->at));
    line->at = found ? found : line->end;
}

CF_INLINE uint32_t address(struct cursor *line)
{
    uint32_t value = number(line);
    while (skip(line, ".")) {
        value = value << 8 | number(line);
    }
    return value;
}

/* From the subscriber's address on. */
CF_INLINE bool read_mapping(struct cursor *line, struct cf_hold *hold)
{
    skip_to(line, 'l'); /* The first is the last letter of "protocol". */
    if (skip(line, "l\":\"udp")) {
        hold->proto = CF_UDP;
    } else if (skip(line, "l\":\"tcp")) {
        hold->proto = CF_TCP;
    } else if (skip(line, "l\":\"icmp")) {
        hold->proto = CF_ICMP;
    }
    hold->address = hold->proto && skip(line, "\",\"public\":\"") ? address(line) : 0;
    bool whole = skip(line, "\",\"port\":");
    hold->first = hold->last = (uint16_t)number(line);
    return whole;
}

CF_INLINE bool read_block(struct cursor *line, struct cf_hold *hold)
{
    skip_to(line, 'p');
    hold->address = skip(line, "public\":\"") ? address(line) : 0;
    bool whole = skip(line, "\",\"first_port\":");
    hold->first = (uint16_t)number(line);
    whole &= skip(line, ",\"last_port\":");
    hold->last = (uint16_t)number(line);
    return whole;
}

CF_INLINE void take_line(struct cf_tally *tally, struct cursor line)
{
    if (!skip(&line, "{\"time\":\"") || line.end - line.at < CF_TIME_TEXT) {
        return;
    }
    const char *time = line.at;
    line.at += CF_TIME_TEXT;
    if (!skip(&line, "\",\"event\":\"")) {
        return;
    }
    bool ends = skip(&line, "un");
    bool single = skip(&line, "map\"");
    if (!single && !skip(&line, "block\"")) {
        return;
    }
    if (skip(&line, ",\"stepped\"")) {
        skip_to(&line, ',');
    }
    struct cf_hold hold = {.chain = skip(&line, ",\"nat\":") ? number(&line) : 0};
    if (!(single ? read_mapping(&line, &hold) : read_block(&line, &hold)) || !hold.address) {
        return;
    }
    /* A block ends only once its ports have rested. */
    if (ends && (!single || memcmp(time, tally->rested, CF_TIME_TEXT) < 0)) {
        drop(tally, hold);
    } else {
        add(tally, hold);
    }
}

size_t cf_tally_lines(struct cf_tally *tally, const char *text, size_t size)
{
    const char *at = text;
    for (const char *end; (end = memchr(at, '\n', (size_t)(text + size - at))) != NULL;
         at = end + 1) {
        take_line(tally, (struct cursor){at, end});
    }
    return (size_t)(at - text);
}
