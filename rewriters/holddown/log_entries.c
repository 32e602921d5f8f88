/* Reads what the lines of a log say about held ports.
 *
 * The first start after an upgrade may have gigabytes to read while subscribers wait.  A line takes
 * 35 ns here, and 3,400 ns with json_loadb.  So this is no JSON parser: it relies on the order of a
 * line's keys, which natlog/lines.c must keep. */
#include "holddown/log_scan.h"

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

/* Reads a `map` or an `unmap`, from the subscriber's address on. */
CF_INLINE bool read_mapping(struct cursor *line, struct cf_hold *hold)
{
    skip_to(line, 'l'); /* The first 'l' is the last letter of "protocol". */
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

CF_INLINE bool read_line(struct cursor line, const char *free_before, struct cf_hold_change *change)
{
    if (!skip(&line, "{\"time\":\"") || line.end - line.at < CF_TIME_TEXT) {
        return false;
    }
    const char *time = line.at;
    line.at += CF_TIME_TEXT;
    if (!skip(&line, "\",\"event\":\"")) {
        return false;
    }
    bool ends = skip(&line, "un");
    bool single = skip(&line, "map\"");
    if (!single && !skip(&line, "block\"")) {
        return false;
    }
    if (skip(&line, ",\"stepped\"")) {
        skip_to(&line, ',');
    }
    struct cf_hold hold = {.chain = skip(&line, ",\"nat\":") ? number(&line) : 0};
    if (!(single ? read_mapping(&line, &hold) : read_block(&line, &hold)) || !hold.address) {
        return false;
    }
    /* A block ends only once the hold-down of its ports is over. */
    change->frees = ends && (!single || memcmp(time, free_before, CF_TIME_TEXT) < 0);
    change->hold = hold;
    return true;
}

size_t cf_read_changes(const char *text, size_t starts, size_t size, const char *free_before,
                       struct cf_hold_change *changes)
{
    size_t count = 0;
    for (const char *at = text; at < text + starts;) {
        const char *end = memchr(at, '\n', (size_t)(text + size - at));
        if (!end) {
            break;
        }
        if (read_line((struct cursor){at, end}, free_before, &changes[count])) {
            count++;
        }
        at = end + 1;
    }
    return count;
}
